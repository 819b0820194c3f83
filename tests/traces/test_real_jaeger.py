"""A run goes out through a real Collector into Jaeger 2, and comes back from Jaeger's URL."""

import pytest

from tests.command_line import harness
from tests.stack.backends import Collector, Jaeger
from tests.stack.servers import eventually
from tests.traces.test_round_trip import busy_turn
from tests.traces.traces import stored_turns

pytestmark = pytest.mark.slow


@pytest.fixture
def stack(tmp_path):
    jaeger = Jaeger(tmp_path)
    collector = Collector(tmp_path, jaeger)
    with jaeger.running(), collector.running():
        yield jaeger, collector


def outline(top):
    return [
        (
            (turn.span_id, turn.agent, turn.stop_reason, turn.attributes.get("plan"), cycle.stop_reason),
            [(call.usage, call.cost_usd, call.input_sources) for call in cycle.model_calls],
            sorted((tool.name, tool.status, tool.error_type) for tool in cycle.tool_calls),
            [name for name, _ in cycle.events],
        )
        for turn in top.walk()
        for cycle in turn.cycles
    ]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_run_sent_to_jaeger_is_imported_from_its_page_and_api_urls(
    stack, seen, tmp_path, monkeypatch, protocol
):
    jaeger, collector = stack
    busy_turn(seen)
    turn = seen.turn
    monkeypatch.setenv("HARNESS_HOME", str(seen.ledger.path.parent))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.endpoints[protocol])
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    harness("export", "last")
    eventually(lambda: len(jaeger.spans(turn.trace_id)) == len(seen.spans()))
    page, api = (f"{jaeger.url}/{path}/{turn.trace_id}" for path in ("trace", "api/traces"))
    assert "Nothing was added" in harness("import", page).stdout

    for index, url in enumerate([page, api]):
        monkeypatch.setenv("HARNESS_HOME", str(tmp_path / f"home-{index}"))
        harness("import", url)
        (imported,) = stored_turns()
        assert outline(imported) == outline(turn)
        assert imported.start_ns == turn.start_ns // 1000 * 1000
    assert "no such trace" in harness("import", f"{jaeger.url}/trace/abc", exit_code=2).stderr

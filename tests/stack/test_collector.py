"""The shipped Collector configuration, and the additions of docs/stack.md, in a real Collector."""

import re
from contextlib import suppress

import pytest
from prometheus_client import CollectorRegistry

from harness import Harness
from harness.ledger import Ledger
from tests.command_line import harness
from tests.stack import traffic
from tests.stack.backends import Collector, Jaeger
from tests.stack.manual import COLLECTOR_ADDITIONS, addition
from tests.stack.servers import CLIENT, ROOT, eventually, get, run
from tests.traces.traces import stored_turns

pytestmark = pytest.mark.slow


@pytest.fixture
def collector(tmp_path, jaeger):
    """Not yet running."""
    return Collector(tmp_path, jaeger)


@pytest.fixture
def send(tmp_path, monkeypatch):
    """Runs some traffic, whose spans go to a Collector, and returns its turns."""

    def run_traffic(collector, turns):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        path = tmp_path / "sent.db"
        with Harness(strict=True, ledger=path, registry=CollectorRegistry()) as watching:
            turns(watching)
            assert watching.flush(60)
        return Ledger(path).turns(watching.run_id)

    return run_traffic


def own_metrics(collector):
    text = get(f"http://{collector.metrics_address}/metrics").text
    return {name: float(value) for name, value in re.findall(r"^(\w+){.*} (\S+)$", text, re.MULTILINE)}


def span_ids(turn):
    cycles = turn.cycles
    calls = [call for cycle in cycles for call in (*cycle.model_calls, *cycle.tool_calls)]
    return sorted(record.span_id for record in (turn, *cycles, *calls))


def test_every_span_arrives_though_jaeger_was_down_and_the_collector_was_killed(tmp_path, send):
    jaeger = Jaeger(tmp_path)
    collector = Collector(tmp_path, jaeger)
    with collector.running():
        with jaeger.running():
            (first,) = send(collector, traffic.one)
            jaeger.wait_for(first)
        turns = send(collector, lambda watching: [traffic.mixed(watching) for _ in range(3)])
    with collector.running(), jaeger.running():
        for turn in turns:
            assert sorted(span["spanID"] for span in jaeger.wait_for(turn)) == span_ids(turn)
    assert sum(len(span_ids(turn)) for turn in turns) > 2 * 64  # several batches


def test_the_file_exporters_output_is_imported_as_the_same_turns(tmp_path, collector, send):
    path = tmp_path / "spans.jsonl"
    to_file = addition("file")
    to_file["exporters"]["file"]["path"] = str(path)
    with collector.running(to_file):
        turns = send(collector, traffic.mixed)
        eventually(lambda: path.read_text().endswith("\n") and turns[-1].span_id in ids_in(path))
    harness("import", path)

    def outline(turns):
        return {turn.span_id: (turn.stop_reason, turn.totals, span_ids(turn)) for turn in turns}

    assert outline(stored_turns()) == outline(turns)


def ids_in(path):
    return re.findall(r'"spanId":"(\w+)"', path.read_text())


def test_tail_sampling_keeps_the_failed_turn_and_the_one_at_a_limit(jaeger, collector, send):
    sampling = addition("tail_sampling")
    settings = sampling["processors"]["tail_sampling"]
    settings["decision_wait"] = "2s"
    settings["policies"] = [policy for policy in settings["policies"] if policy["type"] != "probabilistic"]

    def turns(watching):
        traffic.ask(watching, "All is well.")
        traffic.ask(watching, *[traffic.LOOKUP] * 2, limits={"turns": 1})
        with suppress(RuntimeError):
            traffic.ask(watching, RuntimeError("The provider refused."))

    with collector.running(sampling):
        plain, *kept = send(collector, turns)
        for turn in kept:
            assert sorted(span["spanID"] for span in jaeger.wait_for(turn)) == span_ids(turn)
    assert [turn.stop_reason for turn in kept] == ["limit_turns", "error"]
    assert jaeger.spans(plain.trace_id) == []


# servers/collector is built without the load-balancing exporter, as the manual says.
@pytest.mark.parametrize("name", sorted(COLLECTOR_ADDITIONS))
def test_the_collector_validates_each_addition_of_the_manual(tmp_path, collector, name):
    program, *configs = collector.command(addition(name))
    # The AWS signer looks for keys even when it only validates.
    run(program, "validate", *configs, HOME=tmp_path, AWS_ACCESS_KEY_ID="none", AWS_SECRET_ACCESS_KEY="none")


def test_the_alert_reads_metrics_that_the_collector_serves(tmp_path):
    collector = Collector(tmp_path, Jaeger(tmp_path))
    no_room = {"exporters": {"otlp_grpc/jaeger": {"sending_queue": {"queue_size": 1}}}}
    named = set(re.findall(r"otelcol_\w+", (ROOT / "dashboards/prometheus/alerts.yaml").read_text()))
    span = {"traceId": "1" * 32, "spanId": "1" * 16, "name": "any"}
    with collector.running(no_room):
        for _ in range(3):
            CLIENT.post(
                f"{collector.url}/v1/traces",
                json={"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]},
            )
        served = own_metrics(collector)
    assert all(served.get(name) for name in named), served

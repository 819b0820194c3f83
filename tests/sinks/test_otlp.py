import json

import pytest
from prometheus_client import CollectorRegistry
from strands import tool

from harness import Harness
from tests.collector import attributes, grpc_collector, http_collector
from tests.command_line import harness
from tests.observed import agent_with, use

pytestmark = pytest.mark.slow


@pytest.fixture
def collector(monkeypatch):
    with http_collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        yield collector


@pytest.mark.parametrize(("protocol", "start"), [("http/protobuf", http_collector), ("grpc", grpc_collector)])
def test_spans_and_metrics_arrive_with_the_ledgers_ids_and_totals(observe, monkeypatch, protocol, start):
    @tool
    def huge() -> str:
        """Returns 6 MB."""
        return "x" * 6_000_000

    with start() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        seen = observe(tracer_provider=None, capture_content=True)
        seen.agent(use("huge"), "Done", tools=[huge])("Hello")
        assert seen.harness.flush(30)

    spans = {span.span_id.hex(): span for span in collector.spans}
    assert len(spans) == 6
    assert {span.trace_id.hex() for span in spans.values()} == {seen.turn.trace_id}
    assert [span_id for span_id, span in spans.items() if span.parent_span_id.hex() not in spans] == [
        seen.turn.span_id
    ]
    assert sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in spans.values()) == 200
    assert "cut from 6000000" in attributes(spans[seen.tool_calls[0].span_id])["gen_ai.tool.call.result"]
    assert sum(point.as_double for point in collector.metrics["harness_tokens_total"].sum.data_points) == 220
    (cycles,) = collector.metrics["harness_turn_cycles"].histogram.data_points
    assert (cycles.count, cycles.sum, list(cycles.bucket_counts[:3])) == (1, 2, [0, 1, 0])


def test_sampling_drops_spans_and_no_token(observe, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    seen = observe(tracer_provider=None)
    seen.agent("Hi")("Hello")

    assert seen.turn.totals.known_tokens == seen.metric("harness_tokens_total") == 110
    assert collector.spans == []
    assert not any(sample.exemplar for sample in seen.samples())


@pytest.mark.parametrize(
    ("name", "value", "spans", "metrics"),
    [
        ("OTEL_SDK_DISABLED", "true", False, False),
        ("OTEL_TRACES_EXPORTER", "none", False, True),
        ("OTEL_METRICS_EXPORTER", "none", True, False),
    ],
)
def test_the_standard_switches(observe, collector, monkeypatch, name, value, spans, metrics):
    monkeypatch.setenv(name, value)
    seen = observe(tracer_provider=None)
    seen.agent("Hi")("Hello")
    seen.harness.flush(30)

    assert (bool(collector.spans), bool(collector.metrics)) == (spans, metrics)


def test_every_span_is_delivered_or_counted_when_the_collector_goes_and_comes_back(
    observe, collector, caplog
):
    seen = observe(tracer_provider=None)
    agent = seen.agent("One", "Two")
    collector.status = 404
    agent("Hello")
    assert not seen.harness.flush(30)
    collector.status = 200
    agent("Hello")
    assert seen.harness.flush(30)
    seen.harness.close()

    assert (len(collector.spans), seen.metric("harness_dropped_total", part="spans")) == (3, 3)
    assert sum(point.as_double for point in collector.metrics["harness_tokens_total"].sum.data_points) == 220
    (line,) = [record.getMessage() for record in caplog.records if record.name == "harness"]
    assert f"not delivered: 3 spans ({collector.url.removeprefix('http://')} did not take them)" in line


def test_a_hanging_collector_holds_up_neither_the_turns_nor_the_exit(python, collector):
    collector.answering.clear()  # for the whole test, so anything that waited for an answer would never end
    done = python(
        """
        from harness import Harness
        from tests.observed import agent_with

        harness = Harness()
        agent = agent_with("One", "Two", hooks=[harness])
        agent("Hello")
        print(harness.flush(0.1), agent("Hello"))
        """,
        OTEL_EXPORTER_OTLP_TIMEOUT="100000",
    )

    assert done.stdout.split() == ["False", "Two"]
    (line,) = done.stderr.splitlines()
    assert line.startswith("harness: not delivered: 6 spans (no answer in time)")


def test_a_typing_error_in_the_protocol_is_named_and_the_agent_runs(observe, collector, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "htp")
    seen = observe(tracer_provider=None, strict=False)
    seen.agent("Hi")("Hello")

    assert seen.turn.stop_reason == "end_turn"
    assert "Set it to http/protobuf or grpc" in caplog.text


@pytest.mark.parametrize("in_a_fork", [False, True])
def test_a_process_that_just_ends_delivers_its_spans_and_metrics(python, collector, in_a_fork):
    done = python(
        f"""
        import os
        from harness import Harness
        from tests.observed import agent_with

        agent = agent_with("Hi", hooks=[Harness(log="off")])
        if {in_a_fork} and os.fork():
            os.wait()
        else:
            agent("Hello")
        """
    )

    assert "harness" not in done.stderr.lower()
    assert len(collector.spans) == 3
    assert sum(hasattr(request, "resource_metrics") for request in collector.requests) == 1


def test_forked_workers_each_deliver_their_own_turns_once(python, collector, tmp_path):
    done = python(
        """
        import multiprocessing
        from harness import Harness
        from harness._settings import default_ledger
        from harness.ledger import Ledger
        from tests.observed import agent_with

        harness = Harness(strict=True)

        def serve():
            agent_with("Hi", hooks=[harness])("Hello")

        serve()  # still queued when the workers are forked
        workers = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(3)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        harness.close()
        print(Ledger(default_ledger()).find("last").turns)
        """
    )

    assert done.stdout.strip() == "4"
    assert len({span.span_id for span in collector.spans}) == len(collector.spans) == 12
    pushes = [batch for request in collector.requests for batch in getattr(request, "resource_metrics", ())]
    turns = [
        metric
        for push in pushes
        for metric in push.scope_metrics[0].metrics
        if metric.name == "harness_turns_total"
    ]
    assert [metric.sum.data_points[0].as_double for metric in turns] == [1] * 4
    assert len({attributes(push.resource)["service.instance.id"] for push in pushes}) == 4


@pytest.mark.parametrize(("protocol", "start"), [("http/protobuf", http_collector), ("grpc", grpc_collector)])
def test_what_a_collector_rejects_is_counted_and_not_sent_again(
    observe, monkeypatch, caplog, protocol, start
):
    with start() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        seen = observe(tracer_provider=None)
        agent = seen.agent("One", "Two")
        collector.rejects = 2
        agent("Hello")
        assert not seen.harness.flush(30)
        collector.rejects = 0
        agent("Hello")
        assert seen.harness.flush(30)
        seen.harness.close()
        assert len(collector.spans) == 6

        monkeypatch.setenv("HARNESS_HOME", str(seen.ledger.path.parent))
        collector.rejects = 1
        assert "1 of 6 spans were lost" in harness("export", "last", exit_code=2).stderr

    assert [seen.metric("harness_dropped_total", part=part) for part in ("spans", "metrics")] == [2, 1]
    assert f"2 spans ({collector.url.removeprefix('http://')} rejected them: too old)" in caplog.text


def test_rejections_are_still_seen_after_grpc_has_reconnected(observe, monkeypatch):
    with grpc_collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
        collector.status, collector.rejects = 503, 1
        seen = observe(tracer_provider=None)
        seen.agent("Hi")("Hello")
        seen.harness.flush(30)

    assert seen.metric("harness_dropped_total", part="spans") == 1


@pytest.mark.parametrize(("body", "rejects", "lost"), [(b"OK", 0, 0), (b"{}", 0, 0), (None, 99, 3)])
def test_an_odd_answer_never_counts_more_than_was_sent(observe, collector, body, rejects, lost):
    collector.body, collector.rejects = body, rejects
    seen = observe(tracer_provider=None)
    seen.agent("Hi")("Hello")

    assert seen.harness.flush(30) == (not lost)
    assert seen.metric("harness_dropped_total", part="spans") == lost


def test_a_credential_providers_session_is_used(observe, collector, monkeypatch, tmp_path):
    (tmp_path / "signing.py").write_text(
        "import requests\nsigned = []\n"
        "def session():\n"
        "    made = requests.Session()\n"
        "    made.auth = lambda request: signed.append(request.path_url) or request\n"
        "    return made\n"
    )
    (package := tmp_path / "signing-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: signing\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[opentelemetry_otlp_credential_provider]\nmine = signing:session"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OTEL_PYTHON_EXPORTER_OTLP_HTTP_TRACES_CREDENTIAL_PROVIDER", "mine")
    seen = observe(tracer_provider=None)
    seen.agent("Hi")("Hello")

    assert seen.harness.flush(30)
    assert __import__("signing").signed == ["/v1/traces"]


@pytest.mark.parametrize(("exporters", "sent"), [("console", 0), ("Console, otlp", 3)])
def test_the_console_exporter_prints_spans(observe, collector, monkeypatch, capsys, exporters, sent):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", exporters)
    seen = observe(tracer_provider=None)
    seen.agent("Hi")("Hello")
    turn = seen.turn

    printed = json.loads("[" + capsys.readouterr().out.replace("}\n{", "},{") + "]")
    assert [span["name"].split()[0] for span in printed] == ["chat", "cycle", "invoke_agent"]
    assert printed[-1]["context"]["span_id"] == f"0x{turn.span_id}"
    assert len(collector.spans) == sent


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_TRACES_EXPORTER", "zipkin,otlp", "names 'zipkin', an exporter that the harness does not have"),
        ("OTEL_METRICS_EXPORTER", "prometheus", "set HARNESS_METRICS_PORT"),
        ("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4k", "is '4k', and is ignored"),
        ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "5", "is ignored"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "detla", "is 'detla', and is ignored"),
        (
            "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION",
            "base2_exponential_bucket_histogram",
            "",
        ),
    ],
)
def test_a_setting_that_is_not_followed_gets_a_warning(collector, monkeypatch, caplog, name, value, warning):
    monkeypatch.setenv(name, value)
    with Harness(registry=CollectorRegistry(), strict=True) as watching:
        agent_with("Hi", hooks=[watching])("Hello")

    (line,) = [record.getMessage() for record in caplog.records if record.name == "harness"]
    assert name in line
    assert warning in line
    assert len(collector.spans) == 3


@pytest.mark.parametrize("for_spans", [None, "40"])
def test_long_attributes_are_cut_at_the_limit(observe, collector, monkeypatch, for_spans):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "60")
    if for_spans:
        monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", for_spans)
    seen, limit = observe(tracer_provider=None, capture_content=True), int(for_spans or 60)
    seen.agent("Hi", trace_attributes={"notes": ["é" * 100]})("Hello " * 100)
    (call,) = seen.calls

    chat = attributes(collector.spans[0])
    assert chat["gen_ai.input.messages"] == call.content["input"][:limit] != call.content["input"]
    assert chat["notes"].values[0].string_value == "é" * limit
    assert chat["gen_ai.usage.input_tokens"] == 100

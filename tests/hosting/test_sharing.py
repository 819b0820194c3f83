"""A harness for each request is a mistake, and must be a cheap one."""

import json

import pytest
from opentelemetry import baggage, context

from tests.collector import http_collector
from tests.command_line import harness_json


@pytest.mark.slow
def test_ten_thousand_harnesses_keep_threads_descriptors_and_memory_flat(python):
    program = """
        import gc, json, os, threading
        from harness import Harness
        from tests.observed import agent_with

        lasting = agent_with()

        def serve(requests):
            for number in range(requests):
                harness = Harness()
                harness.attach(lasting)
                if number % 100 == 0:
                    agent_with("Hi", hooks=[harness])("Hello")
                if number % 10 == 5:
                    harness.attach_all().close()
            Harness().flush(60)
            gc.collect()
            return len(os.listdir("/dev/fd")), len(gc.get_objects()), threading.active_count()

        print(json.dumps([serve(3000), serve(7000)]))  # by the first, every bounded cache is full
    """
    with http_collector() as collector:
        done = python(program, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)

    (descriptors, objects, _), (descriptors_later, objects_later, threads) = json.loads(done.stdout)
    assert descriptors_later <= descriptors + 2
    assert objects_later < objects + 1000
    assert threads <= 5
    (line,) = done.stderr.splitlines()
    assert "One is enough" in line
    assert harness_json("spend")["turns"] == 100
    assert sum(span.name.startswith("invoke_agent") for span in collector.spans) == 100


def test_closing_one_harness_leaves_the_outputs_to_the_other(seen, observe):
    shared = {"tracer_provider": seen.provider, "registry": seen.registry}
    other = observe(**shared, log=seen.log_path, ledger=seen.ledger.path)
    other.agent("Hi")("Hello")
    other.harness.close()
    seen.agent("Hi")("Hello")

    assert len(seen.turns) == 1
    assert [line["event"] for line in seen.log].count("turn_end") == 2


def test_the_conversation_comes_from_the_baggage(seen):
    agent = seen.agent("One", "Two")
    for session in ("s-1", "s-2"):
        token = context.attach(baggage.set_baggage("session.id", session))
        agent("Hello")
        context.detach(token)

    assert [turn.conversation for turn in seen.turns] == ["s-1", "s-2"]

"""One observer in a process of its own. It runs each `CYCLES TURNS WORDS` line, and prints the cost."""

import asyncio
import functools
import json
import os
import sys
import time
import warnings

from benchmarks.workload import make_agent, take_turns


def unobserved():
    return {}, lambda: None


def strands(*first_processors):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    for processor in (*first_processors, BatchSpanProcessor(OTLPSpanExporter())):
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    return {}, provider.force_flush


def strands_redacted():
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental,gen_ai_unredacted_attributes="
    return strands()


def openinference():
    from openinference.instrumentation.strands_agents import StrandsAgentsToOpenInferenceProcessor

    return strands(StrandsAgentsToOpenInferenceProcessor())


def agento11y():
    from agento11y import Client, ClientConfig, GenerationExportConfig
    from agento11y_strands import with_agento11y_strands_hooks

    os.environ["STRANDS_OTEL_DISABLED"] = "true"
    _, flush_spans = strands()
    client = Client(ClientConfig(generation_export=GenerationExportConfig(protocol="none")))
    return with_agento11y_strands_hooks({}, client=client), lambda: (client.flush(), flush_spans())


def harness(**options):
    from harness import Harness

    made = Harness(**{"log": f"{os.environ['HARNESS_HOME']}/log.jsonl", "strict": True} | options)
    return {"hooks": [made]}, lambda: made.flush(60)


def harness_with_content():
    return harness(capture_content=True)


def harness_without_ledger_or_log():
    return harness(ledger=False, log="off")


def harness_flushing_each_turn():
    return harness(flush_each_turn=True)


def harness_as_on_lambda():
    sys.stdout = os.fdopen(os.dup(1), "w")  # the figures keep the pipe, and the ledger's lines get a file
    os.dup2(os.open(f"{os.environ['HARNESS_HOME']}/stdout", os.O_WRONLY | os.O_CREAT), 1)
    os.environ |= {"AWS_LAMBDA_FUNCTION_NAME": "bench", "HARNESS_FINGERPRINT_KEY": "0123456789abcdef"}
    return harness(log="off")


def harness_on_global_provider():
    strands()
    return harness()


def main(name):
    warnings.simplefilter("ignore")
    options, flush = globals()[name]()
    agent = functools.cache(lambda cycles, words: make_agent(cycles, words=words, **options))
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            cycles, turns, words = map(int, line.split())
            cpu, own, wall = time.process_time(), time.thread_time(), time.perf_counter()
            runner.run(take_turns(agent(cycles, words), turns))
            own, wall = time.thread_time() - own, time.perf_counter() - wall
            flush()
            print(json.dumps({"cpu": time.process_time() - cpu, "own": own, "wall": wall}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])

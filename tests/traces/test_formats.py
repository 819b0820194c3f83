"""Every format gives the same turn, and a bad span costs nothing but its own trace."""

import base64
import gzip
import json

import pytest

from harness._settings import default_ledger
from harness.traces import documents, importing
from tests.command_line import harness, harness_json
from tests.traces.traces import (
    TRACE,
    jaeger,
    one_turn,
    otlp,
    saved,
    span,
    stored_totals,
    stored_turns,
    tokens,
)

SPANS = one_turn()


def lines(documents, before=""):
    return "".join(f"{before}{json.dumps(document)}\n\n" for document in documents)


def with_ids(spell):
    return [
        {key: spell(value) if key.endswith("Id") else value for key, value in one.items()} for one in SPANS
    ]


FORMATS = {
    "otlp": otlp(SPANS),
    "upper-case ids": otlp(with_ids(str.upper)),
    "collector lines": lines([{"resourceMetrics": []}, *(otlp([one]) for one in reversed(SPANS))]),
    "jaeger": jaeger(SPANS),
    "jaeger's one trace": jaeger(SPANS)["data"][0],
    "jaeger's api v3": {"result": otlp(SPANS)},
    "tempo": {
        "batches": otlp(with_ids(lambda text: base64.b64encode(bytes.fromhex(text)).decode()))[
            "resourceSpans"
        ]
    },
    "cloudwatch": SPANS,
    "cloudwatch to s3": lines(SPANS, "2026-05-28T20:26:40.000Z "),
    "filter-log-events": {"events": [{"message": text} for text in ["START", *map(json.dumps, SPANS)]]},
    "get-query-results": {
        "results": [
            [{"field": "@message", "value": json.dumps(one)}, {"field": "@ptr", "value": "x"}]
            for one in SPANS
        ]
    },
    "insights console": [{"@timestamp": "2026-05-28", "@message": one} for one in SPANS],
    "agentcore": [{"raw_otel_json": one} for one in [*SPANS, {"timeUnixNano": 1, "body": "A log"}]],
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_turn_with_the_same_ids(tmp_path, name):
    harness("import", saved(tmp_path, FORMATS[name]))

    (turn,) = stored_turns()
    assert (turn.trace_id, turn.span_id, turn.totals.usage.input_tokens) == (TRACE, f"{1:016x}", 321)
    assert [(inner.agent, len(inner.cycles)) for inner in turn.walk()] == [("desk", 2), ("helper", 1)]
    assert "Nothing was added" in harness("import", saved(tmp_path, otlp(SPANS))).stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gzip"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(otlp(SPANS), indent=1).replace("\n", "\r\n").replace("desk", "窓口")
    path = tmp_path / ("spans.GZ" if encoding == "gzip" else "spans.txt")
    path.write_bytes(gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding))
    harness("import", path)

    assert stored_turns()[0].agent == "窓口"


def chat(attributes):
    return [*SPANS[:2], span(3, 2, "chat", tokens(1) | attributes)]


def our_chat(attributes):
    return chat({"harness.run.id": "r"} | attributes)


DAMAGE = {
    "cut off": (
        '\n\n{"resourceSpans": [{"scopeSpans": [{"spans": [{"startTimeUnixNano": "1',
        "line 3: it is not whole",
    ),
    "broken message": ({"events": [{"message": '{"startTimeUnixNano": 1, "traceId": "a'}]}, "not whole JSON"),
    "deep json": ('{"startTimeUnixNano": ' + "[" * 100_000, "not whole JSON"),
    "bad id": ([SPANS[0] | {"spanId": "xyz"}], "not 16 hexadecimal digits"),
    "empty id": ([SPANS[0] | {"traceId": "0" * 32}], "empty id"),
    "bad time": ([SPANS[0] | {"startTimeUnixNano": 10**30}], "startTimeUnixNano"),
    "own parent": ([span(1, 1, "chat")], "form a cycle"),
    "cycle": ([*SPANS, span(20, 21, "chat"), span(21, 20, "chat")], "form a cycle"),
    "deep agents": ([span(n + 1, n, "invoke_agent") for n in range(5000)], "more than 32 deep"),
    "negative": (chat({"gen_ai.usage.input_tokens": -1}), "gen_ai.usage.input_tokens = '-1'"),
    "words": (chat({"gen_ai.usage.output_tokens": "many"}), "not a number"),
    "fraction": (chat({"gen_ai.usage.output_tokens": 1.5}), "not a whole number"),
    "bad rates": (our_chat({"harness.rates": "1 2 NaN 4 5"}), "not five rates"),
    "too much cache": (our_chat({"gen_ai.usage.cache_read.input_tokens": 2}), "cached and uncached"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_span_is_named_and_skipped_and_other_traces_are_stored(tmp_path, name):
    document, message = DAMAGE[name]
    bad = saved(tmp_path, document)
    alone = harness("import", bad, exit_code=2).stderr

    assert (message in alone, alone.count("\n"), default_ledger().exists()) == (True, 1, False)
    assert message in harness("import", bad, saved(tmp_path, one_turn("b" * 32))).stderr
    assert [(turn.trace_id, turn.totals.usage.input_tokens) for turn in stored_turns()] == [("b" * 32, 321)]


@pytest.mark.parametrize(
    "document",
    ["", "name,tokens\n", {"hello": 1}, [span(1, None, "GET /", scope={"name": "flask"})], "\0\xff" * 999],
)
def test_an_input_with_nothing_from_an_agent_is_refused(tmp_path, document):
    assert "no ledger lines, and no spans" in harness("import", saved(tmp_path, document), exit_code=2).stderr
    assert not default_ledger().exists()


def test_other_lines_among_spans_are_counted(tmp_path):
    metrics = {"_aws": {"Timestamp": 1, "CloudWatchMetrics": []}, "strands.event_loop.cycle_count": 2}
    text = f"INFO: Started\n{lines(SPANS[:4])}{lines([metrics])}{lines(SPANS[4:])}Bye"

    added = harness_json("import", saved(tmp_path, text))

    assert (added["runs"][0]["usage"]["input_tokens"], added["other_lines"], added["damaged_lines"]) == (
        321,
        3,
        0,
    )


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("form", [otlp, jaeger, list])
def test_a_document_that_is_too_large_to_hold_is_read_in_its_parts(tmp_path, monkeypatch, form, indent):
    monkeypatch.setattr(documents, "MAX_OBJECT_CHARACTERS", 2**14)
    spans = [one for number in range(1, 41) for one in one_turn(f"{number:032x}")]

    added = harness_json("import", saved(tmp_path, json.dumps(form(spans), indent=indent)))

    assert (added["runs"][0]["turns"], stored_totals().usage.input_tokens) == (40, 40 * 321)
    assert added["damaged_lines"] == 0


def test_a_long_chain_of_the_applications_spans_is_no_obstacle(tmp_path):
    chain = [span(n + 1, n, "step", scope={"name": "app"}) for n in range(100, 5100)]
    harness("import", saved(tmp_path, [*chain, SPANS[0] | {"parentSpanId": chain[-1]["spanId"]}, *SPANS[1:]]))

    assert stored_turns()[0].totals.usage.input_tokens == 321


def test_a_trace_past_the_limit_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "MAX_SPANS_IN_A_TRACE", 5)

    assert "limit of 5 spans" in harness("import", saved(tmp_path, SPANS), exit_code=2).stderr


def test_names_in_a_file_cannot_drive_the_terminal(tmp_path):
    named = our_chat({"harness.label": "\x1b[2J\ud800", "gen_ai.request.model": "\x1b]0;title\x07"})
    assert "\x1b" not in harness("import", saved(tmp_path, named[2:])).output + harness("show", "last").output

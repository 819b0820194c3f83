"""A small service's ledger lines, and the ways in which platforms and people save them."""

import csv
import gzip
import io
import json
import time
from decimal import Decimal

from harness._settings import default_ledger
from harness.ledger import Ledger, Query
from harness.lines import LineWriter
from harness.records import Cycle, ModelCall, Rates, Run, Score, Turn, Usage
from tests.observed import HAIKU

RATES = Rates(*map(Decimal, ("1", "5", "0.1", "1.25", "2")))
CALL_COST = Decimal("0.00015")
RUN = Run(id="0123456789abcdef", label="本番", started_ns=time.time_ns())
WHEN = "2026-12-01T10:00:00.000Z"


def turn_of(number, *, calls=1, start_ns=None, **call_fields):
    """A turn whose calls each have 100 tokens in and 10 out."""
    start_ns = start_ns or time.time_ns()
    step = {"trace_id": f"{number:032x}", "start_ns": start_ns, "end_ns": start_ns + 10**9}
    priced = {"model": HAIKU, "usage": Usage(100, 10), "rates": RATES, "cost_usd": CALL_COST}
    model_calls = tuple(
        ModelCall(
            **step,
            span_id=f"{number * 1000 + index + 2:016x}",
            **{"provider": "bedrock", "response_id": f"{hash((number, index)):x}" * 2} | priced | call_fields,
        )
        for index in range(calls)
    )
    cycle = Cycle(**step, span_id=f"{number * 1000 + 1:016x}", number=1, model_calls=model_calls)
    names = {"agent": "desk", "conversation": "c", "stop_reason": "end_turn"}
    return Turn(**step, span_id=f"{number * 1000:016x}", cycles=(cycle,), **names)


def lines_of(*records, writer=None, run=RUN):
    writer = writer or LineWriter()
    return [line.decode().rstrip("\n") for record in records for line in writer.lines(run, record)]


def service_lines():
    """Three turns with 402 calls, of which the second takes several lines, and a score for the first."""
    first = turn_of(1)
    score = Score(turn_id=first.span_id, name="helpful", value=True, time_ns=first.end_ns)
    return lines_of(first, turn_of(2, calls=400), score, turn_of(3))


def stored():
    """The number of turns, of calls and of lost lines in the ledger."""
    group = Ledger(default_ledger()).total(Query())
    return group.turns, group.totals.calls, group.totals.lost_lines


def text_of(lines):
    return "".join(f"{line}\n" for line in lines)


def _csv(lines, **dialect):
    csv.writer(out := io.StringIO(), **dialect).writerows(
        [("@timestamp", "@message"), *((WHEN, one) for one in lines)]
    )
    return out.getvalue()


def _events(lines):
    return [
        {"eventId": str(number), "timestamp": 1, "message": f"{line}\n"} for number, line in enumerate(lines)
    ]


def _collector(lines, body):
    records = [
        {"observedTimeUnixNano": "1", "body": body(line), "traceId": "", "spanId": ""} for line in lines
    ]
    return json.dumps(
        {"resourceLogs": [{"resource": {}, "scopeLogs": [{"scope": {}, "logRecords": records}]}]}
    )


def _parsed_body(line):
    if not line.startswith("{"):
        return {"stringValue": line}
    pairs = [
        {
            "key": key,
            "value": {"stringValue": value} if isinstance(value, str) else {"doubleValue": float(value)},
        }
        for key, value in json.loads(line).items()
    ]
    return {"kvlistValue": {"values": pairs}}


def _firehose(lines):
    batches = (json.dumps({"messageType": "DATA_MESSAGE", "logEvents": _events([line])}) for line in lines)
    return gzip.compress(b"".join(gzip.compress(batch.encode()) for batch in batches))


# Each takes lines of text, and gives a file's text or bytes.
LAYOUTS = {
    "plain": text_of,
    "no last newline": "\n".join,
    "windows": lambda lines: text_of(lines).replace("\n", "\r\n").encode("utf-16"),
    "byte order mark": lambda lines: text_of(lines).encode("utf-8-sig"),
    "export to s3": lambda lines: gzip.compress(text_of(f"{WHEN} {line}" for line in lines).encode()),
    "kubectl --prefix": lambda lines: text_of(f"[pod/desk-7d9/app] {WHEN} {line}" for line in lines),
    "docker compose": lambda lines: text_of(f"\x1b[36mdesk-1  |\x1b[0m {line}" for line in lines),
    "after an answer": lambda lines: text_of(f'It is {{"late": "yes {line}' for line in lines),
    "docker's file": lambda lines: text_of(json.dumps({"log": f"{line}\n", "time": WHEN}) for line in lines),
    "filter-log-events": lambda lines: json.dumps(
        {"events": _events(lines), "searchedLogStreams": []}, indent=4
    ),
    "--output text": lambda lines: text_of(f"EVENTS\t1\t1\tstream\t{line}\t1" for line in lines),
    "get-query-results": lambda lines: json.dumps(
        {"results": [[{"field": "@message", "value": one}, {"field": "@ptr", "value": "x"}] for one in lines]}
    ),
    "insights json": lambda lines: (
        "\ufeff" + json.dumps([{"@timestamp": WHEN, "@message": one} for one in lines])
    ),
    "insights csv": _csv,
    "csv from a spreadsheet": lambda lines: "sep=;\r\nMy logs\r\n\r\n" + _csv(lines, delimiter=";"),
    "insights markdown": lambda lines: text_of(f"| {WHEN} | {line} |" for line in lines),
    "collector": lambda lines: _collector(lines, lambda line: {"stringValue": line}),
    "collector, parsed": lambda lines: _collector(lines, _parsed_body),
    "firehose": _firehose,
}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path

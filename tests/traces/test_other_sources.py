"""The console exporter's output, the TypeScript SDK's traces, and other frameworks' spans."""

from decimal import Decimal
from pathlib import Path

import pytest

from harness.records import Usage
from tests.command_line import harness, harness_json
from tests.traces.traces import one_turn, request, saved, span, stored_totals, stored_turns

PRINTING = """
import contextlib
from strands import Agent
from strands.telemetry import StrandsTelemetry
from harness import Harness
from harness.testing import ScriptedModel
from tests.observed import agent_with, use

StrandsTelemetry().setup_console_exporter()
for hooks in ([], [Harness(ledger=False, label="watched")]):
    agent = agent_with(use("echo"), 'It is {"name": late', OSError("no route"), hooks=hooks)
    agent.callback_handler = lambda data="", **_: print(data, end="")
    agent("Where is it?")
    with contextlib.suppress(OSError):
        agent("Again")
print("Bye")
"""


def test_the_console_exporters_output_is_read_among_the_agents_own_words(python, tmp_path):
    printed = python(PRINTING).stdout
    assert '{"name": late{' in printed

    added = harness_json("import", saved(tmp_path, printed))

    assert {run["label"]: run["turns"] for run in added["runs"]} == {None: 2, "watched": 2}
    assert sorted(turn.stop_reason for turn in stored_turns()) == ["end_turn", "end_turn", "error", "error"]
    assert stored_totals().known_usage == Usage(400, 40)
    assert stored_totals().calls_without_price == 0
    cut = printed[: printed.rindex('"resource"')]
    headless = printed[printed.index('"context"') :]
    for text in (cut, headless, printed.replace('"start_time": "2', '"start_time": "x', 1)):
        assert harness_json("import", saved(tmp_path, text))["damaged_lines"] == 1


@pytest.mark.parametrize("name", ["typescript-trace.jsonl", "typescript-trace-default-service.jsonl"])
def test_a_typescript_trace_is_read_under_any_service_name(name):
    harness("import", Path(__file__).with_name("data") / name)

    (turn,) = stored_turns()
    assert (turn.totals.usage, turn.totals.cost_usd) == (Usage(4100, 80, 1024), Decimal("0.007304"))
    assert turn.stop_reason == "end_turn"
    assert [cycle.stop_reason for cycle in turn.cycles] == ["tool_use", "end_turn"]
    assert [(tool.name, tool.status) for tool in turn.cycles[0].tool_calls] == [("ping", "success")]


def foreign(number, parent, name, attributes):
    return span(number, parent, name, attributes, scope={"name": "another.framework"})


def notes(tmp_path, spans):
    return harness_json("import", saved(tmp_path, spans))["notes"]


def test_skipped_model_spans_are_counted_once_each(tmp_path):
    others = [
        foreign(20, None, "chain", {"llm.token_count.prompt": 9000}),  # the sum of the two below
        request(21, 20, 4000),
        foreign(22, 20, "ChatOpenAI", {"llm.token_count.prompt": 5000, "llm.token_count.completion": 5}),
        foreign(23, 5, "embeddings", {"gen_ai.usage.input_tokens": 7}),  # inside a tool
        foreign(24, None, "GET /", {}),
    ]

    (note,) = notes(tmp_path, [*one_turn(), *others])

    assert "Skipped 3 model spans" in note
    assert "9,007 tokens in and 15 out" in note


def test_a_request_that_is_counted_or_repeats_a_call_gets_no_note(tmp_path):
    assert notes(tmp_path, [*one_turn(), request(20, 2, 50)]) == []


def test_import_says_what_it_skipped_also_when_there_is_nothing_else(tmp_path):
    other = request(21, None, 9000, trace="b" * 32)
    figures = (
        "Skipped 1 model span that neither Strands nor this harness wrote, with 9,000 tokens in and 10 out."
    )

    assert figures in harness("import", saved(tmp_path, [other]), exit_code=2).stderr
    assert figures in harness("import", saved(tmp_path, [*one_turn(), other])).stderr
    assert stored_totals().known_usage.input_tokens == 321

"""What tools cost is in every output's total, and can be told from the model provider's bill."""

import json

import pytest
from strands import tool

from tests.observed import use


def take_turn(observe, *amounts):
    @tool
    def read() -> str:
        """Reads a document."""
        for amount in amounts:
            seen.harness.charge("textract", amount)
        return "Read"

    seen = observe()
    seen.agent(use("read"), "Done", tools=[read])("Hello")
    (tool_span,), (turn_span,) = seen.spans("execute_tool"), seen.spans("invoke_agent")
    return seen, tool_span.attributes, turn_span.attributes, {line["event"]: line for line in seen.log}


def test_charges_reach_spans_metrics_and_the_log(observe):
    seen, on_tool, on_turn, log = take_turn(observe, "0.05", 0.01)

    assert json.loads(on_tool["harness.charges"]) == {"textract": [2, "0.06"]}
    assert (on_tool["harness.tool_cost_usd"], on_turn["harness.tool_cost_usd"]) == (0.06, 0.06)
    assert on_turn["harness.cost_usd"] == 0.0606
    assert (log["after_tool"]["tool_cost_usd"], log["after_tool"]["charges"]) == ("0.06", {"textract": 2})
    assert (log["turn_end"]["cost_usd"], log["turn_end"]["tool_cost_usd"]) == ("0.0606", "0.06")
    assert seen.metric("harness_cost_usd_total") == pytest.approx(0.0606)
    assert seen.metric("harness_cost_usd_total", model="(tools)") == pytest.approx(0.06)
    assert seen.metric("harness_tool_cost_usd_total", tool="read", charge="textract") == pytest.approx(0.06)
    assert b'charge="textract"' in seen.harness.ledger_metrics()


def test_an_unreadable_amount_is_unknown_and_the_others_still_count(observe):
    seen, on_tool, on_turn, log = take_turn(observe, "0.05", -1)

    assert json.loads(on_tool["harness.charges"]) == {"textract": [1, "0.05"], "textract?": [1, None]}
    assert on_turn["harness.unknown_cost_calls"] == log["turn_end"]["unknown_cost_calls"] == 1
    assert seen.metric("harness_unknown_cost_calls_total", reason="no_amount") == 1
    assert seen.metric("harness_turn_cost_usd_count") == 0

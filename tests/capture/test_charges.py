"""What tools cost: a price for each call in the prices file, and amounts that a tool states."""

from decimal import Decimal

import pytest
from strands import tool
from strands.hooks import BeforeInvocationEvent, BeforeToolCallEvent

from harness import Harness, HarnessError
from tests import clients
from tests.observed import ONE_CALL, agent_with, use
from tests.providers import bedrock_stream, provider_server


def reader(harness, *amounts):
    @tool
    def read() -> str:
        """Reads a document."""
        for amount in amounts:
            harness.charge("textract", amount)
        return "Read"

    return read


def test_a_tools_price_and_its_own_charges_count_apart_from_the_models(observe):
    seen = observe(prices={"tools": {"Read": 0.008}})
    with seen.harness.measure() as spent:
        seen.agent(use("read", "read"), "Done", tools=[reader(seen.harness, "0.05", 0.1 + 0.2)])("Hello")

    assert (spent.cost_usd, spent.complete) == (2 * ONE_CALL + Decimal("0.716"), True)
    assert spent.totals == seen.turn.totals
    assert spent.totals.tool_cost == Decimal("0.716")
    assert [(one.name, one.quantity, one.cost_usd) for one in seen.tool_calls[0].charges] == [
        ("tool:read", 1, Decimal("0.008")),
        ("textract", 2, Decimal("0.35")),
    ]


def test_a_tool_that_failed_has_its_price_and_one_that_never_ran_has_none(observe):
    seen = observe(prices={"tools": {"echo": 1, "fail": "$2", "invented": 4}})

    def refuse(event: BeforeToolCallEvent):
        event.cancel_tool = event.tool_use["name"] == "echo"

    seen.agent(use("echo", "fail", "invented"), "Done", hooks=[refuse])("Hello")

    assert seen.turn.totals.tool_cost == 2


@pytest.mark.parametrize(
    ("amount", "dollars"),
    [
        ("$0.05", "0.05"),
        (3, "3"),
        (0, "0"),
        (1e-7, "1e-7"),
        (Decimal("1E+2"), "100"),
        (1 / 30_000, "0.000033333333"),
    ],
)
def test_an_amount_is_text_or_any_kind_of_number(seen, amount, dollars):
    seen.agent(use("read"), "Done", tools=[reader(seen.harness, amount)])("Hello")

    assert (seen.turn.totals.tool_cost, seen.turn.totals.complete) == (Decimal(dollars), True)


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize("amount", [-1, "-0.05", "a lot", None, True, float("nan"), 1e300, Unprintable()])
def test_a_bad_amount_is_logged_and_leaves_a_lower_bound(seen, caplog, amount):
    with seen.harness.measure() as spent:
        seen.agent(use("read"), "Done", tools=[reader(seen.harness, amount, "0.05")])("Hello")

    assert (spent.cost_usd, spent.complete) == (2 * ONE_CALL + Decimal("0.05"), False)
    assert seen.tool_calls[0].status == "success"
    assert "'textract' has an amount that is negative or no number" in caplog.text


def test_a_sub_agents_charge_counts_towards_the_turns_limit(observe):
    seen = observe(max_cost_usd="0.05")
    helper = agent_with(use("read"), "Never", name="helper", tools=[reader(seen.harness, "0.05")])
    result = seen.agent(use("helper", input="Read"), "Never", tools=[helper.as_tool()])("Hello")

    assert (result.stop_reason, seen.turn.totals.cost_usd) == ("limit_cost", 2 * ONE_CALL + Decimal("0.05"))


def test_a_charge_from_a_hook_counts_and_one_outside_any_turn_is_logged(seen, caplog):
    def retrieve(event: BeforeInvocationEvent):
        seen.harness.charge("knowledge base", "0.01")

    seen.harness.charge("stray", 1)
    seen.agent("Hi", hooks=[retrieve])("Hello")

    assert seen.turn.totals.cost_usd == ONE_CALL + Decimal("0.01")
    assert "'stray' is not recorded" in caplog.text


@pytest.mark.parametrize("price", [-1, "cheap"])
def test_a_bad_price_is_refused_at_the_start(price):
    with pytest.raises(HarnessError, match="Give dollars for each call"):
        Harness(prices={"tools": {"search": price}})


def test_bedrocks_request_metadata_counts_as_tags_under_the_applications_own(seen):
    with provider_server([bedrock_stream(text="Hi", usage={"inputTokens": 9, "outputTokens": 1})]) as server:
        model = clients.bedrock(server, request_metadata={"tenant": "acme", "team": "old"})
        seen.agent(model=model, trace_attributes={"team": "sales"})("Hello")

    assert seen.turn.attributes == {"tenant": "acme", "team": "sales"}

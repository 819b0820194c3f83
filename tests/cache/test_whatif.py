"""Each prediction against really running the code that it prints."""

import random
from dataclasses import replace
from decimal import Decimal

import pytest
from strands import Agent

from harness._settings import default_ledger
from harness.cost.cache.change import Change
from harness.ledger import Ledger, Query
from harness.reports.savings.fixes import SetUp, fix_for
from harness.reports.savings.whatif import what_if
from harness.testing import Reply, ScriptedModel, Usage
from tests.cache.service import HAIKU, Service, cost, make_tool, prose, random_service, reasons
from tests.command_line import harness, harness_json
from tests.stored import store

HEALTHY = Service(turns=7)


def error_of(service, change):
    really = service.but(code=change["code"]).run("changed")
    return float(cost(change, "predicted_cost_usd") / cost(really) - 1)


@pytest.mark.parametrize(
    ("set_up", "flags"),
    [
        ({"cache": None}, "--cache 5m"),
        ({"cache": None, "timestamp": True}, "--cache 5m"),
        ({"cache": None, "shuffle": True}, "--cache 5m"),
        ({"cache": None, "agent_per_request": True}, "--cache 5m"),
        ({"shuffle": True}, "--cache off"),
        ({}, "--window 4"),
        ({}, "--window 2"),
        ({"window": 4}, "--window 100"),
        ({}, "--without-tool refund --without-tool returns"),
        ({"result_words": 2000}, "--cap-results 300"),
        ({}, f"--model {HAIKU}"),
        (
            {"pauses": (420,), "result_words": 2000},
            f"--cache 1h --window 6 --cap-results 900 --model {HAIKU}",
        ),
    ],
)
def test_a_prediction_is_within_5_percent_of_running_its_code(set_up, flags):
    service = HEALTHY.but(**set_up)
    shown = service.run()
    found = harness_json("whatif", "run", *flags.split())

    assert found["cost_usd"] == shown["cost_usd"]
    assert abs(found["replay_error"]) < 0.01
    assert abs(error_of(service, found["changes"][0])) < 0.05


@pytest.mark.parametrize(
    ("fault", "fix", "needs_checking"),
    [
        ({"timestamp": True}, "--stable-system", True),
        ({"shuffle": True}, "--sort-tools", False),
        ({"pauses": (420,)}, "--cache 1h", False),
        ({"window": 10, "turns": 12}, "--trim-to", True),
        ({"cache": None, "shuffle": True}, "--cache 5m --sort-tools", False),
    ],
)
def test_the_search_and_the_findings_give_the_fix(fault, fix, needs_checking):
    service = HEALTHY.but(**fault)
    shown = service.run()
    best = harness_json("whatif")["changes"][0]
    finding = next(one for one in shown["findings"] if one["kind"] in ("cache_miss", "uncached_prefix"))

    assert fix in best["flags"]
    assert best["needs_checking"] == finding["needs_checking"] == needs_checking
    assert abs(error_of(service, best)) < 0.05
    predicted = cost(shown) - cost(finding, "saving_usd")
    assert abs(error_of(service, finding | {"predicted_cost_usd": predicted})) < 0.05


@pytest.mark.parametrize("seed", range(4))
def test_random_traffic(seed):
    service, possible, flags = random_service(random.Random(seed))

    assert set(reasons(service.run())) <= possible
    (change,) = harness_json("whatif", *flags)["changes"]
    assert abs(error_of(service, change)) < (0.1 if "--window" in flags else 0.05)


def test_the_code_leaves_out_a_tool_that_is_an_agent():
    helper = Agent(model=ScriptedModel([]), name="helper")
    names = {"model": ScriptedModel([]), "tools": [helper, make_tool("stock", 5)], "system_prompt": ""}
    exec(fix_for(Change(without_tools=("helper",)), SetUp()).code, names)

    assert names["agent"].tool_names == ["stock"]


def test_strands_own_tools_are_never_left_out_and_each_agent_is_named(observe):
    seen = observe(ledger=None)
    for name in ("desk", "researcher"):
        replies = [Reply("Hi", usage=Usage(3000, 10))]
        seen.agent(*replies, name=name, tools=[make_tool("stock", 5)], context_manager="auto")("Hello")
    seen.harness.close()

    (change, *_) = [one for one in harness_json("whatif")["changes"] if "--without-tool" in one["flags"]]
    assert all("retrieve_context" in turn.tool_specs for _, turn in Ledger(default_ledger()).stream(Query()))
    assert "retrieve_context" not in change["flags"]
    assert any("in each agent: desk, researcher" in note for note in change["notes"])


def test_an_unpriced_profile_is_not_called_free_and_says_what_it_hides():
    profile = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    store("profile", ["Hi", "Bye"], model_id=profile)

    assert "these calls have no known price" in harness("whatif").output
    assert any("hides its model" in note for note in harness_json("show")["notes"])


def test_it_says_when_fewer_tokens_cost_more():
    HEALTHY.but(turns=12).run()

    assert "fewer tokens and yet costs more" in harness("whatif", "--window", "10").output
    assert "A sliding window of 10 messages would add" in harness("whatif").output


def test_a_replay_that_misses_the_bill_promises_nothing():
    never_read = [Reply("Yes", usage=Usage(3000 + 20 * turn, 2, 0, 3000 + 20 * turn)) for turn in range(4)]
    store("A", never_read, agent_options={"system_prompt": prose(2400, 1)})
    found = harness_json("whatif", "--cache", "1h")

    assert (found["reliable"], found["predicted_cost_usd"]) == (False, None)
    assert "nothing is promised" in harness("whatif").output


@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-4o-mini"), ("llamacpp", "granite")])
def test_a_cache_that_needs_no_points_is_replayed_too(provider, model, monkeypatch):
    if provider == "llamacpp":
        monkeypatch.setenv("HARNESS_PRICE_AS", f"bedrock:{HAIKU}")
    replies = [Reply("Yes", usage=Usage(2950 + 12 * turn, 2, 2944 * bool(turn))) for turn in range(4)]
    shown = store(
        "A", replies, agent_options={"system_prompt": prose(2400, 1)}, provider=provider, model_id=model
    )
    found = harness_json("whatif", "--cache", "off")

    assert not any(call.cache_miss for turn in shown.turns for call in turn.calls())
    assert found["reliable"]
    assert found["predicted_cost_usd"] == found["cost_usd"]
    assert "--cache changes nothing" in found["changes"][0]["notes"][0]


def test_imported_turns_say_what_cannot_be_told(tmp_path, monkeypatch):
    HEALTHY.but(cache=None, turns=3).run()
    harness("export", "last", "--output", tmp_path / "run.json")
    monkeypatch.setenv("HARNESS_HOME", str(tmp_path / "elsewhere"))
    harness("import", tmp_path / "run.json")
    found = harness_json("whatif", "--cache", "5m")

    assert found["predicted_cost_usd"] is None
    assert "cannot be told" in " ".join(found["notes"])
    assert "assumes that the prefix did not change" in harness_json("show")["findings"][0]["advice"]


def test_a_sample_stands_for_the_whole_selection():
    HEALTHY.but(cache=None, conversations=6, turns=2).run()
    ledger, change = Ledger(default_ledger()), Change(without_tools=("refund", "returns"))
    whole, sampled = what_if(ledger, Query(), change), what_if(ledger, Query(), change, most_turns=8)

    assert "a sample of 8 of the 12 turns" in sampled.notes[0]
    assert sampled.totals == whole.totals
    assert float(sampled.predictions[0].cost_usd / whole.predictions[0].cost_usd) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--without-tool ordres", "Its tools are echo"),
        ("--model mystery", "No price is known"),
        ("--trim-to 5", "needs a larger --window"),
        ("--window 0", "not in the range"),
        ("--label other", "No turn is selected"),
    ],
)
def test_a_wrong_call_gets_a_message(flags, message, observe):
    seen = observe(ledger=True)
    seen.agent("Done")("Hello")
    seen.harness.close()

    assert message in harness("whatif", *flags.split(), exit_code=2).output


@pytest.mark.parametrize("name", ['a"b\\', "x\nimport os", "注文\u2028"])
def test_a_name_stays_text_in_the_code(name):
    change = Change(without_tools=(name,), cap_results=100, cap_tool=name, model=f"openai:{name}")
    for one in (change, replace(change, window=4)):
        constants = compile(fix_for(one, SetUp()).code, "advice", "exec")
        assert name in constants.co_consts
        assert "os" not in constants.co_names


def test_the_demo_gets_no_blame_and_a_prediction():
    harness("demo")

    assert harness_json("show", "full")["cache_misses"] == []
    found = harness_json("whatif", "full", "--cap-results", "200")
    assert Decimal(found["predicted_cost_usd"]) < Decimal(found["cost_usd"])

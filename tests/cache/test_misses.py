"""The reason for a miss, with the real `BedrockModel` against a server that really caches."""

import json
import os
from decimal import Decimal

import pytest
from starlette.testclient import TestClient
from strands.session import FileSessionManager

from harness._settings import default_ledger
from harness.cost.cache.shapes import Recent
from harness.ledger import Ledger
from harness.reports.compare.noise import steadied
from harness.reports.savings.misses import call_caches
from harness.reports.selection import Selection
from harness.web.app import create_app
from tests.cache.bedrock import caching_bedrock
from tests.cache.service import HAIKU, Service, clock, cost, make_tool, new_process, prose, reasons
from tests.command_line import harness, harness_json
from tests.observed import agent_with

HEALTHY = Service(turns=6)
WIDE_STEPS = {"turns": 2, "requests": ("use stock " * 12,)}
PROMPT = prose(1500, "system")


def stored(shown):
    return Ledger(default_ledger()).turns(shown["id"])


@pytest.fixture
def model():
    with caching_bedrock() as server:
        yield HEALTHY.bedrock_model(server.url)


@pytest.fixture
def agent(seen, model):
    """It has taken three turns, and read from the cache."""
    tools = [make_tool(name, 300) for name in ("orders", "stock")]
    made = seen.agent(model=model, system_prompt=PROMPT, tools=tools)
    for question in ("Please use orders.", prose(200, 1), prose(200, 2)):
        made(question)
    return made


@pytest.mark.parametrize(
    ("fault", "reason", "detail"),
    [
        ({"timestamp": True}, "system_changed", "tokens into a system prompt"),
        ({"shuffle": True}, "tools_changed", "only their order"),
        ({"pauses": (420,)}, "expired", "idle for 7 min, with a lifetime of 5 min"),
        ({"window": 4}, "history_changed", "trimmed"),
        ({"window": 4, "agent_per_request": True}, "history_changed", "trimmed"),
        ({"timestamp": True, "conversations": 4, "turns": 1}, "system_changed", "tokens into"),
        (WIDE_STEPS, "beyond_lookback", "24 new blocks"),
        ({"cache": None}, "not_enabled", "no cache point"),
        ({"model": HAIKU, "system_words": 300, "turns": 3}, "below_minimum", "caches from 4,096"),
    ],
)
def test_each_fault_gets_its_reason_and_no_other(fault, reason, detail):
    (miss,) = HEALTHY.but(**fault).run()["cache_misses"]

    assert miss["reason"] == reason
    assert detail in miss["detail"]
    groups = harness_json("spend", "--by", "cache_miss")["groups"]
    assert [
        (one["missed_tokens"], cost(one, "missed_cost_usd")) for one in groups if one["missed_tokens"]
    ] == [(miss["tokens"], cost(miss))]


def test_the_cost_of_misses_is_what_the_fault_added():
    healthy, broken = HEALTHY.run("healthy"), HEALTHY.but(shuffle=True).run("broken")

    assert cost(broken["cache_misses"][0]) == pytest.approx(cost(broken) - cost(healthy), rel=Decimal("0.02"))
    (fixed,) = harness_json("compare", "broken", "healthy")["cache_misses"]
    assert (fixed["reason"], fixed["calls"]) == ("tools_changed", -5)


@pytest.mark.parametrize(
    "set_up",
    [{"conversations": 3, "turns": 3, "agent_per_request": True}, {"cache": "1h", "pauses": (420,)}],
)
def test_healthy_traffic_gets_no_blame(set_up):
    shown = HEALTHY.but(**set_up).run()

    assert shown["cache_misses"] == []
    assert {finding["kind"] for finding in shown["findings"]} <= {"unused_tools", "large_result"}


def test_two_agents_with_the_default_name_do_not_blame_each_other(seen, model):
    for seed in (1, 2, 1, 3):
        seen.agent(model=model, system_prompt=prose(1500, seed))("Hello")

    assert [call.cache_miss for call in seen.calls] == [None] * 4


def add_a_tool(agent):
    agent.tool_registry.register_tool(make_tool("refund", 5))


def edit_a_result(agent):
    agent.messages[2]["content"][0]["toolResult"]["content"] = [{"text": "Gone"}]


def summarise(agent):
    agent.messages[:5] = [{"role": "user", "content": [{"text": "A summary"}]}]


def edit_the_end_of_the_prompt(agent):
    agent.system_prompt = PROMPT + " Today is Friday."


def change_the_model(agent):
    agent.model.update_config(model_id="us.anthropic.claude-sonnet-4-6")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (add_a_tool, "The tools changed: added refund."),
        (edit_a_result, "The history changed: edited after message 2."),
        (summarise, "The history changed: summarised: the oldest 5 messages were replaced."),
        (edit_the_end_of_the_prompt, "The system prompt changed: between 1,"),
        (change_the_model, "The model changed: from us.anthropic.claude-sonnet-4-5"),
    ],
)
def test_a_miss_says_where_the_prefix_broke(seen, agent, change, why):
    change(agent)
    agent("And now?")
    agent("And then?")

    *before, broken, after = call_caches(seen.turns)
    assert broken.why.startswith(why)
    assert not any(one.miss for one in (*before, after))
    assert seen.spans("chat")[-2].attributes["harness.cache_miss.reason"] == broken.miss.reason
    assert seen.metric("harness_cache_misses_total", reason=broken.miss.reason) == 1


def test_a_cache_that_loses_an_entry_is_unexplained(seen):
    with caching_bedrock() as server:
        agent = seen.agent(model=HEALTHY.bedrock_model(server.url), system_prompt=PROMPT)
        agent("Hello")
        server.expiry.clear()
        agent("Hello")

    assert seen.calls[1].cache_miss.reason == "unexplained"


def test_a_session_that_moves_between_processes_is_explained_from_the_ledger(observe, model, tmp_path):
    for hour in ("9:00", "9:00", "9:01"):
        new_process()
        seen = observe(ledger=True)
        session = FileSessionManager("order-1", str(tmp_path / "sessions"))
        seen.agent(model=model, system_prompt=f"{hour} {PROMPT}", session_manager=session)(prose(100, hour))
        seen.harness.close()
        shown = harness_json("show")
        assert reasons(shown) == ({"system_changed": 1} if hour == "9:01" else {})

    assert stored(shown)[0].cycles[0].model_calls[0].resent_sources["user"] > 100
    page = TestClient(create_app(Ledger(default_ledger()))).get("/runs/last").text
    assert 'data-name="system_changed"' in page
    assert "cache_miss" not in page  # a link would find no turn
    assert "finds more" in " ".join(harness_json("spend", "--by", "cache_miss")["notes"])


def test_a_worker_that_missed_a_turn_is_corrected_from_the_ledger(observe):
    workers, history = [], []
    for _ in range(2):
        new_process()
        workers.append(observe(ledger=True))
    with caching_bedrock() as server, clock() as wait:
        for worker, stamp in zip([*workers, workers[0]], ("9:00", "9:00", "9:06"), strict=True):
            model = HEALTHY.bedrock_model(server.url)
            worker.agent(model=model, system_prompt=f"{stamp} {PROMPT}", messages=history)("Hello")
            worker.harness.flush(60)
            wait(200)

    run_id = workers[0].harness.run_id
    assert Ledger(default_ledger()).turns(run_id)[-1].cycles[0].model_calls[0].cache_miss.reason == "expired"
    assert reasons(harness_json("show", run_id)) == {"system_changed": 1}


def test_a_process_forgets_old_conversations_first():
    recent = Recent(most=10)
    for number in range(5):
        recent.put(number, "a request", weight=4)

    assert [number for number in range(5) if recent.get(number)] == [3, 4]


def test_a_new_agent_for_each_request_has_the_same_sources_and_small_shapes():
    kept, rebuilt = (
        [call for turn in stored(HEALTHY.but(agent_per_request=each).run()) for call in turn.calls()]
        for each in (False, True)
    )

    for one, other in zip(kept, rebuilt, strict=True):
        assert sum(other.resent_sources.values()) == pytest.approx(sum(one.resent_sources.values()), rel=0.01)
        assert other.input_sources["system"] == kept[0].input_sources["system"]
    assert max(len(call.shape) for call in kept[1:] + rebuilt[1:]) < 235


def test_a_system_prompt_keeps_its_size_when_another_process_has_fewer_tools(observe, model):
    selections = []
    for count in (8, 0):
        new_process()
        seen = observe(ledger=True)
        tools = [make_tool(f"tool_{number}", 5) for number in range(count)]
        agent_with(model=model, system_prompt=PROMPT, tools=tools, hooks=[seen.harness])("Hello")
        seen.harness.close()
        ledger = Ledger(default_ledger())
        selections.append(Selection(ledger.find("last").run, ledger.turns(seen.harness.run_id)))

    before, after = (next(one.turns[0].calls()) for one in steadied(selections))
    assert before.input_sources["system"] == after.input_sources["system"]
    assert sum(before.input_sources.values()) == before.usage.input_tokens


def test_a_conversation_whose_start_is_gone_keeps_its_reasons_and_says_so():
    shown = HEALTHY.but(timestamp=True).run()
    since = shown["turns"][3]["started"]

    assert reasons(harness_json("show", "--since", since))["system_changed"] in (2, 3)
    found = harness_json("whatif", "last", "--since", since, "--cache", "off")
    assert found["reliable"]
    assert "pruned or not selected" in " ".join(found["notes"])


def shapes_of(observe, **options):
    new_process()
    seen = observe(**options)
    seen.agent("Noted", system_prompt="Be brief.")("My PIN is 1234")
    return seen.calls[0].shape


def test_fingerprints_need_a_key_that_the_ledger_does_not_hold(observe, tmp_path, monkeypatch):
    assert shapes_of(observe) != shapes_of(observe)
    key = tmp_path / "observed-0" / "fingerprint.key"
    assert os.name == "nt" or key.stat().st_mode & 0o077 == 0
    assert not any(key.read_bytes() in path.read_bytes() for path in key.parent.glob("ledger.db*"))

    monkeypatch.setenv("HARNESS_FINGERPRINT_KEY", "the same on every host")
    assert shapes_of(observe) == shapes_of(observe)
    monkeypatch.setenv("HARNESS_FINGERPRINT_KEY", "secret")
    with pytest.raises(Exception, match="short enough to guess"):
        observe()


def test_a_home_that_cannot_be_written_breaks_nothing(observe, tmp_path):
    (tmp_path / "file").write_text("")
    seen = observe(ledger=tmp_path / "file" / "ledger.db", strict=False)

    assert str(seen.agent("Done")("Hello")).strip() == "Done"


def test_a_prices_file_overrides_the_rules(tmp_path):
    prices = tmp_path / "prices.yaml"
    prices.write_text(f"cache:\n  {json.dumps(HAIKU)}: {{minimum: 5000}}\n")
    shown = HEALTHY.but(model=HAIKU, system_words=300, turns=2).run(prices=prices)

    assert "caches from 5,000" in shown["cache_misses"][0]["detail"]
    prices.write_text("cache:\n  m: {minimum: many}\n")
    assert "not a whole number" in harness("whatif", "--prices", prices, exit_code=2).output

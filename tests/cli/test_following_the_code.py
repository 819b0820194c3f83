"""An application's own model and settings under `harness run`, against a Bedrock that caches."""

import json
import os
import sys
from decimal import Decimal
from pathlib import Path

import pytest

from harness._settings import default_ledger
from harness.ledger import Ledger, Query
from tests.cache.bedrock import caching_bedrock
from tests.command_line import harness, harness_json
from tests.providers import openai_stream, provider_server

pytestmark = pytest.mark.slow

SONNET, OPUS = "global.anthropic.claude-sonnet-5", "global.anthropic.claude-opus-4-8"
APP = """
import functools
from strands import Agent, tool
from strands.agent import NullConversationManager
from strands.models import BedrockModel, CacheConfig, Model
from strands.hooks import BeforeInvocationEvent, BeforeToolCallEvent
from strands.multiagent import GraphBuilder

RULES = " ".join(f"Rule {{n}} is to be kind to each customer." for n in range(200))

def own_model():
    return BedrockModel(model_id="{model}", endpoint_url="{url}", temperature=0.2, {settings})

@tool
def lookup() -> str:
    "Finds an order."
    {lookup}

@tool
def research() -> str:
    "Asks the researcher."
    prompt = "Research. " + RULES
    researcher = Agent(own_model(), name="researcher", system_prompt=prompt, callback_handler=None)
    return str(researcher("Look into it."))

def create():
    return Agent(own_model(), name="desk", system_prompt=RULES * {copies}, tools=[lookup, research])

def with_a_default(model=None):
    return Agent(model or own_model(), system_prompt=RULES * {copies}, tools=[lookup])

class Wrapper(Model):
    def __init__(self, inner):
        self.inner = inner

    def get_config(self):
        return self.inner.get_config()

    def stream(self, *arguments, **options):
        return self.inner.stream(*arguments, **options)

    structured_output = update_config = None

def wrapped():
    return Agent(Wrapper(own_model()), system_prompt=RULES, tools=[lookup])

def graph():
    builder = GraphBuilder()
    builder.add_node(create(), "desk")
    return builder.build()

agent = create()
ready_graph = graph()

def hooked(hook, event_type=BeforeToolCallEvent):
    desk = create()
    desk.add_hook(hook, event_type)
    return desk

def waiting():
    return hooked(lambda event: event.interrupt("approval"))

def cancelling():
    return hooked(lambda event: setattr(event, "cancel_tool", True))

def blocked_graph():
    builder = GraphBuilder()
    builder.add_node(hooked(lambda event: setattr(event, "cancel", True), BeforeInvocationEvent), "desk")
    return builder.build()

def delegating_to(specialist):
    ask = tool(lambda: specialist()("Please use lookup").stop_reason, name="research")
    return Agent(own_model(), name="desk", tools=[ask])

def limited():
    from harness import Harness

    hooks = [Harness(max_cost_usd="0.0001")]
    return delegating_to(lambda: Agent(own_model(), name="researcher", tools=[lookup], hooks=hooks))

@functools.cache
def primed_once():
    specialist = Agent(own_model(), name="researcher", tools=[lookup])
    specialist("Learn this manual.")
    return specialist

def primed():
    return delegating_to(primed_once)

class Unstorable(NullConversationManager):
    def get_state(self):
        return dict()

unstorable = Agent(own_model(), name="desk", conversation_manager=Unstorable())

def the_same_agent():
    return agent

def watched_graph():
    from harness import Harness

    builder, desk = GraphBuilder(), create()
    builder.add_node(Harness(label="prod").attach(desk), "desk")
    return builder.build()
"""
CACHED = 'cache_config=CacheConfig(strategy="auto")'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    Path("desk.yaml").write_text("- [Please use lookup, Thanks]\n- [Please use research, Bye]")

    def run(
        label, *options, agent="create", settings=CACHED, copies=1, lookup="return 'Denver'", exit_code=0
    ):
        source = APP.format(model=SONNET, url=bedrock.url, settings=settings, copies=copies, lookup=lookup)
        Path("desk_app.py").write_text(source)
        sys.modules.pop("desk_app", None)
        arguments = ["--agent", f"desk_app:{agent}", "--scenario", "desk.yaml", "--label", label, *options]
        return harness("run", *arguments, exit_code=exit_code)

    with caching_bedrock() as bedrock:
        monkeypatch.setenv("AWS_ENDPOINT_URL", bedrock.url)
        yield run


def calls(label):
    turns = harness_json("show", label)["turns"]
    return [call for turn in turns for cycle in turn["cycles"] for call in cycle["model_calls"]]


def gate(*runs, passes):
    return harness("compare", *runs, "--fail-above", "1%", exit_code=0 if passes else 1)


@pytest.mark.parametrize("agent", ["agent", "create", "with_a_default", "wrapped"])
def test_a_model_of_the_same_provider_changes_only_the_id(run, agent):
    assert run("cached", "--model", f"bedrock:{OPUS}", agent=agent).stderr == ""
    run("plain", "--model", f"bedrock:{OPUS}", agent=agent, settings="")

    assert {call["model"] for call in calls("cached")} == {OPUS}
    assert calls("cached")[1]["usage"]["cache_read_tokens"] > 1000
    assert "plain is at" in gate("cached", "plain", passes=False).stderr


@pytest.mark.parametrize("agent", ["create", "graph"])
def test_a_factory_that_takes_no_model_keeps_its_own(run, agent):
    run("own", agent=agent)

    assert harness_json("show", "own")["usage"]["cache_read_tokens"] > 1000


@pytest.mark.parametrize("agent", ["agent", "create"])
def test_another_provider_names_what_it_drops_and_the_next_run_has_it_back(run, agent, monkeypatch):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    with provider_server(openai_stream(text="Hi", usage=usage) for _ in range(4)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result = run("a", "--model", "openai:gpt-4o", "--model", f"bedrock:{OPUS}", agent=agent)

    assert result.stderr.strip().endswith("drops its settings: temperature, cache_config.")
    assert {call["model"] for call in calls("a/openai:gpt-4o")} == {"gpt-4o"}
    assert calls(f"a/bedrock:{OPUS}")[1]["usage"]["cache_read_tokens"] > 1000


def test_a_graph_with_its_own_models_cannot_be_given_one(run):
    assert (
        "factory that takes a model"
        in run("a", "--model", f"bedrock:{OPUS}", agent="graph", exit_code=2).stderr
    )


def test_each_agent_of_a_factory_is_recorded_to_one_file(run):
    Path("desk.yaml").write_text("- Hi\n- Please use lookup")
    run("live", "--record", "replies.jsonl")
    run("again", "--model", "replay:replies.jsonl")

    assert [call["usage"] for call in calls("again")] == [call["usage"] for call in calls("live")]


def test_identical_code_passes_though_the_baseline_met_a_warm_cache(run):
    for label in ("cold", "warm"):
        run(label)
    harness("compare", "warm", "--save-baseline", "base.json")
    run("repeated", "--repeat", 3)

    assert "customer" not in Path("base.json").read_text()
    for baseline, candidate in (
        ("warm", "cold"),
        ("base.json", "cold"),
        ("repeated", "cold"),
        ("cold", "warm"),
    ):
        assert f"{candidate} costs the same as {baseline}" in gate(baseline, candidate, passes=True).stdout
    compared = harness_json("compare", "warm", "cold")
    warm, cold = (Decimal(one["cost_usd"]) for one in compared["runs"])
    assert cold == Decimal(harness_json("show", "cold")["cost_usd"]) > 2 * warm
    assert Decimal(compared["cold_cache"]["runs"][0]["cost_usd"]) == pytest.approx(cold, rel=Decimal("0.02"))
    assert f"the bill was ${warm:.6f} for warm, ${cold:.6f} for cold." in compared["headline"]


def test_a_doubled_prompt_fails_on_the_second_try_too(run):
    run("before")
    for _ in range(2):
        run("doubled", copies=2)
        assert (
            "more than before, mostly from the system prompt"
            in gate("before", "doubled", passes=False).stdout
        )

    assert Decimal(harness_json("compare", "before", "doubled")["delta"]["cost_usd"]) < 0


def test_a_baseline_without_shapes_is_taken_as_billed_and_says_so_if_it_was_warm(run):
    def without_shapes(fields):
        return {key: value for key, value in fields.items() if key != "shape"}

    for label in ("cold", "warm"):
        run(label)
        harness("compare", label, "--save-baseline", path := Path(f"{label}.json"))
        path.write_text(json.dumps(json.loads(path.read_text(), object_hook=without_shapes)))
    run("doubled", copies=2)
    run("doubled", copies=2)

    assert "cannot be modelled" not in gate("cold.json", "warm", passes=True).stdout
    gate("cold.json", "doubled", passes=False)
    assert "The cache of warm.json cannot be modelled" in gate("warm.json", "warm", passes=True).stdout


def test_a_limit_on_a_turns_cost_is_not_met_by_a_warm_cache(run):
    Path("desk.yaml").write_text("- ask: Hi\n  expect: {max_cost_usd: 0.005}")
    run("cold", exit_code=1)

    assert "from a cold cache, more than $0.005" in run("warm", exit_code=1).stdout


def test_a_tool_that_now_always_raises_fails_the_gate(run):
    run("works")
    run("raises", lookup="raise KeyError")

    result = harness("compare", "works", "raises", "--fail-above", "50%", exit_code=1)
    assert result.stderr == "Gate failed: every call of lookup fails in raises, unlike in works.\n"
    harness("compare", "raises", "raises", "works", "--fail-above", "50%")


@pytest.mark.parametrize(
    ("working", "broken", "why"),
    [
        ("create", "waiting", "1 turn of broken stopped to wait for a person"),
        ("create", "cancelling", "every call of lookup fails"),
        ("graph", "blocked_graph", "every call of desk fails"),
    ],
)
def test_work_that_is_never_done_is_no_saving(run, working, broken, why):
    Path("desk.yaml").write_text("- Please use lookup")
    run("working", agent=working)
    run("broken", agent=broken)

    assert why in gate("working", "broken", passes=False).stderr


def test_a_turn_that_was_approved_did_its_work(run):
    Path("desk.yaml").write_text("- Please use lookup")
    run("working")
    run("approved", "--yes", agent="waiting")

    gate("working", "approved", passes=True)


def cached_by_agent(label):
    groups = harness_json("compare", label, "--by", "agent")["groups"][label]
    return {
        one["name"]: one["usage"]["cache_write_tokens"] + one["usage"]["cache_read_tokens"] > 0
        for one in groups
    }


@pytest.mark.parametrize("agent", ["agent", "create", "graph"])
def test_with_runs_the_patch_on_every_agent_and_pays_what_the_edit_does(run, agent):
    run("edited", agent=agent)
    run("patched", "--with", "--cache 5m", agent=agent, settings="")

    assert cached_by_agent("patched") == {"desk": True, "researcher": True}
    assert "patched costs the same as edited" in gate("edited", "patched", passes=True).stdout


def test_a_node_with_a_harness_of_its_own_counts_in_the_run(run):
    run("plain", agent="graph", settings="")
    run("watched", agent="watched_graph", settings="")

    assert "watched costs the same as plain" in gate("plain", "watched", passes=True).stdout


@pytest.mark.parametrize(("ready", "fresh"), [("ready_graph", "graph"), ("the_same_agent", "create")])
def test_an_agent_that_was_made_on_import_starts_each_conversation_afresh(run, ready, fresh):
    run("fresh", "--repeat", "2", agent=fresh, settings="")
    run("ready", "--repeat", "2", agent=ready, settings="")

    assert "ready costs the same as fresh" in gate("fresh", "ready", passes=True).stdout


def test_a_sub_agent_keeps_the_limits_of_its_own_harness(run):
    run("limited", agent="limited")

    ((_, delegating),) = Ledger(default_ledger()).stream(Query().having("agent", "researcher"))
    assert [turn.stop_reason for turn in delegating.walk()] == ["end_turn", "limit_cost"]


def test_a_sub_agent_that_was_prepared_once_stays_prepared(run):
    run("primed", "--repeat", "2", agent="primed")

    assert sys.modules["desk_app"].primed_once().messages[0]["content"] == [{"text": "Learn this manual."}]


def test_an_agent_that_cannot_be_reset_is_named_once_and_the_run_goes_on(run):
    assert run("odd", agent="unstorable").stderr.count("desk cannot be reset") == 1
    assert len(harness_json("show", "odd")["turns"]) == 4


def test_with_reaches_only_the_named_sub_agent_that_a_tool_makes(run):
    run("one", "--with", "--agent researcher --cache 5m", settings="")

    assert cached_by_agent("one") == {"desk": False, "researcher": True}
    assert (
        "no agent of that name ran"
        in run("typo", "--with", "--agent reseacher --cache 5m", exit_code=1).stderr
    )


@pytest.mark.parametrize("agent", ["agent", "create"])
def test_a_patch_for_one_agent_holds_in_every_conversation(run, agent):
    run("one", "--with", f"--agent desk --model {OPUS}", agent=agent)

    assert len(calls("one")) > 4
    assert {call["model"] for call in calls("one")} == {OPUS}
    assert harness_json("spend", "--where", "agent=researcher", "--where", f"model={SONNET}")["turns"] == 1


@pytest.mark.parametrize("flags", ["--without-tool lokup", "--cap-results 50 --cap-tool lokup"])
def test_a_change_to_a_tool_that_no_agent_has_proves_nothing(run, flags):
    said = run("typo", "--with", flags, exit_code=1).stderr

    assert "has a tool named 'lokup'. The tools are lookup, research." in said


def test_a_tool_that_the_first_models_run_took_away_is_no_typing_error(run):
    models = ("--model", f"bedrock:{SONNET}", "--model", f"bedrock:{OPUS}")

    assert run("both", *models, "--with", "--without-tool lookup", agent="agent").stderr == ""


def test_a_wrong_change_is_refused_before_any_turn(run):
    assert "--with '--cash 5m'" in run("a", "--with", "--cash 5m", exit_code=2).stderr
    assert harness_json("runs") == []


def test_a_cache_that_needs_no_points_is_judged_cold_too(run, monkeypatch):
    def replies():
        """As OpenAI does, it reads the longest start that it has seen, in steps of 128 tokens."""
        seen = [""]
        while True:
            request = server.requests[-1].json
            prompt = json.dumps([request["tools"], request["messages"]])
            same = max(len(os.path.commonprefix([prompt, old])) for old in seen) // 4  # noqa: RUF071
            seen.append(prompt)
            details = {"cached_tokens": same - same % 128 if same >= 1024 else 0}
            usage = {"prompt_tokens": len(prompt) // 4, "completion_tokens": 5}
            yield openai_stream(text="Hi", usage=usage | {"prompt_tokens_details": details})

    with provider_server(replies()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        for label, copies in (("cold", 1), ("warm", 1), ("doubled", 2), ("doubled", 2)):
            run(label, "--model", "openai:gpt-4o", copies=copies)

    assert "cold costs the same as warm" in gate("warm", "cold", passes=True).stdout
    assert "from a cold cache" in gate("cold", "doubled", passes=False).stderr

import gc
import json
import weakref

import pytest
from prometheus_client import CollectorRegistry
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage

from harness import Harness, HarnessError
from tests.observed import agent_with, use

GLOBAL_PROVIDER = """
import json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from harness import Harness
from tests.observed import SpanLog, agent_with, tree, use

harness = Harness(strict=True)
provider, log = TracerProvider(), SpanLog()
provider.add_span_processor(log)
trace.set_tracer_provider(provider)
request = provider.get_tracer("app").start_as_current_span("request")
"""
CHAT = "chat global.anthropic.claude-sonnet-5"
NATIVE_TREE = [{"execute_event_loop_cycle": ["chat"]}]


def test_attaching_twice_is_harmless(seen):
    agent = seen.agent("Hi", hooks=[seen.harness])

    assert seen.harness.attach(agent) is agent
    agent("Hello")
    assert seen.balance(agent.model).calls == 1


def test_add_hook_after_construction_works_from_the_first_turn(seen):
    agent = agent_with(use("echo"), "Done")
    agent.hooks.add_hook(seen.harness)
    agent("Hello")

    assert seen.balance(agent.model).calls == 2


def test_only_agents_graphs_and_swarms_can_be_attached(seen):
    with pytest.raises(HarnessError, match="got str"):
        seen.harness.attach("agent")


def test_two_harnesses_share_a_registry_and_the_later_one_records_a_shared_agent(observe):
    registry = CollectorRegistry()
    before, after = observe(registry=registry), observe(registry=registry)
    agent = before.agent("One", "Two", "Three")
    agent("Hello")
    after.harness.attach(agent)("Hello")
    after.harness.close()
    agent("Hello")

    assert (len(before.turns), len(after.turns)) == (2, 1)
    assert (
        sum(
            sample.value
            for family in registry.collect()
            for sample in family.samples
            if sample.name == "harness_tokens_total"
        )
        == 330
    )


def test_attach_all_ends_with_its_harness(seen):
    seen.harness.attach_all()
    agent_with("Hi")("Watched")
    seen.harness.close()
    agent_with("Hi")("Not watched")

    assert len(seen.turns) == 1


def test_a_harness_keeps_no_agent_alive(seen):
    agent = seen.agent(use("echo"), "Done")
    agent("Hello")
    seen.harness.flush()
    gone = weakref.ref(agent)
    del agent
    gc.collect()

    assert gone() is None


def test_tags_nest_and_reach_spans_log_and_ledger_but_no_metric(seen):
    with seen.harness.tag(user="u-1", plan="free"), seen.harness.tag(conversation="c-1", plan="pro"):
        seen.agent("Hi", trace_attributes={"team": "sales"})("Hello")
    seen.agent("Hi")("Hello")

    tagged, plain = seen.turns
    assert (tagged.user, tagged.conversation, tagged.attributes) == (
        "u-1",
        "c-1",
        {"team": "sales", "plan": "pro"},
    )
    assert (plain.user, plain.session, plain.attributes) == (None, None, {})
    on_span = seen.spans("invoke_agent")[0].attributes
    assert (on_span["user.id"], on_span["gen_ai.conversation.id"]) == ("u-1", "c-1")
    assert seen.spans("chat")[0].attributes["team"] == "sales"
    assert "u-1" in str(seen.log)
    assert "u-1" not in str(seen.samples())


def test_the_session_id_is_the_conversation(seen, tmp_path):
    seen.agent("Hi", session_manager=SnapshotSessionManager("s-1", storage=LocalFileStorage(str(tmp_path))))(
        "Hello"
    )

    assert seen.turn.conversation == "s-1"


def test_the_ledger_can_be_turned_off(tmp_path):
    with Harness(ledger=False) as harness:
        agent_with("Hi", hooks=[harness])("Hello")

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_COST_USD", "a lot"),
        ("MAX_SECONDS", "0"),
        ("CAPTURE_CONTENT", "maybe"),
        ("METRICS_PORT", "70000"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(f"HARNESS_{name}", value)
    with pytest.raises(HarnessError, match=f"(?i){name} is"):
        Harness()


@pytest.mark.slow
def test_under_a_global_provider_there_is_one_lean_tree_and_other_agents_keep_strands_spans(python):
    done = python(
        GLOBAL_PROVIDER
        + """
from strands import tool
from strands.multiagent import Swarm

@tool
def delegate(text: str) -> str:
    "Asks an agent that has no hooks."
    return str(agent_with("Hi", name="inner")("Hello"))

with request:
    replies = use("delegate", text="ada@example.com"), "Done"
    agent_with(*replies, tools=[delegate], hooks=[harness], name="ours")("ada@example.com")
    agent_with("Hi", name="theirs")("Hello")
    harness.attach(Swarm([agent_with("ada@example.com", name="node")]))("ada@example.com")
print(json.dumps([tree(log.ended), "ada@" in "".join(span.to_json() for span in log.ended)]))
"""
    )

    (top,), leaked = json.loads(done.stdout)
    first_cycle = {"cycle": [CHAT, {"execute_tool delegate": [{"invoke_agent inner": [{"cycle": [CHAT]}]}]}]}
    assert top["request"] == [
        {"invoke_agent ours": [first_cycle, {"cycle": [CHAT]}]},
        {"invoke_agent theirs": NATIVE_TREE},
        {"invoke_workflow default_swarm": [{"invoke_agent node": [{"cycle": [CHAT]}]}]},
    ]
    assert not leaked


@pytest.mark.slow
def test_under_a_global_provider_a_timeout_leaves_no_span_open(python):
    done = python(
        GLOBAL_PROVIDER
        + """
import asyncio, contextlib
from harness.testing import Reply

with request, contextlib.suppress(TimeoutError):
    agent = agent_with(Reply("Slow", delay=30), hooks=[harness])
    asyncio.run(asyncio.wait_for(agent.invoke_async("Hello"), 0.3))
print(len(log.started), len(log.ended))
"""
    )

    assert (done.stdout.split(), done.stderr) == (["4", "4"], "")


@pytest.mark.slow
def test_native_spans_keeps_strands_tree_and_the_ledger_points_into_it(python):
    done = python(
        GLOBAL_PROVIDER
        + """
from harness._settings import default_ledger
from harness.ledger import Ledger

agent_with("Hi", hooks=[harness], name="ours")("Hello")
harness.close()
(turn,) = Ledger(default_ledger()).turns(harness.run_id)
same_trace = turn.trace_id == f"{log.ended[0].context.trace_id:032x}"
print(json.dumps([tree(log.ended), same_trace, turn.totals.calls]))
""",
        HARNESS_NATIVE_SPANS="true",
    )

    assert json.loads(done.stdout) == [[{"invoke_agent ours": NATIVE_TREE}], True, 1]

"""Sub-agents, graphs, swarms, routers, and spend that no hook sees."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from opentelemetry import context
from strands import ToolContext, hooks, tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.models.routing import ModelRouter
from strands.multiagent import GraphBuilder, Swarm
from strands.types.exceptions import ContextWindowOverflowException

from harness.testing import Reply, ScriptedModel, Usage
from tests.observed import HAIKU, ONE_CALL, agent_with, answer_then_spend, call_model, tree, use

HAIKU_CALL = Decimal("0.00015")


def helper(*replies, name="helper", **options):
    return agent_with(model=ScriptedModel(replies, model_id=HAIKU), name=name, **options)


def history(exchanges):
    roles = ["user", "assistant"] * exchanges
    return [{"role": role, "content": [{"text": "Earlier words"}]} for role in roles]


def graph_of(*agents, edges=(), hooks=()):
    builder = GraphBuilder()
    for agent in agents:
        builder.add_node(agent, getattr(agent, "name", "inner"))
    for edge in edges:
        builder.add_edge(*edge)
    builder.set_hook_providers(list(hooks))
    return builder.build()


def test_an_overflow_a_summary_and_a_retry_cost_two_calls(seen):
    replies = ContextWindowOverflowException("too long"), "A summary", "Done"
    manager = SummarizingConversationManager(preserve_recent_messages=2)
    agent = seen.agent(*replies, messages=history(5), conversation_manager=manager)
    agent("Hello")

    totals = seen.balance(agent.model)
    assert (totals.usage.input_tokens, totals.cost_usd, totals.complete) == (200, 2 * ONE_CALL, True)
    assert [span.attributes.get("harness.unobserved") for span in seen.spans("chat")] == [None, True, None]
    assert seen.metric("harness_unobserved_calls_total") == 1


def test_a_summary_by_another_agent_is_priced_as_its_own_model(seen):
    summarizer = helper("A summary")
    manager = SummarizingConversationManager(preserve_recent_messages=2, summarization_agent=summarizer)
    agent = seen.agent(
        ContextWindowOverflowException("long"), "Done", messages=history(5), conversation_manager=manager
    )
    agent("Hello")

    assert seen.balance(agent.model, summarizer.model).cost_usd == ONE_CALL + HAIKU_CALL


def test_spend_after_the_answer_is_recorded_in_the_same_trace(seen):
    answer_then_spend(seen.agent("Done"), ScriptedModel(["A fact"], model_id=HAIKU))

    turn, late = seen.turns
    assert (late.kind, late.trace_id, late.totals.cost_usd) == ("aside", turn.trace_id, HAIKU_CALL)
    assert seen.balance().calls == 2


def test_a_sub_agent_is_in_its_parents_trace_and_totals_at_its_own_price(seen):
    child = helper("Found it", "Alone")
    parent = seen.agent(use("helper", input="Look"), "Done", tools=[child.as_tool()], name="desk")
    parent("Hello")

    totals = seen.balance(parent.model, child.model)
    assert (totals.usage.input_tokens, totals.cost_usd) == (300, 2 * ONE_CALL + HAIKU_CALL)
    assert seen.turn.totals == totals
    (top,) = tree(seen.spans())
    assert top["invoke_agent desk"][0]["cycle"][1] == {
        "execute_tool helper": [{"invoke_agent helper": [{"cycle": [f"chat {HAIKU}"]}]}]
    }
    assert seen.metric("harness_turns_total") == 1
    child("Nobody watches this")
    assert len(seen.calls) == 3


def test_a_sub_agent_with_limits_of_its_own_is_counted_once(seen):
    child = seen.harness.attach(helper("Found it"))

    @tool(context=True)
    def delegate(tool_context: ToolContext) -> str:
        """Asks the helper."""
        return str(child("Look", limits={"turns": 2}, invocation_context=tool_context.invocation_context))

    parent = seen.agent(use("delegate"), "Done", tools=[delegate])
    parent("Hello")

    assert seen.balance(parent.model, child.model).calls == 3


def test_attach_all_sees_an_agent_made_inside_a_tool_even_on_a_thread_pool(seen):
    @tool
    def delegate() -> str:
        """Makes a helper."""
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: str(helper("Found it")("Look"))).result()

    seen.harness.attach_all()
    agent_with(use("delegate"), "Done", tools=[delegate])("Hello")

    assert seen.turn.totals.usage.input_tokens == 300
    assert len(tree(seen.spans())) == 1
    seen.balance()


def test_a_sub_agent_that_is_given_a_trace_of_its_own_still_counts_for_its_tool(seen):
    @tool
    def delegate() -> str:
        """Makes a helper."""
        token = context.attach(context.Context())
        try:
            return str(helper("Found it")("Look"))
        finally:
            context.detach(token)

    seen.agent(use("delegate"), "Done", tools=[delegate])("Hello")

    assert seen.turn.totals.cost_usd == 2 * ONE_CALL + HAIKU_CALL


async def test_a_timeout_inside_a_sub_agent_ends_both_turns(seen):
    child = helper(use("echo"), Reply("Slow", delay=30))
    parent = seen.agent(use("helper", input="Look"), tools=[child.as_tool()])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(parent.invoke_async("Hello"), 0.5)
    await asyncio.sleep(0.05)

    assert [turn.stop_reason for turn in seen.turn.walk()] == ["cancelled", "cancelled"]
    seen.balance(parent.model, child.model)


def test_an_unwatched_parent_is_not_charged_to_its_watched_sub_agent(seen):
    child = seen.harness.attach(helper("One", "Two"))
    agent_with(use("helper", input="a"), use("helper", input="b"), "Done", tools=[child.as_tool()])("Hello")

    assert seen.balance(child.model).calls == 2


@pytest.mark.parametrize("how", ["attach", "hooks", "attach_all"])
def test_a_graph_has_a_workflow_span_and_totals_for_each_node(seen, how):
    if how == "attach_all":
        seen.harness.attach_all()
    agents = [
        helper(Reply(name, delay=0.01, usage=Usage(size, 1)), name=name)
        for name, size in zip("abc", (1, 20, 300), strict=True)
    ]
    graph = graph_of(*agents, edges=[("a", "c"), ("b", "c")], hooks=[seen.harness] * (how == "hooks"))
    if how == "attach":
        seen.harness.attach(graph)
    graph("Hello")

    turn = seen.turn
    assert (turn.kind, turn.stop_reason) == ("graph", "completed")
    assert {node.node: node.totals.usage.input_tokens for node in turn.nodes} == {"a": 1, "b": 20, "c": 300}
    (top,) = tree(seen.spans())
    assert len(top["invoke_workflow default_graph"]) == 3
    seen.balance(*(agent.model for agent in agents))


def test_a_graph_inside_a_graph_is_one_tree(seen):
    seen.harness.attach(
        graph_of(helper("A", name="a"), graph_of(helper("B", name="b")), edges=[("a", "inner")])
    )("Hi")

    assert [(turn.kind, turn.node) for turn in seen.turn.walk()] == [
        *[("graph", None), ("agent", "a"), ("graph", "inner"), ("agent", "b")]
    ]
    assert len(tree(seen.spans())) == 1


def test_a_failing_node_fails_the_graph(seen):
    with pytest.raises(OSError, match="down"):
        seen.harness.attach(graph_of(helper(OSError("down"))))("Hello")

    assert [turn.stop_reason for turn in seen.turn.walk()] == ["error", "error"]
    seen.balance()


def test_a_swarm_has_a_turn_for_each_hand_off(seen):
    first = helper(use("handoff_to_agent", agent_name="second", message="Yours"), "Passed on", name="first")
    second = helper("Done", name="second")
    seen.harness.attach(Swarm([first, second]))("Hello")

    assert (seen.turn.kind, [node.node for node in seen.turn.nodes]) == ("swarm", ["first", "second"])
    assert len(tree(seen.spans())) == 1
    seen.balance(first.model, second.model)


def test_a_routers_fallback_is_priced_as_the_model_that_answered(seen):
    down, spare = ScriptedModel([OSError("down")]), ScriptedModel(["Done"], model_id=HAIKU)
    seen.agent(model=ModelRouter([down, spare]))("Hello")

    assert seen.calls[-1].model == HAIKU
    assert seen.balance(down, spare).cost_usd == HAIKU_CALL


def test_spend_in_a_hook_at_the_end_belongs_to_the_turn(seen):
    judge = helper("Good")

    async def review(event: hooks.AfterInvocationEvent):
        await judge.invoke_async("Judge it", invocation_context=event.invocation_context)

    agent = seen.agent("Done", hooks=[review])
    agent("Hello")

    assert seen.turn.totals == seen.balance(agent.model, judge.model)


def test_unnamed_nodes_are_named_after_their_nodes_also_in_a_graph_that_a_tool_makes(seen):
    @tool
    def pipeline() -> str:
        """Runs two agents that have no names."""
        builder = GraphBuilder()
        builder.add_edge(*(builder.add_node(agent_with("Hi"), node) for node in ("draft", "check")))
        return str(builder.build()("Go").status)

    seen.agent(use("pipeline"), "Done", tools=[pipeline], name="desk")("Hello")

    assert [turn.agent for turn in seen.turn.walk()] == ["desk", "default_graph", "draft", "check"]
    assert seen.balance().calls == 4


def test_a_hook_at_the_start_spends_inside_the_turn_and_can_still_tag_it(seen):
    async def screen(event: hooks.BeforeInvocationEvent):
        await helper("Harmless").invoke_async("Screen it")
        await call_model(ScriptedModel(["A memory"], model_id=HAIKU))
        event.agent.trace_attributes["tenant"] = "acme"

    seen.agent("Done", hooks=[screen])("Hello")

    assert seen.turn.totals.cost_usd == seen.balance().cost_usd == ONE_CALL + 2 * HAIKU_CALL
    assert (seen.turn.attributes, len(seen.turn.cycles)) == ({"tenant": "acme"}, 1)
    assert seen.spans("invoke_agent Strands")[0].attributes["tenant"] == "acme"

"""Random agent scripts, and crowds of agents: the books balance whatever happens."""

import asyncio
import contextlib
import copy
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest
from strands import ModelRetryStrategy, ToolContext, hooks, tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.types.exceptions import ContextWindowOverflowException, ModelThrottledException

from harness.testing import Reply, ScriptedModel, Usage
from tests.observed import HAIKU, Observed, agent_with, echo, fail, use

TOOLS = ["echo", "fail", "missing", "not a name!", "helper", "ask", "stop"]

tokens = st.integers(0, 3000)
usages = st.builds(lambda a, b, c, d: Usage(1 + a + c + d, b, c, d), tokens, tokens, tokens, tokens)
tool_lists = st.lists(
    st.sampled_from(TOOLS).map(lambda name: (name, {"input": "Go"})), min_size=1, max_size=3
)
steps = st.one_of(
    st.builds(Reply, st.just("Some words"), usage=st.none() | usages),
    st.builds(Reply, tools=tool_lists, usage=usages),
    st.builds(Reply, st.just("Looking"), tools=tool_lists, usage=usages),
    st.builds(
        Reply,
        st.just("Odd"),
        usage=usages,
        stop_reason=st.sampled_from(["max_tokens", "tool_use", "refusal"]),
    ),
    st.builds(Reply, st.just("Half"), usage=st.none() | usages, error=st.builds(ConnectionError)),
    st.builds(Reply, st.just("discard"), usage=usages),
    st.builds(ModelThrottledException, st.just("slow down")),
    st.builds(ContextWindowOverflowException, st.just("too long")),
)
endings = st.tuples(
    st.sampled_from(["finish", "finish", "cancel", "task", "break", "limit"]), st.integers(0, 40)
)


@tool(context=True)
def ask(tool_context: ToolContext) -> str:
    """Asks a person."""
    return tool_context.interrupt("approval")


@tool(context=True)
def stop(tool_context: ToolContext) -> str:
    """Cancels the agent."""
    tool_context.agent.cancel()
    return "stopping"


def discard(event: hooks.AfterModelCallEvent):
    if event.stop_response and event.stop_response.message["content"] == [{"text": "discard"}]:
        event.retry = True


async def take_turn(agent, prompt, how, when):
    """Returns the result, if the turn got that far."""
    stream = agent.stream_async(prompt, limits={"turns": 1 + when % 3} if how == "limit" else None)
    async with contextlib.aclosing(stream):
        seen_events = 0
        async for event in stream:
            if "result" in event:
                return event["result"]
            seen_events += 1
            if seen_events == when and how == "break":
                break
            if seen_events == when and how in ("cancel", "task"):
                (agent if how == "cancel" else asyncio.current_task()).cancel()
                await asyncio.sleep(0) if when % 2 else None
    return None


@settings(max_examples=200, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(steps, max_size=10), st.lists(steps, max_size=5), st.lists(endings, min_size=1, max_size=3))
@pytest.mark.slow
def test_the_books_balance_for_any_script(script, child_script, turn_endings):
    with tempfile.TemporaryDirectory() as folder:
        seen = Observed(Path(folder))
        retry = {"retry_strategy": ModelRetryStrategy(initial_delay=0, max_attempts=3)}
        child_model = ScriptedModel(child_script, model_id=HAIKU)
        child = agent_with(model=child_model, name="helper", tools=[echo, fail, ask], **retry)
        agent = seen.agent(
            *script,
            tools=[echo, fail, ask, stop, child.as_tool()],
            hooks=[discard],
            conversation_manager=SummarizingConversationManager(preserve_recent_messages=1),
            retry_strategy=ModelRetryStrategy(initial_delay=0, max_attempts=3),
        )
        told = []

        async def converse():
            prompt = "Hello"
            for ending in turn_endings:
                (result,) = await asyncio.gather(take_turn(agent, prompt, *ending), return_exceptions=True)
                told.append(getattr(result, "stop_reason", None))
                waiting = agent._interrupt_state.activated and agent._interrupt_state.interrupts
                prompt = [
                    {"interruptResponse": {"interruptId": id, "response": "yes"}} for id in waiting or ()
                ] or "More"

        asyncio.run(converse())

        totals = seen.balance()
        recorded = [
            turn.stop_reason for turn in seen.turns if turn.agent == agent.name and turn.kind == "agent"
        ]
        assert len(recorded) == len(told)
        assert all(truth in (None, reason) for truth, reason in zip(told, recorded, strict=True))
        assert "unfinished" not in recorded
        # A report that Strands drops after a cancellation never reaches us, and must be owned up to.
        reported = sum(agent.model.reported + child_model.reported, Usage())
        cut_off = [
            call
            for call in seen.calls
            if call.usage is None and call.stop_reason in ("cancelled", "abandoned")
        ]
        assert totals.known_usage == reported or (
            cut_off and totals.known_usage.input_tokens < reported.input_tokens
        )
        seen.harness.close()


def crowd_member(seen, number):
    usage = Usage(1000 + number, 1)
    return seen.agent(Reply(tools=[("echo", {})], usage=usage, delay=0.001), Reply("Done", usage=usage))


def assert_nothing_is_mixed_up(seen, agents):
    seen.balance(*(agent.model for agent in agents))
    assert len({turn.trace_id for turn in seen.turns}) == len(agents)
    for turn in seen.turns:
        assert [call.usage.input_tokens for call in turn.calls()] == [1000 + int(turn.user)] * 2
        assert {call.trace_id for call in turn.calls()} == {turn.trace_id}


async def test_one_harness_serves_200_tasks(seen):
    agents = [crowd_member(seen, number) for number in range(200)]

    async def serve(number):
        with seen.harness.tag(user=str(number)):
            await agents[number].invoke_async("Hello")

    await asyncio.gather(*map(serve, range(200)))

    assert_nothing_is_mixed_up(seen, agents)


def test_one_harness_serves_200_threads(seen):
    def serve(number):
        agent = crowd_member(seen, number)
        with seen.harness.tag(user=str(number)):
            agent("Hello")
        return agent

    with ThreadPoolExecutor(200) as pool:
        assert_nothing_is_mixed_up(seen, list(pool.map(serve, range(200))))


async def test_one_agent_that_allows_several_calls_at_a_time(seen):
    from strands.types.agent import ConcurrentInvocationMode

    slow = Reply("a b c", delay=0.01)
    agent = seen.agent(
        slow, slow, use("echo"), "Done", concurrent_invocation_mode=ConcurrentInvocationMode.UNSAFE_REENTRANT
    )
    await asyncio.gather(agent.invoke_async("One"), agent.invoke_async("Two"))

    assert [turn.totals.calls for turn in seen.turns] == [1, 1]
    seen.balance(agent.model)


class Chunks(ScriptedModel):
    """Sends whatever it is given, as a model class of the user's own may."""

    def __init__(self, replies, config):
        super().__init__([])
        self._left, self.config = list(replies), self.config | config

    async def stream(self, *args, **kwargs):
        for chunk in self._left.pop(0) if self._left else ():
            yield copy.deepcopy(chunk)


odd_text = st.sampled_from(["", "priority", "\ud800", "\x1b[2J", "x" * 5000])
odd = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | odd_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "ttl"]), inner),
    max_leaves=3,
)
counts = st.integers(0, 500) | st.sampled_from([math.nan, math.inf, -1, 1.5, 10**30]) | odd
odd_usage = st.fixed_dictionaries(
    {"inputTokens": counts, "outputTokens": counts},
    optional={"totalTokens": counts, "cacheReadInputTokens": counts, "cacheDetails": odd},
)
metadata = st.fixed_dictionaries({}, optional={"usage": odd_usage | odd, "serviceTier": odd})
tool_use = st.fixed_dictionaries({"name": st.just("echo") | odd, "toolUseId": st.just("t1") | odd})
odd_replies = st.tuples(
    st.just({"messageStart": {"role": "assistant"}}),
    st.just({"contentBlockDelta": {"delta": {"text": "Hi"}}})
    | st.builds(lambda use: {"contentBlockStart": {"start": {"toolUse": use}}}, tool_use)
    | st.dictionaries(st.sampled_from(["contentBlockDelta", "messageStop", "other"]), odd),
    st.just({"contentBlockStop": {}}),
    st.builds(lambda reason: {"messageStop": {"stopReason": reason}}, st.just("tool_use") | odd_text | odd),
    st.builds(lambda value: {"metadata": value}, metadata | odd),
)
odd_config = st.fixed_dictionaries({}, optional={"model_id": odd_text, "params": odd, "service_tier": odd})


@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(odd_replies, min_size=1, max_size=2), odd_config)
@pytest.mark.slow
def test_watched_and_unwatched_give_the_same_result_and_the_turn_is_stored(seen, replies, config):
    def outcome(hooks):
        agent = agent_with(model=Chunks(replies, config), hooks=hooks)
        try:
            ending = repr(agent("Hello").stop_reason)
        except Exception as error:
            ending = repr(error)
        return ending, repr([message["content"] for message in agent.messages])

    with seen.harness.measure() as spent:
        assert outcome([seen.harness]) == outcome([])

    (turn,) = spent.turns
    assert all(text.isprintable() for text in (turn.model, turn.stop_reason))
    assert seen.harness.flush(60)
    assert generate_latest(seen.registry)


def test_usage_that_is_not_a_number_is_unknown_and_keeps_its_turn(seen):
    reply = [{"messageStop": {"stopReason": "end_turn"}}, {"metadata": {"usage": {"inputTokens": math.nan}}}]
    seen.agent(model=Chunks([reply], {}))("Hello")

    assert (seen.turn.stop_reason, seen.balance().calls_without_usage) == ("end_turn", 1)

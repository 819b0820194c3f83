"""A real BidiAgent, whose model's events are scripted."""

import asyncio
from decimal import Decimal

from strands import tool
from strands.bidi import BidiAgent
from strands.bidi.models import BidiModel
from strands.bidi.types import events as bidi

from harness.records import Usage
from tests.observed import echo, use

SONIC = "amazon.nova-2-sonic-v1:0"


class ScriptedVoice(BidiModel):
    """Each thing that it is sent, a tool's result too, releases its next list of events."""

    def __init__(self, *script):
        self._script, self._events = iter(script), asyncio.Queue()

    def get_config(self):
        return {"model_id": SONIC, "provider": "bedrock"}

    def update_config(self, **config):
        pass

    async def start(self, *args, **kwargs):
        pass

    async def stop(self):
        pass

    async def send(self, content):
        for event in next(self._script):
            self._events.put_nowait(event)

    async def receive(self):
        while True:
            yield await self._events.get()


def usage(given=1000, output=100):
    return bidi.BidiUsageEvent(given, output, given + output, {"audio": given}, {"audio": output})


def start(name="r1"):
    return bidi.BidiResponseStartEvent(name)


def stop(name="r1"):
    return bidi.BidiResponseStopEvent(name)


async def talk(agent, until):
    async with agent:
        await agent.send("Hello")
        async for event in agent.receive():
            if event is until:
                break


async def test_each_response_is_a_turn_with_its_usage_tools_and_stop_reason(seen):
    uses = bidi.BidiToolUseBlocksEvent([{"toolUseId": "t1", "name": "echo", "input": {}}])
    model = ScriptedVoice([start(), uses, usage(), stop()], [start("r2"), usage(2000), last := stop("r2")])
    await talk(BidiAgent(model, tools=[echo], hooks=[seen.harness], name="voice"), last)

    first, second = seen.turns
    assert [(turn.agent, turn.stop_reason) for turn in seen.turns] == [
        ("voice", "tool_use"),
        ("voice", "end_turn"),
    ]
    assert [(call.name, call.status) for call in first.cycles[0].tool_calls] == [("echo", "success")]
    # Speech is $3 and $12 a million.
    assert (first.totals.cost_usd, second.totals.cost_usd) == (Decimal("0.0042"), Decimal("0.0072"))
    assert first.conversation == second.conversation
    seen.balance()


async def test_usage_before_and_after_a_response_is_counted_once(seen):
    script = [usage(500, 0), start(), bidi.BidiBargeInEvent(), stop(), usage(), last := usage(70, 0)]
    seen.harness.attach_all()
    await talk(BidiAgent(ScriptedVoice(script)), last)

    assert [(turn.stop_reason, turn.totals.usage) for turn in seen.turns] == [
        ("barge_in", Usage(1500, 100)),
        ("outside_turn", Usage(70, 0)),
    ]


async def test_a_response_that_is_cut_off_has_unknown_usage(seen):
    await talk(seen.harness.attach(BidiAgent(ScriptedVoice([last := start()]))), last)

    assert (seen.turn.stop_reason, seen.balance().complete) == ("cancelled", False)


async def test_agents_that_use_one_model_in_turn_record_each_response_once(seen):
    scripts = [[start(), usage(), stop()] for _ in range(3)]
    model = ScriptedVoice(*scripts)
    for script in scripts:
        await talk(BidiAgent(model, hooks=[seen.harness]), script[-1])

    assert len(seen.turns) == 3


async def test_a_voice_agent_that_a_tool_starts_is_followed(seen):
    @tool
    async def phone() -> None:
        """Makes a call."""
        await talk(BidiAgent(ScriptedVoice([start(), usage(), last := stop()])), last)

    await seen.agent(use("phone"), "Done", tools=[phone]).invoke_async("Hello")

    assert seen.tool_calls[0].totals.cost_usd == Decimal("0.0042")

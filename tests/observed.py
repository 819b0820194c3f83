"""A harness whose every output can be read back, and the check that they all agree."""

import asyncio
import json
from collections import Counter
from decimal import Decimal

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from prometheus_client import CollectorRegistry
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent
from strands.models import Model

from harness import Harness
from harness.ledger import Ledger
from harness.records import Totals
from harness.testing import Reply, ScriptedModel, Usage

HAIKU = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
ONE_CALL = Decimal("0.0003")  # a default reply, 100 in and 10 out, on the default model


@tool
def echo(text: str = "") -> str:
    """Returns the text."""
    return text or "nothing"


@tool
def fail(text: str = "") -> str:
    """Always fails."""
    raise ValueError(f"bad input: {text}")


def use(*names, **arguments):
    return Reply(tools=[(name, arguments) for name in names])


def agent_with(*replies, model=None, **options):
    options.setdefault("tools", [echo, fail])
    return Agent(model=model or ScriptedModel(replies), callback_handler=None, **options)


class Passes(Model):
    """A wrapper that hands everything on to its model."""

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def get_config(self):
        return self.wrapped.get_config()

    def update_config(self, **config):
        self.wrapped.update_config(**config)

    def structured_output(self, *args, **kwargs):
        raise NotImplementedError

    def stream(self, *args, **kwargs):
        return self.wrapped.stream(*args, **kwargs)


async def call_model(model, prompt="Hello"):
    """A call that no agent makes."""
    return [chunk async for chunk in model.stream([{"role": "user", "content": [{"text": prompt}]}])]


def answer_then_spend(agent, model):
    """Takes a turn that leaves a model call running, as memory extraction does."""
    tasks, answered = [], asyncio.Event()

    async def extract():
        await answered.wait()
        await call_model(model)

    async def take_turn():
        await agent.invoke_async("Hello")
        answered.set()
        await asyncio.gather(*tasks)

    agent.hooks.add_callback(AfterInvocationEvent, lambda event: tasks.append(asyncio.create_task(extract())))
    asyncio.run(take_turn())


class SpanLog(SpanProcessor):
    def __init__(self):
        self.started, self.ended = [], []

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def on_end(self, span):
        self.ended.append(span)

    def force_flush(self, timeout_millis=0):
        return True


class Observed:
    def __init__(self, folder, **options):
        self.span_log = SpanLog()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self.span_log)
        self.registry = CollectorRegistry()
        self.log_path = folder / "log.jsonl"
        self.ledger = Ledger(folder / "ledger.db")
        defaults = {"tracer_provider": self.provider, "registry": self.registry, "strict": True}
        self.harness = Harness(**defaults | {"log": self.log_path, "ledger": self.ledger.path} | options)

    def agent(self, *replies, hooks=(), **options):
        return agent_with(*replies, hooks=[self.harness, *hooks], **options)

    @property
    def turns(self):
        self.harness.flush(60)
        return self.ledger.turns(self.harness.run_id)

    @property
    def turn(self):
        (turn,) = self.turns
        return turn

    @property
    def calls(self):
        return [call for turn in self.turns for call in turn.calls()]

    @property
    def tool_calls(self):
        cycles = [cycle for top in self.turns for turn in top.walk() for cycle in turn.cycles]
        return [call for cycle in cycles for call in cycle.tool_calls]

    @property
    def log(self):
        self.harness.flush(60)
        return [json.loads(line) for line in self.log_path.read_text().splitlines()]

    def spans(self, prefix=""):
        return [span for span in self.span_log.ended if span.name.startswith(prefix)]

    def samples(self):
        return [sample for family in self.registry.collect() for sample in family.samples]

    def metric(self, name, **labels):
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def balance(self, *models):
        """Asserts the invariant, and returns the totals. `models` say what the provider reported."""
        totals = Totals.of(self.calls)
        usage, cost = totals.known_usage, totals.known_cost
        if models:
            assert usage == sum((report for model in models for report in model.reported), Usage())
        assert len(self.span_log.started) == len(self.span_log.ended)
        assert self.ledger.find(self.harness.run_id).totals == totals

        def on_spans(key):
            return sum(span.attributes.get(key, 0) for span in self.spans())

        def in_log(key):
            billed = (line for line in log if line["event"] in ("after_model", "unobserved_call"))
            return sum(Decimal(line.get(key) or 0) for line in billed)

        log = self.log
        output = self.metric("harness_tokens_total", type="output")
        assert (
            usage.output_tokens == output == on_spans("gen_ai.usage.output_tokens") == in_log("output_tokens")
        )
        assert usage.input_tokens == on_spans("gen_ai.usage.input_tokens") == in_log("input_tokens")
        assert usage.input_tokens == self.metric("harness_tokens_total") - output
        assert usage.cache_read_tokens == self.metric("harness_tokens_total", type="cache_read")
        assert usage.cache_read_tokens == on_spans("gen_ai.usage.cache_read.input_tokens")
        assert usage.cache_write_tokens == self.metric("harness_tokens_total", type="cache_write")
        assert usage.cache_write_tokens == on_spans("gen_ai.usage.cache_write.input_tokens")
        assert cost == in_log("cost_usd")
        assert self.metric("harness_cost_usd_total") == pytest.approx(float(cost))
        chats = self.spans("chat")
        assert sum(span.attributes.get("harness.cost_usd", 0) for span in chats) == pytest.approx(float(cost))
        assert (
            usage.reasoning_tokens
            == self.metric("harness_reasoning_tokens_total")
            == in_log("reasoning_tokens")
        )
        assert usage.reasoning_tokens == on_spans("gen_ai.usage.reasoning.output_tokens")
        for call in self.calls:
            if call.rates:
                assert call.cost_usd == call.rates.cost(call.usage) + sum(
                    one.cost_usd for one in call.charges
                )
        events = Counter(line["event"] for line in log)
        assert events["before_model"] == events["after_model"]
        assert events["before_tool"] == events["after_tool"] == len(self.tool_calls)
        for call in self.calls:
            if call.observed and call.usage and call.input_sources:
                assert sum(call.input_sources.values()) == call.usage.input_tokens
        return totals


def tree(spans):
    """Span names as nested lists, in the order in which they started."""
    spans = sorted(spans, key=lambda span: span.start_time)
    ids = {span.context.span_id for span in spans}

    def below(parent_id):
        found = []
        for span in spans:
            own_parent = span.parent.span_id if span.parent and span.parent.span_id in ids else None
            if own_parent == parent_id:
                children = below(span.context.span_id)
                found.append({span.name: children} if children else span.name)
        return found

    return below(None)

"""Stored turns as the cache model takes them, and what they would cost under a change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, reduce
from typing import TYPE_CHECKING

from harness.cost.cache.change import CHARACTERS_PER_TOKEN, Change
from harness.cost.cache.prompt import (
    TOOL_RESULT,
    USER,
    Head,
    History,
    MessageBlock,
    Prompt,
    SystemBlock,
    Tool,
)
from harness.cost.cache.replay import Input, ReplayStep, Target, replay, steps_of
from harness.cost.cache.rules import listed_rules, own_rules, usual_rules
from harness.cost.cache.shapes import ShapeReader
from harness.cost.names import split_name
from harness.errors import HarnessError
from harness.records import MILLION, ModelCall, Rates, Turn, Usage

if TYPE_CHECKING:
    from harness.cost.prices import Prices

_PerToken = tuple[float, float, float, float, float]  # the fields of `Rates`, as floats for speed
POOR_FIT = 0.05  # a replay that is further than this from the bill promises nothing
_WORTHWHILE = 0.01  # of the cost
_DAY_NS = 86_400 * 10**9
_LONG_CONTEXT = 100_000  # no model's rates change below this size


def own_calls(turns: Iterable[Turn]) -> list[tuple[Turn, ModelCall]]:
    """Each call with the turn that made it, in the order in which they started."""
    inner = (turn for top in turns for turn in top.walk())
    pairs = [(turn, call) for turn in inner for cycle in turn.cycles for call in cycle.model_calls]
    return sorted(pairs, key=lambda pair: pair[1].start_ns)


def requests_of(turns: Iterable[Turn], *, assume: bool = False) -> Iterator[Prompt]:
    """With `assume`, a call with no shape gets one from its input sources, as if its prefix were stable."""
    reader, assumed = ShapeReader(), _AssumedShapes()
    for turn, call in own_calls(turns):
        if request := reader.read(turn, call) or (assumed.read(turn, call) if assume else None):
            yield request


class _AssumedShapes:
    KEY = -1

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], tuple[History, Counter[str]]] = {}
        self._heads: dict[object, Head] = {}

    def read(self, turn: Turn, call: ModelCall) -> Prompt | None:
        if not (call.usage and call.input_sources):
            return None
        sources = Counter(call.input_sources)
        system, tools_tokens = sources.pop("system", 0), sources.pop("tool_specs", 0)
        if (key := (turn.agent, turn.version, system, tools_tokens, *turn.tool_specs)) not in self._heads:
            tools = [Tool(name, hash(name), tokens) for name, tokens in turn.tool_specs.items()]
            blocks = [SystemBlock(hash((turn.agent, turn.version)), system, 0)]
            self._heads[key] = Head(tools, hash(tuple(turn.tool_specs)), tools_tokens, blocks)
        history, sent = self._last.get((turn.agent, turn.conversation), (History(), Counter()))
        if sent - sources:
            history, sent = History(), Counter()
        history = history.extended(_block(call, *item) for item in (sources - sent).items())
        self._last[turn.agent, turn.conversation] = history, sources
        return Prompt(
            call, call.usage, turn.agent, turn.conversation, self.KEY, self._heads[key], history, None
        )


def is_assumed(step: ReplayStep) -> bool:
    return step.request.key == _AssumedShapes.KEY


def _block(call: ModelCall, source: str, tokens: int) -> MessageBlock:
    fingerprint = hash((call.span_id, call.start_ns, source))
    if source.startswith("tool:"):
        return MessageBlock(
            TOOL_RESULT, fingerprint, tokens, source.removeprefix("tool:"), tokens * CHARACTERS_PER_TOKEN
        )
    return MessageBlock(USER, fingerprint, tokens)


@dataclass(frozen=True)
class Outcome:
    """The sums over the calls that were replayed. The cost is that of those whose cost is known."""

    cost_usd: float
    input_tokens: int
    read_tokens: int


class Traffic:
    """Requests to replay. Without `prices`, each keeps the rates that it was billed at."""

    def __init__(self, steps: Sequence[ReplayStep], prices: "Prices | None" = None) -> None:
        self.steps, self.prices = steps, prices
        self._outcomes: dict[Change, Outcome] = {}
        self._listed: dict[object, _PerToken] = {}

    @classmethod
    def of(cls, turns: Iterable[Turn], prices: "Prices | None" = None, *, assume: bool = False) -> "Traffic":
        requests = list(requests_of(turns, assume=assume))
        for request in requests if prices and prices.own.cache else ():
            call = request.call
            rules = prices and own_rules(call.provider, call.billed_model, prices.own.cache)
            request.own_rules = rules or request.own_rules
        return cls(steps_of(requests), prices)

    @cached_property
    def billed_usd(self) -> Decimal:
        return sum((step.request.call.cost_usd or Decimal(0) for step in self.steps), Decimal(0))

    @cached_property
    def error(self) -> float | None:
        """How far a replay with no change is from the bill, as a share of it. For free calls, by reads."""
        as_it_was = self.outcome(Change())
        if self.billed_usd:
            return as_it_was.cost_usd / float(self.billed_usd) - 1
        read = sum(step.request.usage.cache_read_tokens for step in self.steps)
        return (read - as_it_was.read_tokens) / as_it_was.input_tokens if as_it_was.input_tokens else None

    def predicted_usd(self, change: Change) -> Decimal:
        """The replay's own error is taken out, so that no change predicts exactly the bill."""
        cost, as_it_was = self.outcome(change).cost_usd, self.outcome(Change()).cost_usd
        if cost == as_it_was:
            return self.billed_usd
        if as_it_was and change.cache != "off":  # with no cache, there is nothing to be wrong about
            return round(self.billed_usd * Decimal(cost / as_it_was), 9).normalize()
        return Decimal(f"{cost:.9f}").normalize()

    def beats(self, change: Change, other: Change) -> bool:
        return self.outcome(change).cost_usd < (1 - _WORTHWHILE) * self.outcome(other).cost_usd

    def best(self, changes: Sequence[Change]) -> Change:
        """A later change must do clearly better than an earlier one."""
        return reduce(lambda chosen, change: change if self.beats(change, chosen) else chosen, changes)

    def outcome(self, change: Change) -> Outcome:
        if change not in self._outcomes:
            cost, tokens, read = 0.0, 0, 0
            played = replay(self.steps, change, self._target(change.model) if change.model else None)
            for step, bill, sent in zip(self.steps, self._bills, played, strict=True):
                tokens, read = tokens + sent.tokens, read + sent.read
                if bill:
                    rates, fees = bill
                    is_long = max(sent.tokens, step.request.usage.input_tokens) > _LONG_CONTEXT
                    if change.model or (
                        is_long and self.prices and sent.tokens != step.request.usage.input_tokens
                    ):
                        rates = self._rates(step.request.call, change.model, sent) or rates
                    cost += _cost(rates, sent, step.request.usage.output_tokens) + fees
            self._outcomes[change] = Outcome(cost, tokens, read)
        return self._outcomes[change]

    @cached_property
    def _bills(self) -> list[tuple[_PerToken, float] | None]:
        """Each call's rates, and the part of its cost that they do not cover."""
        calls = (step.request.call for step in self.steps)
        return [
            (_per_token(call.rates), float(sum(charge.cost_usd or 0 for charge in call.charges)))
            if call.rates and call.cost_usd is not None
            else None
            for call in calls
        ]

    def _provider_and_model(self, name: str) -> tuple[str, str]:
        """A model that names no provider stays with the traffic's."""
        provider, model = split_name(name)
        return provider or self.steps[0].request.call.provider, model

    def takes_points(self, model: str) -> bool:
        rules = self._target(model).rules
        return bool(rules and not rules.automatic)

    def _target(self, name: str) -> Target:
        provider, model = self._provider_and_model(name)
        rules = own_rules(provider, model, self.prices.own.cache if self.prices else {})
        rates = self._rates(self.steps[0].request.call, name, Input(1))
        sells_reads = rates and rates[2] < rates[0]
        return Target(
            name, rules or listed_rules(provider, model) or (usual_rules(provider) if sells_reads else None)
        )

    def _rates(self, call: ModelCall, model: str | None, sent: Input) -> _PerToken | None:
        """The listed rates for a call of this size, on another model if one is named."""
        thousands = -(-sent.tokens // 1000) if sent.tokens > _LONG_CONTEXT else 1
        key = (
            model or (call.billed_model, call.service_tier, call.variants),
            thousands,
            call.start_ns // _DAY_NS,
        )
        if key not in self._listed and self.prices:
            call = replace(call, usage=Usage(thousands * 1000), charges=(), stated_cost_usd=None)
            if model:
                provider, name = self._provider_and_model(model)
                region = call.region if provider == call.provider else None
                call = replace(call, served_model=None, service_tier=None, variants=())
                call = replace(call, provider=provider, model=name, region=region)
            if rates := (priced := self.prices.priced(call)).rates:
                self._listed[key] = _per_token(rates)
            elif model:
                raise HarnessError(priced.unpriced)
        return self._listed.get(key)


def _per_token(rates: Rates) -> _PerToken:
    return (
        float(rates.input) / MILLION,
        float(rates.output) / MILLION,
        float(rates.cache_read) / MILLION,
        float(rates.cache_write) / MILLION,
        float(rates.cache_write_1h) / MILLION,
    )


def _cost(rates: _PerToken, sent: Input, output_tokens: int) -> float:
    plain, output, read, write, write_1h = rates
    return (
        (sent.tokens - sent.read - sent.written) * plain
        + sent.read * read
        + (sent.written - sent.written_1h) * write
        + sent.written_1h * write_1h
        + output_tokens * output
    )

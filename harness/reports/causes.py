"""Splits a change in cost into causes that add up to it exactly.

A change in tokens is valued at the first bill's average list rates. `caching` is the change in what the cache
saved, at those same rates. Each charge is a cause of its own. `price` is the rest.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from harness.ledger import Group, paid_rates
from harness.records import MILLION, Charge, ModelCall, Totals
from harness.reports.sources import OUTPUTS, PLACES, input_by_source

_ROUNDING = Decimal("1e-9")


@dataclass(frozen=True)
class Cause:
    name: str  # an input source, "output", "reasoning", a charge, "caching", "price" or "volume"
    cost_usd: Decimal
    tokens: int | None = None  # how many more the second bill has
    quantity: int | None = None  # the same, for a charge


@dataclass(frozen=True, kw_only=True)
class Bill:
    """Plain sums over calls whose cost is known. `scale` multiplies them all."""

    cost_usd: Decimal = Decimal(0)
    input_sources: Mapping[str, int] = field(default_factory=dict)  # they add up to the input tokens
    output_tokens: int = 0  # reasoning included
    reasoning_tokens: int = 0
    input_list_cost: Decimal = Decimal(0)  # all the input at each call's `rates.input`, as if uncached
    output_cost: Decimal = Decimal(0)  # all the output at each call's `rates.output`
    charges: Sequence[Charge] = ()  # a name may repeat
    scale: Decimal = Decimal(1)

    @classmethod
    def of(cls, calls: Iterable[ModelCall]) -> "Bill":
        priced = [(call, call.usage, rates) for call in calls if call.usage and (rates := paid_rates(call))]
        totals = Totals.of(call for call, _, _ in priced)
        return cls(
            cost_usd=totals.known_cost,
            input_sources=input_by_source(call for call, _, _ in priced),
            output_tokens=totals.known_usage.output_tokens,
            reasoning_tokens=totals.known_usage.reasoning_tokens,
            input_list_cost=_dollars(rates.input * usage.input_tokens for _, usage, rates in priced),
            output_cost=_dollars(rates.output * usage.output_tokens for _, usage, rates in priced),
            charges=[charge for call, _, _ in priced for charge in call.charges],
        )

    @classmethod
    def of_sources(cls, groups: Iterable[Group], cost_usd: Decimal) -> "Bill":
        """From the ledger's spend by source."""
        parts = {one.key["source"]: one for one in groups}
        inputs = {name: one for name, one in parts.items() if one.totals.known_usage.input_tokens}
        outputs = [one for name, one in parts.items() if name in OUTPUTS]
        return cls(
            cost_usd=cost_usd,
            input_sources={name: one.priced_tokens for name, one in inputs.items() if one.priced_tokens},
            output_tokens=sum(one.priced_tokens for one in outputs),
            reasoning_tokens=parts.get("reasoning", Group()).priced_tokens,
            input_list_cost=sum((one.list_cost_usd for one in inputs.values()), Decimal(0)),
            output_cost=sum((one.totals.known_cost for one in outputs), Decimal(0)),
            charges=[
                Charge(name, 0, one.totals.known_cost)
                for name, one in parts.items()
                if one.totals.known_cost and not one.totals.known_tokens
            ],
        )

    @property
    def tokens(self) -> dict[str, Decimal]:
        counts = {**self.input_sources, "output": self.output_tokens - self.reasoning_tokens}
        if self.reasoning_tokens:
            counts["reasoning"] = self.reasoning_tokens
        return {name: count * self.scale for name, count in counts.items()}

    @property
    def input_rate(self) -> Decimal | None:
        tokens = sum(self.input_sources.values())
        return self.input_list_cost / tokens if tokens else None

    @property
    def output_rate(self) -> Decimal | None:
        return self.output_cost / self.output_tokens if self.output_tokens else None

    @property
    def cache_effect(self) -> Decimal:
        """What cache writes added to the cost, less what cache reads saved."""
        charged = sum(charge.cost_usd or 0 for charge in self.charges)
        return (self.cost_usd - self.input_list_cost - self.output_cost - charged) * self.scale

    def charged(self, name: str) -> tuple[Decimal, Decimal]:
        """The cost and the quantity of one kind of charge."""
        charges = [charge for charge in self.charges if charge.name == name]
        cost, quantity = sum(one.cost_usd or 0 for one in charges), sum(one.quantity for one in charges)
        return cost * self.scale, quantity * self.scale


def causes(before: Bill, after: Bill, change: Decimal) -> list[Cause]:
    """Causes that add up to `change`, the largest first."""
    input_rate = _first_known(before.input_rate, after.input_rate)
    output_rate = _first_known(before.output_rate, after.output_rate)
    old, new = before.tokens, after.tokens
    found = []
    for name in {**old, **new}:
        more = new.get(name, Decimal(0)) - old.get(name, Decimal(0))
        rate = output_rate if name in OUTPUTS else input_rate
        found.append(Cause(name, round(more * rate, PLACES), round(more)))
    for name in Counter(charge.name for charge in (*before.charges, *after.charges)):
        (old_cost, old_quantity), (cost, quantity) = before.charged(name), after.charged(name)
        found.append(Cause(name, round(cost - old_cost, PLACES), quantity=round(quantity - old_quantity)))
    # A free model's cache saves no money, whatever it holds.
    cache_after = (
        after.cache_effect * input_rate / after.input_rate if after.input_rate else before.cache_effect
    )
    found.append(Cause("caching", round(cache_after - before.cache_effect, PLACES)))
    found = _largest_first(found)
    price = change - sum(cause.cost_usd for cause in found)
    if abs(price) < _ROUNDING:  # rounding is no change in price
        found[0], price = replace(found[0], cost_usd=found[0].cost_usd + price), Decimal(0)
    return _largest_first([*found, Cause("price", price)])


def traffic_causes(before: Bill, after: Bill, turns_before: int, turns_after: int) -> list[Cause]:
    """Causes that add up to `after.cost_usd - before.cost_usd`, for traffic of different sizes.

    The first is `volume`: the extra turns at the old mean cost. The rest split the change per turn.
    """
    change = after.cost_usd - before.cost_usd
    if not (turns_before and turns_after):  # there is no mean turn to compare
        return [Cause("volume", change, round(sum(after.tokens.values()) - sum(before.tokens.values())))]
    growth = Decimal(turns_after) / turns_before
    cost = round(before.cost_usd * (growth - 1), PLACES)
    volume = Cause("volume", cost, round(sum(before.tokens.values()) * (growth - 1)))
    return [volume, *causes(replace(before, scale=growth), after, change - cost)]


def _dollars(per_million: Iterable[Decimal]) -> Decimal:
    return sum(per_million, Decimal(0)) / MILLION


def _largest_first(found: Iterable[Cause]) -> list[Cause]:
    return sorted(found, key=lambda cause: (-abs(cause.cost_usd), -abs(cause.tokens or 0)))


def _first_known(*rates: Decimal | None) -> Decimal:
    return next((rate for rate in rates if rate is not None), Decimal(0))

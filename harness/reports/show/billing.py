"""Calls itemised as on a provider's invoice: each quantity, its rate and its cost."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from harness.ledger.shares import paid_rates
from harness.records import MILLION, ModelCall
from harness.reports import sources
from harness.reports.render import wording


@dataclass(frozen=True)
class Item:
    model: str
    name: str
    quantity: int
    rate: Decimal | None  # dollars per million tokens; None for a charge, or where the cost is unknown
    cost_usd: Decimal | None

    @property
    def rate_text(self) -> str:
        return "" if self.rate is None else f"${self.rate.normalize():f}"

    @property
    def calculation(self) -> str:
        at = "" if self.rate is None else f" at {self.rate_text} per million"
        return f"{self.quantity:,}{at}, cost {wording.money(self.cost_usd)}"


def price_name(call: ModelCall) -> str:
    """The model that served the call, with the variants that set its price."""
    return f"{call.billed_model} ({', '.join(call.variants)})" if call.variants else call.billed_model


def items(calls: Iterable[ModelCall]) -> list[Item]:
    """One item for each model, kind and rate. Their costs add up to the known cost of the calls."""
    merged: dict[tuple[str, str, Decimal | None, bool], Item] = {}
    for call in calls:
        for item in _items_of(call):
            key = item.model, item.name, item.rate, item.cost_usd is None
            old = merged.get(key, replace(item, quantity=0, cost_usd=None))
            cost = None if item.cost_usd is None else item.cost_usd + (old.cost_usd or 0)
            merged[key] = replace(item, quantity=old.quantity + item.quantity, cost_usd=cost)
    return sorted(merged.values(), key=lambda item: item.model)


def notable_items(calls: Sequence[ModelCall]) -> list[Item]:
    """The items, or none if the calls' input, output and model already tell the whole bill."""
    notable = any(
        call.charges or price_name(call) != call.model or (call.usage and call.usage.reasoning_tokens)
        for call in calls
    )
    return items(calls) if notable else []


def _items_of(call: ModelCall) -> Iterator[Item]:
    if (usage := call.usage) is None:
        return
    model, rates = price_name(call), paid_rates(call)
    for name, tokens, rate_name in (
        ("Uncached input", usage.uncached_tokens, "input"),
        ("Cache reads", usage.cache_read_tokens, "cache_read"),
        ("Cache writes", usage.cache_write_tokens - usage.cache_write_1h_tokens, "cache_write"),
        ("One-hour cache writes", usage.cache_write_1h_tokens, "cache_write_1h"),
        ("Output", usage.output_tokens - usage.reasoning_tokens, "output"),
        ("Reasoning", usage.reasoning_tokens, "output"),
    ):
        if tokens:
            rate = getattr(rates, rate_name) if rates else None
            yield Item(model, name, tokens, rate, None if rate is None else rate * tokens / MILLION)
    for charge in call.charges:
        # Tokens of another modality are in the items above already, at the text rate.
        name = sources.title(charge.name) + (
            ", beyond the text rate" if charge.name.endswith("_tokens") else ""
        )
        yield Item(model, name, charge.quantity, None, charge.cost_usd if rates else None)

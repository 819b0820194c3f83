"""How spend is measured and sorted, so that an unknown cost never passes for a low one."""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TypeVar

from harness.records import Totals

_Item = TypeVar("_Item")


def in_dollars(totals: Totals) -> bool:
    """Whether shares and charts use dollars. For free or partly unknown spend, they use tokens."""
    return totals.complete and bool(totals.known_cost)


def cost_order(totals: Totals) -> tuple[bool, Decimal, int]:
    """A sort key, cheapest first. A cost with an unknown part has no upper bound, so it sorts above the rest.

    Tokens decide among unknown costs, and among equal ones.
    """
    return not totals.complete, totals.known_cost if totals.complete else Decimal(0), totals.known_tokens


def costliest_first(items: Iterable[_Item], totals: Callable[[_Item], Totals]) -> list[_Item]:
    return sorted(items, key=lambda item: cost_order(totals(item)), reverse=True)


def superlative(totals: Totals) -> str:
    """What to call the first items in that order, given the totals of all the items."""
    if not totals.complete:
        return "largest (unknown costs first)"
    return "costliest" if totals.known_cost else "largest"

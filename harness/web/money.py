"""Dollars rounded for the eye. Each figure carries its exact value, which shows on hover or on request."""

import re
from collections.abc import Iterable
from dataclasses import replace
from decimal import ROUND_DOWN, ROUND_HALF_UP, Decimal
from statistics import median_low

from markupsafe import Markup, escape

from harness._text import decimal_text, printable
from harness.records import Totals
from harness.reports.render import wording
from harness.reports.sources import PLACES

_FEWEST_PLACES, _MOST_PLACES = 2, 6
_AMOUNT = re.compile(r"(≥?)(\+?)(-?)\$([\d,]+\.(?:\d{6}|\d{4}))(?!\d)")  # as `wording.money` writes it

Amount = Decimal | Totals | None


def places(amounts: Iterable[Amount]) -> int:
    """The decimals for a column: three digits of its largest amount, and two of its middle one."""
    sizes = [abs(size) for size in map(_known, amounts) if size]
    needed = max(2 - max(sizes).adjusted(), 1 - median_low(sizes).adjusted()) if sizes else 0
    return min(max(needed, _FEWEST_PLACES), _MOST_PLACES)


def rounded(
    amount: Amount, decimals: int | None = None, *, complete: bool = True, signed: bool = False
) -> str:
    """A lower bound is rounded down, so that it stays true."""
    known, complete = _known(amount), complete and (not isinstance(amount, Totals) or amount.complete)
    if known is None or not (known or complete):
        return wording.UNKNOWN
    step = Decimal(1).scaleb(-(places([known]) if decimals is None else decimals))
    size = abs(known).quantize(step, ROUND_HALF_UP if complete else ROUND_DOWN)
    if known and not size:  # next to nothing is not nothing
        if not complete:
            return wording.UNKNOWN if decimals is None else rounded(known, complete=False)
        if known > 0 and not signed:
            return f"<${step:f}"
    return f"{_prefix(known, complete, signed)}${size:,f}" if known else "$0"


def usd(
    amount: Amount, decimals: int | None = None, *, complete: bool = True, signed: bool = False
) -> Markup:
    complete = complete and (not isinstance(amount, Totals) or amount.complete)
    shown = rounded(amount, decimals, complete=complete, signed=signed)
    if not (known := _known(amount)):
        return escape(shown)
    exact = round(known, PLACES)
    title = f"{_prefix(known, complete, signed)}${decimal_text(abs(exact))}"
    return Markup('<data value="{}" title="{}">{}</data>').format(decimal_text(exact), title, shown)


def mean(totals: Totals, count: int) -> Totals:
    """An average one of `count`. Only its cost, and whether that is complete, are meant to be read."""
    return replace(totals, known_cost=totals.known_cost / max(count, 1), pruned_turns=0)


def prose(text: str, decimals: int | None = None) -> Markup:
    """Text from the analysis, with the amounts in it rounded."""

    def figure(match: re.Match[str]) -> str:
        bound, plus, minus, digits = match.groups()
        amount = Decimal(minus + digits.replace(",", ""))
        shown = rounded(amount, decimals, complete=not bound, signed=bool(plus))
        return Markup('<data value="{}" title="{}">{}</data>').format(amount, match[0], shown)

    return Markup(_AMOUNT.sub(figure, str(escape(printable(text)))))


def _known(amount: Amount) -> Decimal | None:
    return amount.known_cost if isinstance(amount, Totals) else amount


def _prefix(known: Decimal, complete: bool, signed: bool) -> str:
    return ("" if complete else "≥") + ("-" if known < 0 else "+" if signed else "")

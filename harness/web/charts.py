"""The geometry of the charts. Places are percentages, so a chart fits any window and its text stays sharp."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import accumulate
from typing import cast

from harness.ledger import CHARGE_PREFIX
from harness.records import BASE_SOURCES, ModelCall, Totals, Turn
from harness.reports.change import Cause
from harness.reports.compare.difference import Difference
from harness.reports.money import Money
from harness.reports.render.table import Bar, Cell, Table
from harness.reports.selection import Numbered
from harness.reports.show.steps import cycles_in_order
from harness.reports.sources import OUTPUTS, input_by_source, sources_in, stacking_order

_TOOL_COLOURS = 5  # as many as page.css has
_MOST_POINTS = 100


@dataclass(frozen=True)
class Segment:
    """Part of a bar. Places are percentages of the chart's width."""

    source: str
    colour: str
    amount: int | Decimal
    left: float
    width: float


class Palette:
    """Gives a source one colour, and one place in a stack, throughout a page."""

    def __init__(self, calls: Iterable[ModelCall]) -> None:
        inputs = stacking_order(input_by_source(calls))
        tools = [source for source in inputs if source.startswith("tool:")]
        self._places = {source: place for place, source in enumerate([*inputs, *OUTPUTS])}
        self._colours = {source: source for source in (*BASE_SOURCES, *OUTPUTS)} | {
            source: f"tool-{rank % _TOOL_COLOURS}" for rank, source in enumerate(tools)
        }

    def colour(self, source: str) -> str:
        unlisted = "charge" if source.startswith(CHARGE_PREFIX) else "other"
        return f"ink-{self._colours.get(source, unlisted)}"

    def ordered(self, sources: Iterable[str]) -> list[str]:
        return sorted(sources, key=lambda source: self._places.get(source, len(self._places)))

    def stack(self, amounts: Mapping[str, int | Decimal], full_width: int | Decimal) -> list[Segment]:
        segments, left = [], 0.0
        for source in self.ordered(amounts):
            if (width := percent_of(amounts[source], full_width)) > 0:  # a charge can be negative
                segments.append(Segment(source, self.colour(source), amounts[source], round(left, 3), width))
                left += width
        return segments


def percent_of(part: float | Decimal, whole: float | Decimal) -> float:
    return round(100 * float(part) / float(whole), 3) if whole else 0


def spend_bars(groups: Sequence[Sequence[Turn]], palette: Palette, *, dollars: bool) -> list[list[Segment]]:
    """Returns a bar for an average turn of each group, by source and on one scale."""
    means = [
        {name: Decimal(one.cost.known if dollars else one.tokens) / len(turns) for name, one in parts.items()}
        for turns, parts in zip(groups, map(sources_in, groups), strict=True)
    ]
    largest = max((sum(max(amount, Decimal(0)) for amount in parts.values()) for parts in means), default=0)
    return [palette.stack(parts, largest) for parts in means]


@dataclass(frozen=True)
class CycleBar:
    place: str
    agent: str | None  # a sub-agent's or a node's name
    tokens: int | None
    segments: Sequence[Segment]
    cached_share: float | None
    cached_width: float


def cycle_bars(turns: Sequence[Numbered], palette: Palette, most: int) -> tuple[list[CycleBar], int]:
    """Returns the input of the first `most` cycles, and the number of cycles that called a model."""
    cycles = [
        (f"{number}.{cycle.number}", agent, cycle.model_calls)
        for number, turn in turns
        for agent, cycle in cycles_in_order(turn)
    ]
    usages = [Totals.of(calls).usage for _, _, calls in cycles[:most]]
    largest = max((usage.input_tokens for usage in usages if usage), default=0)
    bars = [
        CycleBar(
            place,
            agent,
            usage.input_tokens if usage else None,
            palette.stack(input_by_source(calls), largest),
            usage.cache_read_tokens / usage.input_tokens if usage and usage.input_tokens else None,
            percent_of(usage.cache_read_tokens, largest) if usage else 0,
        )
        for (place, agent, calls), usage in zip(cycles, usages, strict=False)
    ]
    return bars, len(cycles)


@dataclass(frozen=True)
class Dot:
    number: int
    label: str  # the amount so far
    x: float
    y: float


@dataclass(frozen=True)
class Curve:
    unit: str  # what it counts along
    measure: str  # "cost" or "tokens"
    axis: tuple[str, str, str]  # the labels at the top, the middle and the bottom
    points: Sequence[Dot]


def cumulative(unit: str, steps: Sequence[tuple[int, Totals]]) -> Curve | None:
    """Returns the cost after each numbered step, or the tokens if part of the cost is unknown.

    Many steps are thinned evenly. There is no curve for a single step, or for free ones.
    """
    sums = list(accumulate(totals for _, totals in steps))
    if len(sums) < 2:
        return None
    dollars = sums[-1].complete
    heights = [one.known_cost if dollars else Decimal(one.known_tokens) for one in sums]
    if not (top := heights[-1]):
        return None
    floor = "≥" if sums[-1].calls_without_usage else ""

    def label(height: Decimal) -> str:
        return Money(height).text() if dollars else f"{floor}{height:,.0f}"

    stride = -(-len(sums) // _MOST_POINTS)
    points = [
        Dot(
            steps[index][0],
            label(heights[index]),
            percent_of(index + 1, len(sums)),
            round(100 - percent_of(heights[index], top), 3),
        )
        for index in range((len(sums) - 1) % stride, len(sums), stride)
    ]
    axis = label(top), label(top / 2), "$0" if dollars else "0"
    return Curve(unit, "cost" if dollars else "tokens", axis, points)


@dataclass(frozen=True)
class Pier:
    """A bar of the bridge, from the level that the bars above it reached."""

    cause: str | None  # None for a run's whole cost
    start: float
    end: float


def bridge(difference: Difference) -> Table:
    """Returns the table of causes between the two runs' totals, with a `Pier` as each row's subject.

    The bars are in dollars, or in tokens between two free runs. There are none if the change is unknown.
    """
    before, after = difference.before, difference.after
    table = difference.change.table(f"From {before.name} to {after.name}, by cause")
    if not difference.change.causes:
        return table
    causes = cast(Sequence[Cause], table.subjects)
    if before.cost.known or after.cost.known:
        levels = list(accumulate((cause.cost_usd for cause in causes), initial=before.cost.known))
    else:
        levels = list(
            accumulate((Decimal(one.tokens or 0) for one in causes), initial=Decimal(before.tokens))
        )
    # Savings are valued at list rates, so on the way they can take a cached run below zero.
    lowest = min(Decimal(0), *levels)
    zero, *places = (percent_of(level - lowest, max(levels) - lowest) for level in (Decimal(0), *levels))
    first, last = ((Cell(side.name, "strong"), side.tokens, side.cost, Bar(0)) for side in (before, after))
    piers = map(Pier, (cause.name for cause in causes), places, places[1:])
    subjects = [Pier(None, zero, places[0]), *piers, Pier(None, zero, places[-1])]
    return replace(table, rows=[first, *table.rows, last], total=None, subjects=subjects)

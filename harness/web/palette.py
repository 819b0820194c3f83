"""The sources' colours, and stacked bars of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from harness.records import BASE_SOURCES, ModelCall
from harness.reports.sources import OUTPUTS, input_by_source, stacking_order

_TOOL_COLOURS = 5  # as many as page.css has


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
        return f"ink-{self._colours.get(source, 'other')}"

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

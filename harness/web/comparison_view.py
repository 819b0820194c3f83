"""What the page of a comparison shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.reports.compare.comparison import Comparison
from harness.reports.compare.rows import Row
from harness.web import charts, money
from harness.web.paging import Pager
from harness.web.palette import Palette, Segment


@dataclass(frozen=True)
class ComparisonView:
    comparison: Comparison
    pager: Pager

    @cached_property
    def palette(self) -> Palette:
        return Palette(call for side in self.comparison.sides for call in side.calls)

    @cached_property
    def rows(self) -> list[tuple[Row, list[Sequence[Segment]]]]:
        """The rows on this page, each with a bar for every run."""
        rows = self.pager.of(self.comparison.listed_rows)
        groups = [turns for row in rows for turns in row.turns]
        bars = iter(charts.spend_bars(groups, self.palette, dollars=self.comparison.in_dollars))
        return [(row, [next(bars) for _ in row.turns]) for row in rows]

    @property
    def decimals(self) -> int:
        """Those of every cost in the rows."""
        cells = [cell for row, _ in self.rows for cell in row.cells if cell]
        return money.places(money.mean(cell.figures.totals, cell.count) for cell in cells)

    @property
    def sources(self) -> set[str]:
        return {segment.source for _, bars in self.rows for bar in bars for segment in bar}

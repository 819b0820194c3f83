"""The geometry of the columns of spend over time. Heights are percentages of the chart's."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from harness.ledger import Group
from harness.records import Totals
from harness.reports.spend.totals import Series, Slot
from harness.web.charts import percent_of
from harness.web.links import Links

STACKED = 7  # as many colours as page.css has
_MOST_LABELS = 10
_GRID_LINES = 5
_LABELS = {"hour": "{0:%H}:00", "day": "{0:%b} {0.day}", "week": "{0:%b} {0.day}", "month": "{0:%b %Y}"}


@dataclass(frozen=True)
class Block:
    value: str | None  # None for all the other values together
    totals: Totals
    url: str
    top: float
    height: float


@dataclass(frozen=True)
class Column:
    slot: Slot
    label: str  # on the axis; most columns have none
    url: str
    blocks: Sequence[Block]  # from the bottom up


@dataclass(frozen=True)
class TimeChart:
    """Draws the known cost, or else tokens: on request, or if no cost is known to be above zero."""

    series: Series
    links: Links
    key: str = ""
    values: Sequence[str] = ()
    measure: str | None = None

    @property
    def in_dollars(self) -> bool:
        return self.measure != "tokens" and bool(self.series.by_time.total.totals.known_cost)

    def is_lower_bound(self, totals: Totals) -> bool:
        return not totals.complete if self.in_dollars else bool(totals.calls_without_usage)

    def colour(self, value: str | None) -> str:
        if value in self.values:
            return f"ink-series-{self.values.index(value)}"
        return "ink-other" if self.values else "ink-series-0"

    def links_of(self, group: Group) -> Links:
        """For a group by this chart's key, or by its unit of time."""
        if self.key in group.key:
            return self.links.having(self.key, group.key[self.key])
        slot = next(slot for slot in self.series.slots if slot.name == group.key[self.series.unit])
        return self.links.during(slot, self.series.by_time.query)

    @cached_property
    def grid(self) -> list[Decimal]:
        """Round amounts for the axis, from the top down to zero."""
        tallest = max(
            (self._size(slot.total.totals) for slot in self.series.slots), default=Decimal(0)
        ) or Decimal(_GRID_LINES)
        power = Decimal(1).scaleb((tallest / _GRID_LINES).adjusted())
        step = next(power * size for size in (1, 2, 5, 10) if power * size * _GRID_LINES >= tallest)
        return [step * n for n in range(_GRID_LINES, -1, -1) if step * (n - 1) < tallest]

    @property
    def axis(self) -> list[str]:
        decimals = max(0, -self.grid[-2].adjusted())
        if not self.in_dollars:
            return [f"{line:,.{decimals}f}" for line in self.grid]
        return [f"${line:,.{max(decimals, 2) if line and decimals else 0}f}" for line in self.grid]

    @cached_property
    def columns(self) -> list[Column]:
        slots = self.series.slots
        stride = -(-len(slots) // _MOST_LABELS)
        return [self._column(slot, labelled=index % stride == 0) for index, slot in enumerate(slots)]

    @property
    def has_rest(self) -> bool:
        return any(block.value is None for column in self.columns for block in column.blocks)

    def _column(self, slot: Slot, *, labelled: bool) -> Column:
        links = self.links.during(slot, self.series.by_time.query)
        parts: list[tuple[str | None, Totals]] = [(v, slot.parts[v]) for v in self.values if v in slot.parts]
        if self._size(slot.rest) > 0:
            parts.append((None, slot.rest))
        blocks, top = [], 100.0
        for value, totals in parts:
            top -= (height := percent_of(max(self._size(totals), Decimal(0)), self.grid[0]))
            url = links.turns if value is None else links.having(self.key, value).turns
            blocks.append(Block(value, totals, url, round(top, 3), height))
        label = _LABELS[self.series.unit].format(datetime.fromtimestamp(slot.since_ns // 10**9))
        return Column(slot, label if labelled else "", links.turns, blocks)

    def _size(self, totals: Totals) -> Decimal:
        return totals.known_cost if self.in_dollars else Decimal(totals.known_tokens)

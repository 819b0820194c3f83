"""What the page of a run shows. The page of a conversation or of a turn is the same view of fewer turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.ledger import Activity, RunSummary
from harness.records import Run, Totals, Turn
from harness.reports import figures
from harness.reports.figures import calls_of, tool_calls_of
from harness.reports.money import Money
from harness.reports.render import cells, wording
from harness.reports.render.table import Bar, Cell, Column, Seconds, Table
from harness.reports.savings import misses as cache
from harness.reports.savings.tables import misses_table
from harness.reports.selection import Numbered, Selection
from harness.reports.show import tables
from harness.reports.show.steps import cycles_in_order
from harness.web import charts
from harness.web.links import Pager

_MOST_CHARTED = 3000  # turns; a chart over time says more about a longer run
_CONVERSATIONS = 10


@dataclass(frozen=True, kw_only=True)
class RunView:
    run: Run
    sums: RunSummary | Activity  # the figures at the head of the page
    what_if: bool
    selection: Selection | None  # None until the slow parts are asked for
    listed: Sequence[Numbered]
    pager: Pager
    drawn: Sequence[Numbered] = ()  # as waterfalls

    @classmethod
    def of(
        cls, selection: Selection, listed: Sequence[Numbered], drawn: Sequence[Numbered] = ()
    ) -> "RunView":
        """Returns the view of a selection that lists its turns on one page."""
        return cls(
            run=selection.run,
            sums=selection.summary.figures,
            what_if=selection.cost.what_if,
            selection=selection,
            listed=listed,
            pager=Pager.whole(len(listed)),
            drawn=drawn,
        )

    def money(self, totals: Totals) -> Money:
        return Money.of(totals, what_if=self.what_if)

    @property
    def in_dollars(self) -> bool:
        return figures.in_dollars(self.sums.totals)

    @property
    def superlative(self) -> str:
        return figures.superlative(self.sums.totals)

    @cached_property
    def charted(self) -> Sequence[Numbered]:
        """All the turns, for the charts that draw each one. It is empty if they would not fit."""
        fits = self.sums.turns <= _MOST_CHARTED
        return self.selection.page(0, _MOST_CHARTED) if self.selection and fits else ()

    @cached_property
    def turns(self) -> list[Turn]:
        """The turns that appear somewhere on the page."""
        return [turn for _, turn in self.charted or (*self.listed, *self.drawn)]

    @cached_property
    def palette(self) -> charts.Palette:
        return charts.Palette(calls_of(self.turns))

    @property
    def versions(self) -> list[str]:
        return wording.versions(figures.versions(self.turns))

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The tables of `harness show`, by name."""
        if not (selection := self.selection):
            return {}
        return {
            "sources": tables.sources_table(selection.summary),
            "checks": tables.checks_table(selection),
            "misses": misses_table(selection.summary.misses),
            "bill": tables.bill_table(selection),
            "tools": tables.tools_table(selection.summary.tools),
        }

    @property
    def conversations(self) -> Table | None:
        """The costliest conversations, unless they are just the turns or the run again."""
        if not self.selection:
            return None
        table = tables.groups_table({"": self.selection}, "conversation", "Conversations")
        if not 1 < len(table.rows) < self.sums.turns:
            return None
        if table.rows[_CONVERSATIONS:]:
            table.title = f"The {_CONVERSATIONS} {self.superlative} conversations"
            del table.rows[_CONVERSATIONS:]
        return table

    @property
    def turns_table(self) -> Table:
        """A row for each listed turn. The template draws its name, its bar and its ending."""
        return Table.of(
            self.listed,
            {
                "turn": lambda one: one[0],
                Column("started", optional=True): lambda one: Cell(wording.moment(one[1].start_ns), "quiet"),
                Column("conversation", optional=True): lambda one: one[1].conversation,
                Column("by source (estimate)", optional=True): lambda _: Bar(1),
                Column(">cycles", optional=True): lambda one: sum(len(t.cycles) for t in one[1].walk()),
                Column(">time", optional=True): lambda one: Seconds(one[1].seconds),
                **cells.totals_columns(lambda one: one[1].totals, lambda one: self.money(one[1].totals)),
                "ended": lambda one: one[1].stop_reason,
            },
        )

    @cached_property
    def bars(self) -> dict[int, list[charts.Segment]]:
        """Each listed turn's bar, by its number."""
        bars = charts.spend_bars([[turn] for _, turn in self.listed], self.palette, dollars=self.in_dollars)
        return {number: bar for (number, _), bar in zip(self.listed, bars, strict=True)}

    def cycle_bars(self, most: int) -> tuple[list[charts.CycleBar], int]:
        return charts.cycle_bars(self.charted, self.palette, most)

    @property
    def cache_rows(self) -> list[tuple[str, cache.CallCache]]:
        """Each call with the numbers of its turn and cycle."""
        places = {
            call.span_id: f"{number}.{cycle.number}"
            for number, turn in self.charted
            for _, cycle in cycles_in_order(turn)
            for call in cycle.model_calls
        }
        calls = cache.call_caches(turn for _, turn in self.charted)
        return [(places[one.call.span_id], one) for one in calls]

    @property
    def cumulative(self) -> charts.Curve | None:
        if len(self.charted) > 1:
            return charts.cumulative("turn", [(number, turn.totals) for number, turn in self.charted])
        paid = [(call.start_ns, call.totals) for call in calls_of(self.turns)]
        charged = (tool for tool in tool_calls_of(self.turns) if tool.charges)
        paid += [(tool.start_ns, Totals.of((), tool.charges)) for tool in charged]
        in_order = (totals for _, totals in sorted(paid, key=lambda step: step[0]))
        return charts.cumulative("call", list(enumerate(in_order, start=1)) if self.charted else [])

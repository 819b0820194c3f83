"""What the page of a run shows. The page of a conversation or of a turn is the same view of fewer turns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.ledger import RunSummary
from harness.records import Run, Totals, Turn
from harness.reports import ranking, sources
from harness.reports.breakdown import Breakdown
from harness.reports.figures import SCENARIO, Figures, calls_of
from harness.reports.render import wording
from harness.reports.savings import misses as cache
from harness.reports.selecting import Group
from harness.reports.show.steps import cycles_in_order
from harness.web import charts
from harness.web.charts import Numbered, Palette, Segment
from harness.web.links import Pager


@dataclass(frozen=True, kw_only=True)
class RunView:
    summary: RunSummary  # the totals at the head of the page
    breakdown: Breakdown | None  # None until the slow parts are asked for
    loaded: Sequence[Numbered] = ()  # all the turns, the oldest first; none if they are too many
    listed: Sequence[Numbered]
    drawn: Sequence[Numbered]  # as waterfalls
    pager: Pager
    conversations: Sequence[tuple[str, Group]]  # with their ids, the costliest first

    @classmethod
    def of(
        cls,
        run: Run,
        turns: Sequence[Numbered],
        *,
        pager: Pager,
        pruned: int = 0,
        by_cost: bool = False,
        drawn: int = 1,
    ) -> "RunView":
        """The view of turns that are all in memory. It draws the `drawn` costliest."""
        plain = [turn for _, turn in turns]
        costliest = ranking.costliest_first(turns, lambda numbered: numbered[1].totals)
        return cls(
            summary=RunSummary(run=run, pruned_turns=pruned).plus(plain),
            breakdown=Breakdown.of_turns(plain),
            loaded=turns,
            listed=pager.of(costliest if by_cost else turns),
            drawn=sorted(costliest[:drawn], key=lambda numbered: numbered[0]),
            pager=pager,
            conversations=_conversations(plain),
        )

    @property
    def notes(self) -> list[str]:
        summary = self.summary
        modes = {*summary.modes, *("replay" for call in calls_of(self.turns) if call.replay)}
        gap = wording.missing(summary.totals)
        return [
            *wording.marks(modes, summary.priced_as),
            *([gap] if gap else []),
            *wording.unpriced(calls_of(self.turns)),
            *wording.pruned(summary.pruned_turns),
        ]

    @cached_property
    def turns(self) -> list[Turn]:
        """Those in memory."""
        return [turn for _, turn in self.loaded or (*self.listed, *self.drawn)]

    @cached_property
    def palette(self) -> Palette:
        return Palette(calls_of(self.turns))

    @property
    def in_dollars(self) -> bool:
        return ranking.in_dollars(self.summary.totals)

    @property
    def superlative(self) -> str:
        return ranking.superlative(self.summary.totals)

    @property
    def input_sources(self) -> list[str]:
        return list(sources.input_by_source(calls_of(self.turns)))

    def cycle_bars(self, most: int) -> tuple[list[charts.CycleBar], int]:
        return charts.cycle_bars(self.loaded, self.palette, most)

    @property
    def cache_rows(self) -> list[tuple[str, cache.CallCache]]:
        """Each call with the numbers of its turn and cycle."""
        places = {
            call.span_id: f"{number}.{cycle.number}"
            for number, turn in self.loaded
            for _, cycle in cycles_in_order(turn)
            for call in cycle.model_calls
        }
        calls = cache.call_caches(turn for _, turn in self.loaded)
        return [(places[one.call.span_id], one) for one in calls]

    @property
    def cache_notes(self) -> list[str]:
        return cache.notes(self.turns)

    @property
    def cumulative(self) -> charts.Curve | None:
        if len(self.loaded) > 1:
            return charts.cumulative("turn", [(number, turn.totals) for number, turn in self.loaded])
        calls = sorted(calls_of(turn for _, turn in self.loaded), key=lambda call: call.start_ns)
        return charts.cumulative("call", [(n, call.totals) for n, call in enumerate(calls, start=1)])

    @cached_property
    def rows(self) -> list[tuple[int, Turn, Figures, list[Segment]]]:
        bars = charts.spend_bars([[turn] for _, turn in self.listed], self.palette, dollars=self.in_dollars)
        return [(n, turn, Figures.of([turn]), bar) for (n, turn), bar in zip(self.listed, bars, strict=True)]


def conversation_name(turn: Turn) -> str:
    return str(turn.session or turn.attributes.get(SCENARIO) or short_id(turn.conversation))


def short_id(text: str) -> str:
    """The start of a generated id. A name that the application chose stays whole."""
    return text[:8] if re.fullmatch("[0-9a-f]{16,32}", text) else text


def _conversations(turns: Sequence[Turn]) -> list[tuple[str, Group]]:
    members: defaultdict[str, list[Turn]] = defaultdict(list)
    for turn in turns:
        members[turn.conversation].append(turn)
    groups = {
        key: Group(conversation_name(some[0]), len(some), Totals.of(calls_of(some)))
        for key, some in members.items()
    }
    return ranking.costliest_first(groups.items(), lambda item: item[1].totals)

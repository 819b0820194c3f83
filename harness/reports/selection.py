"""The turns that a report is about, and their summary.

`load` alone decides whether the turns are read or the database adds them up. The summary covers them all.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from harness.ledger import TOOLS_MODEL, Group, Ledger, Query, ScoreSum, TurnSort
from harness.records import Run, Totals, Turn
from harness.reports import figures
from harness.reports.figures import SCENARIO, Figures, ToolUse, calls_of, costliest_first
from harness.reports.money import Money
from harness.reports.render import wording
from harness.reports.savings import misses as cache
from harness.reports.savings.findings import Finding, findings
from harness.reports.sources import OUTPUTS, Source, Sources, sources_in

if TYPE_CHECKING:
    from harness.cost.prices import Prices

LOADED_WHOLE = 3000  # turns
SAMPLE = 1500
_MOST_GROUPS, _LISTED_OF_MANY = 1000, 2

GroupBy = Literal["user", "agent", "model", "day", "conversation"]
Numbered = tuple[int, Turn]  # a turn and its place among those selected, from 1


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The sums over some turns."""

    figures: Figures
    sources: Sources
    tools: Mapping[str, ToolUse]
    scores: Mapping[str, ScoreSum]
    misses: Sequence[cache.MissSum]
    priced_as: Sequence[str]  # the models whose prices were borrowed

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "Summary":
        scores: defaultdict[str, list[bool | float]] = defaultdict(list)
        for name, value in (score for turn in turns for score in turn.scores.items()):
            scores[name].append(value)
        return cls(
            figures=Figures.of(turns),
            sources=sources_in(turns),
            tools=figures.tool_use(turns),
            scores={
                name: ScoreSum(len(some), sum(some) / len(some), all(isinstance(one, bool) for one in some))
                for name, some in scores.items()
            },
            misses=cache.misses(turns),
            priced_as=sorted({call.priced_as for call in calls_of(turns) if call.priced_as}),
        )

    @property
    def totals(self) -> Totals:
        return self.figures.totals

    @property
    def cost(self) -> Money:
        return self.money(self.totals)

    @property
    def input_tokens(self) -> dict[str, int]:
        """The input by source."""
        return {name: one.tokens for name, one in self.sources.items() if one.tokens and name not in OUTPUTS}

    def money(self, part: Totals) -> Money:
        """The cost of a part of these turns."""
        return Money.of(part, what_if=bool(self.priced_as))


@dataclass(frozen=True)
class Selection:
    """Some turns, the oldest first. If there is a `sample_note`, it holds for `turns` and `findings` only."""

    run: Run  # the latest, if the turns are of several
    turns: Sequence[Turn]
    pruned_turns: int | None = 0  # None: the ledger cannot tell how many of its pruned turns were these
    from_file: bool = False  # a baseline file, which later runs are meant to repeat
    runs: int = 1
    lost_lines: int = 0

    @property
    def name(self) -> str:
        return self.run.label or self.run.id[:8]

    @property
    def sample_note(self) -> str:
        return ""

    @property
    def every_turn(self) -> Sequence[Turn]:
        """The turns for what a sample cannot stand in for: all of them, or none."""
        return self.turns

    @cached_property
    def summary(self) -> Summary:
        found = Summary.of(self.turns)
        totals = replace(found.totals, lost_lines=self.lost_lines)
        return replace(found, figures=replace(found.figures, totals=totals))

    @property
    def cost(self) -> Money:
        return self.summary.cost

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.turns, used_elsewhere=self.summary.tools)

    @property
    def notes(self) -> list[str]:
        """Why the cost is no bill, and what it leaves out."""
        summary, calls = self.summary, list(calls_of(self.turns))
        modes = {*summary.figures.modes, *("replay" for call in calls if call.replay)}
        gap = wording.missing(summary.totals)
        return [
            *wording.marks(modes, summary.priced_as),
            *([gap] if gap else []),
            *wording.unpriced(calls),
            *wording.pruned(self.pruned_turns),
        ]

    @property
    def checks(self) -> tuple[int, int]:
        """How many of a scenario's checks passed, and how many were made."""
        scripted = any(SCENARIO in turn.attributes for turn in self.turns)
        return verdicts(self.summary.scores if scripted else {})

    def page(self, offset: int, limit: int, *, by_cost: bool = False) -> list[Numbered]:
        """Some of all the selected turns, the oldest or the costliest first."""
        numbered = list(enumerate(self.turns, start=1))
        ordered = costliest_first(numbered, lambda one: one[1].totals) if by_cost else numbered
        return ordered[offset : offset + limit]

    def latest(self, count: int) -> list[Numbered]:
        return self.page(max(0, self.summary.figures.turns - count), count)

    def listed(self, limit: int | None) -> list[Numbered]:
        """The turns for a report to list one by one: all of them, unless they are too many to read."""
        return list(enumerate(self.turns, start=1))

    def in_full(self) -> "Selection":
        """The same selection with every turn read, however many they are."""
        return self

    def groups(self, by: GroupBy) -> list[Group]:
        """Days in order, and other groups the costliest first. Each call counts once."""
        found = sorted(self._groups(by), key=lambda group: group.key[by])
        return found if by == "day" else costliest_first(found, lambda group: group.totals)

    def _groups(self, by: GroupBy) -> list[Group]:
        totals: defaultdict[str, Totals] = defaultdict(Totals)
        turns: Counter[str] = Counter()
        for turn in self.turns:
            parts = list(_parts(turn, by))
            turns.update({name for name, _ in parts})
            for name, part in parts:
                totals[name] += part
        lost = Totals(lost_lines=self.lost_lines)  # they may be any group's
        return [Group(key={by: name}, turns=turns[name], totals=totals[name] + lost) for name in totals]


@dataclass(frozen=True, kw_only=True)
class _Sample(Selection):
    """More turns than are quick to read: the database adds them up, and whole conversations stand in."""

    ledger: Ledger
    query: Query

    @property
    def sample_note(self) -> str:
        count = self.summary.figures.turns
        return f"from a sample of {len(self.turns):,} of the {count:,} turns, in whole conversations"

    @property
    def every_turn(self) -> Sequence[Turn]:
        return ()

    @cached_property
    def summary(self) -> Summary:
        ledger, query = self.ledger, self.query
        with ThreadPoolExecutor(1) as pool:  # the database works without the GIL
            adding = pool.submit(ledger.spend, query, ["source"])
            activity, uses = ledger.activity(query), ledger.tools(query)
            scores, misses = ledger.scores(query).get((), {}), cache.stored_misses(ledger, query)
        sources = {one.key["source"]: Source.stored(one) for one in adding.result()}
        return Summary(
            figures=Figures(**vars(activity)),
            sources=sources,
            tools={
                name: ToolUse(use.statuses, use.seconds, sources.get(f"tool:{name}", Source()).tokens)
                for name, use in uses.items()
            },
            scores=scores,
            misses=misses,
            priced_as=ledger.priced_as(query) if set(activity.modes) != {"live"} else [],
        )

    def page(self, offset: int, limit: int, *, by_cost: bool = False) -> list[Numbered]:
        sort: TurnSort = "cost" if by_cost else "started"
        return numbered(self.ledger, self.query, sort, descending=by_cost, offset=offset, limit=limit)

    def listed(self, limit: int | None) -> list[Numbered]:
        return self.latest(limit or _LISTED_OF_MANY)

    def in_full(self) -> Selection:
        return load(self.ledger, self.query, most=None)

    def _groups(self, by: GroupBy) -> list[Group]:
        return self.ledger.spend(self.query, [by], _MOST_GROUPS)


def load(
    ledger: Ledger, query: Query, *, most: int | None = LOADED_WHOLE, prices: "Prices | None" = None
) -> Selection:
    """The whole turns that a query selects, or a sample if they are over `most`. New prices need them all."""
    query = replace(query, whole_turns=True)
    if most is not None and prices is None and ledger.count_turns(query) > most:
        pairs = list(ledger.sample(query, SAMPLE))
        ids = {query.run_id} if query.run_id else {one.key["run"] for one in ledger.spend(query, ["run"])}
        sample, pruned = [turn for _, turn in pairs], _pruned(ledger, query, ids)
        return _Sample(pairs[-1][0], sample, pruned, runs=len(ids), ledger=ledger, query=query)
    pairs = list(ledger.stream(query))
    own = ledger.find(query.run_id).run if query.run_id else Run(id="", started_ns=0)
    run = pairs[-1][0] if pairs else own
    ids, lost = {run.id for run, _ in pairs}, 0 if query.turn_id else ledger.lost_lines(query)
    turns, pruned = cache.explained(ledger, pairs), _pruned(ledger, query, ids)
    return priced(Selection(run, turns, pruned, runs=len(ids), lost_lines=lost), prices)


def _pruned(ledger: Ledger, query: Query, run_ids: Collection[str]) -> int | None:
    """How many of the query's turns are pruned. The ledger counts those by run, label, mode and time only."""
    if query.turn_id:
        return 0
    if query.run_id and query == Query(run_id=query.run_id, whole_turns=True):
        return ledger.find(query.run_id).pruned_turns
    if "conversation" in query.where and not any(ledger.find(one).pruned_turns for one in run_ids):
        return 0
    counted = Query(since_ns=query.since_ns, until_ns=query.until_ns, mode=query.mode, whole_turns=True)
    labels = {key: values for key, values in query.where.items() if key == "label"}
    most = ledger.pruned_turns(query)
    return most if not most or query == replace(counted, where=labels) else None


def numbered(
    ledger: Ledger, query: Query, sort: TurnSort, *, descending: bool, offset: int = 0, limit: int
) -> list[Numbered]:
    """A page of the query's turns, each with its place in time among them all."""
    rows = ledger.list_turns(query, sort=sort, descending=descending, offset=offset, limit=limit)
    turns = [turn for _, turn in ledger.read(row.seq for row in rows)]
    if sort == "started" and not descending:
        return list(enumerate(turns, start=offset + 1))
    numbers = ledger.numbers(query, turns)
    return [(numbers[turn.span_id], turn) for turn in turns if turn.span_id in numbers]


def priced(selection: Selection, prices: "Prices | None") -> Selection:
    """The same turns at other prices, if there are any."""
    if prices is None:
        return selection
    from harness.cost.repricing import repriced  # the price list takes a moment to load

    return replace(selection, turns=[repriced(turn, prices) for turn in selection.turns])


def verdicts(scores: Mapping[str, ScoreSum]) -> tuple[int, int]:
    """How many of the pass-or-fail scores passed, and how many there are."""
    given = [one for one in scores.values() if one.is_verdict]
    return sum(round(one.mean * one.turns) for one in given), sum(one.turns for one in given)


def _parts(turn: Turn, by: GroupBy) -> Iterator[tuple[str, Totals]]:
    """The turn's spend by the values of a key, as the ledger splits it."""
    if by == "day":
        yield datetime.fromtimestamp(turn.start_ns / 1e9).date().isoformat(), turn.totals
    elif by == "model":
        yield from ((call.billed_model, call.totals) for call in turn.calls())
        yield from ((TOOLS_MODEL, Totals.of((), [charge])) for charge in turn.tool_charges())
    elif by == "agent":
        for inner in turn.walk():
            if inner.cycles or not inner.nodes:  # a graph spends through its nodes
                calls = [call for cycle in inner.cycles for call in cycle.model_calls]
                tools = [tool for cycle in inner.cycles for tool in cycle.tool_calls]
                yield inner.agent, Totals.of(calls, (charge for tool in tools for charge in tool.charges))
    else:
        yield getattr(turn, by) or "", turn.totals

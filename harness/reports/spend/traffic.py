"""What some traffic cost, across runs: its total, its groups, and the month at its pace."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

from harness.ledger import (
    END_OF_TIME,
    KEYS,
    TIME_KEYS,
    Group,
    Ledger,
    Query,
    ScoreSum,
    bounds_of,
    canonical,
    round_down,
    round_up,
)
from harness.records import Totals
from harness.reports.render import wording
from harness.reports.savings.misses import SEEN_LIVE_NOTE

DAY_NS = 86_400 * 10**9
MODE_NAMES = {"live": "Live spend", "replay": "Replays", "what_if": "What-ifs"}
_NOT_A_BILL = {
    "replay": "Replay: the model's replies came from recordings, and nothing was spent.",
    "what_if": "What-if: these are the same tokens at another model's list price, and no bill.",
}


@dataclass(frozen=True)
class Projection:
    """The month so far, and its remaining days at the mean daily cost of the days shown."""

    month: str
    so_far_usd: Decimal
    cost_usd: Decimal
    complete: bool

    @property
    def sentence(self) -> str:
        name = date.fromisoformat(f"{self.month}-01").strftime("%B")
        so_far = wording.at_least(self.so_far_usd, complete=self.complete)
        return (
            f"Projection: at this pace, {name} will cost {'about' if self.complete else 'at least'} "
            f"{wording.money(self.cost_usd)} ({so_far} so far)."
        )


@dataclass(frozen=True, kw_only=True)
class Spend:
    query: Query
    by: Sequence[str]
    total: Group
    groups: Sequence[Group]  # in time order if a key is a time, and the costliest first within that
    is_cut: bool  # there are more groups, which the total includes
    scores: Mapping[tuple[str, ...], Mapping[str, ScoreSum]]  # by a group's key values; () for the total
    notes: Sequence[str]
    pruned_turns: int  # at most how many the groups lack

    @property
    def headline(self) -> str:
        turns = wording.plural(self.total.turns, "turn")
        cost = wording.cost(self.total.totals)
        return f"{MODE_NAMES[self.query.mode or 'live']} {period(self.query)}: {cost} for {turns}"

    def scores_of(self, group: Group) -> Mapping[str, ScoreSum]:
        return self.scores.get(tuple(group.key.values()), {})


def spend(ledger: Ledger, query: Query, by: Sequence[str], limit: int | None = None) -> Spend:
    """Keeps the `limit` costliest groups, or the latest ones if time is the only key."""
    query = replace(query, mode=query.mode or "live")  # modes are never added together
    times = [key for key in by if key in TIME_KEYS]
    only_times = len(times) == len(by)
    pruned = ledger.pruned_turns(query, by)  # first, so that only one thread upgrades an old ledger
    by_source = "source" in map(canonical, by)
    with ThreadPoolExecutor(1) as pool:  # the database works without the GIL
        grouped = pool.submit(ledger.spend, query, by, None if only_times or not limit else limit + 1)
        scores = {} if by_source else ledger.scores(query, by)  # nearly every turn has every source
        scores[()] = _overall(scores) if only_times else ledger.scores(query).get((), {})
        # Times are not cut short and share no turn, so they give the total without a second pass.
        total = added(grouped.result()) if only_times and not pruned else ledger.total(query)
        groups = grouped.result()
    is_cut = limit is not None and len(groups) > limit
    groups = sorted(groups if only_times else groups[:limit], key=lambda one: [one.key[key] for key in times])
    groups = groups[-limit:] if limit else groups
    if by_source:
        groups = _without_usage(groups, total)
    if pruned:
        total, groups = lacking(total, ledger.pruned_turns(query)), _marked(ledger, query, by, groups, pruned)
    return Spend(
        query=query,
        by=by,
        total=total,
        groups=groups,
        is_cut=is_cut,
        scores=scores,
        notes=[
            *_cost_notes(query, by, total),
            *_pruning_notes(by, total, pruned),
            *_score_notes(ledger, query, scores[()]),
            *_selection_notes(ledger, query, by, total),
        ],
        pruned_turns=pruned,
    )


def projection(ledger: Ledger, by_day: Spend, now_ns: int) -> Projection | None:
    """The pace is that since the first day with spend, and a part of a day counts as a whole one."""
    if not (by_day.groups and by_day.total.totals.known_cost):
        return None
    month = datetime.fromtimestamp(now_ns / 1e9).strftime("%Y-%m")
    start_ns, end_ns = bounds_of("month", month)
    this_month = replace(by_day.query, since_ns=start_ns)
    so_far = lacking(ledger.total(this_month), ledger.pruned_turns(this_month)).totals
    elapsed_ns = max(now_ns - bounds_of("day", by_day.groups[0].key["day"])[0], DAY_NS)
    to_come = by_day.total.totals.known_cost * (end_ns - now_ns) / elapsed_ns
    complete = so_far.complete and by_day.total.totals.complete
    return Projection(month, so_far.known_cost, round(so_far.known_cost + to_come, 6), complete)


def period(query: Query) -> str:
    since, until = (wording.moment(one).removesuffix(" 00:00") for one in (query.since_ns, query.until_ns))
    if query.until_ns == END_OF_TIME:
        return f"since {since}" if query.since_ns else "of all time"
    return f"from {since} until {until}" if query.since_ns else f"until {until}"


def score_text(score: ScoreSum) -> str:
    value = wording.percent(score.mean) if score.is_verdict else f"{score.mean:,.2f}"
    return f"{value} of {score.turns:,}"


def unknown_keys(ledger: Ledger, keys: Sequence[str]) -> list[str]:
    """A note for each key that is neither built in nor a tag, since it is probably misspelt."""
    named = [key for key in dict.fromkeys(keys) if canonical(key) not in KEYS]
    tags = ledger.tag_names() if named else []
    known = f"The keys are {', '.join(KEYS)}" + (f", and the tags {wording.some(tags, 10)}." if tags else ".")
    return [f"No turn has a tag {key!r}. {known}" for key in named if key.removeprefix("tag:") not in tags]


def added(groups: Sequence[Group]) -> Group:
    """The total of groups that share no turn."""
    return Group(turns=sum(one.turns for one in groups), totals=sum((one.totals for one in groups), Totals()))


def lacking(group: Group, pruned_turns: int) -> Group:
    """Marks its cost as a lower bound, if it may lack pruned turns."""
    return replace(group, totals=replace(group.totals, pruned_turns=pruned_turns))


def _marked(
    ledger: Ledger, query: Query, by: Sequence[str], groups: Sequence[Group], pruned: int
) -> list[Group]:
    """Of groups by time, the late ones lack nothing. Often only those at the two ends of the period do."""
    inner = replace(query, since_ns=round_up(query.since_ns), until_ns=round_down(query.until_ns))
    inner_lacks, until_ns = ledger.pruned_turns(inner, by), ledger.pruned_until_ns()

    def lacks(group: Group) -> bool:
        times = (bounds_of(key, name) for key, name in group.key.items() if key in TIME_KEYS)
        return all(
            start < until_ns and (inner_lacks or start < inner.since_ns or end > inner.until_ns)
            for start, end in times
        )

    return [lacking(one, pruned) if lacks(one) else one for one in groups]


def _overall(scores: Mapping[tuple[str, ...], Mapping[str, ScoreSum]]) -> dict[str, ScoreSum]:
    """The scores of groups that share no turn, taken together."""
    found = {}
    for name in sorted({name for some in scores.values() for name in some}):
        parts = [some[name] for some in scores.values() if name in some]
        turns = sum(part.turns for part in parts)
        mean = sum(part.mean * part.turns for part in parts) / turns
        found[name] = ScoreSum(turns, mean, all(part.is_verdict for part in parts))
    return found


def _without_usage(groups: Sequence[Group], total: Group) -> list[Group]:
    """A call that reported no usage has no sources, so it may be missing from any of them."""
    missing = total.totals.calls_without_usage
    return [replace(one, totals=replace(one.totals, calls_without_usage=missing)) for one in groups]


def _cost_notes(query: Query, by: Sequence[str], total: Group) -> list[str]:
    notes = [_NOT_A_BILL.get(query.mode or ""), wording.missing(total.totals)]
    if "source" in (*by, *query.where):
        notes.append(wording.ESTIMATE_NOTE)
    if "cache_miss" in map(canonical, [*by, *query.where]):
        notes.append(SEEN_LIVE_NOTE)
    # A stored turn keeps its price, so the advice for `show` does not apply.
    return [note.replace(" (give one with --prices FILE)", "") for note in notes if note]


def _pruning_notes(by: Sequence[str], total: Group, pruned: int) -> list[str]:
    notes = []
    if in_total := total.totals.pruned_turns:
        notes.append(
            f"These figures lack up to {wording.plural(in_total, 'pruned turn')}, so they are lower bounds."
        )
    if pruned > in_total:
        advice = "Groups by time, label, agent and model include them too."
        if set(by) <= {*TIME_KEYS, "label", "agent", "model"}:
            advice = "Pruned spend is kept by the half hour, which does not fit this time zone. Try TZ=UTC."
        turns = wording.plural(pruned - in_total, "more pruned turn" if in_total else "pruned turn")
        notes.append(f"The groups by {', '.join(by)} lack up to {turns}, which the total includes. {advice}")
    return notes


def _score_notes(ledger: Ledger, query: Query, scores: Mapping[str, ScoreSum]) -> list[str]:
    lacks_some = scores and query.since_ns < ledger.pruned_until_ns()
    return ["The scores leave out pruned turns."] if lacks_some else []


def _selection_notes(ledger: Ledger, query: Query, by: Sequence[str], total: Group) -> list[str]:
    notes = unknown_keys(ledger, [*by, *query.where])
    for key in {*by, *query.where} & set(KEYS) & set(ledger.tag_names()):
        notes.append(f"{key} is the harness's own key here. For your tag of that name, say tag:{key}.")
    if not total.turns:
        for other in ledger.spend(replace(query, mode=None), ["mode"]):
            mode = other.key["mode"]
            notes.append(f"--mode {mode} has {wording.plural(other.turns, 'turn')} in this period.")
        if ever := ledger.total(replace(query, since_ns=0, until_ns=END_OF_TIME)).turns:
            notes.append(f"--since all has {wording.plural(ever, 'turn')}.")
    return notes

"""Why some traffic cost more or less than other traffic: the period before it, or another label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from harness.errors import HarnessError
from harness.ledger import TIME_KEYS, Group, Ledger, Query
from harness.reports import sources
from harness.reports.causes import Bill, Cause, traffic_causes
from harness.reports.render import wording
from harness.reports.spend.traffic import added, lacking, period

_MOVERS = 5
_GROUPS_COMPARED = 5000
# A period that starts inside a pruned half hour lacks a few turns. Up to this share of them gets only a note.
_SLIGHT = 0.01
_ASIDE = "outside_turn"  # the stop reason of spend outside any turn


@dataclass(frozen=True)
class Move:
    key: Mapping[str, str]
    before: Group
    after: Group

    @property
    def known_change(self) -> Decimal:
        return self.after.totals.known_cost - self.before.totals.known_cost

    @property
    def complete(self) -> bool:
        """If not, only the known parts are compared, and the whole may have moved either way."""
        return self.before.totals.complete and self.after.totals.complete


@dataclass(frozen=True, kw_only=True)
class SpendChange:
    against: Query
    name: str  # of what it is compared with, inside a sentence
    whole: Move
    causes: Sequence[Cause]  # they add up to `whole.known_change`
    movers: Sequence[Move]
    notes: Sequence[str]

    @property
    def is_pruned(self) -> bool:
        return bool(self.whole.before.totals.pruned_turns or self.whole.after.totals.pruned_turns)

    @property
    def headline(self) -> str:
        before, after, change = self.whole.before, self.whole.after, self.whole.known_change
        if not (before.turns or self.is_pruned):
            return f"There is nothing to compare {wording.cost(after.totals)} with: {self.name} has no turns."
        costs = f"from {wording.cost(before.totals)} to {wording.cost(after.totals)}"
        if not self.whole.complete:
            why = "turns have been pruned" if self.is_pruned else "calls have no cost"
            return (
                f"Against {self.name}, spend went {costs}; the change is unknown, since some {why}, "
                f"and the known part changed by {wording.signed_money(change)}."
            )
        if not change:
            return f"Spend is the same as for {self.name}: {wording.cost(after.totals)}."
        old = before.totals.known_cost
        size = wording.percent(abs(change) / old) if old else wording.money(change)
        main = max(self.causes, key=lambda cause: cause.cost_usd * change)
        reason = sources.phrase(main.name)
        if main.name == "volume":
            reason = f"{'more' if change > 0 else 'fewer'} turns, {after.turns:,} against {before.turns:,}"
        return (
            f"Spend {'rose' if change > 0 else 'fell'} {size} against {self.name}, {costs}; "
            f"the largest cause is {reason} ({wording.signed_money(main.cost_usd)})."
        )


def previous_period(query: Query, now_ns: int) -> Query:
    """The period of the same length that ends where the query's starts."""
    if not query.since_ns:
        raise HarnessError("All time has no period before it. Give --since, such as 7d.")
    length = min(query.until_ns, now_ns) - query.since_ns
    return replace(query, since_ns=max(0, query.since_ns - max(length, 0)), until_ns=query.since_ns)


def spend_change(ledger: Ledger, before: Query, after: Query, by: Sequence[str]) -> SpendChange:
    """The groups that moved are those of the keys in `by` that the two sides can share."""
    by_label = before.where.get("label") != after.where.get("label")
    keys = [key for key in by if key not in TIME_KEYS and not (by_label and key == "label")]
    (old, old_turns), (new, new_turns) = _total(ledger, before), _total(ledger, after)
    name = f"label {', '.join(before.where['label'])}" if by_label else "the period before"
    notes = [] if by_label else [f"The period before is {period(before)}."]
    if pruned := ledger.pruned_turns(before):
        notes.append(f"The figures for {name} lack up to {wording.plural(pruned, 'pruned turn')}.")
    elif pruned := ledger.pruned_turns(before, keys):
        notes.append(f"The groups for {name} lack up to {wording.plural(pruned, 'pruned turn')}.")
    whole = Move({}, old, new)
    return SpendChange(
        against=before,
        name=name,
        whole=whole,
        causes=traffic_causes(_bill(ledger, before, old), _bill(ledger, after, new), old_turns, new_turns),
        movers=_movers(ledger, before, after, whole, keys or ["agent", "model"]),
        notes=notes,
    )


def _total(ledger: Ledger, query: Query) -> tuple[Group, int]:
    """The total, and the number of turns for a mean, which leaves out the spend outside any turn."""
    groups = ledger.spend(query, ["stop_reason"])
    total = added(groups)
    total = lacking(total, _unless_slight(ledger.pruned_turns(query), total))
    return total, sum(one.turns for one in groups if one.key["stop_reason"] != _ASIDE)


def _unless_slight(pruned: int, total: Group) -> int:
    return pruned if pruned > _SLIGHT * total.turns else 0


def _bill(ledger: Ledger, query: Query, total: Group) -> Bill:
    return Bill.of_sources(ledger.spend(query, ["source"]), total.totals.known_cost)


def _movers(ledger: Ledger, before: Query, after: Query, whole: Move, keys: Sequence[str]) -> list[Move]:
    old, new = (
        {tuple(one.key.values()): one for one in ledger.spend(query, keys, _GROUPS_COMPARED)}
        for query in (before, after)
    )
    old_pruned = _unless_slight(ledger.pruned_turns(before, keys), whole.before)
    new_pruned = _unless_slight(ledger.pruned_turns(after, keys), whole.after)
    moves = [
        Move(
            dict(zip(keys, values, strict=True)),
            lacking(old.get(values, Group()), old_pruned),
            lacking(new.get(values, Group()), new_pruned),
        )
        for values in old | new
        # A group that is missing from a list that was cut short may still have had spend.
        if all(values in side or len(side) < _GROUPS_COMPARED for side in (old, new))
    ]
    moved = [move for move in moves if move.known_change or not move.complete]
    return sorted(moved, key=lambda move: (move.complete, -abs(move.known_change)))[:_MOVERS]

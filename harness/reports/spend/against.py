"""Why some traffic cost more or less than the period before it, another label or a saved report.

The causes are worked out within groups of like turns, such as each tenant's, and then added up. Otherwise
cheap new turns would be valued at the overall mean, and pass for a saving on all the others.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal

from harness.errors import HarnessError
from harness.ledger import CHARGE_PREFIX, KEYS, TIME_KEYS, TOOLS_MODEL, Group, Ledger, Query, canonical
from harness.records import Totals
from harness.reports.change import UNPRICED, VOLUME, Cause, CostChange, added, split
from harness.reports.money import PLACES, Money
from harness.reports.render import wording
from harness.reports.selection import borrowed_prices
from harness.reports.sources import Source, Sources
from harness.reports.spend.totals import PART_KEYS, lacking, period

Values = tuple[str, ...]  # of some keys

SLIGHT = 0.01  # the share of turns that may be pruned, or of calls that may be unknown, with only a note
# A change in the code moves the same traffic between the values of these, so they do not group like turns.
UNLIKE_KEYS = (*PART_KEYS, "model", "version", "cache_miss", "stop_reason", "run", "conversation", "trace_id")
_GROUPS_COMPARED = 5000
QUICK_TURNS = 20_000  # so many can be grouped by any key unasked
GROUPS_WITH_SOURCES = 200
_TAGS_TRIED, _MANY = 8, 12
_FEW = 3  # so many groups may come or go as changes in volume; more are one crowd that turns over
_LATE_START = 0.05  # of the period before, within which the ledger may begin
_ASIDE = "outside_turn"  # the stop reason of spend outside any turn


@dataclass(frozen=True)
class Portion:
    """One group's spend on one side."""

    group: Group = field(default_factory=Group)
    turns: int = 0  # those that a mean is over, which leaves out spend outside any turn
    priced_turns: int = 0  # those that `sources` are of
    sources: Sources = field(default_factory=dict)  # of the models that have a price on both sides

    @property
    def totals(self) -> Totals:
        return self.group.totals

    def __add__(self, other: "Portion") -> "Portion":
        group = Group(turns=self.group.turns + other.group.turns, totals=self.totals + other.totals)
        both = {**self.sources, **other.sources}
        sources = {
            name: self.sources.get(name, Source()) + other.sources.get(name, Source()) for name in both
        }
        return Portion(group, self.turns + other.turns, self.priced_turns + other.priced_turns, sources)


@dataclass(frozen=True)
class Move:
    """How the spend of one group, or of all the traffic, changed."""

    key: Mapping[str, str]
    before: Portion
    after: Portion
    change: CostChange


@dataclass(frozen=True)
class Saved:
    """A side that an earlier report holds. It answers as `_Stored` does, for its own keys or for none."""

    name: str
    query: Query
    keys: Sequence[str]
    whole: Portion
    groups: Mapping[Values, Portion]
    is_cut: bool

    def portions(self, keys: Sequence[str]) -> Mapping[Values, Portion]:
        return self.groups if keys else {(): self.whole}

    def nothing(self, keys: Sequence[str]) -> Portion | None:
        return None if self.is_cut else Portion()

    def in_detail(self, keys: Sequence[str], unpriced: Collection[str]) -> Mapping[Values, Portion]:
        return self.portions(keys)

    def notes(self, name: str, keys: Sequence[str]) -> list[str]:
        lacks = self.whole.turns and not self.whole.sources
        return [f"{name} has no sources, so the causes are coarse. Save it again."] if lacks else []


@dataclass(frozen=True, kw_only=True)
class SpendChange:
    against: Query
    name: str  # of what it is compared with, inside a sentence
    whole: Move
    moves: Sequence[Move]  # of the groups that were asked for or chosen; those that moved most come first
    like_groups: Sequence[Move]  # those whose causes add up to the whole's
    unpriced: Sequence[str]  # the models that were left out of the causes
    began_ns: int | None  # when the ledger began, if that was after the period before did
    notes: Sequence[str]


def previous_period(query: Query, now_ns: int) -> Query:
    """The period of the same length that ends where the query's starts."""
    if not query.since_ns:
        raise HarnessError("All time has no period before it. Give --since, such as 7d.")
    length = min(query.until_ns, now_ns) - query.since_ns
    return replace(query, since_ns=max(0, query.since_ns - max(length, 0)), until_ns=query.since_ns)


def spend_change(ledger: Ledger, before: Query | Saved, after: Query, by: Sequence[str]) -> SpendChange:
    """Compares the traffic of `after` with `before`. With no key in `by`, it chooses the most telling one."""
    old = before if isinstance(before, Saved) else _Stored(ledger, before)
    new = _Stored(ledger, after, counts_asides=isinstance(old, Saved))
    by_label = isinstance(old, _Stored) and old.query.where.get("label") != after.where.get("label")
    asked = [key for key in by if key not in TIME_KEYS and not (by_label and key == "label")]
    if isinstance(old, Saved):
        if asked and asked != old.keys:
            raise HarnessError(f"{old.name} is not grouped by {','.join(asked)}. Save it with the same --by.")
        name, shown = old.name, list(old.keys)
        unpriced = [] if old.whole.totals.calls_without_price else new.unpriced()
        has_sources = all(one.sources for one in old.groups.values())
        like = shown if has_sources and _groups_like_turns(shown, old, new) else []
    else:
        name = f"label {', '.join(old.query.where['label'])}" if by_label else "the period before"
        unpriced = sorted({*old.unpriced(), *new.unpriced()})
        telling = _telling_key(old, new, but=["label"] if by_label else [])
        shown, like = asked or telling or ["agent", "model"], []
        # One agent's model may have no price while the others' have.
        for tried in dict.fromkeys([*asked, *telling, *(["agent"] if unpriced else [])]):
            like += [tried] if _groups_like_turns([*like, tried], old, new) else []
    what_if = bool(borrowed_prices(ledger, after))

    def move(key: Mapping[str, str], first: Portion, second: Portion, causes: Iterable[Cause]) -> Move:
        costs = [Money.of(side.totals, what_if=what_if) for side in (first, second)]
        found = sorted(added(causes), key=lambda cause: (cause.name != VOLUME, cause.name == UNPRICED))
        return Move(key, first, second, CostChange(costs[0], costs[1], found, all(c.complete for c in costs)))

    def causes_of(key: Mapping[str, str], first: Portion, second: Portion) -> list[Cause]:
        """Those of the like groups that make up a group, or else its own."""
        inside = [
            cause for one in like_groups if key.items() <= one.key.items() for cause in one.change.causes
        ]
        return inside or _causes(first, second, unpriced)

    pairs = _pooled(like, old.in_detail(like, unpriced), new.in_detail(like, unpriced))
    like_groups = [move(key, first, second, _causes(first, second, unpriced)) for key, first, second in pairs]
    needs_sources = asked and not (set(shown) <= set(like) or set(shown) & set(PART_KEYS))
    detailed = needs_sources and len(new.portions(shown)) <= GROUPS_WITH_SOURCES
    firsts, seconds = (
        side.in_detail(shown, unpriced) if detailed else side.portions(shown) for side in (old, new)
    )
    no_first, no_second = old.nothing(shown), new.nothing(shown)
    moves = [
        move(key := dict(zip(shown, values, strict=True)), first, second, causes_of(key, first, second))
        for values in ({**firsts, **seconds} if shown else ())
        if (first := firsts.get(values, no_first)) and (second := seconds.get(values, no_second))
    ]
    moves.sort(key=lambda one: (one.change.comparable, -abs(one.change.known.known)))
    return SpendChange(
        against=old.query,
        name=name,
        whole=move({}, old.whole, new.whole, causes_of({}, old.whole, new.whole)),
        moves=moves,
        like_groups=like_groups,
        unpriced=unpriced,
        began_ns=None if by_label or isinstance(old, Saved) else _late_start(ledger, old.query),
        notes=[
            *([] if by_label else [f"Compared with {name}, {period(old.query)}."]),
            *old.notes(name, shown),
        ],
    )


def sources_by(ledger: Ledger, query: Query, keys: Sequence[str]) -> dict[Values, dict[str, Source]]:
    """Each group's spend by source. A selection of token types has none."""
    found: defaultdict[Values, dict[str, Source]] = defaultdict(dict)
    for one in [] if "token_type" in query.keys else ledger.spend(query, [*keys, "source"]):
        found[tuple(one.key[key] for key in keys)][one.key["source"]] = Source.stored(one)
    return found


class _Stored:
    """A side that the ledger adds up."""

    def __init__(self, ledger: Ledger, query: Query, *, counts_asides: bool = False) -> None:
        self.ledger, self.query = ledger, query
        self._portions: dict[Values, dict[Values, Portion]] = {}
        asides = query.having("stop_reason", _ASIDE)
        has_asides = not (counts_asides or "stop_reason" in query.keys) and ledger.total(asides).turns
        self._asides = asides if has_asides else None
        self.whole = self.portions([]).get(()) or self.nothing([]) or Portion()

    def portions(self, keys: Sequence[str]) -> dict[Values, Portion]:
        if tuple(keys) not in self._portions:
            groups = self._groups(self.query, keys)
            asides = self._groups(self._asides, keys) if self._asides else {}
            pruned = self._pruned(keys, sum(one.turns for one in groups.values()))
            self._portions[tuple(keys)] = {
                values: Portion(lacking(one, pruned), one.turns - asides.get(values, Group()).turns)
                for values, one in groups.items()
            }
        return self._portions[tuple(keys)]

    def nothing(self, keys: Sequence[str]) -> Portion | None:
        """The portion of a group that is not listed, or None if it may only have been cut off."""
        listed = self.portions(keys)
        pruned = self._pruned(keys, sum(one.turns for one in listed.values()))
        return Portion(lacking(Group(), pruned)) if len(listed) < _GROUPS_COMPARED else None

    def in_detail(self, keys: Sequence[str], unpriced: Collection[str]) -> dict[Values, Portion]:
        """The portions with their sources, but for those of the unpriced models."""
        query, priced = self.query, None
        if unpriced:
            left_out = [*query.without.get("model", ()), *unpriced]
            priced = self._groups(query.excluding("model", *left_out, TOOLS_MODEL), keys)
            query = query.excluding("model", *left_out)
        sources = sources_by(self.ledger, query, keys)
        return {
            values: replace(
                one,
                priced_turns=one.turns
                if priced is None
                else min(one.turns, priced.get(values, Group()).turns),
                sources=sources[values],
            )
            for values, one in self.portions(keys).items()
        }

    def unpriced(self) -> list[str]:
        """The models of which more than a few calls have no price."""
        models = self.portions(["model"]) if self.whole.totals.calls_without_price else {}
        return [
            name
            for (name,), one in models.items()
            if one.totals.calls_without_price > SLIGHT * one.totals.calls
        ]

    def notes(self, name: str, keys: Sequence[str]) -> list[str]:
        for what, by in (("figures", []), ("groups", keys)):
            if pruned := self.ledger.pruned_turns(self.query, by):
                return [f"The {what} for {name} lack up to {wording.plural(pruned, 'pruned turn')}."]
        return []

    def _groups(self, query: Query, keys: Sequence[str]) -> dict[Values, Group]:
        return {tuple(one.key.values()): one for one in self.ledger.spend(query, keys, _GROUPS_COMPARED)}

    def _pruned(self, keys: Sequence[str], turns: int) -> int:
        pruned = self.ledger.pruned_turns(self.query, keys)
        return pruned if pruned > SLIGHT * turns else 0


_Pair = tuple[dict[str, str], Portion, Portion]


def _groups_like_turns(keys: Sequence[str], *sides: _Stored | Saved) -> bool:
    """Whether causes can be worked out by these keys. Groups that were cut off or pruned would not add up."""
    return set(map(canonical, keys)).isdisjoint(UNLIKE_KEYS) and all(
        sum(one.totals.known_cost for one in side.portions(keys).values()) == side.whole.totals.known_cost
        for side in sides
    )


def _pooled(keys: Sequence[str], old: Mapping[Values, Portion], new: Mapping[Values, Portion]) -> list[_Pair]:
    """Each group with its portions. If many came and went, as users do, those are one group with no key."""
    went, came = old.keys() - new.keys(), new.keys() - old.keys()
    is_crowd = min(len(went), len(came)) > (_FEW if old.keys() & new.keys() else 0)
    pairs = [
        (dict(zip(keys, values, strict=True)), old.get(values, Portion()), new.get(values, Portion()))
        for values in {**old, **new}
        if not (is_crowd and (values in went or values in came))
    ]
    crowd = sum((old[one] for one in went), Portion()), sum((new[one] for one in came), Portion())
    return [*pairs, ({}, *crowd)] if is_crowd else pairs


def _telling_key(old: _Stored, new: _Stored, but: Collection[str]) -> list[str]:
    """The key, if any, with the group that strays furthest from the traffic as a whole."""
    before, after, ledger = old.whole, new.whole, new.ledger
    if not (before.turns and after.turns):
        return []
    cost = before.totals.known_cost
    mean, growth = cost / before.turns, Decimal(after.turns) / before.turns
    rise = after.totals.known_cost / after.turns - mean

    def straying(first: Portion, second: Portion) -> Decimal:
        """How far its turns are from rising as the mean turn did, and what their number does to the mean."""
        some = first if first.turns else second
        own_mean = some.totals.known_cost / max(some.turns, 1)
        uneven = second.totals.known_cost - second.turns * (own_mean + rise)
        return abs(uneven) + abs((second.turns - first.turns * growth) * (own_mean - mean))

    is_small = before.turns + after.turns <= QUICK_TURNS
    tags = [f"tag:{tag}" if canonical(tag) in KEYS else tag for tag in ledger.tag_names()]
    quick = [
        key
        for key in (*tags, "label", "agent", "user")
        if key not in but and (is_small or ledger.is_summed(new.query, [key]))
    ]
    best, most, change = [], Decimal(0), max(abs(after.totals.known_cost - cost), cost / 100)
    for key in dict.fromkeys([*quick[:_TAGS_TRIED], *quick[-3:]]):
        pairs = _pooled([key], old.portions([key]), new.portions([key]))
        furthest = max((straying(*sides) for named, *sides in pairs if named), default=Decimal(0))
        # Among many groups, one strays by chance. A later key, as a rule a finer one, must tell clearly more.
        enough = max(most * Decimal("1.1"), change / (20 if len(pairs) <= _MANY else 4))
        if furthest > enough and _groups_like_turns([key], old, new):
            best, most = [key], furthest
    return best


def _causes(old: Portion, new: Portion, unpriced: Sequence[str]) -> list[Cause]:
    """Causes that add up to the change in a group's known cost."""
    change = new.totals.known_cost - old.totals.known_cost
    is_partly_unpriced = unpriced and (old.totals + new.totals).calls_without_price
    if not (old.turns and new.turns):  # there is no mean turn to compare
        found = [Cause(VOLUME, change, new.totals.known_tokens - old.totals.known_tokens)]
    elif not is_partly_unpriced:
        return _per_turn(replace(old, priced_turns=old.turns), replace(new, priced_turns=new.turns))
    else:
        found = (
            _per_turn(_priced_part(old), _priced_part(new)) if old.priced_turns and new.priced_turns else []
        )
    rest = change - sum(cause.cost_usd for cause in found)
    return [*found, Cause(UNPRICED, rest, models=unpriced)] if is_partly_unpriced else found


def _priced_part(whole: Portion) -> Portion:
    """The portion with only the cost of its priced models. Tools' charges cannot be told apart by model."""
    sources = {name: one for name, one in whole.sources.items() if not name.startswith(CHARGE_PREFIX)}
    cost = sum((one.cost.known for one in sources.values()), Decimal(0))
    return replace(whole, group=Group(totals=Totals(known_cost=cost)), sources=sources)


def _per_turn(old: Portion, new: Portion) -> list[Cause]:
    """The extra turns at the old mean cost, and the causes of the change in a priced turn."""
    priced_share = min(Decimal(side.priced_turns) / side.turns for side in (old, new))
    extra = (new.turns - old.turns) * priced_share / old.priced_turns
    growth, cost = Decimal(new.priced_turns) / old.priced_turns, old.totals.known_cost
    tokens = (
        sum(one.priced_tokens for one in old.sources.values()) if old.sources else old.totals.known_tokens
    )
    volume = Cause(VOLUME, round(cost * extra, PLACES), round(tokens * extra))
    scaling = volume.cost_usd if priced_share == 1 else round(cost * (growth - 1), PLACES)
    rest = new.totals.known_cost - cost - scaling
    if not (old.sources and new.sources):
        return [volume, Cause("per_turn", rest)]
    return [volume, *split(old.sources, new.sources, rest, (growth, Decimal(1)))]


def _late_start(ledger: Ledger, before: Query) -> int | None:
    """When the ledger began, if it missed the start of the period."""
    began_ns = ledger.began_ns() or 0
    missed = (began_ns - before.since_ns) / max(before.until_ns - before.since_ns, 1)
    return began_ns if missed > _LATE_START else None

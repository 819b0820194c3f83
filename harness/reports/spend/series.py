"""Spend over time, with each hour, day, week or month split among the largest groups."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from harness.ledger import Group, Ledger, Query, bounds_of
from harness.records import Totals
from harness.reports.spend.traffic import DAY_NS, Spend, spend

# The longest span, in days, that each unit is used for.
_UNITS = (("hour", 3), ("day", 93), ("week", 700))
_STEPS = {"hour": timedelta(minutes=30), "day": timedelta(hours=12)}


@dataclass(frozen=True)
class Slot:
    """One hour, day, week or month."""

    name: str
    since_ns: int
    until_ns: int
    total: Group
    parts: Mapping[str, Totals]  # by the value of the key

    @property
    def rest(self) -> Totals:
        """What the total has beyond its parts."""
        return self.total.totals + sum(self.parts.values(), Totals()) * -1


@dataclass(frozen=True)
class Series:
    unit: str
    by_time: Spend
    slots: Sequence[Slot]  # those with no turns too


def series(ledger: Ledger, query: Query, now_ns: int) -> Series:
    """The unit suits the period. A run, or a long period, is cut to the days that have turns."""
    since_ns, until_ns = query.since_ns, min(query.until_ns, now_ns)
    if query.run_id or until_ns - since_ns > 93 * DAY_NS:
        days = sorted(group.key["day"] for group in ledger.spend(query, ["day"]))
        since_ns = max(since_ns, bounds_of("day", days[0])[0]) if days else until_ns
        until_ns = min(until_ns, bounds_of("day", days[-1])[1]) if days else until_ns
    unit = next((unit for unit, days in _UNITS if until_ns - since_ns <= days * DAY_NS), "month")
    by_time = spend(ledger, query, [unit])
    totals = {group.key[unit]: group for group in by_time.groups}
    names = sorted({*_names(unit, since_ns, until_ns), *totals})
    slots = [Slot(name, *bounds_of(unit, name), totals.get(name, Group()), {}) for name in names]
    return Series(unit, by_time, slots)


def split(ledger: Ledger, whole: Series, key: str, values: Sequence[str]) -> Series:
    """Gives each slot its parts for these values of the key."""
    query = whole.by_time.query
    parts: defaultdict[str, dict[str, Totals]] = defaultdict(dict)
    for group in ledger.spend(query if key in query.where else query.having(key, *values), [whole.unit, key]):
        if group.key[key] in values:
            parts[group.key[whole.unit]][group.key[key]] = group.totals
    return replace(whole, slots=[replace(slot, parts=parts[slot.name]) for slot in whole.slots])


def _names(unit: str, since_ns: int, until_ns: int) -> set[str]:
    step_ns = int(_STEPS.get(unit, timedelta(days=3)).total_seconds()) * 10**9
    times = [*range(since_ns, until_ns, step_ns), *([until_ns - 1] if since_ns < until_ns else [])]
    return {_name(unit, datetime.fromtimestamp(time_ns // 10**9)) for time_ns in times}


def _name(unit: str, moment: datetime) -> str:
    if unit == "week":
        moment -= timedelta(days=moment.weekday())
    return moment.strftime({"hour": "%Y-%m-%d %H:00", "month": "%Y-%m"}.get(unit, "%Y-%m-%d"))

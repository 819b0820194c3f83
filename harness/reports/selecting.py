"""Totals turns that are in memory by user, agent, model or day."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from harness.records import ModelCall, Totals, Turn
from harness.reports.ranking import costliest_first
from harness.reports.selection import GroupBy as GroupBy


@dataclass(frozen=True)
class Group:
    name: str
    turns: int
    totals: Totals


def group(turns: Sequence[Turn], by: GroupBy) -> list[Group]:
    """Days in order, the rest costliest first. Each call counts once, under its own agent or model."""
    calls: defaultdict[str, list[ModelCall]] = defaultdict(list)
    members: defaultdict[str, set[int]] = defaultdict(set)
    for index, turn in enumerate(turns):
        for name, own_calls in _shares(turn, by):
            calls[name] += own_calls
            members[name].add(index)
    groups = [Group(name, len(members[name]), Totals.of(calls[name])) for name in sorted(calls)]
    return groups if by == "day" else costliest_first(groups, lambda group: group.totals)


def _shares(turn: Turn, by: GroupBy) -> Iterator[tuple[str, list[ModelCall]]]:
    if by == "user":
        yield turn.user or "(none)", list(turn.calls())
    elif by == "day":
        yield datetime.fromtimestamp(turn.start_ns / 1e9).date().isoformat(), list(turn.calls())
    elif by == "model":
        yield from ((call.billed_model, [call]) for call in turn.calls())
    else:
        for inner in turn.walk():
            if inner.cycles or not inner.nodes:  # a graph spends through its nodes
                yield inner.agent, [call for cycle in inner.cycles for call in cycle.model_calls]

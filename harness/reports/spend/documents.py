"""The JSON of `spend` and `turns`, by the rules of `documents`."""

from collections.abc import Mapping
from dataclasses import asdict

from harness._text import decimal_text
from harness.ledger import END_OF_TIME, Group, Query, ScoreSum, TurnRow, canonical
from harness.reports import documents
from harness.reports.documents import Document
from harness.reports.spend.change import Move, SpendChange
from harness.reports.spend.traffic import Projection, Spend


def spend(found: Spend, projection: Projection | None, change: SpendChange | None) -> Document:
    document = {
        "headline": change.headline if change else found.headline,
        **_period(found.query),
        "mode": found.query.mode,
        **_figures(found.total),
        "scores": _scores(found.scores_of(found.total)),
        "notes": [*found.notes, *(change.notes if change else ())],
        "pruned_turns": found.pruned_turns,
        "more_groups": found.is_cut,
        "groups": [
            {"key": _key(one.key), **_figures(one), **_missed(one), "scores": _scores(found.scores_of(one))}
            for one in found.groups
        ],
    }
    if projection:
        money = {name: decimal_text(getattr(projection, name)) for name in ("so_far_usd", "cost_usd")}
        document["projection"] = asdict(projection) | money
    if change:
        document |= {
            "against": {**_period(change.against), **_figures(change.whole.before)},
            "delta": _delta(change.whole),
            "causes": [
                {"name": cause.name, "cost_usd": decimal_text(cause.cost_usd), "tokens": cause.tokens}
                for cause in change.causes
            ],
            "movers": [
                {"key": _key(one.key), "before": _figures(one.before), "after": _figures(one.after)}
                | {"delta": _delta(one)}
                for one in change.movers
            ],
        }
    return document


def _missed(group: Group) -> Document:
    """What a group's cache misses cost, if it is a group by cache miss."""
    if "cache_miss" not in map(canonical, group.key):
        return {}
    return {"missed_tokens": group.missed_tokens, "missed_cost_usd": decimal_text(group.missed_cost_usd)}


def turn(row: TurnRow) -> Document:
    names = ("label", "mode", "agent", "model", "version", "user", "conversation", "stop_reason")
    return {
        "span_id": row.span_id,
        "trace_id": row.trace_id,
        "run": row.run_id,
        "started": documents.time_text(row.start_ns),
        **{name: getattr(row, name) or None for name in names},
        **documents.spend(row.totals),
        **{
            name: getattr(row, name) for name in ("seconds", "cycles", "tool_calls", "failed_tools", "scores")
        },
    }


def _figures(group: Group) -> Document:
    return {"turns": group.turns, **documents.spend(group.totals)}


def _delta(move: Move) -> Document:
    known = decimal_text(move.known_change)
    turns = move.after.turns - move.before.turns
    return {"turns": turns, "cost_usd": known if move.complete else None, "known_cost_usd": known}


def _key(key: Mapping[str, str]) -> Document:
    return {name: value or None for name, value in key.items()}


def _scores(scores: Mapping[str, ScoreSum]) -> Document:
    return {name: asdict(score) for name, score in scores.items()}


def _period(query: Query) -> Document:
    return {
        "since": documents.time_text(query.since_ns) if query.since_ns else None,
        "until": documents.time_text(query.until_ns) if query.until_ns < END_OF_TIME else None,
    }

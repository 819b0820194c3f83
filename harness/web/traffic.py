"""The views of traffic across runs: Spend, Turns and Cache, as `spend`, `turns` and `whatif` report them."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, cast, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from harness._settings import environment
from harness.ledger import END_OF_TIME, TIME_KEYS, Group, Ledger, Query, TurnRow, TurnSort, canonical
from harness.reports.savings import misses as cache
from harness.reports.savings.whatif import WhatIf, what_if
from harness.reports.spend.against import SpendChange, previous_period, spend_change
from harness.reports.spend.tables import groups_table
from harness.reports.spend.totals import Series, Spend, projection, series, spend, split, unknown_keys
from harness.reports.spend.turns import turn_list
from harness.web.time_chart import STACKED, TimeChart
from harness.web.visit import Visit, download

_GROUPS_LISTED = 20
_GROUPS_IN_A_FILE, _TURNS_IN_A_FILE = 10_000, 20_000
_QUICK_WHAT_IFS = 200  # turns, each of which is replayed many times over


def spend_page(visit: Visit) -> Response:
    ledger, now_ns, key = visit.ledger, time.time_ns(), _key(visit)
    measure, full = visit.choice("measure", ["cost", "tokens"]), visit.in_full(quick=visit.is_ledger_small())
    links, query = visit.traffic(by=key, measure=measure)
    frame: dict[str, Any] = {
        "live": True,
        "full": full,
        "links": links,
        "query": query,
        "tags": ledger.tag_names(),
    }
    frame |= {"key": key}
    if not (full or ledger.is_summed(query)):
        return visit.page("spend.html", whole=None, **frame)
    with ThreadPoolExecutor(2) as pool:  # the database works without the GIL
        changing = pool.submit(_change, ledger, query, key, now_ns) if full else None
        grouping = pool.submit(spend, ledger, query, [key], _GROUPS_LISTED) if full else None
        over_time, endings = series(ledger, query, now_ns), ledger.spend(query, ["stop_reason"])
        grouped = grouping.result() if grouping else None
        values = _largest(grouped, key) if grouped else []
        over_time = split(ledger, over_time, key, values) if values else over_time
    minute_ns = now_ns - now_ns % (60 * 10**9)  # or the projection would change, and redraw, at every poll
    is_current = over_time.unit == "day" and query.until_ns == END_OF_TIME and query.mode == "live"
    return visit.page(
        "spend.html",
        **frame,
        whole=over_time.by_time,
        chart=TimeChart(over_time, links, key, values, measure),
        grouped=grouped,
        endings={group.key["stop_reason"]: group.turns for group in endings},
        change=changing.result() if changing else None,
        month=projection(ledger, over_time.by_time, minute_ns) if is_current and not query.run_id else None,
        notes=_notes(over_time, grouped),
        elsewhere=None if endings else _elsewhere(ledger, query),
    )


def spend_csv(visit: Visit) -> Response:
    found = spend(visit.ledger, visit.traffic()[1], [_key(visit)], _GROUPS_IN_A_FILE)
    return download(f"spend-first-{_GROUPS_IN_A_FILE}" if found.is_cut else "spend", groups_table(found))


def _key(visit: Visit) -> str:
    key = canonical(visit.given.get("by", "").strip() or "agent")
    if key in TIME_KEYS:
        raise HTTPException(
            400, f"by is {key!r}, but the chart is by time already. Give a key such as agent."
        )
    return key


def _largest(grouped: Spend, key: str) -> list[str]:
    """By what the chart draws, where the list puts unknown costs first."""
    groups = sorted(grouped.groups, key=lambda group: -group.totals.known_cost)
    return [group.key[key] for group in groups[:STACKED]]


def _change(ledger: Ledger, query: Query, key: str, now_ns: int) -> SpendChange | None:
    """None if there is no period before, or it has no turns."""
    if not (query.since_ns and ledger.total(before := previous_period(query, now_ns)).turns):
        return None
    return spend_change(ledger, before, query, [key])


def _notes(over_time: Series, grouped: Spend | None) -> list[str]:
    """The page has links in place of the notes that advise an option."""
    notes = dict.fromkeys([*over_time.by_time.notes, *(grouped.notes if grouped else ())])
    return [note for note in notes if not note.startswith("--")]


def turns_page(visit: Visit) -> Response:
    ledger, sort = visit.ledger, visit.sort(get_args(TurnSort))
    links, full = visit.links(sort=sort), visit.in_full(quick=visit.is_ledger_small())
    query = visit.query(links)
    pager = visit.pager(ledger.count_turns(query) if full else sys.maxsize)
    rows = _turn_rows(visit, query, pager.start, pager.size)
    return visit.page(
        "turns.html",
        live=True,
        full=full,
        query=query,
        links=links,
        tags=ledger.tag_names(),
        sort=sort,
        rows=rows,
        records={turn.span_id: turn for _, turn in ledger.read(row.seq for row in rows)},
        pager=pager,
        notes=unknown_keys(ledger, list(query.where)),
        pruned=ledger.pruned_turns(query, ["conversation"]) if full else 0,
        most_in_a_file=_TURNS_IN_A_FILE,
        elsewhere=None if rows else _elsewhere(ledger, query),
    )


def turns_csv(visit: Visit) -> Response:
    rows = _turn_rows(visit, query := visit.query(visit.links()), 0, _TURNS_IN_A_FILE + 1)
    name = f"turns-first-{_TURNS_IN_A_FILE}" if len(rows) > _TURNS_IN_A_FILE else "turns"
    return download(name, turn_list(visit.ledger, query, limit=_TURNS_IN_A_FILE).table())


def _turn_rows(visit: Visit, query: Query, offset: int, limit: int) -> list[TurnRow]:
    sort = visit.sort(get_args(TurnSort))
    key, descending = cast(TurnSort, sort.lstrip("-")), sort.startswith("-")
    return visit.ledger.list_turns(query, sort=key, descending=descending, offset=offset, limit=limit)


def _elsewhere(ledger: Ledger, query: Query) -> list[Group] | None:
    """Returns the turns that the filters select at any time, by mode, or None if the ledger is empty."""
    if not ledger.page_of_runs(0, 1)[1]:
        return None
    return ledger.spend(replace(query, mode=None, since_ns=0, until_ns=END_OF_TIME), ["mode"])


def cache_page(visit: Visit) -> Response:
    ledger, (links, query) = visit.ledger, visit.traffic()
    is_small = visit.is_ledger_small()
    full = visit.in_full(quick=is_small and ledger.count_turns(query) <= _QUICK_WHAT_IFS)
    with ThreadPoolExecutor(2) as pool:  # the database works without the GIL
        is_quick = is_small or ledger.is_summed(query)
        activity = pool.submit(ledger.activity, query) if full or is_quick else None
        misses = pool.submit(cache.stored_misses, ledger, query) if activity else None
        found = _best_changes(ledger, query) if full else None
    return visit.page(
        "cache.html",
        full=full,
        links=links,
        query=query,
        tags=ledger.tag_names(),
        activity=activity.result() if activity else None,
        misses=misses.result() if misses else (),
        misses_note=cache.SEEN_LIVE_NOTE,
        found=found,
        elsewhere=_elsewhere(ledger, query) if activity and not activity.result().turns else None,
    )


def _best_changes(ledger: Ledger, query: Query) -> WhatIf:
    from harness.cost.prices import Prices  # the price list takes a moment to load

    return what_if(ledger, query, prices=Prices(environment("prices")))

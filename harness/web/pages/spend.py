"""What the traffic cost over time and by group, and why that changed, as `harness spend` says it."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from harness.ledger import Ledger, Query, places
from harness.ledger.query import END_OF_TIME, TIME_KEYS, canonical
from harness.reports.spend.change import SpendChange, previous_period, spend_change
from harness.reports.spend.series import Series, series, split
from harness.reports.spend.tables import group_rows
from harness.reports.spend.traffic import Spend, projection, spend
from harness.web import asking
from harness.web.answering import download, page
from harness.web.time_chart import STACKED, TimeChart

_GROUPS_LISTED, _GROUPS_IN_A_FILE = 20, 10_000


def show(request: Request) -> Response:
    ledger, now_ns, key = asking.ledger_of(request), time.time_ns(), _key(request)
    (links, query), full = asking.period_of(request), asking.in_full(request)
    measure = asking.choice(request, "measure", ["cost", "tokens"])
    frame: dict[str, Any] = {
        "live": True,
        "full": full,
        "links": links,
        "query": query,
        "tags": ledger.tag_names(),
    }
    frame |= {"key": key, "more": {"by": key, "measure": measure or ""}}
    if not (full or places.is_summed(ledger, query)):
        return page(request, "spend.html", whole=None, **frame)
    with ThreadPoolExecutor(2) as pool:  # the database works without the GIL
        changing = pool.submit(_change, ledger, query, key, now_ns) if full else None
        grouping = pool.submit(spend, ledger, query, [key], _GROUPS_LISTED) if full else None
        over_time, endings = series(ledger, query, now_ns), ledger.spend(query, ["stop_reason"])
        grouped = grouping.result() if grouping else None
        values = _largest(grouped, key) if grouped else []
        over_time = split(ledger, over_time, key, values) if values else over_time
    minute_ns = now_ns - now_ns % (60 * 10**9)  # or the projection would change, and redraw, at every poll
    is_current = over_time.unit == "day" and query.until_ns == END_OF_TIME and query.mode == "live"
    return page(
        request,
        "spend.html",
        **frame,
        whole=over_time.by_time,
        chart=TimeChart(over_time, links, key, values, measure),
        grouped=grouped,
        endings={group.key["stop_reason"]: group.turns for group in endings},
        change=changing.result() if changing else None,
        month=projection(ledger, over_time.by_time, minute_ns) if is_current and not query.run_id else None,
        notes=_notes(over_time, grouped),
        elsewhere=[]
        if endings
        else ledger.spend(replace(query, mode=None, since_ns=0, until_ns=END_OF_TIME), ["mode"]),
    )


def as_csv(request: Request) -> Response:
    found = spend(asking.ledger_of(request), asking.period_of(request)[1], [_key(request)], _GROUPS_IN_A_FILE)
    return download(f"spend-first-{_GROUPS_IN_A_FILE}" if found.is_cut else "spend", group_rows(found))


def _key(request: Request) -> str:
    key = canonical(request.query_params.get("by", "").strip() or "agent")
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

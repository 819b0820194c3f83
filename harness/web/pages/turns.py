"""The turns of all runs, as `harness turns` lists them."""

from typing import get_args

from starlette.requests import Request
from starlette.responses import Response

from harness.ledger import Query, TurnRow
from harness.ledger.listing import TurnSort
from harness.reports.spend.traffic import unknown_keys
from harness.reports.spend.turns import turn_rows
from harness.web import asking
from harness.web.answering import download, page
from harness.web.links import Links
from harness.web.paging import ROWS_PER_PAGE, Pager

_SORTS = {sign + key: key for key in get_args(TurnSort) for sign in ("", "-")}
_NEWEST = "-started"
_MOST_IN_A_FILE = 20_000


def show(request: Request) -> Response:
    ledger, filters = asking.ledger_of(request), asking.filters_of(request)
    query, wanted, full = (
        asking.query_of(ledger, filters),
        asking.page_number(request),
        asking.in_full(request),
    )
    # Until the count is known, the pager takes the wanted page to be the last.
    pager = Pager(ledger.count_turns(query) if full else wanted * ROWS_PER_PAGE, ROWS_PER_PAGE, wanted)
    rows = _rows(request, query, pager.start, ROWS_PER_PAGE)
    return page(
        request,
        "turns.html",
        live=True,
        full=full,
        query=query,
        links=Links(filters),
        tags=ledger.tag_names(),
        sort=_sort(request),
        rows=rows,
        records={turn.span_id: turn for _, turn in ledger.read(row.seq for row in rows)},
        pager=pager,
        notes=unknown_keys(ledger, list(query.where)),
        pruned=ledger.pruned_turns(query, ["conversation"]) if full else 0,
        most_in_a_file=_MOST_IN_A_FILE,
    )


def as_csv(request: Request) -> Response:
    query = asking.query_of(asking.ledger_of(request), asking.filters_of(request))
    rows = _rows(request, query, 0, _MOST_IN_A_FILE + 1)
    name = f"turns-first-{_MOST_IN_A_FILE}" if len(rows) > _MOST_IN_A_FILE else "turns"
    return download(name, turn_rows(rows[:_MOST_IN_A_FILE]))


def _sort(request: Request) -> str:
    return asking.choice(request, "sort", _SORTS) or _NEWEST


def _rows(request: Request, query: Query, offset: int, limit: int) -> list[TurnRow]:
    sort = _sort(request)
    return asking.ledger_of(request).list_turns(
        query, sort=_SORTS[sort], descending=sort.startswith("-"), offset=offset, limit=limit
    )

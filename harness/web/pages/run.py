"""One run. Its figures hold for all its turns, however long it is, as those of `harness show` do."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from harness.ledger import Ledger, Query, RunSummary, TurnRow, places
from harness.ledger.listing import TurnSort
from harness.reports.breakdown import Breakdown
from harness.reports.filters import Filters
from harness.reports.overview import LOADED_WHOLE, overview
from harness.reports.savings.misses import explained, misses
from harness.reports.selecting import Group
from harness.reports.spend.series import series
from harness.web import asking
from harness.web.answering import page
from harness.web.charts import Numbered
from harness.web.links import Links
from harness.web.pages import conversation
from harness.web.paging import ROWS_PER_PAGE, Pager
from harness.web.run_view import RunView, short_id
from harness.web.time_chart import TimeChart

_CONVERSATIONS = 10


def show(request: Request) -> Response:
    ledger, wanted = asking.ledger_of(request), asking.page_number(request)
    summary = asking.find_run(ledger, request.path_params["run"])
    by_cost, run = bool(asking.choice(request, "sort", ["-cost"])), summary.run
    if (name := request.query_params.get("conversation")) is not None:
        return conversation.draw(request, Filters(run=run.id), ledger.conversation_id(name, run.id))
    full = asking.in_full(request, quick=summary.turns <= asking.QUICK_TURNS)
    links, chart, linked = Links(Filters(run=run.id)), None, None
    if full and summary.turns <= LOADED_WHOLE:
        stored = list(ledger.stream(Query(run_id=run.id)))
        # The ledger can find the turns of only those misses that were seen live.
        linked = [one.reason for one in misses(turn for _, turn in stored)]
        turns = list(enumerate(explained(ledger, stored), start=1))
        pager = Pager(len(turns), ROWS_PER_PAGE, wanted)
        view = RunView.of(run, turns, pager=pager, pruned=summary.pruned_turns, by_cost=by_cost)
    else:
        view = _listed_only(ledger, summary, wanted, by_cost=by_cost)
        if full:
            view, chart = _added_up(ledger, view, links)
    if not view.listed:
        raise HTTPException(404, "This run has no turns left. Pruning has removed them.")
    return page(
        request,
        "run.html",
        live=True,
        full=full,
        view=view,
        by_cost=by_cost,
        links=links,
        chart=chart,
        stored_reasons=linked,
    )


def _listed_only(ledger: Ledger, summary: RunSummary, wanted: int, *, by_cost: bool) -> RunView:
    """The stored totals, a page of the turns, and the costliest of them all."""
    query, pager = Query(run_id=summary.run.id), Pager(summary.turns, ROWS_PER_PAGE, wanted)
    sort: TurnSort = "cost" if by_cost else "started"
    rows = ledger.list_turns(query, sort=sort, descending=by_cost, offset=pager.start, limit=pager.size)
    costliest = rows[:1] if by_cost and not pager.start else ledger.list_turns(query, sort="cost", limit=1)
    return RunView(
        summary=summary,
        breakdown=None,
        listed=_numbered(ledger, summary, rows),
        drawn=_numbered(ledger, summary, costliest),
        pager=pager,
        conversations=(),
    )


def _added_up(ledger: Ledger, view: RunView, links: Links) -> tuple[RunView, TimeChart | None]:
    """With the database's sums. Modes are never added over time, so a run with several has no chart."""
    summary = view.summary
    query, mode = Query(run_id=summary.run.id), next(iter(summary.modes), None)
    with ThreadPoolExecutor(1) as pool:  # the database works without the GIL
        adding = pool.submit(overview, ledger, summary, query, latest=1)
        groups = ledger.spend(query, ["conversation"], _CONVERSATIONS)
        of_mode = links.changed(mode=mode).filters.query(ledger)
        chart = TimeChart(series(ledger, of_mode, time.time_ns()), links) if len(summary.modes) == 1 else None
    named = [(one.key["conversation"], one) for one in groups]
    conversations = [(name, Group(short_id(name), one.turns, one.totals)) for name, one in named]
    return replace(view, breakdown=Breakdown.of_overview(adding.result()), conversations=conversations), chart


def _numbered(ledger: Ledger, summary: RunSummary, rows: Sequence[TurnRow]) -> list[Numbered]:
    turns = [turn for _, turn in ledger.read(row.seq for row in rows)]
    numbers = places.numbers(ledger, summary.run.id, turns)
    return [(numbers[turn.span_id], turn) for turn in turns if turn.span_id in numbers]

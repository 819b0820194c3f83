"""One conversation as a chat, in order, across the runs that it spans."""

from dataclasses import replace

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from harness.ledger import RunSummary
from harness.reports.filters import Filters
from harness.reports.overview import LOADED_WHOLE
from harness.reports.savings.misses import explained
from harness.web import asking
from harness.web.answering import page
from harness.web.links import Links
from harness.web.paging import ROWS_PER_PAGE, Pager
from harness.web.run_view import RunView


def show(request: Request) -> Response:
    return draw(request, asking.filters_of(request), request.query_params.get("id", ""))


def draw(request: Request, filters: Filters, conversation: str) -> Response:
    """One that is too long to load has its totals from the database, and no breakdown."""
    ledger = asking.ledger_of(request)
    query = asking.query_of(ledger, filters).having("conversation", conversation)
    activity = ledger.activity(query)
    pager = Pager(activity.turns, ROWS_PER_PAGE, asking.page_number(request))
    full = asking.in_full(request, quick=not asking.QUICK_TURNS < activity.turns <= LOADED_WHOLE)
    is_loaded = full and activity.turns <= LOADED_WHOLE
    start, limit = (0, activity.turns) if is_loaded else (pager.start, pager.size)
    if not (stored := list(ledger.stream(query, offset=start, limit=limit))):
        raise HTTPException(404, "There is no such conversation. Pruning may have removed it.")
    run, turns = stored[0][0], list(enumerate(explained(ledger, stored), start=start + 1))
    view = RunView.of(run, turns, pager=pager)
    if not is_loaded:
        sums = {name: getattr(activity, name) for name in ("turns", "totals", "stop_reasons", "modes")}
        summary = RunSummary(run=run, priced_as=view.summary.priced_as, **sums)
        view = replace(view, summary=summary, breakdown=None, loaded=(), listed=turns)
    return page(
        request,
        "conversation.html",
        live=True,
        full=full,
        view=view,
        runs={turn.span_id: run for run, turn in stored},
        links=Links(filters).having("conversation", conversation),
        pruned=any(ledger.find(run_id).pruned_turns for run_id in {run.id for run, _ in stored}),
    )

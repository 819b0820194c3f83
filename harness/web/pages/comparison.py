"""Runs against the first of them, as `harness compare` sets them out."""

from collections.abc import Sequence
from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from harness.ledger import Ledger, Query, RunSummary
from harness.reports.compare.alignment import is_scripted
from harness.reports.compare.comparison import compare
from harness.reports.compare.run_sums import LongRun, long_run
from harness.reports.figures import Selection
from harness.reports.overview import LOADED_WHOLE
from harness.reports.savings.misses import explained
from harness.web import asking
from harness.web.answering import page
from harness.web.asking import QUICK_TURNS
from harness.web.comparison_view import ComparisonView
from harness.web.paging import ROWS_PER_PAGE, Pager

MOST_COMPARED = 6


def show(request: Request) -> Response:
    ledger, ticked = asking.ledger_of(request), request.query_params.getlist("tick")
    if len(ticked) > MOST_COMPARED:  # the list keeps the ticks, and says how many to take away
        return RedirectResponse(f"/?{urlencode([('tick', one) for one in ticked])}", 303)
    names = ticked or request.query_params.getlist("run")
    if not 1 <= len(names) <= MOST_COMPARED:
        raise HTTPException(400, f"Tick from two to {MOST_COMPARED} runs in the list to compare them.")
    summaries = [asking.find_run(ledger, name) for name in names]
    if ticked:  # ticks have no order, so the oldest run is the baseline
        summaries.sort(key=lambda summary: summary.run.started_ns)
        return RedirectResponse(f"/compare?{urlencode([('run', one.run.id) for one in summaries])}", 303)
    if not asking.in_full(request, quick=sum(one.turns for one in summaries) <= QUICK_TURNS):
        return page(request, "comparing.html", full=False, summaries=summaries)
    comparison = compare(_selections(ledger, summaries))
    pager = Pager(len(comparison.listed_rows), ROWS_PER_PAGE, asking.page_number(request))
    return page(request, "comparison.html", view=ComparisonView(comparison, pager))


def _selections(ledger: Ledger, summaries: Sequence[RunSummary]) -> list[Selection]:
    """The database adds up a long run, unless it is a scenario's: each check needs its partner."""

    def whole(summary: RunSummary) -> Selection:
        turns = explained(ledger, list(ledger.stream(Query(run_id=summary.run.id))))
        return Selection(summary.run, turns, summary.pruned_turns)

    runs = [
        long_run(ledger, one, Query(run_id=one.run.id)) if one.turns > LOADED_WHOLE else whole(one)
        for one in summaries
    ]
    if any(isinstance(run, LongRun) for run in runs) and any(is_scripted(runs[0], run) for run in runs):
        return [whole(summary) for summary in summaries]
    return runs

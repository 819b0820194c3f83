"""The views of the list of runs, one run, a conversation and a turn."""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import cast, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from harness.ledger import Ledger, Query, RunSort, RunSummary, TurnRow, TurnSort
from harness.reports.breakdown import Breakdown
from harness.reports.filters import Filters
from harness.reports.overview import LOADED_WHOLE, overview
from harness.reports.savings.misses import explained, misses
from harness.reports.selecting import Group
from harness.reports.show.steps import step_tree
from harness.reports.spend.totals import series
from harness.web.charts import Numbered
from harness.web.comparison import MOST_COMPARED
from harness.web.links import Links, Pager
from harness.web.run_view import RunView, short_id
from harness.web.time_chart import TimeChart
from harness.web.visit import QUICK_TURNS, Visit

_CONVERSATIONS = 10
_STEPS_PER_PAGE = 300


def list_page(visit: Visit) -> Response:
    ledger, search, sort = visit.ledger, visit.given.get("q", ""), visit.sort(get_args(RunSort))

    def read(pager: Pager) -> tuple[list[RunSummary], int]:
        key, descending = cast(RunSort, sort.lstrip("-")), sort.startswith("-")
        return ledger.page_of_runs(pager.start, pager.size, search=search, sort=key, descending=descending)

    shown, total = read(visit.pager(sys.maxsize))
    pager = visit.pager(total)
    return visit.page(
        "runs.html",
        live=True,
        runs=shown or read(pager)[0],  # a page past the end shows the last one
        pager=pager,
        search=search,
        sort=sort,
        path=str(ledger.path),
        ticked=visit.given.getlist("tick"),
        most_compared=MOST_COMPARED,
    )


def run_page(visit: Visit) -> Response:
    ledger = visit.ledger
    summary = visit.find_run(visit.in_path["run"])
    by_cost, run = bool(visit.choice("sort", ["-cost"])), summary.run
    if (name := visit.given.get("conversation")) is not None:
        return _conversation(visit, Links(Filters(run=run.id)), ledger.conversation_id(name, run.id))
    full = visit.in_full(quick=summary.turns <= QUICK_TURNS)
    links, chart, linked = Links(Filters(run=run.id)), None, None
    if full and summary.turns <= LOADED_WHOLE:
        stored = list(ledger.stream(Query(run_id=run.id)))
        # The ledger can find the turns of only those misses that were seen live.
        linked = [one.reason for one in misses(turn for _, turn in stored)]
        turns = list(enumerate(explained(ledger, stored), start=1))
        pager = visit.pager(len(turns))
        view = RunView.of(run, turns, pager=pager, pruned=summary.pruned_turns, by_cost=by_cost)
    else:
        view = _listed_only(visit, summary, by_cost=by_cost)
        if full:
            view, chart = _added_up(ledger, view, links)
    if not view.listed:
        raise HTTPException(404, "This run has no turns left. Pruning has removed them.")
    return visit.page(
        "run.html",
        live=True,
        full=full,
        view=view,
        by_cost=by_cost,
        links=links,
        chart=chart,
        stored_reasons=linked,
    )


def _listed_only(visit: Visit, summary: RunSummary, *, by_cost: bool) -> RunView:
    """The stored totals, a page of the turns, and the costliest of them all."""
    ledger, query, pager = visit.ledger, Query(run_id=summary.run.id), visit.pager(summary.turns)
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
    numbers = ledger.numbers(Query(run_id=summary.run.id), turns)
    return [(numbers[turn.span_id], turn) for turn in turns if turn.span_id in numbers]


def conversation_page(visit: Visit) -> Response:
    return _conversation(visit, visit.links(), visit.given.get("id", ""))


def _conversation(visit: Visit, links: Links, conversation: str) -> Response:
    """One that is too long to load has its totals from the database, and no breakdown."""
    ledger = visit.ledger
    query = visit.query(links).having("conversation", conversation)
    activity = ledger.activity(query)
    pager = visit.pager(activity.turns)
    if "page" not in visit.given and (span_id := visit.text("turn")):
        for row in ledger.list_turns(replace(query, turn_id=span_id), limit=1):
            pager = pager.showing(ledger.count_turns(replace(query, until_ns=row.start_ns)))
    full = visit.in_full(quick=not QUICK_TURNS < activity.turns <= LOADED_WHOLE)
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
    return visit.page(
        "conversation.html",
        live=True,
        full=full,
        view=view,
        runs={turn.span_id: run for run, turn in stored},
        links=links.having("conversation", conversation),
        pruned=any(ledger.find(run_id).pruned_turns for run_id in {run.id for run, _ in stored}),
    )


def turn_page(visit: Visit) -> Response:
    ledger, span_id = visit.ledger, visit.in_path["turn"]
    summary = visit.find_run(visit.in_path["run"])
    run = summary.run
    rows = [
        row
        for row in ledger.list_turns(Query(turn_id=span_id))
        if (row.run_id, row.span_id) == (run.id, span_id)
    ]
    turns = explained(ledger, list(ledger.read(row.seq for row in rows[:1])))
    if not (number := ledger.numbers(Query(run_id=run.id), turns).get(span_id)):
        raise HTTPException(404, "This run has no such turn. Pruning may have removed it.")
    (turn,) = turns
    lines = step_tree(turn)
    conversation = Query(
        mode=turn.mode, where={"conversation": [turn.conversation], "label": [rows[0].label]}
    )
    return visit.page(
        "turn.html",
        view=RunView.of(run, [(number, turn)], pager=Pager.whole(1)),
        neighbours=ledger.neighbours(conversation, turn.start_ns, rows[0].seq),
        turn_count=summary.turns,
        links=Links(Filters(run=run.id)),
        steps=lines,
        pager=visit.pager(len(lines), _STEPS_PER_PAGE),
    )

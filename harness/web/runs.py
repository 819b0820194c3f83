"""The views of the list of runs, one run, a conversation and a turn."""

import sys
import time
from dataclasses import replace
from typing import cast, get_args

from starlette.exceptions import HTTPException
from starlette.responses import Response

from harness.ledger import Ledger, Query, RunSort, RunSummary, TurnSort
from harness.reports.filters import Filters
from harness.reports.savings.misses import explained, stored_misses
from harness.reports.selection import Numbered, load
from harness.reports.show.steps import step_tree
from harness.reports.show.tables import checks_of_runs, runs_table
from harness.reports.spend.totals import series
from harness.web.comparison import MOST_COMPARED
from harness.web.links import Links, Pager
from harness.web.run_view import RunView
from harness.web.time_chart import TimeChart
from harness.web.visit import QUICK_TURNS, Visit

_STEPS_PER_PAGE = 300


def list_page(visit: Visit) -> Response:
    ledger, search, sort = visit.ledger, visit.given.get("q", ""), visit.sort(get_args(RunSort))

    def read(pager: Pager) -> tuple[list[RunSummary], int]:
        key = cast(RunSort, sort.key)
        return ledger.page_of_runs(
            pager.start, pager.size, search=search, sort=key, descending=sort.descending
        )

    shown, total = read(visit.pager(sys.maxsize))
    pager = visit.pager(total)
    shown = shown or read(pager)[0]  # a page past the end shows the last one
    return visit.page(
        "runs.html",
        live=True,
        table=runs_table(shown, checks_of_runs(ledger, shown)),
        pager=pager,
        search=search,
        sort=sort,
        path=str(ledger.path),
        ticked=visit.given.getlist("tick"),
        most_compared=MOST_COMPARED,
    )


def run_page(visit: Visit) -> Response:
    ledger, summary = visit.ledger, visit.find_run(visit.in_path["run"])
    links, query = Links(Filters(run=summary.run.id)), Query(run_id=summary.run.id)
    if (name := visit.given.get("conversation")) is not None:
        return conversation_page(visit, links, ledger.conversation_id(name, summary.run.id))
    if not summary.turns:
        raise HTTPException(404, "This run has no turns left. Pruning has removed them.")
    sort, pager = visit.sort(["started", "cost", "time", "cycles"], "started"), visit.pager(summary.turns)
    full = visit.in_full(quick=summary.turns <= QUICK_TURNS)
    view = RunView(
        run=summary.run,
        sums=summary,
        what_if=bool(summary.priced_as),
        selection=load(ledger, query) if full else None,
        listed=_numbered(ledger, query, pager, cast(TurnSort, sort.key), descending=sort.descending),
        drawn=_numbered(ledger, query, Pager.whole(1), "cost", descending=True),
        pager=pager,
    )
    chart = None
    if full and not view.charted and len(summary.modes) == 1:  # modes are never added together
        of_mode = links.changed(mode=next(iter(summary.modes)))
        chart = TimeChart(series(ledger, visit.query(of_mode), time.time_ns()), of_mode)
    seen_live = [one.reason for one in stored_misses(ledger, query)] if full else []
    return visit.page(
        "run.html", live=True, full=full, view=view, sort=sort, links=links, chart=chart, seen_live=seen_live
    )


def _numbered(
    ledger: Ledger, query: Query, pager: Pager, sort: TurnSort, *, descending: bool
) -> list[Numbered]:
    """Returns a page of the query's turns, each with its place in time among them all."""
    rows = ledger.list_turns(query, sort=sort, descending=descending, offset=pager.start, limit=pager.size)
    turns = [turn for _, turn in ledger.read(row.seq for row in rows)]
    numbers = ledger.numbers(query, turns)
    return [(numbers[turn.span_id], turn) for turn in turns if turn.span_id in numbers]


def conversation_page(visit: Visit, links: Links | None = None, conversation: str = "") -> Response:
    """Draws a conversation as a chat, across the runs that it spans. `turn` chooses the page."""
    links, conversation = links or visit.links(), conversation or visit.given.get("id", "")
    ledger, query = visit.ledger, visit.query(links).having("conversation", conversation)
    sums = ledger.activity(replace(query, whole_turns=True))
    pager = visit.pager(sums.turns)
    if "page" not in visit.given and (span_id := visit.text("turn")):
        wanted = (turn for _, turn in ledger.stream(replace(query, turn_id=span_id), limit=1))
        pager = pager.showing(min(ledger.numbers(query, wanted).values(), default=1))
    if not (stored := list(ledger.stream(query, offset=pager.start, limit=pager.size))):
        raise HTTPException(404, "There is no such conversation. Pruning may have removed it.")
    full = visit.in_full(quick=sums.turns <= QUICK_TURNS)
    view = RunView(
        run=stored[0][0],
        sums=sums,
        what_if=bool(ledger.priced_as(query)),
        # The ledger cannot tell how many pruned turns were this conversation's.
        selection=replace(load(ledger, query), pruned_turns=0) if full else None,
        listed=list(enumerate(explained(ledger, stored), start=pager.start + 1)),
        pager=pager,
    )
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
    ledger, span_id, summary = visit.ledger, visit.in_path["turn"], visit.find_run(visit.in_path["run"])
    of_run = Query(run_id=summary.run.id)
    query = replace(of_run, turn_id=span_id)
    rows = [row for row in ledger.list_turns(query) if row.span_id == span_id]
    if not (rows and (selection := load(ledger, query)).turns):
        raise HTTPException(404, "This run has no such turn. Pruning may have removed it.")
    row, turn = rows[0], selection.turns[0]
    conversation = Query(mode=row.mode, where={"conversation": [row.conversation], "label": [row.label]})
    number, steps = ledger.numbers(of_run, [turn]).get(span_id, 1), step_tree(turn)
    return visit.page(
        "turn.html",
        view=RunView.of(selection, [(number, turn)]),
        neighbours=ledger.neighbours(conversation, row.start_ns, row.seq),
        turn_count=summary.turns,
        links=Links(Filters(run=summary.run.id)),
        steps=steps,
        pager=visit.pager(len(steps), _STEPS_PER_PAGE),
    )

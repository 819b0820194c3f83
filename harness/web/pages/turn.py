"""One turn, with links to those before and after it in its conversation."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from harness.ledger import Query, places
from harness.reports.filters import Filters
from harness.reports.savings.misses import explained
from harness.web import asking
from harness.web.answering import page
from harness.web.links import Links
from harness.web.paging import Pager
from harness.web.run_view import RunView


def show(request: Request) -> Response:
    ledger, span_id = asking.ledger_of(request), request.path_params["turn"]
    summary = asking.find_run(ledger, request.path_params["run"])
    run = summary.run
    rows = [
        row
        for row in ledger.list_turns(Query(turn_id=span_id))
        if (row.run_id, row.span_id) == (run.id, span_id)
    ]
    turns = explained(ledger, list(ledger.read(row.seq for row in rows[:1])))
    if not (number := places.numbers(ledger, run.id, turns).get(span_id)):
        raise HTTPException(404, "This run has no such turn. Pruning may have removed it.")
    (turn,) = turns
    conversation = Query(
        mode=turn.mode, where={"conversation": [turn.conversation], "label": [rows[0].label]}
    )
    return page(
        request,
        "turn.html",
        view=RunView.of(run, [(number, turn)], pager=Pager.whole(1)),
        neighbours=places.neighbours(ledger, conversation, turn.start_ns, rows[0].seq),
        turn_count=summary.turns,
        links=Links(Filters(run=run.id)),
        page=asking.page_number(request),
    )

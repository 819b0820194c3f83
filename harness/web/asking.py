"""Reads what a request asks for, and refuses what cannot be meant."""

import re
import time
from collections.abc import Collection
from dataclasses import replace

from starlette.exceptions import HTTPException
from starlette.requests import Request

from harness.errors import HarnessError
from harness.ledger import Ledger, Query, RunSummary, places
from harness.ledger.conditions import conditions
from harness.ledger.state import State
from harness.reports.filters import MODES, Filters, default_start
from harness.web.links import Links, time_text

QUICK_TURNS = 600  # so many are loaded and analysed while the reader waits
_MOST_PARAMETERS = 100
_QUICK_LEDGER = 50_000  # turns, which the database adds up at once however they are grouped


def ledger_of(request: Request) -> Ledger:
    ledger: Ledger = request.app.state.ledger
    return ledger


def find_run(ledger: Ledger, name: str) -> RunSummary:
    try:
        return ledger.find(name)
    except HarnessError as error:
        ledger.page_of_runs(0, 1)  # raises too if the fault is the ledger's, not the name's
        raise HTTPException(404, f"{error} Pruning may have removed it.") from None


def page_number(request: Request) -> int:
    text = request.query_params.get("page", "1")
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise HTTPException(400, f"page is {text[:40]!r}. Give a whole number from 1.")
    return int(text)


def choice(request: Request, name: str, choices: Collection[str]) -> str | None:
    text = request.query_params.get(name)
    if text and text not in choices:
        raise HTTPException(400, f"{name} is {text[:40]!r}. Give one of: {', '.join(choices)}.")
    return text or None


def is_small(ledger: Ledger) -> bool:
    return places.stored_turns(ledger) <= _QUICK_LEDGER


def in_full(request: Request, *, quick: bool | None = None) -> bool:
    """Whether to build the slow parts of a view now. If not, the browser asks again with `full=1`.

    They are built if they would be `quick`, which by default means that the ledger is small.
    """
    if "full" in request.query_params:
        return True
    return is_small(ledger_of(request)) if quick is None else quick


def filters_of(request: Request) -> Filters:
    """Empty fields count for nothing. The form's `key` and `value` add one more filter."""
    given = request.query_params
    if len(given.multi_items()) > _MOST_PARAMETERS:
        raise HTTPException(400, f"The address has over {_MOST_PARAMETERS} parameters. Give fewer.")

    def one(name: str) -> str | None:
        return given.get(name, "").strip() or None

    def several(name: str) -> list[str]:
        return list(dict.fromkeys(value for value in given.getlist(name) if value.strip()))

    filters = Filters(
        since=one("since"),
        until=one("until"),
        label=several("label"),
        run=one("run"),
        where=several("where"),
        mode=choice(request, "mode", MODES),
        failed=one("failed") not in (None, "0", "false"),
        failed_tool=given.get("failed_tool"),
        trace=one("trace"),
        text=one("text"),
        score=several("score"),
        cost=choice(request, "cost", ["known", "unknown"]),
    )
    key, value = one("key"), one("value")
    if not (key and value):
        return filters
    if key == "score":
        return replace(filters, score=[*filters.score, value])
    if key == "trace":
        return replace(filters, trace=value)
    if key == "failed_tool":
        return replace(filters, failed_tool=value)
    return replace(filters, where=[*filters.where, f"{key}={value}"])


def query_of(ledger: Ledger, filters: Filters) -> Query:
    if filters.run:
        find_run(ledger, filters.run)
    try:
        query = filters.query(ledger)
        conditions(query, State())  # it refuses some keys, and that is no fault of the ledger's
    except HarnessError as error:
        raise HTTPException(400, re.sub(r"(?<![\w'])--(?=[a-z])", "", str(error))) from None
    return query


def period_of(request: Request) -> tuple[Links, Query]:
    """The filters with the defaults of `harness spend` written out, so that every link keeps them."""
    ledger, filters = ledger_of(request), filters_of(request)
    filters = replace(filters, mode=filters.mode or "live")
    if not (filters.since or filters.run):
        until_ns = query_of(ledger, filters).until_ns if filters.until else time.time_ns()
        filters = replace(filters, since=time_text(default_start(until_ns)))
    return Links(filters), query_of(ledger, filters)

"""Why the prompt cache missed, and the best changes that `harness whatif` finds."""

from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request
from starlette.responses import Response

from harness._settings import environment
from harness.ledger import Ledger, Query, places
from harness.reports.savings import misses as cache
from harness.reports.savings.whatif import WhatIf, what_if
from harness.web import asking
from harness.web.answering import page

_QUICK_TURNS = 200  # each is replayed many times over


def show(request: Request) -> Response:
    ledger, (links, query) = asking.ledger_of(request), asking.period_of(request)
    is_small = asking.is_small(ledger)
    full = asking.in_full(request, quick=is_small and ledger.count_turns(query) <= _QUICK_TURNS)
    with ThreadPoolExecutor(2) as pool:  # the database works without the GIL
        is_quick = is_small or places.is_summed(ledger, query)
        activity = pool.submit(ledger.activity, query) if full or is_quick else None
        misses = pool.submit(cache.stored_misses, ledger, query) if activity else None
        found = _best_changes(ledger, query) if full else None
    return page(
        request,
        "cache.html",
        full=full,
        links=links,
        query=query,
        tags=ledger.tag_names(),
        activity=activity.result() if activity else None,
        misses=misses.result() if misses else (),
        misses_note=cache.SEEN_LIVE_NOTE,
        found=found,
    )


def _best_changes(ledger: Ledger, query: Query) -> WhatIf:
    from harness.cost.prices import Prices  # the price list takes a moment to load

    return what_if(ledger, query, prices=Prices(environment("prices")))

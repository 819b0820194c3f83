"""A template or a table as a response."""

from collections.abc import Sequence
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from harness.reports.render.table import csv_text
from harness.web.rendering import render


def page(
    request: Request, template: str, *, live: bool = False, full: bool = True, **context: object
) -> Response:
    """A `live` page follows the ledger. One that is not `full` fetches its slow parts once it is shown."""

    def link(**changes: object) -> str:
        """This page's query with some parameters changed, or removed by None."""
        changes = {"full": None} | changes
        kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes]
        return "?" + urlencode([*kept, *(item for item in changes.items() if item[1] is not None)])

    defaults = {"served": True, "groups": (), "notes": ()}
    return HTMLResponse(render(template, live=live, full=full, link=link, **defaults | context))


def download(name: str, rows: Sequence[dict[str, object]]) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(csv_text(rows), media_type="text/csv", headers=headers)

"""A view as one HTML file that runs no script and loads nothing."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from markupsafe import Markup

from harness.reports.compare.comparison import Comparison
from harness.reports.selecting import GroupBy, group
from harness.reports.selection import Selection
from harness.web.comparison import ComparisonView
from harness.web.links import Pager
from harness.web.rendering import render
from harness.web.run_view import RunView

_TURNS_DRAWN = 20


def run_file(selection: Selection, *, limit: int | None, by: GroupBy | None, notes: Sequence[str]) -> str:
    """Lists every turn, and draws the `limit` costliest."""
    turns = list(enumerate(selection.turns, start=1))
    pager, drawn = Pager.whole(len(turns)), limit or _TURNS_DRAWN
    view = RunView.of(selection.run, turns, pager=pager, pruned=selection.pruned_turns, drawn=drawn)
    groups = [(f"By {by}", group(selection.turns, by))] if by else []
    return _file("run.html", view=view, links=None, chart=None, groups=groups, notes=notes)


def comparison_file(comparison: Comparison, *, by: GroupBy | None, notes: Sequence[str]) -> str:
    view = ComparisonView(comparison, Pager.whole(len(comparison.listed_rows)))
    groups = [(f"{side.name} by {by}", group(side.selection.turns, by)) for side in comparison.sides if by]
    return _file("comparison.html", view=view, groups=groups, notes=notes)


def _file(template: str, **context: object) -> str:
    style = (files("harness.web") / "static" / "page.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return render(
        template, served=False, live=False, full=True, style=Markup(style), policy=policy, **context
    )

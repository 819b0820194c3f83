import shlex
from typing import Any

import click

from harness.cli._filters import turn_options
from harness.cli._memory import gc_paused
from harness.cli._output import write_html
from harness.cli._reading import Reading, layout_options
from harness.reports import selection
from harness.reports.documents import groups
from harness.reports.figures import has_captured_text
from harness.reports.money import say
from harness.reports.render.blocks import Block, Notes
from harness.reports.show import documents, tables


@click.command("show")
@click.argument("name", metavar="[RUN]", required=False)
@turn_options
@layout_options
@click.option("--text", "with_text", is_flag=True, help="Also print the captured text of the last turns.")
@click.option(
    "--all/--sample",
    "read_all",
    default=None,
    help=f"Whether to load every turn if there are over {selection.LOADED_WHOLE:,}. "
    "JSON, CSV and new prices do by default.",
)
@gc_paused()
def command(name: str | None, with_text: bool, read_all: bool | None, **options: Any) -> None:
    """Show some turns: a waterfall, where their input came from, and what to save.

    RUN is a run, a label (its latest run), a baseline file, or a turn's span id or trace id. Without one,
    the filters choose among all runs, and with no filter either, it is the last run.
    """
    reading = Reading(**options)
    by, limit = reading.by, reading.limit
    needs_all = reading.output.as_csv or (reading.output.as_json if read_all is None else read_all)
    shown, notes = reading.choose(name, most=None if needs_all else selection.LOADED_WHOLE)
    if reading.price_as:
        what_if = shlex.join(["harness", "whatif", shown.run.id[:8], "--model", reading.price_as])
        notes.append(say("`{}` also allows for that model's cache.", what_if))
    if reading.html:
        from harness.web.files import run_file  # the templates take a moment to load

        page = run_file(shown, limit=limit, by=by, notes=[*notes, *reading.filters.notes])
        write_html(reading.html, page, has_text=has_captured_text(shown.turns))

    def document() -> object:
        grouped = {"groups": groups(shown.groups(by))} if by else {}
        return documents.run(shown, limit=limit, notes=notes) | grouped

    def blocks(width: int | None) -> list[Block]:
        body = (
            tables.group_blocks(shown, by, limit)
            if by
            else tables.run_details(shown, limit=limit, width=width)
        )
        text = tables.text_blocks(shown, limit) if with_text else []
        return [*tables.run_heading(shown), Notes(notes), *body, *text]

    reading.output.print(
        document=document,
        rows=lambda: tables.groups_table({shown.name: shown}, by) if by else tables.turns_table(shown),
        page=blocks,
        notes=[*notes, *shown.notes],
    )

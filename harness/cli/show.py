import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from harness.cli._memory import gc_paused
from harness.cli._output import open_ledger
from harness.cli._reading import Reading, is_baseline, reading_options, write_html
from harness.errors import HarnessError
from harness.ledger import Ledger, Query, RunSummary
from harness.reports import documents
from harness.reports import overview as long_runs
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Lead, Notes
from harness.reports.selecting import Group, group
from harness.reports.selection import Selection
from harness.reports.show import long_run as overview
from harness.reports.show import tables as runs

_TURN_ID = re.compile("[0-9a-fA-F]{6,32}")
_GROUPS_ON_A_SCREEN = 31


@click.command("show")
@click.argument("run", default="last")
@reading_options
@click.option("--text", "with_text", is_flag=True, help="Also print the captured text of the last turns.")
@click.option(
    "--all/--sample",
    "read_all",
    default=None,
    help=f"Whether to load every turn of a run of over {long_runs.LOADED_WHOLE:,}. "
    "JSON, CSV and new prices do by default.",
)
@gc_paused()
def command(run: str, with_text: bool, read_all: bool | None, **options: Any) -> None:
    """Show a run or a turn: a waterfall, where its input came from, and what to save.

    RUN may also be a turn's span id or trace id, or the start of one.
    """
    reading, ledger = Reading(**options), open_ledger()
    if is_baseline(run):
        _show(reading, reading.load(run), [], with_text)
        return
    summary, query, notes = _find(ledger, reading, run)
    needs_all = reading.as_csv or reading.price_as or reading.prices
    if (
        needs_all
        or (reading.as_json if read_all is None else read_all)
        or not _is_long(ledger, summary, query)
    ):
        _show(reading, reading.selection(ledger, summary, query, run), notes, with_text)
    else:
        _show_long(reading, ledger, summary, query, notes, with_text)


def _find(ledger: Ledger, reading: Reading, name: str) -> tuple[RunSummary, Query, list[str]]:
    """The run, the turns of it that are wanted, and notes on what that leaves out."""
    try:
        summary = ledger.find(name)
    except HarnessError:
        if not (_TURN_ID.fullmatch(name) and (found := ledger.find_turn(name))):
            raise
        summary = ledger.find(found[0].id)
        query = replace(reading.query(ledger, summary), turn_id=name)
        notes = [f"This is only {name}; `harness show {summary.run.id[:8]}` shows its whole run."]
        if others := ledger.count_turns(Query(turn_id=name)) - ledger.count_turns(query):
            notes.append(f"`harness turns --trace {name}` also lists {wording.plural(others, 'other turn')}.")
        return replace(summary, pruned_turns=0), query, notes
    notes = []
    if name == summary.run.label and (count := ledger.page_of_runs(0, 1, label=name)[1]) > 1:
        filters = replace(reading.filters, label=[name], since=reading.since or "all")
        mode = "" if "live" in summary.modes else f" --mode {shlex.quote(next(iter(summary.modes), 'live'))}"
        notes.append(
            f"This is the latest of {count:,} runs with this label. "
            f"`harness spend {filters.as_typed()}{mode}` covers them all."
        )
    return summary, reading.query(ledger, summary), notes


def _is_long(ledger: Ledger, summary: RunSummary, query: Query) -> bool:
    return summary.turns > long_runs.LOADED_WHOLE and ledger.count_turns(query) > long_runs.LOADED_WHOLE


def _show(reading: Reading, selection: Selection, notes: list[str], with_text: bool) -> None:
    by = reading.by
    groups = group(selection.turns, by) if by else []
    if reading.price_as:
        command = shlex.join(["harness", "whatif", selection.run.id[:8], "--model", reading.price_as])
        notes = [*notes, f"`{command}` also allows for that model's cache."]
    _write_page(reading, selection, notes)

    def document() -> object:
        whole = documents.run(selection)
        return whole | {"notes": [*notes, *whole["notes"]]} | _groups_document(reading, groups)

    def page(width: int | None) -> list[Block]:
        body = _group_blocks(reading, groups) or runs.run_details(
            selection.turns, limit=reading.limit, width=width
        )
        text = _text_blocks(selection, reading.limit or 3) if with_text else []
        return [*runs.run_heading(selection), Notes(notes), *body, *text]

    reading.output.print(
        document=document,
        rows=lambda: runs.group_rows(selection, by, groups) if by else runs.turn_rows(selection),
        page=page,
    )


def _show_long(
    reading: Reading, ledger: Ledger, summary: RunSummary, query: Query, notes: list[str], with_text: bool
) -> None:
    found = long_runs.overview(ledger, summary, query, latest=reading.limit or 2)
    groups = long_runs.groups(ledger, query, reading.by) if reading.by else []
    cost = wording.cost(found.figures.totals)
    _write_page(
        reading, found.sample, [*notes, f"This page is {found.sample_note}. All of them cost {cost}."]
    )

    def document() -> object:
        whole = overview.document(found)
        return whole | {"notes": [*notes, *whole["notes"]]} | _groups_document(reading, groups)

    def page(width: int | None) -> list[Block]:
        body = _group_blocks(reading, groups) or overview.details(found, width)
        text = _text_blocks(replace(found.sample, turns=found.latest), len(found.latest)) if with_text else []
        return [*overview.heading(found), Notes(notes), *body, *text]

    reading.output.print(document=document, rows=list, page=page)


def _write_page(reading: Reading, selection: Selection, notes: list[str]) -> None:
    if reading.html:
        from harness.web.files import run_file  # the templates take a moment to load

        page = run_file(selection, limit=reading.limit, by=reading.by, notes=[*notes, *reading.narrowing])
        write_html(reading.html, page, [selection])


def _groups_document(reading: Reading, groups: Sequence[Group]) -> dict[str, object]:
    return {"groups": documents.groups(groups)} if reading.by else {}


def _group_blocks(reading: Reading, groups: Sequence[Group]) -> list[Block]:
    if not reading.by:
        return []
    limit = reading.limit or _GROUPS_ON_A_SCREEN
    more = [f"These are the first {limit:,} groups; --limit lists more."] * (len(groups) > limit)
    return [runs.groups_table(reading.by, groups[:limit]), Notes(more, "dim")]


def _text_blocks(selection: Selection, count: int) -> list[Block]:
    return [
        block
        for turn in selection.turns[-count:]
        for block in (Lead(f"Turn {turn.span_id[:8]}"), *runs.transcript_blocks(turn))
    ]

from typing import Any

import click

from harness.cli._filters import filter_options
from harness.cli._output import Output, open_ledger, output_options
from harness.ledger import Ledger, Query, TurnRow, TurnSort
from harness.reports.filters import Filters
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Notes
from harness.reports.spend import documents as spend_documents
from harness.reports.spend.traffic import unknown_keys
from harness.reports.spend.turns import turn_rows, turns_table


@click.command("turns")
@filter_options
@click.option(
    "--sort",
    type=click.Choice(["started", "cost", "time"], case_sensitive=False),
    default="started",
    show_default=True,
    help="The newest, the costliest or the slowest first.",
)
@click.option("--reverse", is_flag=True, help="The oldest, the cheapest or the quickest first.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=20, show_default=True, help="How many turns.")
@output_options
def command(
    sort: TurnSort, reverse: bool, limit: int, as_json: bool, as_csv: bool, as_markdown: bool, **options: Any
) -> None:
    """List and search the turns of all runs."""
    output, ledger = Output(as_json, as_csv, as_markdown), open_ledger()
    query = Filters(**options).query(ledger)
    found = ledger.list_turns(query, sort=sort, descending=not reverse, limit=limit + 1)
    rows, more = found[:limit], [f"These are the first {limit:,}; --limit lists more."] * (len(found) > limit)

    def page(_: int | None) -> list[Block]:
        hint = [f"`harness show {row.span_id[:8]}` shows a turn." for row in rows[:1]]
        return [Notes(_notes(ledger, query, rows, sort)), turns_table(rows), Notes([*more, *hint], "dim")]

    output.print(
        document=lambda: list(map(spend_documents.turn, rows)), rows=lambda: turn_rows(rows), page=page
    )
    if more and (as_json or as_csv):
        click.echo(more[0], err=True)


def _notes(ledger: Ledger, query: Query, rows: list[TurnRow], sort: TurnSort) -> list[str]:
    if rows:
        unknown_first = sort == "cost" and query.complete is None and not rows[0].totals.complete
        return [
            "A cost with an unknown part sorts first; --cost known leaves those turns out."
        ] * unknown_first
    notes = ["No stored turn matches.", *unknown_keys(ledger, list(query.where))]
    if query.text:
        notes.append("Text is stored only with HARNESS_CAPTURE_CONTENT=true.")
    if pruned := ledger.pruned_turns(query, ["conversation"]):
        notes.append(f"Up to {wording.plural(pruned, 'pruned turn')} could not be searched.")
    return notes

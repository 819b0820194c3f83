import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import click

from harness._text import printable
from harness.cli._filters import filter_options, narrowing
from harness.cli._output import Output, open_ledger, output_options
from harness.errors import HarnessError
from harness.ledger import END_OF_TIME, TIME_KEYS, Ledger, Query
from harness.reports.filters import Filters, default_start
from harness.reports.spend import documents as spend_documents
from harness.reports.spend import tables as report
from harness.reports.spend.change import previous_period, spend_change
from harness.reports.spend.traffic import projection, spend

_MOST_KEYS = 4
_GROUPS_ON_A_SCREEN, _TIMES_ON_A_SCREEN, _GROUPS_IN_A_FILE = 20, 48, 10_000


@click.command("spend")
@filter_options
@click.option(
    "--by",
    metavar="KEY[,KEY]",
    multiple=True,
    help="Total by any tag, or by user, conversation, agent, model, label, run, version, source, "
    "stop_reason, cache_miss, hour, day, week or month.  [default: day]",
)
@click.option(
    "--against", metavar="previous|LABEL", help="Say why it differs from the period before, or a label."
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    help="How many groups.  [default: a screen; 10,000 in JSON and CSV]",
)
@output_options
def command(
    by: Sequence[str],
    against: str | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
    **options: Any,
) -> None:
    """Total the spend across runs, and say why it changed.

    By default it shows the live spend of the last 30 days by day, and the month at that pace.
    """
    output, filters = Output(as_json, as_csv, as_markdown), Filters(**options)
    ledger, keys, now_ns = open_ledger(), _keys(by), time.time_ns()
    query = spend_query(ledger, filters, now_ns)
    change = None
    if against:
        before, query = _sides(ledger, query, against, now_ns)
        change = spend_change(ledger, before, query, keys)
    screen = _TIMES_ON_A_SCREEN if set(keys) & set(TIME_KEYS) else _GROUPS_ON_A_SCREEN
    found = spend(ledger, query, keys, limit or (_GROUPS_IN_A_FILE if as_json or as_csv else screen))
    is_current = keys == ["day"] and query.until_ns == END_OF_TIME and query.mode == "live"
    month = (
        projection(ledger, found, now_ns)
        if is_current and not (change or found.is_cut or filters.run)
        else None
    )
    selected = narrowing(replace(filters, since=None, until=None, mode=None).as_typed())
    output.print(
        document=lambda: spend_documents.spend(found, month, change),
        rows=lambda: report.cause_rows(change) if change else report.group_rows(found),
        page=lambda width: (
            report.change_blocks(found, change, selected)
            if change
            else report.spend_blocks(found, month, selected, width)
        ),
    )
    if as_csv:  # a CSV file has no place for them
        for note in [*found.notes, *["There are more groups; --limit lists them."] * found.is_cut]:
            click.echo(printable(note), err=True)


def spend_query(ledger: Ledger, filters: Filters, now_ns: int) -> Query:
    """By default, the live turns of the last 30 days."""
    query = filters.query(ledger)
    query = replace(query, mode=query.mode or "live")
    if filters.since or filters.run:
        return query
    return replace(query, since_ns=default_start(query.until_ns if filters.until else now_ns))


def _keys(by: Sequence[str]) -> list[str]:
    keys = list(dict.fromkeys(key.strip() for some in by for key in some.split(",")))
    if "" in keys or len(keys) > _MOST_KEYS:
        raise HarnessError(f"--by is {','.join(by)!r}. Give one to four keys, such as agent,model.")
    return keys or ["day"]


def _sides(ledger: Ledger, query: Query, against: str, now_ns: int) -> tuple[Query, Query]:
    """What to compare with, and the query itself. With no label of its own, it takes all the other labels."""
    if against == "previous":
        return previous_period(query, now_ns), query
    labels = [group.key["label"] for group in ledger.spend(Query(), ["label"])]
    if against not in labels:
        raise HarnessError(f"No run has the label {against!r}. Give --against previous, or a label.")
    if list(query.where.get("label", ())) == [against]:
        raise HarnessError("--label and --against name the same label. Give two different ones.")
    if "label" not in query.where:
        query = query.having("label", *(label for label in labels if label != against))
    return replace(query.having("label", against), run_id=None), query

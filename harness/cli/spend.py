import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from harness._text import printable
from harness.cli._filters import filter_options, is_baseline
from harness.cli._output import Output, html_option, open_ledger, output_options, write_html
from harness.errors import HarnessError
from harness.ledger import TIME_KEYS, Ledger, Query
from harness.reports.filters import Filters, default_start
from harness.reports.render.blocks import Block
from harness.reports.spend import creep, documents, tables
from harness.reports.spend.against import previous_period, spend_change
from harness.reports.spend.portions import Saved
from harness.reports.spend.totals import projection, spend

_MOST_KEYS = 4
_GROUPS_ON_A_SCREEN, _TIMES_ON_A_SCREEN, _GROUPS_IN_A_FILE = 20, 48, 10_000


@click.command("spend")
@filter_options
@click.option(
    "--by",
    metavar="KEY[,KEY]",
    multiple=True,
    help="Total by any tag, or by user, conversation, agent, model, label, run, version, source, "
    "token_type, stop_reason, cache_miss, hour, day, week or month.  [default: day]",
)
@click.option(
    "--against",
    metavar="previous|LABEL|FILE",
    help="Say why it differs from the period before, a label, or an earlier `spend --json`.",
)
@click.option("--per-turn", is_flag=True, help="With --against, judge the cost of a turn, not the total.")
@click.option(
    "--fail-above",
    metavar="LIMIT",
    help="With --against, exit 1 if it rose by over 15% or 0.05 (dollars), or cannot be told. "
    f"With --by, a group of {creep.ENOUGH_TURNS} turns can fail alone.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10**9),
    help="How many groups.  [default: a screen; 10,000 in JSON and CSV]",
)
@output_options
@html_option
def command(
    by: Sequence[str],
    against: str | None,
    per_turn: bool,
    fail_above: str | None,
    limit: int | None,
    html: Path | None,
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
    **options: Any,
) -> None:
    """Total the spend across runs, and say why it changed.

    By default it shows the live spend of the last 30 days by day, and the month at that pace.
    """
    output, filters = Output(as_json, as_csv, as_markdown), Filters(**options)
    rise = None if fail_above is None else creep.Rise.parse(fail_above)
    if (rise or per_turn) and not against:
        raise HarnessError("--fail-above and --per-turn need something to compare with: --against previous.")
    ledger, keys, now_ns = open_ledger(), _keys(by), time.time_ns()
    selected = replace(filters, since=None, until=None, mode=None)
    by_group = not set(keys) <= set(TIME_KEYS)
    query, change = _query(ledger, filters, now_ns), None
    if against:
        before, query = _sides(ledger, query, against, selected, now_ns)
        change = spend_change(ledger, before, query, keys, every_group=bool(rise and by_group))
    screen = _TIMES_ON_A_SCREEN if set(keys) & set(TIME_KEYS) else _GROUPS_ON_A_SCREEN
    found = spend(ledger, query, keys, limit or (_GROUPS_IN_A_FILE if as_json or as_csv else screen))
    month = None if change else projection(ledger, found, now_ns)
    headline = creep.headline(change, per_turn=per_turn) if change else found.headline
    failures = rise.failures(change, per_turn=per_turn, by_group=by_group) if rise and change else []

    def document() -> object:
        whole = documents.spend(ledger, found, month, selected.as_typed()) | {"headline": headline}
        if change:
            whole |= documents.compared(change) | {"notes": [*whole["notes"], *change.notes]}
        return whole | ({"gate": {"passed": not failures, "failures": failures}} if rise else {})

    def page(_: int | None) -> list[Block]:
        if change:
            return tables.change_blocks(found, change, headline, selected.notes)
        return tables.spend_blocks(found, month, selected.notes)

    if html:
        from harness.web.files import spend_file  # the templates take a moment to load

        groups = [tables.groups_table(found)] if change else []
        write_html(html, spend_file(ledger, found, [*page(None), *groups]))
    output.print(
        document=document,
        rows=lambda: tables.causes_table(change) if change else tables.groups_table(found),
        page=page,
        notes=[*found.notes, *found.hints, *["There are more groups; --limit lists them."] * found.is_cut],
    )
    for line in [f"Gate failed: {failure}" for failure in failures] or ["Gate passed."] * bool(rise):
        click.echo(printable(line), err=True)
    if failures:
        raise SystemExit(1)


def _query(ledger: Ledger, filters: Filters, now_ns: int) -> Query:
    """The query of these filters, which by default is the live turns of the last 30 days."""
    query = filters.query(ledger)
    query = replace(query, mode=query.mode or "live")
    if filters.since or filters.run or filters.conversation:
        return query
    return replace(query, since_ns=default_start(query.until_ns if filters.until else now_ns))


def _keys(by: Sequence[str]) -> list[str]:
    keys = list(dict.fromkeys(key.strip() for some in by for key in some.split(",")))
    if "" in keys or len(keys) > _MOST_KEYS:
        raise HarnessError(f"--by is {','.join(by)!r}. Give one to four keys, such as agent,model.")
    return keys or ["day"]


def _sides(
    ledger: Ledger, query: Query, against: str, selected: Filters, now_ns: int
) -> tuple[Query | Saved, Query]:
    """What to compare with, and the query. Against a label, one with none of its own takes all the others."""
    if against == "previous":
        return previous_period(query, now_ns), query
    labels = [group.key["label"] for group in ledger.spend(Query(), ["label"])]
    if against not in labels and (is_baseline(against) or Path(against).is_file()):
        return documents.read_saved(Path(against), query.mode, selected.as_typed()), query
    if against not in labels:
        raise HarnessError(f"No run has the label {against!r}. Give --against previous, a label or a file.")
    if list(query.where.get("label", ())) == [against]:
        raise HarnessError("--label and --against name the same label. Give two different ones.")
    if "label" not in query.where:
        query = query.having("label", *(label for label in labels if label != against))
    return replace(query.having("label", against), run_id=None), query

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from harness._text import printable
from harness.cli._memory import gc_paused
from harness.cli._output import open_ledger, write_file
from harness.cli._reading import Reading, is_baseline, reading_options, write_html
from harness.ledger import Query
from harness.reports import documents, overview
from harness.reports.compare import tables as comparisons
from harness.reports.compare.alignment import is_scripted
from harness.reports.compare.baseline import baseline_text
from harness.reports.compare.check_tables import check_summary
from harness.reports.compare.comparison import Comparison, compare
from harness.reports.compare.document import comparison_document
from harness.reports.compare.gate import Gate, caveats
from harness.reports.compare.run_sums import LongRun, long_run
from harness.reports.filters import choose
from harness.reports.render.blocks import Block
from harness.reports.render.table import Table
from harness.reports.selection import Selection, load
from harness.reports.show import tables as runs

_LISTED_IN_JSON = 25_000  # turns of one run


@click.command("compare")
@click.argument("names", metavar="[RUN]...", nargs=-1)
@reading_options
@click.option(
    "--fail-above",
    metavar="LIMIT",
    multiple=True,
    help="Exit 1 if a run fails a check that the first passed, "
    "or is costlier by over 10%, 0.05 (dollars), 500tokens or 10%tokens.",
)
@click.option(
    "--per-turn",
    is_flag=True,
    help="In the gate, let a service's run with more turns cost more in proportion.",
)
@click.option(
    "--save-baseline",
    type=click.Path(path_type=Path),
    metavar="FILE.json",
    help="Write the last RUN as a baseline file.",
)
@click.option(
    "--all/--sample",
    "read_all",
    default=None,
    help=f"Whether to load every turn of a service's run of over {overview.LOADED_WHOLE:,}. "
    "Totals and causes are exact either way.",
)
@gc_paused()
def command(
    names: Sequence[str],
    fail_above: Sequence[str],
    per_turn: bool,
    save_baseline: Path | None,
    read_all: bool | None,
    **options: Any,
) -> None:
    """Say why runs differ in cost and whether their checks still pass, or compare one run's turns.

    The first RUN is the baseline, and may be a baseline file.
    """
    reading, gates = Reading(**options), [Gate.parse(limit, per_turn=per_turn) for limit in fail_above]
    loaded = _load(reading, names or ["last"], read_all=True if save_baseline else read_all)
    comparison = compare([run for run, _ in loaded])
    failures = list(dict.fromkeys(failure for gate in gates for failure in gate.failures(comparison)))
    if reading.html:
        from harness.web.files import comparison_file  # the templates take a moment to load

        notes = [*reading.filters.notes, *(f"Gate failed: {failure}" for failure in failures)]
        page = comparison_file(comparison, by=None if comparison.sampled else reading.by, notes=notes)
        write_html(reading.html, page, [side.selection for side in comparison.sides])
    sides = zip(comparison.sides, loaded, strict=True)
    grouped = {
        side.name: load(open_ledger(), q, most=0) if side.sampled else side.selection
        for side, (_, q) in sides
    }
    gate = {"gate": {"passed": not failures, "failures": failures}} if gates else {}
    _print(reading, comparison, grouped, gate)
    for failure in failures:
        click.echo(f"Gate failed: {printable(failure)}", err=True)
    if failures:
        raise SystemExit(1)
    for caveat in caveats(comparison) if gates else ():
        click.echo(f"Not a gate failure: {printable(caveat)}", err=True)
    if any(gate.is_blind(comparison) for gate in gates):
        click.echo(
            "Gate passed, but only because nothing cost money. Gate on tokens, or add --price-as.", err=True
        )
    elif gates:
        click.echo("Gate passed.", err=True)
    if save_baseline:
        write_file(save_baseline, baseline_text(loaded[-1][0]))
        click.echo(
            f"Wrote {save_baseline}. Gate with: harness compare {save_baseline} last --fail-above 10%",
            err=True,
        )


def _load(reading: Reading, names: Sequence[str], *, read_all: bool | None) -> list[tuple[Selection, Query]]:
    """Each run with the query that selects it. The database adds up a long run of a service."""
    needs_turns = reading.price_as or reading.prices or (reading.as_csv and not reading.by)
    if read_all or needs_turns or any(map(is_baseline, names)):
        return [(reading.load(name), Query()) for name in names]
    most = _LISTED_IN_JSON if reading.as_json and read_all is None else overview.LOADED_WHOLE
    ledger, loaded = open_ledger(), []
    for name in names:
        query, summary = choose(ledger, name, reading.filters)[0], ledger.find(name)
        is_long = summary.turns > most and ledger.count_turns(query) > most
        run = long_run(ledger, summary, query) if is_long else reading.load(name)
        loaded.append((run, query))
    runs = [run for run, _ in loaded]
    if any(isinstance(run, LongRun) for run in runs) and any(is_scripted(runs[0], run) for run in runs):
        return _load(reading, names, read_all=True)  # every check needs its partner
    return loaded


def _print(
    reading: Reading,
    comparison: Comparison,
    grouped: Mapping[str, Selection],
    extra: Mapping[str, object],
) -> None:
    by = reading.by

    def document() -> object:
        groups = (
            {"groups": {name: documents.groups(one.groups(by)) for name, one in grouped.items()}}
            if by
            else {}
        )
        return comparison_document(comparison) | groups | dict(extra)

    def rows() -> Table | Sequence[dict[str, object]]:
        if by:
            return runs.groups_table(grouped, by)
        return comparisons.comparison_rows(comparison)

    def page(_: int | None) -> Sequence[Block]:
        if not by:
            return comparisons.comparison_report(comparison, limit=reading.limit)
        tables = (runs.groups_table({name: one}, by, name) for name, one in grouped.items())
        return [*comparisons.comparison_heading(comparison), *check_summary(comparison), *tables]

    reading.output.print(document=document, rows=rows, page=page)

import sys

import click

from harness.cli._output import console, json_option, open_ledger, print_json
from harness.reports.render.blocks import print_blocks
from harness.reports.show.documents import run_summary
from harness.reports.show.tables import checks_of_runs, runs_table


@click.command("runs")
@click.option("--limit", type=click.IntRange(min=1), help="How many runs.  [default: 30, or all with --json]")
@json_option
def command(limit: int | None, as_json: bool) -> None:
    """List the stored runs, the newest first."""
    ledger = open_ledger()
    runs, count = ledger.page_of_runs(0, min(limit or (sys.maxsize if as_json else 30), sys.maxsize))
    checks = checks_of_runs(ledger, runs)
    if as_json:
        print_json([run_summary(one, checks.get(one.run.id, (0, 0))) for one in runs])
    elif not runs:
        click.echo(f"There are no runs in {ledger.path} yet. Make one with `harness demo`.")
    else:
        print_blocks(console(), [runs_table(runs, checks)])
        if len(runs) < count:
            click.echo(f"{count - len(runs):,} older runs are not listed; --limit lists more.")

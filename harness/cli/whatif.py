import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import click

from harness._settings import environment
from harness.cli._filters import filter_options, narrowing
from harness.cli._memory import gc_paused
from harness.cli._output import Output, open_ledger, output_options
from harness.cli._reading import is_baseline
from harness.cli.spend import spend_query
from harness.cost.cache.change import Change
from harness.errors import HarnessError
from harness.ledger import Ledger, Query
from harness.reports.filters import Filters
from harness.reports.savings import tables as report
from harness.reports.savings.whatif import what_if

_COUNT = click.IntRange(1, 10**9)


@click.command("whatif")
@click.argument("name", metavar="[RUN]", required=False)
@click.option("--cache", type=click.Choice(["off", "5m", "1h"], case_sensitive=False), help="Cache this way.")
@click.option("--window", type=_COUNT, metavar="N", help="Keep at most N messages after each turn.")
@click.option("--trim-to", type=_COUNT, metavar="N", help="Past the window, trim to N messages at once.")
@click.option("--without-tool", metavar="NAME", multiple=True, help="Leave this tool out.")
@click.option("--cap-results", type=_COUNT, metavar="TOKENS", help="Cut each tool result to this size.")
@click.option("--cap-tool", metavar="NAME", help="Cap only this tool's results.")
@click.option("--model", metavar="ID", help="Use this model, with its prices and its cache.")
@click.option("--sort-tools", is_flag=True, help="Send the tools in a fixed order.")
@click.option("--stable-system", is_flag=True, help="Keep the system prompt the same in every request.")
@click.option("--prices", metavar="FILE", help="Your own rates for --model, and your own cache rules.")
@filter_options
@output_options
@gc_paused()
def command(
    name: str | None,
    cache: Literal["off", "5m", "1h"] | None,
    window: int | None,
    trim_to: int | None,
    without_tool: Sequence[str],
    cap_results: int | None,
    cap_tool: str | None,
    model: str | None,
    sort_tools: bool,
    stable_system: bool,
    prices: str | None,
    as_json: bool,
    as_csv: bool,
    as_markdown: bool,
    **options: Any,
) -> None:
    """Price a change before you make it, by replaying the stored requests. No model is called.

    With no change given, it finds the best ones and prints their Strands code. It takes a RUN, the latest
    by default, or the filters of `harness spend`.
    """
    from harness.cost.prices import Prices  # the price list takes a moment to load

    output, filters = Output(as_json, as_csv, as_markdown), Filters(**options)
    if trim_to and not (window and trim_to < window):
        raise HarnessError("--trim-to needs a larger --window, such as --window 40 --trim-to 20.")
    if cap_tool and not cap_results:
        raise HarnessError("--cap-tool needs --cap-results, such as --cap-results 500.")
    if model is not None and not model.strip():
        raise HarnessError("--model is empty. Give a model's id.")
    change = Change(
        cache=cache,
        window=window,
        trim_to=trim_to,
        without_tools=tuple(dict.fromkeys(tool.strip() for tool in without_tool)),
        cap_results=cap_results,
        cap_tool=cap_tool,
        model=model and model.strip(),
        sort_tools=sort_tools,
        stable_system=stable_system,
    )
    ledger = open_ledger()
    query = _query(ledger, name, filters)
    found = what_if(
        ledger, query, None if change == Change() else change, Prices(prices or environment("prices"))
    )
    if not found.turns:
        raise HarnessError("No turn is selected. Loosen the filters; `--since all` goes back past 30 days.")
    output.print(
        document=lambda: report.what_if_document(found),
        rows=lambda: [report.prediction_row(one) for one in found.predictions],
        page=lambda width: report.what_if_blocks(found, narrowing(filters.as_typed())),
    )
    if as_csv:  # a CSV file has no place for them
        click.echo("\n".join([found.fit, *found.notes]), err=True)


def _query(ledger: Ledger, name: str | None, filters: Filters) -> Query:
    if name and filters.run:
        raise HarnessError("Give the run once, as RUN or with --run.")
    if name and is_baseline(name):
        raise HarnessError("A baseline holds no shapes of requests. Give a run from the ledger.")
    if name or filters.run or not filters.as_typed():
        return replace(filters, run=name or filters.run or "last").query(ledger)
    return spend_query(ledger, filters, time.time_ns())

"""The options that `show` and `compare` share, and the loading of runs by them."""

from pathlib import Path
from typing import Any

import click

from harness.cli._filters import conversation_option, is_baseline, since_option, until_option, where_option
from harness.cli._output import Output, html_option, open_ledger, options, output_options
from harness.errors import HarnessError
from harness.reports.filters import Filters, choose
from harness.reports.selection import GroupBy, Selection, load, priced

layout_options = options(
    click.option(
        "--by",
        type=click.Choice(["user", "agent", "model", "day"], case_sensitive=False),
        help="Total the turns this way.",
    ),
    click.option(
        "--price-as",
        metavar="MODEL",
        help="The same tokens at this model's price. `harness whatif --model` also knows its cache.",
    ),
    click.option("--prices", metavar="FILE", help="Price the calls again, with your own rates."),
    click.option("--limit", type=click.IntRange(min=1), help="How many turns to draw.  [default: a screen]"),
    output_options,
    html_option,
)
reading_options = options(since_option, until_option, conversation_option, where_option, layout_options)


class Reading:
    """The values of those options."""

    def __init__(
        self,
        *,
        by: GroupBy | None,
        price_as: str | None,
        prices: str | None,
        limit: int | None,
        as_json: bool,
        as_csv: bool,
        as_markdown: bool,
        html: Path | None,
        **filters: Any,
    ) -> None:
        self.by, self.price_as, self.prices, self.limit, self.html = by, price_as, prices, limit, html
        self.output, self.filters = Output(as_json, as_csv, as_markdown), Filters(**filters)

    def choose(self, name: str | None, *, most: int | None = None) -> tuple[Selection, list[str]]:
        """The turns of a run, a baseline file or the filters, and notes on what that leaves out."""
        prices = None
        if self.price_as or self.prices:
            from harness.cost.prices import Prices  # the price list takes a moment to load

            prices = Prices(self.prices, price_as=self.price_as)
        if name and is_baseline(name):
            from harness.reports.compare.gate import read_baseline  # as does `compare`

            return priced(read_baseline(Path(name)), prices), []
        query, notes = choose(ledger := open_ledger(), name, self.filters)
        found = load(ledger, query, most=most, prices=prices)
        if not found.turns:
            where = f"of {name}" if name else "in the ledger"
            raise HarnessError(f"No turn {where} is selected. Loosen the filters: {self.filters.as_typed()}")
        return found, notes

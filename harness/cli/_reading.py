"""The options that `show` and `compare` share, and the loading of runs by them."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from harness._text import printable
from harness.cli._filters import narrowing, since_option, until_option, where_option
from harness.cli._output import Output, open_ledger, options, output_options, write_file
from harness.errors import HarnessError
from harness.ledger import Ledger, Query, RunSummary
from harness.reports.compare.baseline import read_baseline
from harness.reports.figures import has_captured_text
from harness.reports.filters import Filters
from harness.reports.rewriting import repriced
from harness.reports.savings.misses import explained
from harness.reports.selecting import GroupBy
from harness.reports.selection import Selection

reading_options = options(
    since_option,
    until_option,
    click.option("--conversation", metavar="ID", help="Only this conversation."),
    where_option,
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
    click.option(
        "--html",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Also write the page, as one self-contained file.",
    ),
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    since: str | None
    until: str | None
    conversation: str | None
    where: Sequence[str]
    by: GroupBy | None
    price_as: str | None
    prices: str | None
    limit: int | None
    as_json: bool
    as_csv: bool
    as_markdown: bool
    html: Path | None

    def __post_init__(self) -> None:
        _ = self.output  # refuses two forms at once before any work is done

    @property
    def output(self) -> Output:
        return Output(self.as_json, self.as_csv, self.as_markdown)

    @property
    def filters(self) -> Filters:
        return Filters(since=self.since, until=self.until, where=self.where)

    @property
    def narrowing(self) -> list[str]:
        conversation = f" --conversation {shlex.quote(self.conversation)}" if self.conversation else ""
        return narrowing(f"{self.filters.as_typed()}{conversation}".strip())

    def load(self, name: str) -> Selection:
        """A stored run, or a baseline file."""
        if is_baseline(name):
            return self._priced(read_baseline(Path(name)), name)
        summary = (ledger := open_ledger()).find(name)
        return self.selection(ledger, summary, self.query(ledger, summary), name)

    def query(self, ledger: Ledger, summary: RunSummary) -> Query:
        query = replace(self.filters.query(ledger), run_id=summary.run.id)
        if self.conversation is None:
            return query
        return query.having("conversation", ledger.conversation_id(self.conversation, summary.run.id))

    def selection(self, ledger: Ledger, summary: RunSummary, query: Query, name: str) -> Selection:
        turns = explained(ledger, list(ledger.stream(query)))
        return self._priced(Selection(summary.run, turns, summary.pruned_turns), name)

    def _priced(self, whole: Selection, name: str) -> Selection:
        if not whole.turns:
            raise HarnessError(f"No turn of {name} is selected. Loosen --since, --conversation or --where.")
        if not (self.price_as or self.prices):
            return whole
        from harness.cost.prices import Prices  # the price list takes a moment to load

        prices = Prices(self.prices, price_as=self.price_as)
        return replace(whole, turns=[repriced(turn, prices) for turn in whole.turns])


def is_baseline(name: str) -> bool:
    return name.lower().endswith(".json") or (Path(name).name != name and Path(name).is_file())


def write_html(path: Path, page: str, selections: Sequence[Selection]) -> None:
    write_file(path, page)
    private = any(has_captured_text(selection.turns) for selection in selections)
    warning = " It holds captured text: read it before you share it." if private else ""
    click.echo(printable(f"Wrote {path}.{warning}"), err=True)

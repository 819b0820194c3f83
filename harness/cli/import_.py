from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness._settings import environment
from harness._text import name_text, printable
from harness.cli._memory import gc_paused
from harness.cli._output import UpgradeProgress, json_option, open_ledger, print_json
from harness.ledger import Ledger, RunSummary, merge
from harness.reports import documents
from harness.reports.render import wording

if TYPE_CHECKING:
    from harness.traces.importing import Imported

_RUNS_LISTED = 10
_SQLITE = b"SQLite format 3\0"


@click.command("import")
@click.argument("sources", metavar="FILE_OR_URL...", nargs=-1, required=True)
@click.option(
    "--label", help="Gather new traces in one run with this label. A ledger's new runs each get it."
)
@click.option("--prices", type=click.Path(path_type=Path), metavar="FILE", help="Your own rates and aliases.")
@json_option
def command(sources: tuple[str, ...], label: str | None, prices: Path | None, as_json: bool) -> None:
    """Add another ledger.db, or traces from this harness or from Strands' own tracing, to the ledger.

    Reads OTLP JSON, the Collector's JSON lines, Jaeger's JSON, CloudWatch spans, the console exporter's
    output, or a trace's URL in Jaeger. Each token counts once, however often it is imported.
    """
    ledger, label = open_ledger(), name_text(label) if label else None
    runs: dict[str, RunSummary] = {}
    notes, known_spans, known_turns = [], 0, 0
    if traces := [source for source in sources if not _is_ledger(source)]:
        imported = _import_traces(ledger, traces, label, prices)
        for run, turn in imported.turns:
            runs[run.id] = (runs.get(run.id) or RunSummary(run=run)).plus([turn])
        notes, known_spans = _notes(imported), imported.known_spans
    for source in filter(_is_ledger, sources):
        other = Ledger(Path(source), progress=UpgradeProgress(), read_only=True)
        merged = merge(ledger, other, lambda run, turn: (replace(run, label=label or run.label), turn))
        runs |= {key: runs[key] + new if key in runs else new for key, new in merged.runs.items()}
        known_turns += merged.known_turns
        if merged.pruned_turns:
            pruned = wording.plural(merged.pruned_turns, "turn")
            notes.append(f"{source} had pruned {pruned}. The totals that it kept of them are not imported.")
    if as_json:
        added = [
            {"id": one.run.id, "label": one.run.label, "turns": one.turns, **documents.spend(one.totals)}
            for one in runs.values()
        ]
        print_json({"runs": added, "known_spans": known_spans, "known_turns": known_turns, "notes": notes})
        return
    for summary in list(runs.values())[:_RUNS_LISTED]:
        click.echo(_added(summary))
    if len(runs) > _RUNS_LISTED:
        click.echo(f"And {wording.plural(len(runs) - _RUNS_LISTED, 'more run')}; `harness runs` lists them.")
    for count, noun in ((known_spans, "span"), (known_turns, "turn")):
        if count:
            click.echo(f"The ledger already had {wording.plural(count, noun)} of the input.")
    if not runs:
        click.echo("Nothing was added.")
    for note in notes:
        click.echo(printable(note), err=True)


def _is_ledger(source: str) -> bool:
    with suppress(OSError, ValueError):  # the reader of traces explains a file that cannot be opened
        if Path(source).is_file():  # reading from a pipe would use up its start
            with Path(source).open("rb") as file:
                return file.read(len(_SQLITE)) == _SQLITE
    return False


@gc_paused()
def _import_traces(ledger: Ledger, sources: list[str], label: str | None, prices: Path | None) -> "Imported":
    from harness.traces.fetching import read_source
    from harness.traces.formats import parse
    from harness.traces.importing import import_spans

    spans = (span for name, text in map(read_source, sources) for span in parse(text, name))
    return import_spans(ledger, spans, label=label, prices=prices or environment("prices"))


def _added(summary: RunSummary) -> str:
    run, usage = summary.run, summary.totals.usage
    tokens = (
        f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out" if usage else "tokens unknown"
    )
    name = f"{run.id} ({run.label})" if run.label else run.id
    added = wording.plural(summary.turns, "turn")
    return printable(f"Added {added} to run {name}: {tokens}, cost {wording.cost(summary.totals)}.")


def _notes(imported: "Imported") -> list[str]:
    notes = [*sorted(imported.unpriced), *imported.skipped]
    if imported.pruned_turns:
        notes.append(f"Counted before and since pruned: {wording.plural(imported.pruned_turns, 'turn')}.")
    if imported.partial_turns:
        notes.append(
            f"Stored in part, because spans are missing: {wording.plural(imported.partial_turns, 'turn')}. "
            "Importing the rest adds the missing tokens; files imported together keep each turn whole."
        )
    if imported.empty_turns:
        notes.append(
            f"Left out, for lack of any model call's span: {wording.plural(imported.empty_turns, 'turn')}. "
            "Import the whole trace."
        )
    return notes

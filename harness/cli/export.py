from pathlib import Path

import click

from harness.cli._output import open_ledger, write_file
from harness.errors import HarnessError
from harness.reports.render import wording


@click.command("export")
@click.argument("name", metavar="RUN")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write OTLP JSON instead of sending. A .jsonl file gets JSON lines; - is standard output.",
)
def command(name: str, output: str | None) -> None:
    """Send a stored run over OTLP, or write it as OTLP JSON.

    The spans keep their ids and times. The standard OTEL_EXPORTER_OTLP_* variables say where they go.
    """
    from harness._settings import destination
    from harness.traces.exporting import as_json, send, spans_of

    ledger = open_ledger()
    run = ledger.find(name).run
    spans = spans_of(ledger, run)
    if output is not None:
        path = Path(output)
        if isinstance(ledger.path, Path) and path.resolve() == ledger.path.resolve():
            raise HarnessError(f"{path} is the ledger itself. Give another file.")
        text, total = as_json(spans, lines=path.suffix.lower() in (".jsonl", ".ndjson"))
        if output == "-":
            click.echo(text.encode(), nl=False)
        else:
            write_file(path, text)
            click.echo(f"Wrote {wording.plural(total, 'span')} of run {run.id} to {path}.")
    elif target := destination("traces"):
        click.echo(f"Sent {wording.plural(send(spans, target), 'span')} of run {run.id} to {target.address}.")
    else:
        raise HarnessError(
            "No OTLP endpoint is set, or OTEL_SDK_DISABLED or OTEL_TRACES_EXPORTER turns it off. Set "
            "OTEL_EXPORTER_OTLP_ENDPOINT, such as http://localhost:4318, or give --output FILE."
        )

"""`harness metrics`"""

from contextlib import suppress

import click

from harness._settings import default_ledger
from harness._text import printable
from harness.cli._output import UpgradeProgress


@click.command("metrics")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9464, show_default=True, help="0 takes a free one."
)
@click.option("--once", is_flag=True, help="Print the metrics and exit.")
def command(host: str, port: int, once: bool) -> None:
    """Serve the ledger's metrics to Prometheus.

    They cover every process that writes to the ledger, however short its life. The counters survive
    restarts and pruning.
    """
    from prometheus_client import generate_latest

    from harness.ledger.metrics import LedgerMetrics, MetricsServer

    path = default_ledger()
    metrics = LedgerMetrics(path, UpgradeProgress())
    if once:
        click.echo(generate_latest(metrics), nl=False)
        return
    with MetricsServer(metrics, host, port) as server, suppress(KeyboardInterrupt):
        metrics.collect()  # a ledger that cannot be read is reported at once
        click.echo(printable(f"Serving the metrics of {path} at {server.url}"), err=True)
        server.serve_forever()

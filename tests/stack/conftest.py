import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from harness.ledger import Ledger
from harness.signals.tally import Tally
from tests.stack.backends import Collector, Jaeger, Prometheus
from tests.stack.manual import addition
from tests.stack.servers import (
    HARNESS,
    eventually,
    free_addresses,
    ledger_metrics,
    program,
    read_yaml,
    run,
)


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    server = Jaeger(tmp_path_factory.mktemp("jaeger"))
    with server.running():
        yield server


@pytest.fixture(scope="module")
def collector(tmp_path_factory, jaeger):
    server = Collector(tmp_path_factory.mktemp("collector"), jaeger)
    with server.running():
        yield server


def wait_until_healthy(prometheus):
    """By the check that `docker compose up` waits for."""
    check = read_yaml("compose.yaml")["services"]["prometheus"]["healthcheck"]["test"]
    check = check.replace("promtool", str(program("promtool"))).replace(
        "http://127.0.0.1:9090", prometheus.url
    )
    eventually(lambda: run("sh", "-c", f"{check} && echo healthy || true").stdout)


@pytest.fixture(scope="module")
def stacks(tmp_path_factory, jaeger):
    """The ledger has a history when the stack starts. Then the demo and two workers come and go."""
    folder = tmp_path_factory.mktemp("stack")
    home, (address,) = folder / "home", free_addresses(1)
    ledger, collector = Ledger(home / "ledger.db"), Collector(folder, jaeger)
    scraped, pushed = (Prometheus(tmp_path_factory.mktemp("prometheus")) for _ in range(2))
    push = addition("otlp_http/prometheus")
    exporter = push["exporters"]["otlp_http/prometheus"]
    exporter["endpoint"] = exporter["endpoint"].replace("http://prometheus:9090", pushed.url)
    settings = {"HARNESS_HOME": home, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    worker = (sys.executable, "-m", "tests.stack.traffic")

    def restart_exporter():
        ledger_server.close()
        eventually(lambda: scraped.value("count(up == 0)"))
        ledger_server.enter_context(ledger_metrics(home, address, folder / "metrics.log"))

    with ExitStack() as servers, ExitStack() as ledger_server, ThreadPoolExecutor() as pool:
        servers.enter_context(collector.running(push))
        run(*worker, "one", HARNESS_LABEL="history", OTEL_METRICS_EXPORTER="none", **settings)
        own_metrics = {"collector": collector.metrics_address}
        ledger_server.enter_context(ledger_metrics(home, address, folder / "metrics.log"))
        servers.enter_context(scraped.running({"harness-ledger": address, **own_metrics}))
        servers.enter_context(pushed.running(own_metrics, "--web.enable-otlp-receiver"))
        wait_until_healthy(scraped)
        run(*HARNESS, "demo", **settings)
        labels = ["", 'naïve "one" \\ 二']
        list(
            pool.map(
                lambda label: run(*worker, "mixed", "graph", "scored", HARNESS_LABEL=label, **settings),
                labels,
            )
        )
        (problems := Tally()).add([("harness_dropped", ("spans",), 7)])
        ledger.write(counted=problems)
        runs = [summary.run for summary in ledger.runs() if summary.run.label != "history"]
        turns = [(one.label, turn) for one in runs for turn in ledger.turns(one.id)]
        eventually(lambda: pushed.value("harness_turns_total") == len(turns))
        list(pool.map(Prometheus.wait_for_round, (scraped, pushed)))
        shared = {"ledger": ledger, "restart": restart_exporter}
        yield {
            "scraped": SimpleNamespace(prometheus=scraped, turns=turns, **shared),
            "pushed": SimpleNamespace(prometheus=pushed, turns=turns, **shared),
        }


@pytest.fixture(params=["scraped", "pushed"])
def stack(stacks, request):
    return stacks[request.param]

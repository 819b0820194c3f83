"""Measures how far eight workers overshoot a budget, and the memory that budgets take.

    python -m benchmarks.budgets

PostgreSQL comes from scripts/install-postgres. `python -m benchmarks.ledger` times the look-up of a balance.
"""

import multiprocessing
import tempfile
import time
import tracemalloc
from decimal import Decimal

from strands import Agent

from harness import Budget, Harness
from harness._settings import ledger_path
from harness.ledger import Ledger, Query
from harness.records import Origin, Run
from harness.sinks.budgets import Balances
from harness.sinks.health import Health
from harness.testing import Reply, ScriptedModel, Usage
from tests.ledger.postgres import Postgres

WORKERS, AMOUNT, CENT = 8, Decimal(1), Usage(input_tokens=5000)
RUN = Run(id="0" * 16, started_ns=0)


def spend_until_stopped(url, call_seconds, ready):
    with Harness(ledger=url, log="off", budgets=[Budget(AMOUNT, per="month")]) as harness:
        ready.wait()
        while True:
            model = ScriptedModel([Reply("Done", usage=CENT, delay=call_seconds)])
            if Agent(model=model, hooks=[harness], callback_handler=None)("Hi").stop_reason == "limit_cost":
                return


def overshoot(url, call_seconds):
    ledger, ready = Ledger(ledger_path(url)), multiprocessing.Barrier(WORKERS)
    ledger.write([])  # a service's tables exist already
    workers = [
        multiprocessing.Process(target=spend_until_stopped, args=(url, call_seconds, ready))
        for _ in range(WORKERS)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return ledger.total(Query()).totals.known_cost - AMOUNT


def report_memory(folder):
    balances = Balances(Ledger(ledger_path(folder)), Health(strict=True), print)
    budgets = [Budget(AMOUNT, per="day", by="user")]
    tracemalloc.start()
    for user in range(1, 100_001):
        tab = balances.open(budgets, Origin(run=RUN, agent="shop", user=f"u-{user}"), time.time_ns())
        tab.update(Decimal("0.01"))
        tab.close()
        if user in (20_000, 100_000):
            print(f"After {user:,} users: {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB")
    tracemalloc.stop()


def main():
    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as server:
        for seconds in (0.1, 1):
            over = [overshoot(server.new_database("budgets"), seconds) for _ in range(3)]
            print(f"$0.01 calls of {seconds} s, on ${AMOUNT}: over by ${min(over):.2f} to ${max(over):.2f}")
    with tempfile.TemporaryDirectory() as folder:
        report_memory(folder)


if __name__ == "__main__":
    main()

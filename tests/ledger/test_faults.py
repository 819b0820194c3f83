"""Bad turns, bad addresses, and a database that goes away."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import psycopg
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from starlette.testclient import TestClient

from harness.errors import HarnessError
from harness.ledger import Query, Unavailable
from harness.ledger.schema import FORMAT_VERSION
from harness.records import Score
from harness.signals.events import events_of
from harness.sinks.health import Health
from harness.sinks.ledger import LedgerSink
from harness.sinks.metrics import MetricsSink
from harness.web.app import create_app
from tests.command_line import harness, harness_json
from tests.conftest import ROOT
from tests.ledger.conftest import postgres_only, sqlite_only
from tests.ledger.made import PROD, add, call, turn
from tests.ledger.postgres import PASSWORD

WRITER = """
import sys
from harness import Harness
from tests.observed import agent_with

harness = Harness(strict=True)
for line in sys.stdin:
    for _ in range(5):
        assert str(agent_with("Hi", hooks=[harness])("Hello")).strip() == "Hi"
    print(line == "wait\\n" and harness.flush(90), flush=True)
"""


def test_a_bad_turn_takes_neither_its_batch_nor_the_metrics_with_it(ledger):
    health, live, dropped = Health(strict=False), MetricsSink.of(registry := CollectorRegistry()), []
    health.on_count = lambda metric, part, count: dropped.append(metric)
    sink = LedgerSink(ledger.path, None, live, health)
    good, surrogate = turn(), turn("2026-03-11", call(model="m\ud800"), stop_reason="\udc00\x00")
    for one in (good, surrogate, turn("2026-03-12", call(10**30)), turn(attributes={"n": float("nan")})):
        for event in events_of(PROD, one):
            live.emit(ledger.path, event)
            sink.emit(event)
    for value in (float("nan"), True):
        sink.add(PROD, Score(turn_id=good.span_id, name="ok", value=value, time_ns=1))
    assert sink.outbox.wait(sink.outbox.hurry(), 60)

    stored = ledger.turns(PROD.id)
    assert [one.span_id for one in stored] == [good.span_id, surrogate.span_id]
    assert stored[0].scores == {"ok": True}
    assert dropped.count("harness_dropped") == 3
    for text in (generate_latest(registry).decode(), harness("metrics", "--once").stdout):
        assert 'model="m\ufffd"' in text


@postgres_only
def test_eight_writers_start_on_an_empty_database_and_outlast_its_restart(ledger, postgres):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], cwd=ROOT, **pipes) for _ in range(8)]

    def take_turns(order):
        for writer in writers:
            print(order, file=writer.stdin, flush=True)
        return {writer.stdout.readline() for writer in writers}

    try:
        assert take_turns("wait") == {"True\n"}
        take_turns("go on")
        postgres.stop("immediate")
        try:
            assert take_turns("go on") == {"False\n"}
        finally:
            postgres.start()
        assert take_turns("wait") == {"True\n"}
    finally:
        for writer in writers:
            writer.communicate()

    assert [summary.turns for summary in ledger.runs()] == [20] * 8
    assert ledger.count_turns(Query()) == harness_json("spend")["turns"] == 160


@postgres_only
def test_the_password_is_in_no_message_log_or_page(ledger, postgres, observe, caplog, monkeypatch):
    assert "postgresql://harness@127.0.0.1" in harness("runs").stdout
    client = TestClient(create_app(ledger))
    assert PASSWORD not in client.get("/").text + repr(ledger.path)
    add(ledger, turn())
    assert client.get("/").status_code == 200

    place = f"127.0.0.1:{postgres.port}"
    for url in (
        f"postgresql://harness:{PASSWORD}x@{place}/postgres",
        f"postgresql://harness@{place}/absent?password={PASSWORD}",
        f"postgresql://harness:{PASSWORD}%zz@{place}/postgres",
        f"postgresql://harness:a@{PASSWORD}@{place}/postgres",
        f"postgresql://harness:{PASSWORD}/a@{place}/postgres",
        f"postgresql://harness:{PASSWORD}",
        f"mysql://harness:{PASSWORD}@{place}/postgres",
        f"host=127.0.0.1 password={PASSWORD}",
    ):
        monkeypatch.setenv("HARNESS_LEDGER", url)
        assert PASSWORD not in harness("spend", exit_code=2).output
    seen = observe(ledger=f"postgresql://harness:{PASSWORD}x@{place}/postgres", strict=False)
    seen.agent("Hi")("Hello")
    seen.harness.close()
    assert "authentication failed" in caplog.text
    assert PASSWORD not in caplog.text + seen.log_path.read_text()


@postgres_only
def test_postgres_is_pruned_only_when_asked_and_refuses_a_newer_format(ledger):
    ledger.add([(PROD, turn()) for _ in range(50)], max_bytes=1)
    assert ledger.count_turns(Query()) == 50
    assert "--older-than" in harness("prune", "--max-size", "1KB", exit_code=2).stderr

    with ledger.engine.writing() as db:
        db.run("UPDATE ledger SET format = 99")
    assert "from a newer harness" in harness("runs", exit_code=2).stderr


@postgres_only
def test_a_server_that_is_read_only_for_a_while_loses_no_turn(ledger, postgres, observe):
    def set_read_only(value):
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = {value}")

    seen, database = observe(ledger=None), ledger.path.whole.rpartition("/")[2]
    seen.agent("Hi")("Hello")
    assert seen.harness.flush(30)
    set_read_only("on")
    for _ in range(3):
        seen.agent("Hi")("Hello")
    with pytest.raises(Unavailable, match="read-only transaction"):
        add(ledger, turn())
    assert not seen.harness.flush(1)
    set_read_only("off")
    seen.agent("Hi")("Hello")

    assert seen.harness.flush(30)
    assert ledger.stored_turns() == 5


@sqlite_only
def test_a_writer_whose_ledger_is_upgraded_while_it_waits_for_the_lock_gets_the_real_cause(ledger):
    add(ledger, turn())
    with closing(sqlite3.connect(ledger.path)) as newer, ThreadPoolExecutor() as pool:
        newer.executescript("BEGIN IMMEDIATE; ALTER TABLE turns RENAME TO turns_3; PRAGMA user_version = 99")
        write = pool.submit(add, ledger, turn())
        assert not wait([write], 0.2).done
        newer.commit()
        assert "format 99, from a newer harness" in str(write.exception())

        newer.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        with pytest.raises(HarnessError, match=r"no such table.*may have changed its tables"):
            add(ledger, turn())

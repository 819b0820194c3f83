"""From format 1. tests/release holds that its figures stay the same."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from harness._settings import default_ledger
from harness.ledger import Ledger, Query
from tests.command_line import harness, harness_json
from tests.conftest import ROOT
from tests.ledger.made import add, turn

RELEASED = ROOT / "tests" / "release" / "data" / "service-1.db"
TURNS = 8


@pytest.fixture
def path():
    default_ledger().parent.mkdir()
    return shutil.copy(RELEASED, default_ledger())


def grow(path, count):
    with closing(sqlite3.connect(path)) as db, db:
        db.executemany(
            "INSERT INTO turns SELECT NULL, run_id, trace_id, ?1, start_ns, conversation,"
            " replace(record, span_id, ?1) FROM turns ORDER BY seq DESC LIMIT 1",
            [(f"{number:016x}",) for number in range(count)],
        )


def test_an_upgrade_that_is_killed_half_way_goes_on_with_progress(path, python):
    grow(path, 4500)
    program = """
        import os
        from harness._settings import default_ledger
        from harness.ledger import Ledger, writes

        def die_in_the_next_step(left):
            writes.add_to_counters = lambda *arguments: os.kill(os.getpid(), 9)

        Ledger(default_ledger(), progress=die_in_the_next_step).runs()
    """
    assert python(program, check=False).returncode == -signal.SIGKILL

    assert "Upgrading the ledger: 508 turns to go" in harness("runs").stderr
    ledger = Ledger(path)
    assert ledger.total(Query()).turns == sum(one.turns for one in ledger.runs()) == TURNS + 4500


def test_a_writer_stores_its_own_turn_first_and_upgrades_a_little(path):
    grow(path, 500)
    assert add(Ledger(path), turn()) == 1

    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT count(*) FROM turns_1").fetchone() == (TURNS + 300,)
    assert Ledger(path).count_turns(Query()) == TURNS + 501


def test_a_read_only_ledger_opens_and_stays_as_it_is(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda file, mode: file != path)

    assert len(harness_json("turns")) == TURNS
    assert "lack up to 3 pruned turns" in harness("spend", "--since", "all").stdout
    assert path.read_bytes() == RELEASED.read_bytes()


def test_importing_one_leaves_it_as_it_is(ledger, tmp_path):
    other = shutil.copy(RELEASED, tmp_path / "other.db")

    assert "had pruned 3 turns" in harness("import", other).stderr
    assert ledger.count_turns(Query()) == TURNS
    assert other.read_bytes() == RELEASED.read_bytes()


def test_a_record_that_cannot_be_read_is_kept_aside(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE turns SET record = '{' WHERE seq = (SELECT max(seq) FROM turns)")

    assert Ledger(path).count_turns(Query()) == TURNS - 1
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT record FROM unreadable_turns").fetchall() == [("{",)]

import os
import secrets
import tempfile

import pytest

from harness._settings import default_ledger
from harness.ledger import Ledger
from tests.ledger import postgres as servers

_POSTGRES = pytest.param("postgres", marks=pytest.mark.slow)
sqlite_only = pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
postgres_only = pytest.mark.parametrize("ledger", [_POSTGRES], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not servers.is_installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is missing. Run `make servers`.")
    # Not under pytest's own folder, which the server's user may not enter.
    quick = ("fsync=off", "scram_iterations=1")
    with tempfile.TemporaryDirectory() as folder, servers.Postgres(folder, *quick) as server:
        yield server


@pytest.fixture(params=["sqlite", _POSTGRES])
def ledger(request, monkeypatch):
    """An empty ledger of each kind, which harnesses and commands use by default."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").new_database(f"test_{secrets.token_hex(4)}")
        monkeypatch.setenv("HARNESS_LEDGER", url)
    return Ledger(default_ledger())

"""A program that was written against a release keeps working: the surface may only grow."""

import subprocess
import sys
from decimal import Decimal

import pytest
from prometheus_client import CollectorRegistry
from starlette.testclient import TestClient

from harness import Harness
from harness._settings import default_ledger
from harness.ledger import Ledger
from harness.testing import Reply, Usage
from harness.web.app import create_app
from tests.command_line import harness_json
from tests.observed import agent_with
from tests.release.surface import DATA, surface, use_released_ledger

RELEASED = set((DATA / "surface.txt").read_text(encoding="utf-8").splitlines())
ROUTES = (
    "/",
    "/?q=service&sort=-cost&page=1",
    "/runs/service",
    "/runs/{run}?sort=-cost&page=1",
    "/runs/{run}?conversation=ticket-1",
    "/runs/{run}/turns/{turn}",
    "/compare?run=service&run=trial&page=1",
    "/compare?tick=service&tick=trial",
    "/static/page.css",
    "/spend?since=all&by=model&label=service&where=agent%3Dsupport&mode=live&cost=known&full",
    "/spend?since=all&label=service&against=trial",
    "/spend.csv?since=all&by=user",
    "/turns?since=2026-01-01&until=2030-01-01&sort=-cost&page=1&failed=1&failed_tool=&text=order",
    "/turns?run=service&trace={turn}&score=helpful&key=user&value=u-1",
    "/turns.csv?since=all",
    "/cache?since=all&label=service",
    "/conversation?id=ticket-1",
)


@pytest.fixture(autouse=True)
def released_ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_released_ledger("service-1.db")


def test_nothing_released_is_gone_and_nothing_more_is_required(tmp_path):
    def requirements_of_released_names(lines):
        required = (line.removeprefix("required ") for line in lines if line.startswith("required "))
        return {line for line in required if f"name {line.rpartition(' ')[0]}" in RELEASED}

    current = surface(tmp_path / "observed")

    assert sorted(line for line in RELEASED - current if not line.startswith("required ")) == []
    assert requirements_of_released_names(current) <= requirements_of_released_names(RELEASED)


@pytest.mark.parametrize("route", ROUTES)
def test_released_routes_answer(route):
    run = harness_json("show", "service")
    with TestClient(create_app(Ledger(default_ledger()))) as client:
        assert client.get(route.format(run=run["id"], turn=run["turns"][0]["span_id"])).status_code == 200


def test_the_command_runs_as_a_module():
    assert b"service" in subprocess.check_output([sys.executable, "-m", "harness.cli", "runs", "--json"])


def test_a_program_that_measures_and_scores_keeps_working():
    with Harness(label="measured", registry=CollectorRegistry()) as watching, watching.measure() as spent:
        result = agent_with(Reply("Hi", usage=Usage(1000, 100)), hooks=[watching])("Hello")
        watching.score("helpful", True, turn=result)
        watching.score("rating", 4, turn=spent.turns[0])

    (turn,) = harness_json("turns", "--label", "measured", "--score", "helpful=true")
    assert (spent.complete, spent.usage, spent.totals.calls) == (True, Usage(1000, 100), 1)
    assert (Decimal(turn["cost_usd"]), turn["scores"]) == (spent.cost_usd, {"helpful": True, "rating": 4})

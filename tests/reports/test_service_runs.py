"""Comparing a service's runs: long ones through the database, and users' scores as rates."""

from decimal import Decimal

import pytest

from harness._settings import default_ledger
from harness.ledger import Ledger
from harness.records import Score
from tests.command_line import harness, harness_json
from tests.observed import HAIKU
from tests.stored import answer, store


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr("harness.cli.compare.LOADED_WHOLE", 5)
    monkeypatch.setattr("harness.reports.selection.SAMPLE", 2)


def scored(run, passed):
    scores = [
        Score(turn_id=turn.span_id, name="helpful", value=at < passed, time_ns=1)
        for at, turn in enumerate(run.turns)
    ]
    Ledger(default_ledger()).add_scores(scores)


def both_ways(*arguments):
    return (harness_json("compare", "A", "B", how, *arguments) for how in ("--all", "--sample"))


@pytest.mark.parametrize("model", [HAIKU, "mystery"])
def test_the_database_gives_the_same_totals_and_causes_as_the_turns(model):
    scored(store("A", *([answer(1000 + 70 * n, 10 + n)] for n in range(6))), 5)
    store("B", *([answer(2000 + 31 * n, 20, 100 * n)] for n in range(7)), [OSError("down")], model_id=model)

    whole, summed = both_ways("--by", "model")
    assert (summed["runs"][1]["sampled_turns"], summed["turns"]) == (2, [])
    assert any("a sample of 2 of the 8 turns" in note for note in summed["notes"])
    for key in ("headline", "delta", "groups"):
        assert summed[key] == whole[key]
    for key in ("turns", "usage", "cost_usd", "stop_reasons", "scores", "repeats"):
        assert [run[key] for run in summed["runs"]] == [run[key] for run in whole["runs"]]
    assert summed["differences"][0]["token_causes"] == whole["differences"][0]["token_causes"]
    exact, near = (
        {one["name"]: Decimal(one["cost_usd"]) for one in each["causes"]} for each in (whole, summed)
    )
    assert near == pytest.approx(exact, abs=Decimal("1e-9"))
    assert sum(near.values()) == Decimal(summed["delta"]["cost_usd"] or 0)


def test_a_long_run_is_gated_and_drawn_by_all_its_turns(tmp_path):
    store("A", [answer(1000, 0)])
    store("B", *[[answer(1000, 0)]] * 5, [answer(7000, 0)])

    result = harness(
        "compare",
        "A",
        "B",
        "--fail-above",
        "99%",
        "--per-turn",
        "--html",
        tmp_path / "page.html",
        exit_code=1,
    )
    assert "B is at $0.024000, above $0.023880." in result.stderr
    assert "$0.004000" in result.stdout  # the mean turn, which no sample of two has
    assert "a sample of 2" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_long_scenario_run_is_loaded_whole():
    tags = [{"scenario.name": str(number)} for number in range(7)]
    store("A", *[[answer(100, 0)]] * 7, tags=tags)
    store("B", *[[answer(100, 0)]] * 6, tags=tags)

    assert "B lacks 1 turn that A has" in harness("compare", "A", "B").stdout


@pytest.mark.parametrize("how", ["--all", "--sample"])
def test_users_scores_are_compared_as_rates_and_only_a_clear_fall_fails(how):
    scored(store("A", *[[answer(100, 0)]] * 7), 7)
    later = store("B", *[[answer(100, 0)]] * 6)
    command = ("compare", "A", "B", how, "--fail-above", "10%")

    scored(later, 5)
    assert "5 of 6 (83%)" in harness(*command).stdout
    scored(later, 1)
    assert "helpful passes less often (1 of 6 against 7 of 7)" in harness(*command, exit_code=1).stderr


@pytest.mark.parametrize("limit", ["10%", "0.001", "500tokens"])
def test_more_turns_fail_the_gate_unless_it_is_per_turn(limit):
    store("A", [answer(1000, 0)])
    store("B", *[[answer(1000, 0)]] * 4)

    assert "--per-turn allows" in harness("compare", "A", "B", "--fail-above", limit, exit_code=1).stderr
    assert "Gate passed" in harness("compare", "A", "B", "--fail-above", limit, "--per-turn").stderr
    assert "Gate passed" in harness("compare", "B", "A", "--fail-above", limit).stderr

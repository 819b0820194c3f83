"""Test cases as other tools save them."""

import json
import re
from decimal import Decimal

import pytest

from harness import HarnessError
from harness.scenarios.scenario import read_scenario
from tests.clients import RECORDINGS
from tests.command_line import harness, harness_json

needs_recordings = pytest.mark.skipif(not RECORDINGS.exists(), reason="needs ../shared/recordings")


def read(path, text=None):
    """Each question with its checks, and the warnings."""
    if text is not None:
        path.write_text(text)
    warnings = []
    found = {
        one.turns[0]: {check.name: check.wanted for check in one.checks.get(0, ())}
        for one in read_scenario(path, warnings.append)
    }
    return found, warnings


@needs_recordings
def test_an_experiment_of_strands_evals_keeps_its_names_and_names_its_judge():
    path = RECORDINGS / "strands_evals_experiment.json"
    cases, (warning,) = read(path)

    assert [one.name for one in read_scenario(path)][::2] == ["city-1-new-york", "city-3-chicago"]
    assert [*cases.values()][2] == {"contains": ("Population: 2721308, Area: 227.7 square miles",)}
    assert "OutputEvaluator cannot be tested" in warning


@needs_recordings
def test_a_dataset_gives_a_check_for_its_tool_and_its_output():
    cases, warnings = read(RECORDINGS / "workshop_dataset.json")

    assert (len(cases), warnings) == (20, [])
    assert cases["What is 234 + 876?"] == {"tools": ("calculator",), "contains": ("1110",)}
    assert cases["What is the capital of France?"] == {"not_tools": ("*",), "contains": ("Paris",)}


@needs_recordings
def test_prose_is_named_and_its_question_is_still_asked():
    cases, (warning,) = read(RECORDINGS / "evalkit_cases.jsonl")

    assert [*cases.values()] == [{}, {}]
    assert "'expected_behavior' is ignored" in warning


@pytest.mark.slow
def test_what_strands_evals_saves_today_is_read_with_its_evaluators(tmp_path):
    from strands_evals import Case, Experiment, evaluators

    cases = [
        Case(name="a", input="Capital?", expected_output="Lima", expected_trajectory=["search", "read"]),
        Case(name="b", input="Polite?", expected_assertion="It says please", expected_output={"ok": True}),
    ]
    used = [evaluators.Equals(), evaluators.Contains("L"), evaluators.ToolCalled("log")]
    Experiment(cases=cases, evaluators=used).to_file(str(path := tmp_path / "saved.json"))
    found, warnings = read(path)

    assert found == {
        "Capital?": {"contains": ("Lima", "L"), "tools": ("search", "read", "log"), "equals": "Lima"},
        "Polite?": {"contains": ("L",), "tools": ("log",)},
    }
    assert [re.search("'(.*?)'", one)[1] for one in warnings] == ["expected_output", "expected_assertion"]


@pytest.mark.parametrize(
    ("cell", "checks"),
    [
        ("contains: Lima", {"contains": ("Lima",)}),
        ("icontains:lima", {"contains": ("lima",)}),
        ("contains-all: Lima, Peru", {"contains": ("Lima", "Peru")}),
        ("not-icontains: Cusco", {"not_contains": ("Cusco",)}),
        ("contains-any: a.b, c", {"matches": (re.compile(r"(?i)a\.b|c"),)}),
        ("starts-with: $5", {"matches": (re.compile(r"^\$5"),)}),
        (r"regex: \d+", {"matches": (re.compile(r"\d+"),)}),
        ("cost(0.01)", {"max_cost_usd": Decimal("0.01")}),
        ("equals: a: b", {"equals": "a: b"}),
        ("lima", {"equals": "lima"}),
        ("Capital: Lima", {"equals": "Capital: Lima"}),
        ("llm-rubric: is polite", {}),
        ("similar(0.8): Lima", {}),
        ("python: print('never run')", {}),
        ("not-equals: Cusco", {}),
        ("is-json", {}),
    ],
)
def test_promptfoos_expected_is_a_check_or_is_named(tmp_path, cell, checks):
    cases, warnings = read(tmp_path / "a.csv", f'question,__expected\nCapital?,"{cell}"')

    assert cases == {"Capital?": checks}
    assert [f"line 2: the expectation {cell!r} cannot be tested" in one for one in warnings] == [True] * (
        not checks
    )


def test_numbered_expectations_all_count(tmp_path):
    text = "query,__expected1,__expected2,__expected3,__expected4\nHi,contains: a,contains: b,x,y"
    cases, (warning,) = read(tmp_path / "a.csv", text)

    assert cases == {"Hi": {"contains": ("a", "b"), "equals": "x"}}
    assert "'y' cannot be tested" in warning


def test_a_columns_name_may_be_written_in_words(tmp_path):
    assert read(tmp_path / "a.csv", "Query,Expected Tool\nHi,greet") == ({"Hi": {"tools": ("greet",)}}, [])


def test_a_column_may_be_named_for_any_check_that_runs_no_code(tmp_path):
    text = 'question,contains,tools,not_tools,max_cycles,python\nHi,Hello,"a, b",c,2,os:abort'
    cases, (warning,) = read(tmp_path / "a.csv", text)

    assert cases == {
        "Hi": {"contains": ("Hello",), "tools": ("a", "b"), "not_tools": ("c",), "max_cycles": 2}
    }
    assert "'python' is ignored" in warning


def test_beside_a_question_a_query_is_no_question_and_other_expectations_are_named(tmp_path):
    cases, (warning,) = read(tmp_path / "a.csv", "query,question,expected,rubric\nSELECT 1,Hi,Hello,Kind")

    assert cases == {"Hi": {"contains": ("Hello",)}}
    assert "'rubric' is ignored" in warning


def test_a_case_that_wants_no_tool_fails_when_one_is_called(tmp_path):
    cases = [{"input": "Hi", "expected_tool": tool, "expected_output": None} for tool in ("echo", "none")]
    (path := tmp_path / "cases.json").write_text(json.dumps(cases))
    harness(
        "run",
        "--agent",
        "tests.agents:answering",
        "--model",
        "ollama:unused",
        "--scenario",
        path,
        exit_code=1,
    )

    assert [turn["scores"] for turn in harness_json("show")["turns"]] == [
        {"tools": True},
        {"not_tools": False},
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "question," + ",".join(f"c{n}" for n in range(200_000)) + "\nHi", "limit of 1,000 columns"),
        ("a.txt", "\t".join(f"c{n}" for n in range(200_000)) + "\tquestion\nHi", "limit of 1,000 columns"),
        (
            "a.jsonl",
            json.dumps({"ask": "Hi"} | {f"c{n}": 1 for n in range(99_000)}),
            "limit of 1,000 columns",
        ),
        ("a.csv", "question,id\n" + "a,1\n" * 400_000, "limit of 50,000 rows"),
        ("a.json", '[{"input": {"text": "Hi"}}]', "line 1: this is not plain text"),
        ("a.csv", "question,__expected\nHi,regex: (", "line 2: .* is not a regular expression"),
    ],
    ids=["wide csv", "wide text", "wide jsonl", "long csv", "nested input", "bad pattern"],
)
def test_a_file_past_a_limit_or_with_a_wrong_case_is_refused(tmp_path, name, text, message):
    with pytest.raises(HarnessError, match=message):
        read(tmp_path / name, text)


def test_a_long_list_of_cases_is_refused_without_the_slow_parser(tmp_path, monkeypatch):
    monkeypatch.setattr("yaml.SafeLoader", None)
    cases = json.dumps([{"question": "Hi 😀", "expected": "Hello"}] * 25_000, indent=0)

    with pytest.raises(HarnessError, match="line 80000: more values than the limit of 100,000"):
        read(tmp_path / "a.json", cases)


def test_a_spreadsheets_empty_columns_are_past_no_limit(tmp_path):
    padding = "," * 16_000

    assert read(tmp_path / "a.csv", f"question{padding}\nHi{padding}") == ({"Hi": {}}, [])


@pytest.mark.parametrize(
    ("kind", "heeds_case", "checks"),
    [
        ("Contains", True, {"matches": (re.compile("Lima"),)}),
        ("Contains", False, {"contains": ("Lima",)}),
        ("StartsWith", True, {"matches": (re.compile("^Lima"),)}),
        ("StartsWith", False, {"matches": (re.compile("(?i)^Lima"),)}),
    ],
)
def test_an_evaluator_keeps_what_it_says_about_case(tmp_path, kind, heeds_case, checks):
    evaluator = {"evaluator_type": kind, "value": "Lima", "case_sensitive": heeds_case}
    experiment = {"cases": [{"input": "Capital?"}], "evaluators": [evaluator]}

    assert read(tmp_path / "a.json", json.dumps(experiment)) == ({"Capital?": checks}, [])

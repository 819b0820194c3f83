"""The experiments still run as their page describes them. A scripted model stands in for the real one."""

import itertools
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from harness.scenarios.scenario import read_scenario
from harness.testing import Reply, ScriptedModel
from shop_tools.help.recall import questions
from tests.command_line import harness, harness_json

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "experiments"
PAGE = (FOLDER / "README.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"(?ms)^```sh\n(.*?)^```", PAGE)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda replies: monkeypatch.setattr("harness.models.open_model", lambda _: ScriptedModel(replies))


def test_the_page_names_every_file_and_no_other():
    named = set(re.findall(r"experiments/([\w-]+\.\w+)", PAGE))
    assert named == {path.name for path in FOLDER.iterdir() if path.is_file()} - {"README.md"}


@pytest.mark.parametrize("block", BLOCKS, ids=["scene", "prompt", "models", "search"])
def test_each_experiments_commands_run_and_a_model_that_knows_nothing_passes_nothing(block, script):
    script(itertools.repeat("I do not know."))
    output = ""
    # No search is made, so the extra need not be installed.
    for line in block.replace("\\\n", " ").replace("embeddings=on", "embeddings=auto").splitlines():
        _, command, *arguments = shlex.split(line)
        output += harness(command, *arguments, exit_code=int(command == "run")).stdout

    assert set(re.findall(r"(?m)^(\d+) of \d+ checks passed", output)) == {"0"}
    assert "No run passes every check." in output


def test_every_help_question_has_labelled_passages():
    asked = {turn for conversation in read_scenario(FOLDER / "help.yaml") for turn in conversation.turns}
    assert asked <= {item.question for item in questions()}


@pytest.mark.parametrize(("queries", "found"), [(["warranty"], False), (["warranty", "ship to Japan"], True)])
def test_what_was_found_is_checked_apart_from_what_was_said(script, queries, found):
    searches = Reply(tools=[("search_help", {"query": query}) for query in queries])
    script(itertools.cycle([searches, "It lasts 2 years, and we ship to Japan."]))
    options = ("--capture-content", "--option", "scene=help", "--option", "embeddings=off")
    run = harness_json("run", "--scenario", FOLDER / "help.yaml", *options, exit_code=1)

    scores = {turn["attributes"]["scenario.name"]: turn["scores"] for turn in run["turns"]}
    assert scores["warranty-japan"] == {"matches": True, "python": found}


def test_the_check_on_searches_asks_for_captured_text(script):
    script(itertools.repeat("I do not know."))

    assert "add --capture-content" in harness("run", "--scenario", FOLDER / "help.yaml", exit_code=1).stdout


def test_the_scripted_expansion_gives_the_pages_figure(capsys):
    runpy.run_path(str(FOLDER / "scripted_expansion.py"), run_name="__main__")
    assert capsys.readouterr().out.strip() in PAGE

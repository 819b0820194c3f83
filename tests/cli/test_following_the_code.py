"""An application's own model and settings under `harness run`, against a Bedrock that caches."""

import sys
from pathlib import Path

import pytest

from tests.cache.bedrock import caching_bedrock
from tests.command_line import harness, harness_json
from tests.providers import openai_stream, provider_server

SONNET, OPUS = "global.anthropic.claude-sonnet-5", "global.anthropic.claude-opus-4-8"
APP = """
from strands import Agent, tool
from strands.models import BedrockModel, CacheConfig
from strands.multiagent import GraphBuilder

RULES = " ".join(f"Rule {{n}} is to be kind to each customer." for n in range(200))

def own_model():
    return BedrockModel(model_id="{model}", endpoint_url="{url}", temperature=0.2, {settings})

@tool
def lookup() -> str:
    "Finds an order."
    {lookup}

@tool
def research() -> str:
    "Asks the researcher."
    prompt = "Research. " + RULES
    researcher = Agent(own_model(), name="researcher", system_prompt=prompt, callback_handler=None)
    return str(researcher("Look into it."))

def create():
    return Agent(own_model(), name="desk", system_prompt=RULES * {copies}, tools=[lookup, research])

def with_a_default(model=None):
    return Agent(model or own_model(), system_prompt=RULES * {copies}, tools=[lookup])

def graph():
    builder = GraphBuilder()
    builder.add_node(create(), "desk")
    return builder.build()

agent = create()
"""
CACHED = 'cache_config=CacheConfig(strategy="auto")'


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    Path("desk.yaml").write_text("- [Please use lookup, Thanks]\n- [Please use research, Bye]")

    def run(
        label, *options, agent="create", settings=CACHED, copies=1, lookup="return 'Denver'", exit_code=0
    ):
        source = APP.format(model=SONNET, url=bedrock.url, settings=settings, copies=copies, lookup=lookup)
        Path("desk_app.py").write_text(source)
        sys.modules.pop("desk_app", None)
        arguments = ["--agent", f"desk_app:{agent}", "--scenario", "desk.yaml", "--label", label, *options]
        return harness("run", *arguments, exit_code=exit_code)

    with caching_bedrock() as bedrock:
        monkeypatch.setenv("AWS_ENDPOINT_URL", bedrock.url)
        yield run


def calls(label):
    turns = harness_json("show", label)["turns"]
    return [call for turn in turns for cycle in turn["cycles"] for call in cycle["model_calls"]]


def gate(*runs, passes):
    return harness("compare", *runs, "--fail-above", "1%", exit_code=0 if passes else 1)


@pytest.mark.parametrize("agent", ["agent", "create", "with_a_default"])
def test_a_model_of_the_same_provider_changes_only_the_id(run, agent):
    assert run("cached", "--model", f"bedrock:{OPUS}", agent=agent).stderr == ""
    run("plain", "--model", f"bedrock:{OPUS}", agent=agent, settings="")

    assert {call["model"] for call in calls("cached")} == {OPUS}
    assert calls("cached")[1]["usage"]["cache_read_tokens"] > 1000
    assert "plain is at" in gate("cached", "plain", passes=False).stderr


@pytest.mark.parametrize("agent", ["create", "graph"])
def test_a_factory_that_takes_no_model_keeps_its_own(run, agent):
    run("own", agent=agent)

    assert harness_json("show", "own")["usage"]["cache_read_tokens"] > 1000


@pytest.mark.parametrize("agent", ["agent", "create"])
def test_another_provider_names_what_it_drops_and_the_next_run_has_it_back(run, agent, monkeypatch):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10}
    with provider_server(openai_stream(text="Hi", usage=usage) for _ in range(4)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        result = run("a", "--model", "openai:gpt-4o", "--model", f"bedrock:{OPUS}", agent=agent)

    assert result.stderr.strip().endswith("drops its settings: temperature, cache_config.")
    assert {call["model"] for call in calls("a/openai:gpt-4o")} == {"gpt-4o"}
    assert calls(f"a/bedrock:{OPUS}")[1]["usage"]["cache_read_tokens"] > 1000


def test_a_graph_with_its_own_models_cannot_be_given_one(run):
    assert (
        "factory that takes a model"
        in run("a", "--model", f"bedrock:{OPUS}", agent="graph", exit_code=2).stderr
    )


def test_each_agent_of_a_factory_is_recorded_to_one_file(run):
    Path("desk.yaml").write_text("- Hi\n- Please use lookup")
    run("live", "--record", "replies.jsonl")
    run("again", "--model", "replay:replies.jsonl")

    assert [call["usage"] for call in calls("again")] == [call["usage"] for call in calls("live")]

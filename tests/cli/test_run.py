import re
import signal
import subprocess
import sys
from decimal import Decimal

import pytest

from tests.collector import http_collector
from tests.command_line import harness, harness_json
from tests.conftest import ROOT
from tests.local_model import local_model
from tests.providers import openai_stream, provider_server

SONNET = "bedrock:global.anthropic.claude-sonnet-5"


def run(agent, *arguments, **options):
    return harness("run", "--agent", f"tests.agents:{agent}", *arguments, **options)


def stop_reasons():
    return [turn["stop_reason"] for turn in harness_json("show", "last")["turns"]]


@pytest.fixture(autouse=True)
def fresh_agents():
    sys.modules.pop("tests.agents", None)


@pytest.fixture
def openai(monkeypatch):
    replies = (
        openai_stream(text="Hi", usage={"prompt_tokens": 1000, "completion_tokens": 10}) for _ in range(9)
    )
    with provider_server(replies) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "test")
        yield server


def test_the_timeline_has_a_line_for_each_event_and_the_answer_stays_text():
    output = run("parallel", "Hello", "Again", "--label", "first").stdout

    assert len(re.findall("(before|after)_(model|tool)", output)) == 16
    assert "││" in output
    assert "All \ufffd[2J[bold]done" in output
    assert re.search(r"all +all +400 +0 +40 +\$0.001200", output)
    shown = harness_json("show", "first")
    assert (shown["cost_usd"], len({turn["conversation"] for turn in shown["turns"]})) == ("0.0012", 1)


@pytest.mark.parametrize(
    ("flag", "value", "reason"),
    [
        ("--max-cycles", 2, "limit_turns"),
        ("--max-total-tokens", 200, "limit_total_tokens"),
        ("--max-output-tokens", 20, "limit_output_tokens"),
        ("--max-cost-usd", "0.0006", "limit_cost"),
    ],
)
def test_a_limit_stops_the_turn_and_says_so(flag, value, reason):
    assert reason in run("looping", "Hello", flag, value).stderr
    assert (stop_reasons(), harness_json("show")["usage"]["input_tokens"]) == ([reason], 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a question"),
        (["Hi", "--model", "gpt"], "bedrock:ID"),
        (["Hi", "--agent", "nowhere:agent"], "Cannot import nowhere"),
        (["Hi", "--agent", "tests.agents:nothing"], "has no 'nothing'"),
        (["Hi", "--agent", "tests.agents:unpriced", "--max-cost-usd", "1"], "cannot be enforced"),
        (["Hi", "--agent", "tests.agents:looping", "--option", "a=b"], "takes no --option"),
        (["Hi", "--option", "scene"], "Give KEY=VALUE"),
        (["Hi", "--price-as", "bedrock:nothing"], "No price is known"),
        (["Hi", "--max-seconds", "soon"], "--max-seconds is 'soon'"),
        (["--scenario", "missing.yaml"], "Cannot read missing.yaml"),
    ],
)
def test_a_wrong_call_gets_one_line(arguments, message):
    (line,) = harness("run", *arguments, exit_code=2).stderr.splitlines()

    assert message in line


def test_a_failed_conversation_does_not_lose_the_others(tmp_path):
    (path := tmp_path / "questions.txt").write_text("One\nTwo\nThree\n")
    result = run("second_fails", "--scenario", path, exit_code=1)

    assert "[3/3]" in result.stdout
    assert "no route" in result.stderr
    assert stop_reasons() == ["end_turn", "error", "end_turn"]


def test_each_repeat_starts_with_a_fresh_history():
    run("parallel", "Hello", "--repeat", 3)

    turns = harness_json("show")["turns"]
    assert [turn["attributes"]["scenario.repeat"] for turn in turns] == [1, 2, 3]
    assert all("assistant" not in turn["cycles"][0]["model_calls"][0]["input_sources"] for turn in turns)


def test_several_models_give_a_labelled_run_each_and_their_comparison(openai):
    output = run("plain", "Hello", "--model", "openai:gpt-4o-mini", "--model", "openai:gpt-4o").stdout

    assert [found["label"] for found in harness_json("runs")] == ["openai:gpt-4o", "openai:gpt-4o-mini"]
    assert "mostly from the price of the model" in output


def test_a_replay_costs_the_same_is_marked_and_names_a_difference(openai, tmp_path):
    recording = tmp_path / "replies.jsonl"
    run("plain", "Hello", "--model", "openai:gpt-4o", "--record", recording)
    assert "Replay:" in run("plain", "Hello", "--model", f"replay:{recording}").stdout

    replayed, live = harness_json("runs")
    assert (replayed["cost_usd"], replayed["replay"], live["replay"]) == (live["cost_usd"], True, False)
    changed = run(
        "plain", "Hello", "--model", f"replay:{recording}", "--option", "system_prompt=New", exit_code=1
    )
    assert "system prompt" in changed.stderr
    assert len(openai.requests) == 1


def test_a_traced_run_prints_its_traces_link(monkeypatch):
    with http_collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        output = run("parallel", "Hello").stdout

    assert f"http://localhost:16686/trace/{collector.spans[0].trace_id.hex()}" in output


def test_chat_takes_turns_until_its_input_ends():
    harness("chat", "--agent", "tests.agents:second_fails", input="One\n\nTwo\nThree\n", exit_code=1)

    assert stop_reasons() == ["end_turn", "error", "end_turn"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_keeps_the_unfinished_turn(number):
    command = [sys.executable, "-m", "harness.cli", "run", "--agent", "tests.agents:hanging", "One", "Two"]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if "It hangs." in line)
        process.send_signal(number)
        output, errors = process.communicate(timeout=60)

    assert (process.returncode, errors) == (128 + number, "")
    assert "unfinished" in output
    assert (stop_reasons(), harness_json("show")["usage"]["input_tokens"]) == (
        ["end_turn", "unfinished"],
        200,
    )


@pytest.mark.slow
def test_the_demo_replays_two_variants_and_says_why_one_costs_more():
    output = harness("demo").stdout

    assert re.search(
        r"full costs \d+% more than brief, mostly from get_order_history results sent again", output
    )
    assert "Replay:" in output
    assert "What-if:" in output
    assert [(found["label"], found["turns"]) for found in harness_json("runs")] == [("full", 3), ("brief", 3)]


@pytest.mark.parametrize(
    "question",
    [
        "I'm customer C-1001. My order is late. Where is it?",
        "顧客IDはC-1001です。注文した商品がまだ届きません。どこにありますか？",
    ],
    ids=["English", "Japanese"],
)
@pytest.mark.slow
def test_the_real_local_model_calls_the_right_tool_and_the_usage_equals_the_servers(question):
    import httpx

    def served():
        text = httpx.get(f"{model.base_url}/metrics", trust_env=False).text
        names = ("prompt_tokens_total", "tokens_predicted_total")
        return [int(float(re.search(rf"^llamacpp:{name} (\S+)", text, re.MULTILINE)[1])) for name in names]

    model = local_model()
    before = served()
    shown = harness_json("run", question, "--max-cycles", 4)

    usage = shown["usage"]
    recorded = [usage["input_tokens"] - usage["cache_read_tokens"], usage["output_tokens"]]
    assert recorded == [now - then for now, then in zip(served(), before, strict=True)]
    assert ("get_order_history", 1) in [(tool["name"], tool["successes"]) for tool in shown["tools"]]
    assert shown["cost_usd"] == "0"
    assert Decimal(harness_json("show", "--price-as", SONNET)["cost_usd"]) > 0

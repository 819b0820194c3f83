"""When the ledger goes to standard output, and what its processes are told to share."""

import asyncio
import json
import time

import pytest
from strands.multiagent import GraphBuilder

from harness import Budget, Harness, HarnessError
from harness.testing import ScriptedModel
from tests.observed import agent_with, call_model, use

LAMBDA = {"AWS_LAMBDA_FUNCTION_NAME": "support"}
AGENTCORE = {
    "OTEL_RESOURCE_ATTRIBUTES": "service.name=a,"
    "cloud.resource_id=arn:aws:bedrock-agentcore:us-east-1:111122223333:runtime/a-1/runtime-endpoint/DEFAULT"
}


@pytest.fixture
def with_variables(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # so that no earlier test's outputs, with their warnings, are shared
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.mark.parametrize(
    ("variables", "options", "printed"),
    [
        ({}, {}, False),
        ({"OTEL_RESOURCE_ATTRIBUTES": "cloud.resource_id=arn:aws:ecs:x"}, {}, False),
        ({"HARNESS_LEDGER": "STDOUT"}, {}, True),
        ({}, {"ledger": "stdout", "flush_each_turn": False}, True),
        (LAMBDA, {}, True),
        (AGENTCORE, {}, True),
        (LAMBDA, {"ledger": False}, False),
        (LAMBDA, {"ledger": "own.db"}, False),
        (LAMBDA | {"HARNESS_LEDGER": "off"}, {}, False),
    ],
)
def test_lines_are_printed_before_the_answer_if_asked_for_or_on_a_platform(
    with_variables, capfd, variables, options, printed
):
    with_variables(variables)
    with Harness(**options, strict=True) as harness:
        agent_with(use("echo", text="secret"), use("echo"), "Done", hooks=[harness])("Hello")
        out = capfd.readouterr().out

    assert [json.loads(line)["cost_usd"] for line in out.splitlines()] == ["0.0009"] * printed
    assert len(out) < 3000


def test_the_processes_of_one_function_and_label_share_a_run(with_variables):
    def run_id(label="prod", **variables):
        with_variables(LAMBDA | variables)
        with Harness(label=label) as harness:
            return harness.run_id

    assert run_id() == run_id()
    assert len({run_id(), run_id("canary"), run_id(AWS_LAMBDA_FUNCTION_VERSION="2")}) == 3
    assert run_id(HARNESS_RUN_ID="mine") == "mine"


def test_a_missing_key_and_a_budget_with_no_shared_ledger_are_each_told_once(with_variables, caplog):
    with_variables(LAMBDA)
    for _ in range(2):
        Harness(budgets=[Budget("20", per="day")]).close()

    key, budget = caplog.messages
    assert "HARNESS_FINGERPRINT_KEY" in key
    assert "postgresql://" in budget


def test_there_are_no_ledger_metrics_to_read(with_variables):
    with_variables(LAMBDA)
    with Harness() as harness, pytest.raises(HarnessError, match="no ledger to read"):
        harness.ledger_metrics()


def a_graph(harness):
    builder = GraphBuilder()
    builder.add_node(agent_with("Hi"), "only")
    harness.attach(builder.build())("Hello")


def a_failure(harness):
    with pytest.raises(ValueError, match="refused"):
        agent_with(ValueError("refused"), hooks=[harness])("Hello")


def a_stream_that_is_left_at_its_result(harness):
    async def read():
        async for event in agent_with("Hi", hooks=[harness]).stream_async("Hello"):
            if "result" in event:
                return

    asyncio.run(read())


def a_direct_tool_call(harness):
    agent = agent_with(hooks=[harness])
    agent.tool.echo(text="Hi")


def a_call_outside_any_agent(harness):
    harness.attach_all()
    asyncio.run(call_model(ScriptedModel(["Hi"])))


@pytest.mark.parametrize(
    "work",
    [a_graph, a_failure, a_stream_that_is_left_at_its_result, a_direct_tool_call, a_call_outside_any_agent],
)
def test_every_kind_of_turn_is_delivered_before_it_returns(work):
    class Slow:
        def emit(self, event):
            if event.name == "turn_end" and not event.nested:
                time.sleep(0.1)
                delivered.append(event)

    delivered = []
    with Harness(sinks=[Slow()], flush_each_turn=True, ledger=False, strict=True) as harness:
        work(harness)

        assert len(delivered) == 1

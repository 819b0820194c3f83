"""Agents for `--agent tests.agents:NAME`. Their models are scripted, whatever --model says."""

import itertools
import time

from strands import tool
from strands.multiagent import GraphBuilder

from harness.testing import Reply, ScriptedModel
from tests.observed import agent_with, use

parallel = agent_with(model=ScriptedModel(itertools.cycle([use("echo", "fail"), "All \x1b[2J[bold]done"])))
looping = agent_with(model=ScriptedModel(itertools.repeat(use("echo"))))
unpriced = agent_with(model=ScriptedModel(itertools.repeat("Hi"), model_id="mystery"))
second_fails = agent_with(model=ScriptedModel(itertools.cycle(["Hi", OSError("no route"), "Hi"])))


@tool
def hang() -> str:
    """Does not return."""
    time.sleep(0.3)  # until the main thread waits: Python holds a signal that comes just before that
    print("It hangs.", flush=True)
    time.sleep(600)
    return "late"


hanging = agent_with("Hi", Reply(tools=[("hang", {})]), tools=[hang])


def plain(model, system_prompt=None):
    return agent_with(model=model, system_prompt=system_prompt)


def answering(model, answer="Your order is in Denver."):
    """Looks the order up with `echo` for each question."""
    return agent_with(model=ScriptedModel(itertools.cycle([use("echo"), answer])))


def without_lookup():
    return agent_with(use("lookup"), "I could not look it up.")


def graph(model):
    builder = GraphBuilder()
    builder.add_node(agent_with(use("echo"), "A draft", name="writer"), "writer")
    builder.add_node(agent_with("The final text", name="editor"), "editor")
    builder.add_edge("writer", "editor")
    return builder.build()


@tool(context=True)
def refund(tool_context) -> str:
    """Asks a person first."""
    return tool_context.interrupt("approval", reason="Refund \x1b[2Jit?")


def asking(model):
    return agent_with(Reply(tools=[("refund", {})]), "Refunded", "Bye", tools=[refund])


def hostile(model):
    escape = "\x1b]0;title\x07\x9b2J"
    replies = [
        Reply(tools=[(f"tool{escape}", {})]),
        Reply(escape, stop_reason=f"odd{escape}"),
        OSError(escape),
    ]
    return agent_with(model=ScriptedModel(replies, model_id=f"model{escape}"), name=f"agent{escape}")

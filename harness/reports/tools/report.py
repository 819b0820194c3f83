"""What an agent's tools cost to offer, how they were used, and how well they are described."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from harness.cost.estimate import tool_spec_tokens
from harness.records import Turn
from harness.reports.figures import ToolUse, calls_of, tool_use
from harness.reports.tools.descriptions import Choice, Descriptions, Flag


@dataclass(frozen=True)
class Toolbox:
    """The specs that one agent sends. `node` is its place in a graph or a swarm."""

    agent: str
    specs: Sequence[Mapping[str, Any]]
    node: str | None = None


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    tokens: int
    times_sent: int  # model calls that carried its spec
    use: ToolUse
    flags: Sequence[Flag]


@dataclass(frozen=True)
class ToolReport:
    agent: str
    turns: int  # those of this agent that the use was counted in
    tools: Sequence[Tool]
    choices: Sequence[Choice]

    @property
    def tokens(self) -> int:
        return sum(tool.tokens for tool in self.tools)


def tool_report(toolbox: Toolbox, turns: Iterable[Turn] = (), questions: Sequence[str] = ()) -> ToolReport:
    """The largest spec comes first. Of `turns`, only this agent's count, wherever they are nested."""
    own = [_without_sub_agents(turn) for top in turns for turn in top.walk() if _took(toolbox, turn)]
    use, sent = tool_use(own), _times_sent(own)
    texts = {spec["name"]: spec.get("description", "") for spec in toolbox.specs}
    sizes = Counter({spec["name"]: tool_spec_tokens(spec) for spec in toolbox.specs})
    descriptions = Descriptions(texts)
    tools = [
        Tool(name, texts[name], tokens, sent[name], use.get(name, ToolUse()), descriptions.flags(name))
        for name, tokens in sizes.most_common()
    ]
    choices = [descriptions.choose(question) for question in questions] if tools else []
    return ToolReport(toolbox.node or toolbox.agent, len(own), tools, choices)


def _took(toolbox: Toolbox, turn: Turn) -> bool:
    return turn.agent == toolbox.agent and toolbox.node in (None, turn.node)


def _without_sub_agents(turn: Turn) -> Turn:
    """A sub-agent may have a tool of the same name, or be this agent again."""
    if not any(call.turns for cycle in turn.cycles for call in cycle.tool_calls):
        return turn
    cycles = (
        replace(cycle, tool_calls=tuple(replace(call, turns=()) for call in cycle.tool_calls))
        for cycle in turn.cycles
    )
    return replace(turn, cycles=tuple(cycles))


def _times_sent(turns: Iterable[Turn]) -> Counter[str]:
    sent: Counter[str] = Counter()
    for turn in turns:
        calls = sum("tool_specs" in call.input_sources for call in calls_of([turn]))
        sent.update(dict.fromkeys(turn.tool_specs, calls))
    return sent

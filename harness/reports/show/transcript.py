"""Captured content as passages of plain text. Imported content may have any shape, or be cut short."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from harness.records import ModelCall, Step, ToolCall, Turn
from harness.reports.figures import is_fine
from harness.reports.show.steps import step_tree

_TITLES = {"system": "System prompt", "input": "User", "output": "Assistant", "stop": "Ended"}
_REASONING, _CALLS = "[reasoning] ", "[calls "
_STOPS = {
    "limit_cost": "Stopped before finishing: the cost limit was reached.",
    "limit_time": "Stopped before finishing: the time limit was reached.",
    "max_tokens": "Stopped before finishing: the reply reached the model's limit of output tokens.",
    "interrupt": "Paused, to wait for a person.",
}
_SWARM_WRAPPER = re.compile(
    r"Context:\nUser Request: (?P<question>.*?)\n\n"
    r"(?:Other agents available for collaboration:|You have access to swarm coordination tools)"
    r"(?:.*?consider the task complete\.(?P<blocks>.*)|.*)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Passage:
    key: str  # system, input, output, error, arguments, result or stop
    text: str
    heading: str = ""  # in place of the key's own
    is_data: bool = False

    @property
    def title(self) -> str:
        return self.heading or _TITLES.get(self.key, self.key.capitalize())


def passages(step: Step) -> list[Passage]:
    content = step.content if isinstance(step, ModelCall | ToolCall) else {}
    return [Passage(key, text) for key, captured in content.items() if (text := _readable(key, captured))]


def exchange(turn: Turn) -> list[Passage]:
    """The turn's question and how it ended, where text was captured: its answer, or why it has none."""
    if not any(call.content for call in turn.calls()):
        return []
    return [*_question(turn), *_answer(turn), *_stop(turn)]


def chat(turn: Turn) -> list[Passage | ToolCall]:
    """The exchange, with the tool calls in their place, each after what the assistant said along with it."""
    said: list[Passage | ToolCall] = []
    for inner in turn.walk() if turn.nodes else [turn]:
        for cycle in inner.cycles:
            asking = [call for call in cycle.model_calls if call.stop_reason == "tool_use"]
            said += [passage for call in asking for passage in _spoken(call)]
            said += cycle.tool_calls if turn.nodes else cycle.tools()
    ends = exchange(turn)
    return [*(one for one in ends if one.key == "input"), *said, *(one for one in ends if one.key != "input")]


def transcript(turn: Turn) -> list[tuple[str, Passage]]:
    """All the captured text in the order of the step tree, each passage with the name of its step.

    A model call's input repeats the tool results before it, so only each agent's first input is given.
    """
    questions = {call.span_id for inner in turn.walk() for call in _own_captured_calls(inner)[:1]}
    return [
        (line.name, passage)
        for line in step_tree(turn)
        for passage in passages(line.step)
        if passage.key not in ("system", "input") or line.step.span_id in questions
    ]


def _question(turn: Turn) -> list[Passage]:
    calls = _own_captured_calls(turn) or [call for call in turn.calls() if call.content]
    asked = [passage for passage in passages(calls[0]) if passage.key == "input"]
    if any(inner.kind == "swarm" for inner in turn.walk()):
        return [Passage("input", _unwrapped(passage.text)) for passage in asked]
    return asked


def _unwrapped(text: str) -> str:
    """The question inside the instructions that a swarm gives its first agent, or the blocks after them."""
    match = _SWARM_WRAPPER.fullmatch(text)
    return ((match["blocks"] or "").strip() or match["question"]) if match else text


def _answer(turn: Turn) -> list[Passage]:
    if not (calls := _own_captured_calls(turn)):  # a graph or a swarm answers through its last node
        return _answer(max(turn.nodes, key=lambda node: node.end_ns)) if turn.nodes else []
    if turn.stop_reason == "tool_use":  # only a structured answer ends a turn this way
        given = [call for call in turn.cycles[-1].tool_calls if call.status == "success"]
        return [
            Passage("output", passage.text, f"Structured answer · {call.name}", is_data=True)
            for call in given[-1:]
            for passage in passages(call)
            if passage.key == "arguments"
        ]
    last = calls[-1]
    if "error" in last.content:
        return [passage for passage in passages(last) if passage.key == "error"]
    if last.stop_reason == "tool_use":  # it was cut off before it could answer
        return []
    return _spoken(last)


def _spoken(call: ModelCall) -> list[Passage]:
    """The words of a reply, without its reasoning and its tool calls."""
    return [Passage("output", text)] if (text := _readable("answer", call.content.get("output", ""))) else []


def _stop(turn: Turn) -> list[Passage]:
    if turn.stop_reason in _STOPS:
        return [Passage("stop", _STOPS[turn.stop_reason])]
    if is_fine(turn.stop_reason):
        return []
    return [Passage("stop", f"Stopped before finishing: {turn.error_type or turn.stop_reason}.")]


def _own_captured_calls(turn: Turn) -> list[ModelCall]:
    return [call for cycle in turn.cycles for call in cycle.model_calls if call.content]


def _readable(key: str, captured: str) -> str:
    try:
        value = json.loads(captured)
        if key == "answer":
            return "\n".join(text for text in _texts(value) if not text.startswith((_REASONING, _CALLS)))
        return _indented(value) if key == "arguments" else "\n".join(_texts(value))
    except (ValueError, RecursionError):
        return captured


def _texts(value: object) -> Iterator[str]:
    match value:
        case str(text) | {"type": "text", "content": str(text)} | {"text": str(text)}:
            yield text
        case list(items) | {"parts": list(items)}:
            for item in items:
                yield from _texts(item)
        case {"type": "reasoning", "content": str(text)}:
            yield _REASONING + text
        case {"type": "tool_call", "name": name}:
            yield f"{_CALLS}{name}]"
        case {"json": inner}:
            yield _indented(inner)
        case _:
            yield _indented(value)


def _indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)

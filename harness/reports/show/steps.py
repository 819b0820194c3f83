"""A turn as a tree of rows on one time axis: its cycles, model calls, tools and sub-agents."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.records import Cycle, ModelCall, ToolCall, Turn
from harness.reports.figures import is_fine
from harness.reports.render import wording
from harness.reports.show.billing import items, price_name

Node = Turn | Cycle | ModelCall | ToolCall

_KINDS = {Turn: "agent", Cycle: "cycle", ModelCall: "model", ToolCall: "tool"}


@dataclass(frozen=True)
class Line:
    step: Node
    last_child: Sequence[bool]  # for each step from the turn's child down to this one: is it the last?
    start: float  # from 0 to 1 along the time axis
    end: float

    @property
    def depth(self) -> int:
        return len(self.last_child)

    @property
    def kind(self) -> str:
        return _KINDS[type(self.step)]

    @property
    def name(self) -> str:
        match step := self.step:
            case Turn():
                return f"{step.node}: {step.agent}" if step.node and step.node != step.agent else step.agent
            case Cycle():
                return f"cycle {step.number}"
            case ModelCall():
                return wording.model_name(step.billed_model)
            case ToolCall():
                return step.name

    @property
    def marks(self) -> list[str]:
        holds: dict[str, object] = {}
        match step := self.step:
            case Turn():
                holds = {step.kind: step.kind != "agent", "resumed": step.resumes}
            case ModelCall():
                holds = {"retry": step.attempt > 1, "unobserved": not step.observed}
                holds |= dict.fromkeys(step.variants, True)
            case ToolCall():
                holds = {"repeated": step.repeated, "no such tool": not step.known}
        return [mark for mark, held in holds.items() if held]

    @property
    def ending(self) -> str:
        if isinstance(self.step, Cycle):
            return ""
        if isinstance(self.step, ToolCall):
            return self.step.status
        return self.step.error_type or self.step.stop_reason or ""

    @property
    def failed(self) -> bool:
        if isinstance(self.step, ToolCall):
            return self.step.status == "error"
        return bool(self.ending) and not is_fine(self.ending)

    @property
    def facts(self) -> Mapping[str, object]:
        """The details of the step, by name."""
        facts: dict[str, object] = {}
        match step := self.step:
            case Turn():
                facts = {"Model": step.model, "Version": step.version, "User": step.user}
                facts["Stop reason"] = step.stop_reason
                facts |= {key: str(value) for key, value in step.attributes.items()}
            case ModelCall():
                facts = _call_facts(step)
            case ToolCall():
                facts = {"Tool": step.name, "Call id": step.call_id, "Error": step.error_type}
        return {name: value for name, value in (facts | {"Span id": step.span_id}).items() if value}


def step_tree(turn: Turn) -> list[Line]:
    """Each step comes before the steps inside it, and those are in the order that they started."""
    steps = list(_walk(turn, ()))
    start = min(step.start_ns for step, _ in steps)
    length = max(1, max(step.end_ns for step, _ in steps) - start)  # a background tool can outlive its turn
    return [
        Line(step, last_child, (step.start_ns - start) / length, (step.end_ns - start) / length)
        for step, last_child in steps
    ]


def cycles_in_order(turn: Turn) -> list[tuple[str | None, Cycle]]:
    """The cycles that called a model, by start time. Those of a sub-agent or a node come with its name."""
    cycles = [
        (None if inner is turn else inner.node or inner.agent, cycle)
        for inner in turn.walk()
        for cycle in inner.cycles
        if cycle.model_calls
    ]
    return sorted(cycles, key=lambda pair: pair[1].start_ns)


def _walk(step: Node, last_child: tuple[bool, ...]) -> Iterator[tuple[Node, tuple[bool, ...]]]:
    yield step, last_child
    children: Sequence[Node] = ()
    match step:
        case Turn():
            children = (*step.cycles, *step.nodes)
        case Cycle():
            children = (*step.model_calls, *step.tool_calls)
        case ToolCall():
            children = step.turns
    for number, child in enumerate(sorted(children, key=lambda child: child.start_ns), start=1):
        yield from _walk(child, (*last_child, number == len(children)))


def _call_facts(call: ModelCall) -> dict[str, object]:
    resent = sum(call.resent_sources.values())
    return {
        "Model": f"{call.provider}:{call.model}",
        "Served by": price_name(call) != call.model and price_name(call),
        "Priced as": call.priced_as,
        "Why the cost is unknown": call.unpriced,
        **{item.name: item.calculation for item in items([call])},
        "Sent before": resent and f"about {resent:,} tokens",
        "First chunk after": call.first_chunk_seconds and wording.duration(call.first_chunk_seconds),
        "Service tier": call.service_tier,
        "Client retries": call.client_retries,
        "Request id": call.request_id,
    }

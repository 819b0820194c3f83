"""What a span is given when it starts: its name and kind, and the attributes that a sampler may look at."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

from harness.records import Origin
from harness.signals import attributes as a


class Opening(NamedTuple):
    name: str
    attributes: Mapping[str, Any]
    kind: SpanKind = SpanKind.INTERNAL


CYCLE = Opening("cycle", {})
ANY_TURN = Opening("invoke_agent", {a.OPERATION: "invoke_agent"})


def turn(kind: str, origin: Origin) -> Opening:
    operation = "invoke_agent" if kind == "agent" else "invoke_workflow"
    own = {
        a.OPERATION: operation,
        a.AGENT: origin.agent,
        a.WORKFLOW: None if kind == "agent" else origin.agent,
        a.LABEL: origin.run.label,
        a.USER: origin.user,
        **conversation(origin),
    }
    attributes = {**origin.attributes, **{key: value for key, value in own.items() if value is not None}}
    return Opening(f"{operation} {origin.agent}", attributes)


def conversation(origin: Origin) -> dict[str, Any]:
    """The conversation's attributes, if the application gave an id. A `session.id` of its own is kept."""
    if not origin.session:
        return {}
    return {a.SESSION: origin.session, a.SESSION_ID: origin.attributes.get(a.SESSION_ID, origin.session)}


@lru_cache(maxsize=256)
def model_call(provider: str, model: str, server: str | None = None) -> Opening:
    attributes = {a.OPERATION: "chat", a.PROVIDER: a.PROVIDER_NAMES.get(provider, provider), a.MODEL: model}
    if server:
        attributes[a.SERVER] = server
    return Opening(f"chat {model}", attributes, SpanKind.CLIENT)


@lru_cache(maxsize=256)
def tool(name: str, known: bool) -> Opening:
    """The opening of a tool's span. Backends make series of span names, so an invented name stays out."""
    return Opening(
        f"execute_tool {name if known else 'unknown'}", {a.OPERATION: "execute_tool", a.TOOL: name}
    )

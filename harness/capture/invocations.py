"""The calls of one agent that are in progress."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.trace import Span
from strands.hooks import AfterModelCallEvent

from harness.capture.turn import OpenTurn


@dataclass
class Invocation:
    """A turn, and what its hook events have said so far."""

    turn: OpenTurn
    native_span: Span
    callers_error: BaseException | None  # what the caller was handling when it called
    may_overlap: bool = False  # with another call of the same agent
    blocked: bool = False
    last_reply: AfterModelCallEvent | None = None
    batch: dict[str, Any] = field(default_factory=dict)  # the tool uses of this cycle, by id
    batch_cancelled: bool = False
    had_background_tools: bool = False
    calls_made: list[int] = field(default_factory=list)


class Invocations(dict[object, Invocation]):
    """By invocation context, since an agent may allow several calls at a time."""

    def of(self, subject: Any) -> Invocation | None:
        """`subject` is a hook event or a middleware context."""
        invocation = self.get(subject.invocation_context)
        return invocation if invocation and invocation.turn.is_open else None

    def guard(self, handle: Callable[[Invocation, Any], None]) -> Callable[..., None]:
        """A hook callback that does nothing outside a watched turn, and never raises into the agent."""

        def callback(event: Any) -> None:
            if invocation := self.of(event):
                invocation.turn.recorder.safely(handle, invocation, event)

        return callback

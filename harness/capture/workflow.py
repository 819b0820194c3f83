"""Follows a graph or a swarm, whose nodes' turns become parts of its own."""

import sys
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from strands import hooks
from strands.multiagent import MultiAgentBase, Swarm

from harness.capture.native import StandIn, WatchedTracer
from harness.capture.outcomes import outcome_of
from harness.capture.recorder import Recorder
from harness.capture.scope import enter, leave
from harness.capture.scoring import remember_request
from harness.capture.turn import OpenTurn
from harness.capture.watch import LAST, Watch
from harness.records import TurnKind

_STOP_REASONS = {"completed": "completed", "failed": "error", "interrupted": "interrupt"}


class WorkflowHooks:
    def __init__(
        self, registry: hooks.HookRegistry, watch: Watch, follow: Callable[[object, Recorder], Watch | None]
    ) -> None:
        self._watch = watch
        self._follow = follow
        self._turn: OpenTurn | None = None
        self._callers_error: BaseException | None = None
        self._running: dict[str, Watch] = {}
        self._remote: dict[str, OpenTurn] = {}
        registry.add_callback(hooks.BeforeMultiAgentInvocationEvent, watch.guard(self._before), order=LAST)
        registry.add_callback(hooks.BeforeNodeCallEvent, self._in_turn(self._before_node), order=LAST)
        registry.add_callback(hooks.AfterNodeCallEvent, self._in_turn(self._after_node), order=LAST)
        registry.add_callback(hooks.AfterMultiAgentInvocationEvent, self._in_turn(self._after), order=LAST)

    def _in_turn(self, handle: Callable[[OpenTurn, Any], None]) -> Callable[..., None]:
        def callback(event: Any) -> None:
            if (turn := self._turn) and turn.is_open:
                turn.recorder.safely(handle, turn, event)

        return callback

    def _before(self, recorder: Recorder, event: Any) -> None:
        if self._turn:  # a hook raised, and its last call never announced its end
            self._turn.close("error")
        workflow = event.source
        WatchedTracer.install(workflow, self._stand_in, lambda *_: None, recorder.health.warn)
        self._callers_error = sys.exception()
        session = getattr(workflow.session_manager, "session_id", None)
        kind: TurnKind = "swarm" if isinstance(workflow, Swarm) else "graph"
        self._turn = self._watch.open_turn(
            recorder, kind, workflow.id, None, session, workflow.trace_attributes
        )
        remember_request(event.invocation_context, self._turn)
        enter(self._turn)

    def _stand_in(self) -> StandIn | None:
        turn = self._turn
        return StandIn(trace.get_current_span(), turn) if turn and turn.is_open and turn.makes_spans else None

    def _before_node(self, turn: OpenTurn, event: Any) -> None:
        executor = event.source.nodes[event.node_id].executor
        if watch := self._follow(executor, turn.recorder):
            watch.node_of = turn, event.node_id
            self._running[event.node_id] = watch
        elif not isinstance(executor, MultiAgentBase):  # an agent without hooks, such as a remote one
            watch = Watch()
            watch.node_of = turn, event.node_id
            name = getattr(executor, "name", None) or event.node_id
            self._remote[event.node_id] = node = watch.open_turn(turn.recorder, "agent", name, None)
            enter(node)

    def _after_node(self, turn: OpenTurn, event: Any) -> None:
        if watch := self._running.pop(event.node_id, None):
            watch.node_of = None
        elif node := self._remote.pop(event.node_id, None):
            leave(node)
            status = event.source.nodes[event.node_id].execution_status
            node.close(_STOP_REASONS.get(status.value, "cancelled"))

    def _after(self, turn: OpenTurn, event: Any) -> None:
        for watch in self._running.values():  # an interrupted node has no after-event
            watch.node_of = None
        for node in self._remote.values():
            node.close("interrupt")
        self._running, self._remote, self._turn = {}, {}, None
        error = sys.exception()
        if error is not None and error is not self._callers_error:
            self._watch.close_turn(turn, *outcome_of(error))
        elif turn.limit_reached:
            self._watch.close_turn(turn, turn.limit_reached.reason)
        else:
            state = event.source.state
            status = state.completion_status if turn.kind == "swarm" else state.status
            self._watch.close_turn(turn, _STOP_REASONS.get(status.value, "cancelled"))
        self._callers_error = None

"""Makes a `Score` from what the user gave `Harness.score`."""

import math
import re
import time
import weakref
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any

from harness._text import name_text
from harness.capture.meter import last_measured
from harness.capture.scope import current_scope
from harness.capture.turn import OpenTurn
from harness.errors import HarnessError
from harness.records import Score, Turn

_ID = re.compile("[0-9a-f]{16}|[0-9a-f]{32}")
# The trace id and span id of each request's top turn, for as long as its result is held.
_turn_of_request: "weakref.WeakKeyDictionary[Any, tuple[str, str]]" = weakref.WeakKeyDictionary()


def remember_request(invocation_context: object, turn: OpenTurn) -> None:
    if turn.root is turn:
        with suppress(TypeError):  # the deprecated `structured_output` has no context
            _turn_of_request[invocation_context] = turn.trace_id, turn.span_id


def make_score(name: str, value: object, turn: object, explanation: str = "") -> tuple[Score, str | None]:
    """The score, and its turn's trace id if the score names the turn by its span id and both are known."""
    if not (isinstance(name, str) and name.strip()) or re.search("[<>=!]", name):
        raise HarnessError(
            f"The score's name is {name!r}. Give a word such as 'helpful', without < > = or !."
        )
    if not (isinstance(value, bool) or (isinstance(value, Real | Decimal) and math.isfinite(value))):
        raise HarnessError(f"The score {name!r} is {name_text(repr(value))}. Give True, False or a number.")
    trace_id, turn_id = _ids(turn)
    checked = value if isinstance(value, bool) else float(value)
    return Score(
        turn_id=turn_id,
        name=name_text(name.strip()),
        value=checked,
        time_ns=time.time_ns(),
        explanation=name_text(explanation, limit=500),
    ), trace_id


def _ids(turn: object) -> tuple[str | None, str]:
    if turn is None:
        scope = current_scope()
        turn = scope.turn.root if scope.turn and scope.is_open else last_measured()
    if isinstance(turn, Turn | OpenTurn):
        return turn.trace_id, turn.span_id
    if isinstance(turn, str) and _ID.fullmatch(turn.strip().lower()):
        return None, turn.strip().lower()
    if (context := getattr(turn, "invocation_context", None)) and context in _turn_of_request:
        return _turn_of_request[context]
    raise HarnessError(
        "The score names no turn. Give turn= the result of a watched agent, one of `measure()`'s turns, or a "
        "turn's whole span id or trace id."
    )

"""Records what a tool says that it cost, for `Harness.charge`."""

from decimal import Decimal

from harness._numbers import parse_amount
from harness._text import name_text
from harness.capture.recorder import Recorder
from harness.capture.scope import current_scope


def charge(recorder: Recorder, name: object, amount: object) -> None:
    """Adds `amount` dollars to the tool call that is running. It never raises."""
    scope = current_scope()
    turn, tool = scope.turn, scope.tool
    label, dollars = _read(name, amount)
    if dollars is None:
        recorder.health.warn(f"The charge {label!r} has an amount that is negative or no number.")
    if turn and tool:
        turn.recorder.safely(tool.add_charge, label, dollars)


def _read(name: object, amount: object) -> tuple[str, Decimal | None]:
    return name_text(name), parse_amount(str(amount))

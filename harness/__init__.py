"""Traces, metrics, logs and per-turn costs for Strands Agents: `Agent(hooks=[Harness()])`."""

from typing import TYPE_CHECKING, Any

from harness.cost.budget import Budget
from harness.errors import HarnessError
from harness.records import Event, Sink

if TYPE_CHECKING:
    from harness._harness import Harness
    from harness.capture.measuring import Spent

__all__ = ["Budget", "Event", "Harness", "HarnessError", "Sink", "Spent"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the reporting commands start without Strands and boto3.
    if name == "Harness":
        from harness._harness import Harness

        return Harness
    if name == "Spent":
        from harness.capture.measuring import Spent

        return Spent
    raise AttributeError(f"module 'harness' has no attribute {name!r}")

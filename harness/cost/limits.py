"""Limits on one turn: what it may cost with its sub-agents, how long it may take, how often it may repeat."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple


class LimitStop(NamedTuple):
    reason: str  # the turn's stop reason
    sentence: str  # takes the answer's place


@dataclass(frozen=True)
class TurnLimits:
    max_cost_usd: Decimal | None = None
    max_seconds: float | None = None
    max_repeats: int | None = None

    def reached(self, cost_usd: Decimal, seconds: float) -> LimitStop | None:
        """The limit that forbids another model call, if any."""
        if self.max_cost_usd is not None and cost_usd >= self.max_cost_usd:
            return _stop("limit_cost", f"the cost limit of ${self.max_cost_usd} was reached")
        if self.max_seconds is not None and seconds >= self.max_seconds:
            return _stop("limit_time", f"the time limit of {self.max_seconds:g} s was reached")
        return None

    def repeated_too_often(self, tool: str, calls: int) -> LimitStop | None:
        """The stop for a tool that the turn has now called `calls` times with the same arguments."""
        if self.max_repeats is None or calls <= self.max_repeats:
            return None
        times = "once" if self.max_repeats == 1 else f"{self.max_repeats} times"
        return _stop("limit_repeats", f"{tool} was called more than {times} with the same arguments")


def _stop(reason: str, cause: str) -> LimitStop:
    return LimitStop(reason, f"Stopped before finishing: {cause}.")

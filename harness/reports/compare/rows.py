"""A row of a comparison: what each run did at one place in a conversation, and how that changed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from harness.records import Totals, Turn
from harness.reports.figures import Figures, is_fine
from harness.reports.render import wording
from harness.reports.sources import PLACES


@dataclass(frozen=True)
class Change:
    """From an average turn of one set to an average turn of another. None where a part is unknown."""

    cost_usd: Decimal | None
    input_tokens: int | None
    output_tokens: int | None
    seconds: float

    @classmethod
    def between(cls, before: Figures, after: Figures) -> "Change":
        def gap(pick: Callable[[Totals], Decimal | int]) -> Decimal:
            return Decimal(pick(after.totals)) / after.turns - Decimal(pick(before.totals)) / before.turns

        both = before.totals + after.totals
        counted = not both.calls_without_usage
        return cls(
            round(gap(lambda totals: totals.known_cost), PLACES) if both.complete else None,
            round(gap(lambda totals: totals.known_usage.input_tokens)) if counted else None,
            round(gap(lambda totals: totals.known_usage.output_tokens)) if counted else None,
            after.seconds / after.turns - before.seconds / before.turns,
        )


@dataclass(frozen=True)
class Mean:
    """Some turns' figures, as those of an average one of `count` turns or repeats."""

    figures: Figures
    count: int
    change: Change | None = None  # from the baseline

    @property
    def cost(self) -> str:
        return wording.cost(self.figures.totals, self.count)

    @property
    def resent_cost(self) -> str:
        return wording.at_least(
            self.figures.resent_cost_usd / self.count, complete=self.figures.totals.complete
        )

    @property
    def input_tokens(self) -> int | None:
        usage = self.figures.totals.usage
        return round(usage.input_tokens / self.count) if usage else None

    @property
    def output_tokens(self) -> int | None:
        usage = self.figures.totals.usage
        return round(usage.output_tokens / self.count) if usage else None

    @property
    def tokens(self) -> str:
        totals = self.figures.totals
        floor = "≥" if totals.calls_without_usage else ""
        return f"{floor}{totals.known_tokens / self.count:,.0f}" if totals.usage else wording.UNKNOWN

    @property
    def seconds(self) -> float:
        return self.figures.seconds / self.count

    @property
    def cycles(self) -> float:
        return round(self.figures.cycles / self.count, 1)

    @property
    def tool_calls(self) -> float:
        return round(self.figures.tool_calls / self.count, 1)


@dataclass(frozen=True)
class Row:
    """Each run has its turns at this place: none, one, or one for each repeat."""

    conversation: str
    position: str
    turns: Sequence[Sequence[Turn]]
    figures: Sequence[Figures] = ()  # given where `turns` may be only a sample

    @cached_property
    def cells(self) -> list[Mean | None]:
        """Each run's average turn, or None where it has no turn here."""
        each: list[Figures | None] = [*self.figures] or [
            Figures.of(one) if one else None for one in self.turns
        ]
        first = each[0]
        return [
            Mean(figures, figures.turns, Change.between(first, figures) if index and first else None)
            if figures
            else None
            for index, figures in enumerate(each)
        ]

    @property
    def is_extra(self) -> bool:
        """True for what followed a turn without a new question, such as a resume."""
        return self.position.endswith("+")

    @property
    def needs_a_look(self) -> bool:
        """True if a run lacks this turn, or failed in it or in a check of it."""
        return not all(turns and all(map(_went_well, turns)) for turns in self.turns)


def _went_well(turn: Turn) -> bool:
    return is_fine(turn.stop_reason) and not any(value is False for value in turn.scores.values())

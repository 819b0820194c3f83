"""What each run made of the same question: the results of its checks, and its answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from harness.records import Turn
from harness.reports.compare.alignment import repeat_of
from harness.reports.compare.rows import Row
from harness.reports.figures import is_fine
from harness.reports.show.transcript import exchange


@dataclass(frozen=True)
class Attempt:
    """One repeat's turns for a question: the first, and any resumes and asides after it."""

    turns: Sequence[Turn]

    @property
    def last_turn(self) -> Turn:
        return next((turn for turn in reversed(self.turns) if turn.kind != "aside"), self.turns[-1])

    @cached_property
    def results(self) -> dict[str, bool]:
        """The pass-or-fail scores. A number is no check."""
        scores = (score for turn in self.turns for score in turn.scores.items())
        return {name: value for name, value in scores if isinstance(value, bool)}

    @property
    def failed(self) -> list[str]:
        return [name for name, passed in self.results.items() if not passed]

    @property
    def ended_well(self) -> bool:
        """True if it has an answer, or stopped in the way that a check expects."""
        return self.results.get("stop_reason", is_fine(self.last_turn.stop_reason))

    @cached_property
    def question(self) -> str | None:
        return next((one.text for one in exchange(self.turns[0]) if one.key == "input"), None)

    @cached_property
    def answer(self) -> str | None:
        """None unless text was captured."""
        return next((one.text for one in exchange(self.last_turn) if one.key != "input"), None)


@dataclass(frozen=True)
class Question:
    conversation: str
    position: str
    attempts: Sequence[Mapping[str, Attempt]]  # for each run, by repeat

    @property
    def place(self) -> str:
        return f"{self.conversation}, turn {self.position}"

    @cached_property
    def answers(self) -> list[Attempt | None]:
        """One attempt of each run: the baseline's best, and each other run's worst."""
        return [
            (max if index else min)(attempts.values(), key=lambda one: len(one.failed), default=None)
            for index, attempts in enumerate(self.attempts)
        ]

    @property
    def text(self) -> str | None:
        return next((one.question for one in self.answers if one and one.question), None)

    @property
    def has_text(self) -> bool:
        return any(one and one.answer is not None for one in self.answers)

    @property
    def answers_differ(self) -> bool:
        return len({one.answer for one in self.answers if one and one.answer is not None}) > 1


def questions(rows: Sequence[Row]) -> list[Question]:
    """A resume's row joins its question's, since only one of the runs may have been interrupted."""
    places: dict[tuple[str, str], list[dict[str, list[Turn]]]] = {}
    for row in rows:
        sides = places.setdefault((row.conversation, row.position.rstrip("+")), [{} for _ in row.turns])
        for by_repeat, turns in zip(sides, row.turns, strict=True):
            for turn in turns:
                by_repeat.setdefault(repeat_of(turn), []).append(turn)
    return [
        Question(*place, [{repeat: Attempt(turns) for repeat, turns in side.items()} for side in sides])
        for place, sides in places.items()
    ]

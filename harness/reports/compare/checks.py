"""The checks of several runs, question by question. A check is a turn's pass-or-fail score."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, get_args

from harness.records import Totals
from harness.reports.compare.noise import fell_beyond_chance
from harness.reports.compare.questions import Attempt, Question
from harness.reports.render import wording

# The worst first. "fails" and "passes" say that nothing changed, or that the baseline has no result.
Outcome = Literal["now fails", "did not run", "flaky", "fails", "now passes", "passes"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Rate:
    passed: int = 0
    total: int = 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.passed + other.passed, self.total + other.total)

    def __str__(self) -> str:
        return f"{self.passed:,} of {self.total:,}" if self.total else "-"

    @property
    def is_full(self) -> bool:
        return 0 < self.passed == self.total

    def fell_from(self, before: "Rate") -> bool:
        """Whether it is lower by more than chance explains."""
        return fell_beyond_chance(before.passed, before.total, self.passed, self.total)


@dataclass(frozen=True)
class Result:
    """One check in one run. A repeat that should have made the check, and did not, counts against `rate`."""

    rate: Rate
    ran: bool
    outcome: Outcome | None  # against the baseline; None where the run was not meant to make the check

    @property
    def text(self) -> str:
        if not self.ran:
            return "did not run" if self.outcome else "-"
        return str(self.rate) if self.rate.total > 1 else "pass" if self.rate.passed else "fail"

    @property
    def is_lost(self) -> bool:
        """Whether the baseline passed and this run does not, which fails the gate."""
        return self.outcome in ("now fails", "did not run")


@dataclass(frozen=True)
class Check:
    question: Question
    name: str
    results: Sequence[Result]  # one for each run

    @property
    def outcome(self) -> Outcome:
        """The worst of the runs after the baseline."""
        found = [one.outcome for one in self.results[1:] if one.outcome]
        return min(found or [self.results[0].outcome or "passes"], key=OUTCOMES.index)


@dataclass(frozen=True)
class Standing:
    """How one run did. Each repeat counts, and a conversation without checks does not."""

    checks: Sequence[tuple[Check, Result]] = ()
    conversations: Rate = Rate()
    totals: Totals = field(default_factory=Totals)  # of those conversations, passed or not

    @cached_property
    def rate(self) -> Rate:
        return sum((result.rate for _, result in self.checks), Rate())

    @property
    def cost_per_pass(self) -> str:
        return wording.cost(self.totals, self.conversations.passed) if self.conversations.passed else "-"

    def having(self, *outcomes: Outcome) -> list[Check]:
        return [check for check, result in self.checks if result.outcome in outcomes]

    @property
    def lost(self) -> list[Check]:
        return [check for check, result in self.checks if result.is_lost]

    @cached_property
    def flaky_rates(self) -> tuple[Rate, Rate]:
        """The baseline's rate and this run's, over all the flaky checks that both have."""
        pairs = [
            (check.results[0].rate, result.rate)
            for check, result in self.checks
            if result.outcome == "flaky" and check.results[0].ran
        ]
        return sum((old for old, _ in pairs), Rate()), sum((new for _, new in pairs), Rate())

    @property
    def is_flakier(self) -> bool:
        """Many checks that each slip a little can add up to more than chance."""
        before, after = self.flaky_rates
        return after.fell_from(before)


def checks(questions: Sequence[Question], repeats: Sequence[int], *, scripted: bool) -> list[Check]:
    """In the order of the questions. Only `scripted` runs are expected to make the baseline's checks."""
    found = []
    has_checks = [
        any(one.results for question in questions for one in question.attempts[index].values())
        for index in range(len(repeats))
    ]
    for question in questions:
        attempts = [one for side in question.attempts for one in side.values()]
        for name in dict.fromkeys(name for one in attempts for name in one.results):
            results: list[Result] = []
            for side, count, checked in zip(question.attempts, repeats, has_checks, strict=True):
                made = [one.results[name] for one in side.values() if name in one.results]
                before = results[0].rate if results and results[0].ran else None
                expected = made or (scripted and (before or (checked and not side)))
                rate = Rate(sum(made), max(count, len(made)) if expected else 0)
                results.append(Result(rate, bool(made), _outcome(before, rate, ran=bool(made))))
            found.append(Check(question, name, results))
    return found


def _outcome(before: Rate | None, rate: Rate, *, ran: bool) -> Outcome | None:
    if not rate.total:
        return None
    if not ran:
        return "did not run" if before and before.passed else "fails"
    if before and ((before.is_full and 2 * rate.passed < rate.total) or rate.fell_from(before)):
        return "now fails"
    if rate.is_full:
        return "now passes" if before and not before.is_full else "passes"
    return "flaky" if rate.passed or (before and before.passed) else "fails"


def standing(
    index: int, questions: Iterable[Question], all_checks: Sequence[Check], repeats: int
) -> Standing:
    """That of the run at `index`."""
    own = [(check, check.results[index]) for check in all_checks if check.results[index].outcome]
    expected: defaultdict[str, list[Check]] = defaultdict(list)
    for check, _ in own:
        expected[check.question.conversation].append(check)
    held: defaultdict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for question in questions:
        if question.conversation in expected:
            for repeat, attempt in question.attempts[index].items():
                held[question.conversation, repeat].append(attempt)

    def passes(check: Check, repeat: str) -> bool:
        attempt = check.question.attempts[index].get(repeat)
        return bool(attempt and attempt.results.get(check.name))

    passed = sum(
        all(one.ended_well for one in attempts) and all(passes(check, repeat) for check in expected[name])
        for (name, repeat), attempts in held.items()
    )
    turns = (turn for attempts in held.values() for one in attempts for turn in one.turns)
    return Standing(own, Rate(passed, len(expected) * repeats), sum((one.totals for one in turns), Totals()))

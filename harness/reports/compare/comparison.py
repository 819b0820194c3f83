"""How much runs differ, why, and whether they are still right. The first run is the others' baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from harness.records import Totals
from harness.reports import ranking
from harness.reports.compare import headlines, verdicts
from harness.reports.compare.alignment import align, follows_script, is_scripted
from harness.reports.compare.checks import OUTCOMES, Check, Rate, checks, standing
from harness.reports.compare.difference import Difference, Side
from harness.reports.compare.noise import totals_by_repeat
from harness.reports.compare.questions import Question, questions
from harness.reports.compare.rows import Row
from harness.reports.compare.run_sums import LongRun, RunSums
from harness.reports.compare.steadying import steadied
from harness.reports.render import wording
from harness.reports.savings.findings import Finding
from harness.reports.selection import Selection


@dataclass(frozen=True)
class Comparison:
    sides: Sequence[Side]
    rows: Sequence[Row]  # none if a run is sampled
    differences: Sequence[Difference]
    questions: Sequence[Question] = ()  # these two need turns that are partners
    checks: Sequence[Check] = ()

    @property
    def paired(self) -> bool:
        """Whether the runs' turns are partners, so that it makes sense to list them side by side."""
        return not self.sampled and all(difference.paired for difference in self.differences)

    @property
    def sampled(self) -> bool:
        return any(side.sampled for side in self.sides)

    @property
    def in_dollars(self) -> bool:
        return ranking.in_dollars(sum((side.totals for side in self.sides), Totals()))

    @cached_property
    def listed_rows(self) -> Sequence[Row]:
        """The rows for a reader. Turns without partners make one row, of each run's average turn."""
        if self.paired:
            return self.rows
        sides = self.sides
        return [Row("", "mean", [side.selection.turns for side in sides], [side.figures for side in sides])]

    def first_rows(self, limit: int) -> list[Row]:
        """At most `limit` listed rows, in order. Those with a failed or missing turn are chosen first."""
        rows = self.listed_rows
        chosen = sorted(range(len(rows)), key=lambda index: not rows[index].needs_a_look)[:limit]
        return [rows[index] for index in sorted(chosen)]

    @cached_property
    def notable_checks(self) -> list[Check]:
        """Those that some run did not always pass, the worst first."""
        found = [
            check
            for check in self.checks
            if any(result.outcome not in ("passes", None) for result in check.results)
        ]
        return sorted(found, key=lambda check: OUTCOMES.index(check.outcome))

    @cached_property
    def answers(self) -> list[Question]:
        """Questions with captured answers to read: those of notable checks, then others that differ."""
        notable = [check.question for check in self.notable_checks]
        differing = [question for question in self.questions if question.answers_differ]
        return list({one.place: one for one in (*notable, *differing) if one.has_text}.values())

    @property
    def scores(self) -> dict[str, list[Rate]]:
        """Each run's rate for each name of a pass-or-fail score, over the turns that have it."""
        names = sorted({name for side in self.sides for name in side.sums.scores})
        return {name: [side.sums.scores.get(name, Rate()) for side in self.sides] for name in names}

    @cached_property
    def passing(self) -> list[Side]:
        return verdicts.passing(self.sides, self.differences, self.checks)

    @property
    def cheapest_passing(self) -> Side | None:
        return verdicts.cheapest(self.passing)

    @property
    def verdict(self) -> str | None:
        """Which run to choose. None without checks, or with one run."""
        return verdicts.verdict(self.passing, self.differences) if self.checks and self.differences else None

    @cached_property
    def headlines(self) -> list[str]:
        """One for each difference, or one about a single run."""
        return [*map(headlines.of_difference, self.differences)] or [headlines.of_one_run(self.sides[0])]

    @property
    def headline(self) -> str:
        choice = [self.verdict] if self.verdict and len(self.sides) > 2 else []
        return " ".join([*self.headlines, *choice])

    @property
    def findings(self) -> list[Finding]:
        """Those of the last run."""
        return self.sides[-1].findings

    @property
    def notes(self) -> list[str]:
        """What a reader must know before trusting the figures. A note on every run is given once."""
        each = [side.sums.notes for side in self.sides]
        found = [note for note in each[0] if all(note in notes for notes in each)]
        for side, notes in zip(self.sides, each, strict=True):
            found += [f"{side.name}: {note}" for note in notes if note not in found]
            found += [f"{side.name}: {note}" for note in wording.pruned(side.selection.pruned_turns)]
        found += [
            f"{side.name}: The totals and causes cover all {side.figures.turns:,} turns. Findings and "
            f"charts of single turns come from a sample of {len(side.selection.turns):,}."
            for side in self.sides
            if side.sampled
        ]
        if any(side.divisor > 1 for side in self.sides):
            found.append("The runs were repeated unequally, so the change is that of an average repeat.")
        if not all(difference.paired for difference in self.differences):
            found.append("The runs do not follow one scenario, so their average turns are compared.")
        if self.checks and not self.sides[0].standing.checks:
            advice = "Save it again" if self.sides[0].selection.from_file else "Run it with the checks"
            found.append(f"{self.sides[0].name} has no checks, so none can go from pass to fail. {advice}.")
        return found


def compare(runs: Sequence[Selection]) -> Comparison:
    """A `LongRun` is compared by its sums, as service traffic."""
    if not any(isinstance(run, LongRun) for run in runs):  # the database's sums cannot be steadied
        runs = steadied(runs)
    sides = _sides(runs)
    if any(side.sampled for side in sides):
        return Comparison(sides, [], [Difference(sides[0], side, False, 0) for side in sides[1:]])
    rows, paired = align(runs), [follows_script(runs[0], run) for run in runs]
    scripted = any(is_scripted(runs[0], run) for run in runs)
    # One service run pairs only with itself, and its users' scores are no checks.
    asked = questions(rows) if all(paired) and (scripted or len(runs) > 1) else []
    repeats = [max(1, len(side.repeats)) for side in sides]
    made = checks(asked, repeats, scripted=scripted)
    sides = [replace(side, standing=standing(at, asked, made, repeats[at])) for at, side in enumerate(sides)]
    differences = [
        Difference(sides[0], sides[index], paired[index], _missing_turns(sides, index, rows) * paired[index])
        for index in range(1, len(sides))
    ]
    return Comparison(sides, rows, differences, asked, made)


def _sides(runs: Sequence[Selection]) -> list[Side]:
    repeats = [
        [run.sums.figures.totals] if isinstance(run, LongRun) else totals_by_repeat(run.turns) for run in runs
    ]
    unequal = len({len(totals) for totals in repeats}) > 1
    names = [run.name for run in runs]
    return [
        Side(
            run.name if names.count(run.name) == 1 else f"{run.name} ({chr(ord('A') + index % 26)})",
            run,
            run.sums if isinstance(run, LongRun) else RunSums.of(run.turns),
            totals,
            max(1, len(totals)) if unequal else 1,
        )
        for index, (run, totals) in enumerate(zip(runs, repeats, strict=True))
    ]


def _missing_turns(sides: Sequence[Side], index: int, rows: Sequence[Row]) -> int:
    return sum(
        max(0, len(row.turns[0]) * sides[index].divisor // sides[0].divisor - len(row.turns[index]))
        for row in rows
        if not row.is_extra
    )

"""A comparison's checks, scores and answers."""

from collections.abc import Sequence

from harness.reports.compare.checks import Check, Outcome, Rate
from harness.reports.compare.comparison import Comparison
from harness.reports.compare.difference import Side
from harness.reports.compare.questions import Attempt, Question
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Lead, Notes
from harness.reports.render.table import Cell, Table

_CHECKS_ON_A_SCREEN = 8
_ANSWERS_ON_A_SCREEN = 3
_SCORES_SHOWN = 12
_CHARACTERS_SHOWN = 400
_STYLES: dict[Outcome | None, str] = {
    "now fails": "red",
    "did not run": "red",
    "flaky": "yellow",
    "fails": "yellow",
    "now passes": "green",
}


def check_summary(comparison: Comparison) -> list[Block]:
    """How each run did, and which to choose. For service traffic, the rate of each score."""
    sides = comparison.sides
    if not comparison.checks:
        return [_scores_table(comparison)]
    headings = ("run", ">cost", ">checks passed", ">conversations passed", ">cost per passing one")
    table = Table(headings, title="Checks")
    for side in sides:
        standing = side.standing
        passed = _rate(standing.rate), _rate(standing.conversations)
        table.rows.append((side.name, side.cost, *passed, standing.cost_per_pass))
    return [table, *([Lead(comparison.verdict)] if comparison.verdict else [])]


def check_details(comparison: Comparison, *, limit: int | None) -> list[Block]:
    """The checks that did not always pass, and the answers side by side."""
    sides, checks, answers = comparison.sides, comparison.notable_checks, comparison.answers
    most_checks, most_answers = limit or _CHECKS_ON_A_SCREEN, limit or _ANSWERS_ON_A_SCREEN
    hidden = {"more check": len(checks) - most_checks, "more answer": len(answers) - most_answers}
    more = " and ".join(wording.plural(count, noun) for noun, count in hidden.items() if count > 0)
    notes = [f"--limit lists {more}."] if more else []
    if any(side.standing.lost for side in sides[1:]) and not answers:
        notes.append("With --capture-content on the runs, their answers are shown side by side.")
    return [
        _checks_table(sides, checks[:most_checks]),
        *(_answers_table(sides, question) for question in answers[:most_answers]),
        Notes(notes, "dim"),
    ]


def _rate(rate: Rate) -> Cell:
    return Cell(str(rate), "green" if rate.is_full else "yellow" if rate.total else "")


def _scores_table(comparison: Comparison) -> Table:
    names = (f">{side.name}" for side in comparison.sides)
    table = Table(("score", *names), title="Scored turns that passed")
    for name, rates in list(comparison.scores.items())[:_SCORES_SHOWN]:
        shares = (f"{one} ({wording.percent(one.passed / one.total)})" if one.total else "-" for one in rates)
        table.rows.append((name, *shares))
    return table


def _checks_table(sides: Sequence[Side], checks: Sequence[Check]) -> Table:
    table = Table(
        ("turn", "check", *(side.name for side in sides), ""), title="Checks that did not always pass"
    )
    for check in checks:
        results = [Cell(one.text, _STYLES.get(one.outcome, "")) for one in check.results]
        change = "" if check.outcome in ("passes", "fails", "did not run") else check.outcome
        table.rows.append(
            (check.question.place, check.name, *results, Cell(change, _STYLES.get(check.outcome, "")))
        )
    return table


def _answers_table(sides: Sequence[Side], question: Question) -> Table:
    """Two runs get a column each. More get a row each, since a column would be a few words wide."""
    title = f"{question.place}: {_cut(question.text, 80)}" if question.text else question.place
    names = [
        f"{side.name} (fails {', '.join(attempt.failed)})" if attempt and attempt.failed else side.name
        for side, attempt in zip(sides, question.answers, strict=True)
    ]
    answers = [_answer(attempt) for attempt in question.answers]
    if len(sides) > 2:
        return Table(("run", "answer"), list(zip(names, answers, strict=True)), title)
    return Table([f"answer of {name}" for name in names], [answers], title)


def _answer(attempt: Attempt | None) -> Cell:
    if attempt is None or attempt.answer is None:
        return Cell("(not captured)" if attempt else "(no such turn)", "dim")
    return Cell(_cut(attempt.answer, _CHARACTERS_SHOWN), "red" if attempt.failed else "")


def _cut(text: str, most: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= most else f"{line[:most]}…"

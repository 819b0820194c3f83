"""What the checks say about a comparison, in words."""

from collections.abc import Sequence

from harness.reports.compare.checks import Check, Standing
from harness.reports.compare.difference import Difference, Side
from harness.reports.render import wording


def counted(number: int, singular: str, plural: str) -> str:
    """Such as "1 check fails" and "2 checks fail"."""
    return f"{wording.plural(number, 'check')} {singular if number == 1 else plural}"


def named(checks: Sequence[Check]) -> str:
    """The turns of the checks, each with its checks' names."""
    names: dict[str, list[str]] = {}
    for check in checks:
        names.setdefault(check.question.place, []).append(check.name)
    places = [f"{place} ({', '.join(found)})" for place, found in names.items()]
    return "; ".join(places[:5]) + (f" and {len(places) - 5:,} more" if len(places) > 5 else "")


def losses(difference: Difference) -> list[str]:
    """A clause for each way in which the run does worse than the baseline. Any of them fails the gate."""
    standing, found = difference.after.standing, []
    if failing := standing.having("now fails"):
        found.append(counted(len(failing), "now fails", "now fail"))
    if unmade := standing.having("did not run"):
        found.append(f"{wording.plural(len(unmade), 'check')} that passed did not run")
    if standing.is_flakier:
        before, after = standing.flaky_rates
        found.append(f"its flaky checks pass less often ({after} against {before})")
    return found + [
        f"{name} passes less often ({after} against {before})"
        for name, before, after in difference.fallen_scores
    ]


def doubts(standing: Standing) -> list[str]:
    """A clause for each kind of failure that is no loss against the baseline."""
    failing, found = standing.having("fails"), []
    known = sum(check.results[0].ran for check in failing)
    if known:
        found.append(counted(known, "still fails", "still fail"))
    if others := len(failing) - known:
        found.append(counted(others, "fails", "fail"))
    if (flaky := standing.having("flaky")) and not standing.is_flakier:
        found.append(counted(len(flaky), "is flaky", "are flaky"))
    return found


def successes(standing: Standing) -> str:
    """A sentence for a run that has no losses and no doubts. Empty if it has no checks."""
    number, fixed = len(standing.checks), len(standing.having("now passes"))
    if number < 2:
        return "Its check now passes." if fixed else "Its check passes." if number else ""
    return f"All {number:,} checks pass" + (f", {fixed:,} more than before." if fixed else ".")


def passing(sides: Sequence[Side], differences: Sequence[Difference], checks: Sequence[Check]) -> list[Side]:
    """The runs that made every check, and passed it in every repeat."""
    broke = [False, *(bool(difference.broke) for difference in differences)]
    return [
        side
        for index, side in enumerate(sides)
        if side.standing.conversations.is_full
        and not broke[index]
        and all(check.results[index].rate.is_full for check in checks)
    ]


def cheapest(sides: Sequence[Side]) -> Side | None:
    """A cost with an unknown part is never the cheapest. Tokens decide between equal costs."""
    known = [side for side in sides if side.totals.complete]
    return min(known, key=lambda side: (side.known_cost, side.tokens), default=None)


def verdict(passed: Sequence[Side], differences: Sequence[Difference]) -> str:
    """Names the cheapest run that passes, or else the cheapest that is no worse than the baseline."""
    if passed:
        return _choice(passed, "passes every check")
    baseline, none = differences[0].before, "No run passes every check."
    no_worse = [one.after for one in differences if not (one.broke or losses(one))]
    if not (no_worse and baseline.standing.rate.passed):
        return none
    return f"{none} {_choice([baseline, *no_worse], f'passes those that {baseline.name} does')}"


def _choice(sides: Sequence[Side], quality: str) -> str:
    if len(sides) == 1:
        return f"Only {sides[0].name} {quality}."
    unknown = wording.some([side.name for side in sides if not side.totals.complete])
    if not (best := cheapest(sides)):
        return f"Each of {unknown} {quality}, but their costs are not fully known."
    level = [side for side in sides if side.totals.complete and side.known_cost == best.known_cost]
    tied = [side.name for side in level if side.tokens == best.tokens and side is not best]
    how = f", level with {wording.some(tied)}" if tied else ", by its tokens" if len(level) > 1 else ""
    choice = f"{best.name} is the cheapest run that {quality}{how}."
    return f"{choice} That leaves out {unknown}, whose cost is not fully known." if unknown else choice

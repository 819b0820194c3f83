"""For CI: a run may cost only so much more than its baseline, and must pass the checks that it passed."""

import re
from dataclasses import dataclass
from decimal import Decimal

from harness._numbers import parse_amount, parse_percent
from harness.errors import HarnessError
from harness.reports.compare import verdicts
from harness.reports.compare.comparison import Comparison
from harness.reports.compare.difference import Difference, Side
from harness.reports.render import wording


@dataclass(frozen=True)
class Gate:
    limit: Decimal
    relative: bool
    on_tokens: bool
    per_turn: bool = False  # a run with more turns than its baseline may cost more in proportion

    @classmethod
    def parse(cls, text: str, *, per_turn: bool = False) -> "Gate":
        number, on_tokens = re.subn(r"[\s-]*tokens?$", "", text.strip().lower())
        share = parse_percent(number)
        limit = parse_amount(number) if share is None else share
        if limit is None:
            raise HarnessError(f"--fail-above is {text!r}. Give 10%, 0.05 (dollars), 500tokens or 10%tokens.")
        return cls(limit, share is not None, bool(on_tokens), per_turn)

    def failures(self, comparison: Comparison) -> list[str]:
        """Why the gate fails. With one run, the limit is on its total."""
        sides = comparison.sides
        if self.relative and len(sides) == 1:
            raise HarnessError("A percentage needs a baseline. Name it first: harness compare BASELINE RUN.")
        found = [
            f"{side.name} cannot be checked. {wording.missing(side.totals)}"
            for side in sides
            if not self._knows(side)
        ]
        found += [f"{difference.broke}." for difference in comparison.differences if difference.broke]
        if len(sides) == 1 and (failed := sides[0].figures.failed_turns):
            found.append(f"{wording.plural(failed, 'turn')} of {sides[0].name} ended without an answer.")
        found += _check_failures(comparison)
        if len(sides) == 1:
            return found + self._excess(sides[0], self.limit)
        for difference in comparison.differences:
            if self._knows(difference.before):
                is_busier = difference.growth > 1 and not self.per_turn
                hint = " It has more turns, which --per-turn allows for." * is_busier
                found += [one + hint for one in self._excess(difference.after, self._allowed(difference))]
        return found

    def is_blind(self, comparison: Comparison) -> bool:
        """A free model passes every gate on cost."""
        return not self.on_tokens and not any(side.known_cost for side in comparison.sides)

    def _knows(self, side: Side) -> bool:
        return not side.totals.calls_without_usage if self.on_tokens else side.totals.complete

    def _spent(self, side: Side) -> Decimal:
        return Decimal(side.tokens) if self.on_tokens else side.known_cost

    def _allowed(self, difference: Difference) -> Decimal:
        baseline = Decimal(difference.expected_tokens) if self.on_tokens else difference.expected_cost
        if not self.per_turn:
            baseline = min(baseline, self._spent(difference.before))
        return baseline + (baseline * self.limit if self.relative else self.limit)

    def _excess(self, side: Side, allowed: Decimal) -> list[str]:
        spent = self._spent(side)
        amount = ("" if self._knows(side) else "≥") + self._show(spent)
        return [f"{side.name} is at {amount}, above {self._show(allowed)}."] if spent > allowed else []

    def _show(self, amount: Decimal) -> str:
        return f"{int(amount):,} tokens" if self.on_tokens else wording.money(amount)


def caveats(comparison: Comparison) -> list[str]:
    """The failed checks that a gate lets through."""
    return [
        f"In {side.name}, {' and '.join(doubts)}: {verdicts.named(side.standing.having('fails', 'flaky'))}."
        for side in comparison.sides[1:]
        if (doubts := verdicts.doubts(side.standing))
    ]


def _check_failures(comparison: Comparison) -> list[str]:
    """A run by itself must pass every check. Against a baseline, it must lose none."""
    if not comparison.differences:
        (side,) = comparison.sides
        failed = side.standing.having("fails", "flaky")
        count = verdicts.counted(len(failed), "fails", "fail")
        return [f"In {side.name}, {count}: {verdicts.named(failed)}."] if failed else []
    found = []
    for difference in comparison.differences:
        if losses := verdicts.losses(difference):
            standing = difference.after.standing
            where = verdicts.named(standing.lost + standing.having("flaky") * standing.is_flakier)
            found.append(f"In {difference.after.name}, {' and '.join(losses)}{where and f': {where}'}.")
    return found

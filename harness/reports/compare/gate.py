"""The gate for CI, and the baseline file that it compares a run with."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path

import msgspec

from harness._files import read_text
from harness._numbers import parse_amount, parse_percent
from harness.cost.repricing import rewritten
from harness.errors import HarnessError
from harness.records import Run, Turn
from harness.reports.compare import verdicts
from harness.reports.compare.comparison import Comparison
from harness.reports.compare.difference import Difference, Side
from harness.reports.figures import OPENING, REPEAT, SCENARIO
from harness.reports.money import Money, joined, say
from harness.reports.render import wording
from harness.reports.selection import Selection

BASELINE_FORMAT = 1


@dataclass(frozen=True)
class Gate:
    """A limit on how much more a run may cost than its baseline, whose work it must still do."""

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
        found: list[str] = [
            say("{} cannot be checked. {}", side.name, wording.missing(side.totals))
            for side in sides
            if not self._knows(side)
        ]
        found += [f"{difference.broke}." for difference in comparison.differences if difference.broke]
        if len(sides) == 1 and (failed := sides[0].figures.failed_turns + sides[0].blank_turns):
            found.append(f"{wording.plural(failed, 'turn')} of {sides[0].name} ended without an answer.")
        found += _check_failures(comparison)
        limits = [
            (one.after, self._allowed(one), one.growth)
            for one in comparison.differences
            if self._knows(one.before)
        ]
        for side, allowed, growth in [(sides[0], self.limit, 1)] if len(sides) == 1 else limits:
            if self._spent(side) > allowed:
                spent = self._amount(self._spent(side), complete=self._knows(side))
                cold = " from a cold cache" if comparison.is_cold and not self.on_tokens else ""
                excess = say("{} is at {}{}, above {}.", side.name, spent, cold, self._amount(allowed))
                hint = (
                    "It has more turns, which --per-turn allows for."
                    if growth > 1 and not self.per_turn
                    else ""
                )
                found.append(joined([excess, hint]))
        return found

    def is_blind(self, comparison: Comparison) -> bool:
        """Whether it is a gate on cost and nothing cost money, so that any run would pass."""
        return not self.on_tokens and not any(side.cost.known for side in comparison.sides)

    def _knows(self, side: Side) -> bool:
        return not side.totals.calls_without_usage if self.on_tokens else side.totals.complete

    def _spent(self, side: Side) -> Decimal:
        return Decimal(side.tokens) if self.on_tokens else side.cost.known

    def _allowed(self, difference: Difference) -> Decimal:
        baseline = Decimal(difference.expected_tokens) if self.on_tokens else difference.expected_cost
        if not self.per_turn:
            baseline = min(baseline, self._spent(difference.before))
        return baseline + (baseline * self.limit if self.relative else self.limit)

    def _amount(self, amount: Decimal, *, complete: bool = True) -> Money | str:
        return (
            f"{'' if complete else '≥'}{int(amount):,} tokens" if self.on_tokens else Money(amount, complete)
        )


def caveats(comparison: Comparison) -> list[str]:
    """The failed checks that a gate lets through."""
    return [
        f"In {side.name}, {' and '.join(doubts)}: {verdicts.named(side.standing.having('fails', 'flaky'))}."
        for side in comparison.sides[1:]
        if (doubts := verdicts.doubts(side.standing))
    ]


def _check_failures(comparison: Comparison) -> list[str]:
    """The failures by checks. A run by itself must pass them all, and against a baseline lose none."""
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


class _BaselineFormat(msgspec.Struct):
    harness_baseline: int


class _Baseline(_BaselineFormat):
    run: Run
    turns: list[Turn]


def baseline_text(selection: Selection) -> str:
    """The run as a file that is fit to commit: it has no text, user or tags but those of its scenario."""
    if selection.summary.totals.lost_lines or selection.pruned_turns:
        raise HarnessError(
            "A baseline needs all the turns of its run, and some are pruned or lost. Run it again."
        )

    def anonymous(turn: Turn) -> Turn:
        kept = {key: value for key, value in turn.attributes.items() if key in (SCENARIO, REPEAT, OPENING)}
        return replace(turn, user=None, attributes=kept, explanations={})

    turns = [
        rewritten(
            turn,
            on_turn=anonymous,
            on_call=lambda call: replace(call, content={}, request_id=None, response_id=None, server=None),
            on_tool=lambda tool: replace(tool, content={}),
        )
        for turn in selection.turns
    ]
    baseline = _Baseline(BASELINE_FORMAT, selection.run, turns)
    return msgspec.json.format(msgspec.json.encode(baseline), indent=1).decode() + "\n"


def read_baseline(path: Path) -> Selection:
    text = read_text(path, max_megabytes=100)
    try:
        if (version := msgspec.json.decode(text, type=_BaselineFormat).harness_baseline) > BASELINE_FORMAT:
            raise HarnessError(f"{path} has format {version}, from a newer harness. Upgrade the harness.")
        baseline = msgspec.json.decode(text, type=_Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HarnessError(
            f"{path} is not a baseline ({error}). Write one with `harness compare RUN --save-baseline FILE`."
        ) from None
    return Selection(replace(baseline.run, label=path.name), baseline.turns, from_file=True)

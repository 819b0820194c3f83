"""One run against a baseline. Where part of a cost is unknown, so is the change, and tokens are compared."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

from harness.records import ModelCall, Totals
from harness.reports.causes import Cause, causes, traffic_causes
from harness.reports.compare.checks import Rate, Standing
from harness.reports.compare.noise import is_noise, welch_p_value
from harness.reports.compare.rows import Mean
from harness.reports.compare.run_sums import LongRun, RunSums
from harness.reports.figures import Figures, calls_of
from harness.reports.ranking import cost_order, in_dollars
from harness.reports.render import wording
from harness.reports.savings.findings import Finding, findings
from harness.reports.savings.misses import MissSum
from harness.reports.selection import Selection
from harness.reports.sources import PLACES


@dataclass(frozen=True)
class Side:
    name: str
    selection: Selection
    sums: RunSums
    repeats: Sequence[Totals]
    divisor: int  # 1, unless the runs were repeated unequally
    standing: Standing = field(default_factory=Standing)

    @property
    def figures(self) -> Figures:
        return self.sums.figures

    @property
    def sampled(self) -> bool:
        """If so, `selection.turns`, `calls` and `findings` are a sample's. All else is the whole run's."""
        return isinstance(self.selection, LongRun)

    @cached_property
    def calls(self) -> list[ModelCall]:
        return list(calls_of(self.selection.turns))

    @property
    def findings(self) -> list[Finding]:
        run = self.selection
        return findings(run.turns, used_elsewhere=run.used_tools if isinstance(run, LongRun) else ())

    @property
    def totals(self) -> Totals:
        return self.figures.totals

    @property
    def cost(self) -> str:
        return wording.cost(self.totals, self.divisor)

    @property
    def known_cost(self) -> Decimal:
        return round(self.totals.known_cost / self.divisor, 18)

    @property
    def input_tokens(self) -> int:
        return round(self.totals.known_usage.input_tokens / self.divisor)

    @property
    def output_tokens(self) -> int:
        return round(self.totals.known_usage.output_tokens / self.divisor)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def average_repeat(self) -> Mean:
        return Mean(self.figures, max(1, len(self.repeats)))

    @property
    def spread(self) -> tuple[Totals, Totals]:
        """The cheapest and the costliest repeat."""
        return min(self.repeats, key=cost_order), max(self.repeats, key=cost_order)


@dataclass(frozen=True)
class Difference:
    before: Side
    after: Side
    paired: bool  # False: separate traffic, which is judged by its average turn
    missing_turns: int  # the baseline has them, and this run does not

    @property
    def complete(self) -> bool:
        return self.before.totals.complete and self.after.totals.complete

    @cached_property
    def cost_usd(self) -> Decimal | None:
        """The change in cost. Calls of unknown cost make it unknown, unless both runs have the same ones."""
        before, after = self.before, self.after
        if before.totals.cost_usd is None or after.totals.cost_usd is None:
            return None
        alike = (
            self.growth == 1
            and not (before.sampled or after.sampled)
            and _unknown_calls(before, after.divisor) == _unknown_calls(after, before.divisor)
        )
        return after.known_cost - before.known_cost if self.complete or alike else None

    @property
    def input_tokens(self) -> int | None:
        return self.after.input_tokens - self.before.input_tokens if self.has_tokens else None

    @property
    def output_tokens(self) -> int | None:
        return self.after.output_tokens - self.before.output_tokens if self.has_tokens else None

    @property
    def has_tokens(self) -> bool:
        return self.before.totals.usage is not None and self.after.totals.usage is not None

    @property
    def growth(self) -> Decimal:
        """What to multiply the baseline by, so that it has as many turns as the other run."""
        return Decimal(1) if self.paired else Decimal(self.after.figures.turns) / self.before.figures.turns

    @property
    def expected_cost(self) -> Decimal:
        """The baseline's known cost, for as many turns as the other run has."""
        return self.before.known_cost + round(self.before.known_cost * (self.growth - 1), PLACES)

    @property
    def expected_tokens(self) -> int:
        return round(self.before.tokens * self.growth)

    @cached_property
    def causes(self) -> list[Cause]:
        """They add up to `cost_usd`. There are none if that is unknown."""
        if self.cost_usd is None:
            return []
        old, new = (
            replace(one.sums.bill, scale=1 / Decimal(one.divisor)) for one in (self.before, self.after)
        )
        if self.growth == 1:
            return causes(old, new, self.cost_usd)
        return traffic_causes(old, new, self.before.figures.turns, self.after.figures.turns)

    @cached_property
    def token_causes(self) -> dict[str, int]:
        """The change in reported tokens by source, whether priced or not, the largest first."""
        if not self.has_tokens:
            return {}
        before, after = self.before, self.after
        old, new = before.sums.tokens, after.sums.tokens
        found = {"volume": self.expected_tokens - before.tokens} | {
            name: round(Decimal(new[name]) / after.divisor - old[name] * self.growth / before.divisor)
            for name in {**old, **new}
        }
        return {
            name: found[name] for name in sorted(found, key=lambda name: -abs(found[name])) if found[name]
        }

    @cached_property
    def cache_misses(self) -> list[MissSum]:
        """The change in each reason for a miss, for as many turns and repeats. The largest is first.

        They explain the `caching` cause, and need not add up to it.
        """
        before, after = self.before, self.after
        scales = (before, -self.growth / before.divisor), (after, Decimal(1) / after.divisor)
        terms: defaultdict[str, list[tuple[MissSum, Decimal]]] = defaultdict(list)
        for side, scale in scales:
            for miss in side.sums.cache_misses:
                terms[miss.reason].append((miss, scale))
        changes = [one for one in map(_scaled_sum, terms.values()) if one.tokens or one.known_cost]
        return sorted(changes, key=lambda one: (-abs(one.known_cost), -abs(one.tokens)))

    @property
    def cache_reasons(self) -> list[Cause]:
        """The same changes, to be drawn as causes are."""
        return [Cause(one.reason, one.known_cost, one.tokens) for one in self.cache_misses]

    @cached_property
    def fallen_scores(self) -> list[tuple[str, Rate, Rate]]:
        """Where no checks pair up: each pass-or-fail score whose rate fell by more than chance explains."""
        if self.before.standing.checks or self.after.standing.checks:
            return []
        old, new = self.before.sums.scores, self.after.sums.scores
        return [
            (name, old[name], new[name]) for name in old if name in new and new[name].fell_from(old[name])
        ]

    @cached_property
    def p_value(self) -> float | None:
        """Welch's test on the repeats' costs, or on their tokens where the runs are free or lack a price."""
        both = self.before.totals + self.after.totals
        if both.calls_without_usage:
            return None
        first, second = (
            [one.known_cost if in_dollars(both) else Decimal(one.known_tokens) for one in side.repeats]
            for side in (self.before, self.after)
        )
        return welch_p_value(first, second)

    @property
    def within_noise(self) -> bool | None:
        return is_noise(self.p_value)

    @property
    def broke(self) -> str | None:
        """Why this run may only look cheap."""
        before, after, reasons = self.before, self.after, []
        failed = after.figures.failed_turns
        sizes = [side.divisor if self.paired else side.figures.turns for side in (before, after)]
        if failed * sizes[0] > before.figures.failed_turns * sizes[1]:
            reasons.append(f"{wording.plural(failed, 'turn')} of {after.name} ended without an answer")
        if self.missing_turns:
            missing = wording.plural(self.missing_turns, "turn")
            reasons.append(f"{after.name} lacks {missing} that {before.name} has")
        return " and ".join(reasons) or None


def _scaled_sum(terms: Sequence[tuple[MissSum, Decimal]]) -> MissSum:
    return replace(
        terms[-1][0],
        calls=round(sum(miss.calls * scale for miss, scale in terms)),
        tokens=round(sum(miss.tokens * scale for miss, scale in terms)),
        known_cost=round(sum((miss.known_cost * scale for miss, scale in terms), Decimal(0)), PLACES),
        complete=all(miss.complete for miss, _ in terms),
    )


def _unknown_calls(side: Side, times: int) -> Counter[object]:
    unknown = [call for call in side.calls if call.usage is None or call.cost_usd is None]
    return Counter(
        (call.provider, call.billed_model, call.service_tier, call.variants, call.usage, call.charges)
        for call in unknown * times
    )

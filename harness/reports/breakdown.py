"""Where some turns' money went, and what to do about it. The turns may be too many to load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from harness.records import Turn
from harness.reports import ranking, sources
from harness.reports.figures import Figures, ToolUse, calls_of, tool_use, versions
from harness.reports.overview import Overview
from harness.reports.render import wording
from harness.reports.savings import misses as cache
from harness.reports.savings.findings import Finding, findings
from harness.reports.show import steps


@dataclass(frozen=True, kw_only=True)
class Breakdown:
    """Everything holds for all the turns, except the findings if there is a `sample_note`."""

    figures: Figures
    shares: Sequence[sources.Share]
    tools: Mapping[str, ToolUse]
    findings: Sequence[Finding]
    misses: Sequence[cache.MissSum]
    sample_note: str = ""
    bill: Sequence[steps.Item] = ()
    versions: Sequence[str] = ()

    @classmethod
    def of_turns(cls, turns: Sequence[Turn]) -> "Breakdown":
        calls = list(calls_of(turns))
        return cls(
            figures=Figures.of(turns),
            shares=sources.shares(calls),
            tools=tool_use(turns),
            findings=findings(turns),
            misses=cache.misses(turns),
            versions=wording.versions(versions(turns)),
        )

    @classmethod
    def of_overview(cls, overview: Overview) -> "Breakdown":
        return cls(
            figures=overview.figures,
            shares=_shares(overview),
            tools=overview.tools,
            findings=overview.findings,
            misses=overview.misses,
            sample_note=overview.sample_note,
        )


def _shares(overview: Overview) -> list[sources.Share]:
    """The sums do not say which sources have an unknown part, so then every one is a lower bound."""
    totals = overview.figures.totals
    usage = totals.known_usage
    tokens = {name: count for name, (count, _) in overview.sources.items()}
    tokens |= {"output": usage.output_tokens - usage.reasoning_tokens, "reasoning": usage.reasoning_tokens}

    def share(name: str, cost: Decimal) -> float | None:
        if ranking.in_dollars(totals):
            return float(cost / totals.known_cost)
        return tokens[name] / totals.known_tokens if tokens[name] else None

    found = [
        sources.Share(name, tokens[name] or None, cost, totals.complete, share(name, cost))
        for name, (_, cost) in overview.sources.items()
    ]
    return sorted(found, key=lambda one: -(one.share or 0))

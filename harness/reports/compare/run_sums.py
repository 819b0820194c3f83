"""What a comparison needs to know of a whole run, from its turns or from the database."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.ledger import Ledger, Query, RunSummary
from harness.records import Turn
from harness.reports.causes import Bill
from harness.reports.compare.checks import Rate
from harness.reports.figures import Figures, calls_of
from harness.reports.overview import overview
from harness.reports.render import wording
from harness.reports.savings import misses as cache
from harness.reports.selection import Selection
from harness.reports.sources import tokens_by_source


@dataclass(frozen=True, kw_only=True)
class RunSums:
    figures: Figures
    bill: Bill
    tokens: Counter[str]  # by source, priced or not
    scores: Mapping[str, Rate]  # the pass-or-fail ones
    cache_misses: Sequence[cache.MissSum]
    notes: Sequence[str]

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "RunSums":
        calls = list(calls_of(turns))
        scores: defaultdict[str, Rate] = defaultdict(Rate)
        for name, value in (score for turn in turns for score in turn.scores.items()):
            if isinstance(value, bool):
                scores[name] += Rate(int(value), 1)
        return cls(
            figures=Figures.of(turns),
            bill=Bill.of(calls),
            tokens=tokens_by_source(calls),
            scores=dict(scores),
            cache_misses=cache.misses(turns),
            notes=wording.notes(turns),
        )


@dataclass(frozen=True, kw_only=True)
class LongRun(Selection):
    """A run that is too long to load. `turns` is a sample, and `sums` covers all of it."""

    sums: RunSums
    used_tools: Sequence[str]


def long_run(ledger: Ledger, summary: RunSummary, query: Query) -> LongRun:
    found = overview(ledger, summary, query, latest=0)
    scores, sample = ledger.scores(replace(query, whole_turns=True)).get((), {}), found.sample.turns
    sums = RunSums(
        figures=found.figures,
        bill=Bill.of_sources(found.by_source, found.figures.totals.known_cost),
        tokens=+Counter({one.key["source"]: one.totals.known_tokens for one in found.by_source}),
        scores={
            name: Rate(round(one.mean * one.turns), one.turns)
            for name, one in scores.items()
            if one.is_verdict
        },
        cache_misses=found.misses,
        notes=[*found.notes, *wording.unpriced(calls_of(sample))],
    )
    return LongRun(summary.run, sample, summary.pruned_turns, sums=sums, used_tools=list(found.tools))

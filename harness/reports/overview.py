"""A run that is too long to load: the database adds up all of it, and a sample stands in for the rest."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal

from harness.ledger import Group as SpendGroup
from harness.ledger import Ledger, Query, RunSummary
from harness.records import Turn
from harness.reports.figures import Figures, ToolUse
from harness.reports.ranking import costliest_first
from harness.reports.render import wording
from harness.reports.savings.findings import Finding, findings
from harness.reports.savings.misses import MissSum, stored_misses
from harness.reports.selecting import Group, GroupBy
from harness.reports.selection import Selection

LOADED_WHOLE = 3000  # turns
SAMPLE = 1500
_GROUPS = 1000


@dataclass(frozen=True, kw_only=True)
class Overview:
    figures: Figures
    tools: Mapping[str, ToolUse]
    by_source: Sequence[SpendGroup]
    misses: Sequence[MissSum]
    sample: Selection
    latest: Sequence[Turn]
    notes: Sequence[str]

    @property
    def sources(self) -> dict[str, tuple[int, Decimal]]:
        """The input tokens and the cost of each, with the most tokens first."""
        found = {
            one.key["source"]: (one.totals.known_usage.input_tokens, one.totals.known_cost)
            for one in self.by_source
        }
        return dict(sorted(found.items(), key=lambda item: (-item[1][0], item[0])))

    @property
    def sample_note(self) -> str:
        return (
            f"from a sample of {len(self.sample.turns):,} of the {self.figures.turns:,} turns, "
            "in whole conversations"
        )

    @property
    def findings(self) -> list[Finding]:
        """Their counts and savings are the sample's. A tool is called unused only if no turn used it."""
        return findings(self.sample.turns, used_elsewhere=self.tools)


def overview(ledger: Ledger, summary: RunSummary, query: Query, latest: int) -> Overview:
    with ThreadPoolExecutor(1) as pool:  # the database works without the GIL
        adding_sources = pool.submit(ledger.spend, replace(query, whole_turns=True), ["source"])
        figures, uses = Figures(**vars(ledger.activity(query))), ledger.tools(query)
        sample = [turn for _, turn in ledger.sample(query, SAMPLE)]
        by_source = adding_sources.result()
    sent = {one.key["source"]: one.totals.known_usage.input_tokens for one in by_source}
    tools = {
        name: ToolUse(use.statuses, use.seconds, sent.get(f"tool:{name}", 0)) for name, use in uses.items()
    }
    newest = ledger.list_turns(query, limit=latest)
    gap = wording.missing(figures.totals)
    return Overview(
        figures=figures,
        tools=tools,
        by_source=by_source,
        misses=stored_misses(ledger, query),
        sample=Selection(summary.run, sample, summary.pruned_turns),
        latest=[turn for _, turn in ledger.read(row.seq for row in reversed(newest))],
        notes=[
            *wording.marks(figures.modes, summary.priced_as if "what_if" in figures.modes else ()),
            *([gap] if gap else []),
        ],
    )


def groups(ledger: Ledger, query: Query, by: GroupBy) -> list[Group]:
    """As `selecting.group` would give them, up to a thousand."""
    found = ledger.spend(replace(query, whole_turns=True), [by], _GROUPS)
    named = [Group(one.key[by] or "(none)", one.turns, one.totals) for one in found]
    return (
        sorted(named, key=lambda one: one.name)
        if by == "day"
        else costliest_first(named, lambda one: one.totals)
    )

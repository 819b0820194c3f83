"""The report on a run that is too long to load."""

from dataclasses import replace

from harness._text import decimal_text
from harness.reports import documents
from harness.reports.documents import Document
from harness.reports.figures import versions
from harness.reports.overview import Overview
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Drawing, Findings, Notes
from harness.reports.render.drawings import waterfall
from harness.reports.render.table import Table
from harness.reports.savings.tables import misses_table
from harness.reports.show import tables as runs

_SEEN_LIVE = "These are the misses that each process saw by itself. --all also finds those between processes."


def heading(overview: Overview) -> list[Block]:
    return [runs.run_lead(overview.sample.run, overview.figures), Notes(_notes(overview))]


def details(overview: Overview, width: int | None) -> list[Block]:
    count, complete = overview.figures.turns, overview.figures.totals.complete
    drawn = list(enumerate(overview.latest, start=count - len(overview.latest) + 1))
    note = f"This draws the last {len(drawn):,} of {count:,} turns; `harness turns` finds others."
    sources = Table(("source", ">input tokens", ">cost"), title="All turns (input sources are estimates)")
    for name, (tokens, cost) in overview.sources.items():
        sources.rows.append(
            (name, f"{tokens:,}" if tokens else "", wording.at_least(cost, complete=complete))
        )
    drawings: list[Block] = [Drawing(waterfall(drawn, width)), Notes([note], "dim")] if width else []
    return [
        *drawings,
        sources,
        runs.tools_table(overview.tools),
        misses_table(overview.misses),
        Notes([_SEEN_LIVE] * bool(overview.misses), "dim"),
        Findings(f"Findings, {overview.sample_note} (--all reads them all)", overview.findings),
    ]


def document(overview: Overview) -> Document:
    """The keys of `documents.run`. `turns` has the latest, and `findings` and `versions` are the sample's."""
    latest = documents.run(replace(overview.sample, turns=overview.latest))
    return latest | {
        **documents.spend(overview.figures.totals),
        "turn_count": overview.figures.turns,
        "notes": [*_notes(overview), f"The findings are {overview.sample_note}.", wording.ESTIMATE_NOTE],
        "input_sources": {name: tokens for name, (tokens, _) in overview.sources.items() if tokens},
        "cost_by_source": {name: decimal_text(cost) for name, (_, cost) in overview.sources.items()},
        "versions": versions(overview.sample.turns),
        "tools": documents.tools(overview.tools),
        "cache_misses": [one.document() for one in overview.misses],
        "findings": [documents.finding(one) for one in overview.findings],
    }


def _notes(overview: Overview) -> list[str]:
    return [*overview.notes, *wording.pruned(overview.sample.pruned_turns)]

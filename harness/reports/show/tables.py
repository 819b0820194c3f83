"""Reports on one run, and on the list of runs."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, takewhile

from harness.ledger import RunSummary
from harness.records import Cycle, Run, Turn
from harness.reports.figures import Figures, ToolUse, calls_of, is_fine, tool_use, versions
from harness.reports.render import cells, wording
from harness.reports.render.blocks import Block, Drawing, Findings, Lead, Notes, Verbatim
from harness.reports.render.drawings import source_bars, waterfall
from harness.reports.render.table import Cell, Row, Table
from harness.reports.savings import misses as cache
from harness.reports.savings.findings import findings
from harness.reports.savings.tables import misses_table
from harness.reports.selecting import Group
from harness.reports.selection import Selection
from harness.reports.show.billing import notable_items
from harness.reports.show.steps import cycles_in_order, step_tree
from harness.reports.show.transcript import transcript

_LINES_OF_DRAWINGS = 36  # with the heading, tools and findings, about a screen


def runs_table(summaries: Sequence[RunSummary]) -> Table:
    table = Table(("run", "label", "started", "model", ">turns", *cells.SPEND_HEADINGS, "note"))
    for summary in summaries:
        run = summary.run
        marks = {
            "replay": "replay" in summary.modes,
            "what-if": summary.priced_as,
            "pruned": summary.pruned_turns,
        }
        failed = sum(count for reason, count in summary.stop_reasons.items() if not is_fine(reason))
        note = ", ".join(
            [*(mark for mark, holds in marks.items() if holds), *[f"{failed:,} failed"] * bool(failed)]
        )
        who = (run.id[:8], run.label or "", wording.moment(run.started_ns), ", ".join(summary.models))
        table.rows.append((*who, f"{summary.turns:,}", *cells.spend(summary.totals), Cell(note, "yellow")))
    return table


def cycles_table(turns: Sequence[Turn]) -> Table:
    table = Table((">turn", "cycle", *cells.SPEND_HEADINGS, ">time", "stop reason"))
    for number, turn in enumerate(turns, start=1):
        parts: list[tuple[str, Cycle | Turn]] = [
            *((str(cycle.number), cycle) for cycle in turn.cycles),
            *((node.node or node.agent, node) for node in turn.nodes),
        ]
        for name, part in parts:
            ending = (wording.duration(part.seconds), part.stop_reason or "")
            table.rows.append((str(number), name, *cells.spend(part.totals), *ending))
        if len(turns) > 1 or len(parts) != 1 or turn.stop_reason != parts[0][1].stop_reason:
            table.rows.append(_total_row(str(number), "all", Figures.of([turn])))
    if len(turns) > 1:
        table.rows.append(_total_row("all", "all", Figures.of(turns)))
    return table


def _total_row(turn: str, cycle: str, figures: Figures) -> list[Cell]:
    time, ended = (
        Cell(wording.duration(figures.seconds), "bold"),
        cells.stop_reasons(figures.stop_reasons, "bold"),
    )
    return [Cell(turn, "bold"), Cell(cycle, "bold"), *cells.spend(figures.totals, "bold"), time, ended]


def groups_table(by: str, groups: Sequence[Group], title: str = "") -> Table:
    rows: list[Row] = [(group.name, f"{group.turns:,}", *cells.spend(group.totals)) for group in groups]
    return Table((by, ">turns", *cells.SPEND_HEADINGS), rows, title)


def tools_table(uses: Mapping[str, ToolUse]) -> Table:
    table = Table(("tool", ">calls", ">successes", ">errors", ">time", ">input tokens"))
    for name, use in uses.items():
        errors = Cell(f"{use.statuses['error']:,}", "red" if use.statuses["error"] else "")
        counts = (f"{use.calls:,}", f"{use.statuses['success']:,}", errors)
        table.rows.append((name, *counts, wording.duration(use.seconds), f"{use.input_tokens:,}"))
    return table


def run_lead(run: Run, figures: Figures) -> Lead:
    usage = figures.totals.usage
    tokens = (
        f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out" if usage else "tokens unknown"
    )
    name = f"{run.label} ({run.id[:8]})" if run.label else run.id[:8]
    lead = f"Run {name}, {wording.moment(run.started_ns)}: {wording.plural(figures.turns, 'turn')}, {tokens}"
    return Lead(f"{lead}, cost {wording.cost(figures.totals)}")


def run_heading(selection: Selection) -> list[Block]:
    notes = [*wording.notes(selection.turns), *wording.pruned(selection.pruned_turns)]
    return [
        run_lead(selection.run, Figures.of(selection.turns)),
        Notes(notes),
        Notes(wording.versions(versions(selection.turns)), "dim"),
    ]


def run_details(turns: Sequence[Turn], *, limit: int | None, width: int | None) -> list[Block]:
    """Draws the last `limit` turns, or those that fit a screen, if there is a `width` to draw in.

    The tables and findings cover all the turns.
    """
    limit = limit or _turns_on_a_screen(turns)
    drawn = list(enumerate(turns, start=1))[-limit:]
    blocks: list[Block] = [] if width else [cycles_table(turns)]
    if width:
        blocks = [Drawing(waterfall(drawn, width))]
        if any(call.input_sources for _, turn in drawn for call in turn.calls()):
            blocks.append(Drawing(source_bars(drawn, width)))
        if len(drawn) < len(turns):
            blocks.append(
                Notes(
                    [f"This draws the last {limit:,} of {len(turns):,} turns; --limit draws more."],
                    "dim",
                )
            )
    blocks += [bill_table(turns), tools_table(tool_use(turns))]
    blocks += [misses_table(cache.misses(turns)), Notes(cache.notes(turns), "dim")]
    return [*blocks, Findings("Findings", findings(turns))]


def _turns_on_a_screen(turns: Sequence[Turn]) -> int:
    heights = accumulate(len(step_tree(turn)) + len(cycles_in_order(turn)) for turn in reversed(turns))
    return max(1, len(list(takewhile(lambda height: height <= _LINES_OF_DRAWINGS, heights))))


def bill_table(turns: Sequence[Turn]) -> Table:
    table = Table(("model", "item", ">quantity", ">per million", ">cost"), title="The bill")
    model = None
    for item in notable_items(list(calls_of(turns))):
        figures = (f"{item.quantity:,}", item.rate_text, wording.money(item.cost_usd))
        table.rows.append(("" if item.model == model else item.model, item.name, *figures))
        model = item.model
    return table


def transcript_blocks(turn: Turn) -> list[Block]:
    """The text that was captured in a turn, or a note on how to capture it."""
    blocks: list[Block] = [
        Verbatim(
            passage.title if passage.key in ("system", "input") else f"{passage.title} · {name}", passage.text
        )
        for name, passage in transcript(turn)
    ]
    return blocks or [Notes(["This turn has no captured text. HARNESS_CAPTURE_CONTENT=true records it."])]


def turn_rows(selection: Selection) -> list[dict[str, object]]:
    return [
        {
            "run": selection.name,
            "turn": number,
            "started": wording.moment(turn.start_ns),
            **{name: getattr(turn, name) for name in ("conversation", "user", "agent", "model", "mode")},
            **cells.spend_columns(turn.totals),
            "seconds": turn.seconds,
            "cycles": len(turn.cycles),
            "stop_reason": turn.stop_reason,
            "trace_id": turn.trace_id,
            **cells.billing_columns([turn]),
        }
        for number, turn in enumerate(selection.turns, start=1)
    ]


def group_rows(selection: Selection, by: str, groups: Sequence[Group]) -> list[dict[str, object]]:
    modes = " ".join(sorted({turn.mode for turn in selection.turns}))
    return [
        {
            "run": selection.name,
            by: group.name,
            "turns": group.turns,
            **cells.spend_columns(group.totals),
            "mode": modes,
            "reasoning_tokens": group.totals.usage and group.totals.usage.reasoning_tokens,
        }
        for group in groups
    ]

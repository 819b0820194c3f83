"""Reports on a comparison. Two runs get a row each for every turn; more runs get a column each."""

from collections.abc import Sequence
from decimal import Decimal

from harness.reports.causes import Cause
from harness.reports.compare.check_tables import check_details, check_summary
from harness.reports.compare.comparison import Comparison
from harness.reports.compare.difference import Difference, Side
from harness.reports.compare.rows import Change, Mean, Row
from harness.reports.figures import Figures
from harness.reports.render import cells, wording
from harness.reports.render.blocks import Block, Findings, Lead, Notes
from harness.reports.render.table import Cell, Table

_BAR_WIDTH = 24
_TURNS_ON_A_SCREEN = 8
_REASONS_IN_A_GRID = 2
_FIGURE_HEADINGS = (">input", ">output", ">cached", ">cost", ">time", ">cycles", ">tools", "stop reason")

_Placed = tuple[str, Row]


def comparison_heading(comparison: Comparison) -> list[Block]:
    differences = comparison.differences
    causes = [_causes_grid(differences)] if len(differences) > 1 else map(_causes_table, differences)
    return [*map(Lead, comparison.headlines), Notes(comparison.notes), *causes, _cache_table(differences)]


def comparison_report(comparison: Comparison, *, limit: int | None) -> list[Block]:
    checks = [*check_summary(comparison), *check_details(comparison, limit=limit)]
    return [*comparison_heading(comparison), *checks, *comparison_details(comparison, limit=limit)]


def comparison_details(comparison: Comparison, *, limit: int | None) -> list[Block]:
    """Lists `limit` turns, or as many as fit a screen."""
    sides, shown = comparison.sides, _placed_rows(comparison, limit or _TURNS_ON_A_SCREEN)
    blocks: list[Block]
    if len(sides) == 1:
        blocks = [_history_table(sides[0], shown)]
    elif len(sides) == 2 or not comparison.paired:
        blocks = [_turns_table(sides, shown)]
    else:
        blocks = [_turns_grid(sides, shown, dollars=comparison.in_dollars), _turns_table(sides, [])]
    if hidden := len(comparison.listed_rows) - len(shown):
        blocks.append(
            Notes([f"The totals include {wording.plural(hidden, 'more turn')}; --limit lists more."], "dim")
        )
    title = f"Findings for {sides[-1].name}" + (", in a sample of its turns" if sides[-1].sampled else "")
    return [*blocks, _spread_table(sides), Findings(title, comparison.findings)]


def _cache_table(differences: Sequence[Difference]) -> Table:
    headings = ("run", "change in cache misses", ">calls", ">tokens", ">cost", "most often")
    most = _REASONS_IN_A_GRID if len(differences) > 1 else None
    is_cut = any(difference.cache_misses[most:] for difference in differences) and most
    table = Table(headings, title="Behind the caching cause" + (" (the largest reasons)" if is_cut else ""))
    for difference in differences:
        for one in difference.cache_misses[:most]:
            figures = f"{one.calls:+,}", f"{one.tokens:+,}", _change(one.known_cost if one.complete else None)
            table.rows.append((difference.after.name, one.reason, *figures, Cell(one.detail, "dim")))
    return table


def _moved(difference: Difference) -> list[Cause]:
    return [cause for cause in difference.causes if cause.cost_usd or cause.tokens or cause.quantity]


def _causes_table(difference: Difference) -> Table:
    before, after = difference.before, difference.after
    title = f"From {before.name} to {after.name} (input sources are estimates)"
    table = Table(("cause", ">tokens", ">cost", ""), title=title)
    causes = _moved(difference)
    largest = max((abs(cause.cost_usd) for cause in causes), default=0)
    for cause in causes:
        bar = "█" * round(_BAR_WIDTH * abs(cause.cost_usd) / largest) if largest else ""
        name = f"{cause.name} ({cause.quantity:+,})" if cause.quantity else cause.name
        tokens = "" if cause.tokens is None else f"{cause.tokens:+,}"
        table.rows.append((name, tokens, _change(cause.cost_usd), Cell(bar, _colour(cause.cost_usd))))
    if difference.cost_usd is None:
        table.rows += [(name, f"{tokens:+,}", "", "") for name, tokens in difference.token_causes.items()]
    if table.rows:
        total = Cell(wording.signed_money(difference.cost_usd), "bold")
        table.rows.append((Cell("total", "bold"), "", total, f"{before.cost} → {after.cost}"))
    return table


def _causes_grid(differences: Sequence[Difference]) -> Table:
    columns = [
        {name: Cell(f"{tokens:+,} tokens") for name, tokens in difference.token_causes.items()}
        if difference.cost_usd is None
        else {cause.name: _change(cause.cost_usd) for cause in _moved(difference)}
        for difference in differences
    ]
    title = f"From {differences[0].before.name} to each run (input sources are estimates)"
    table = Table(("cause", *(f">{difference.after.name}" for difference in differences)), title=title)
    for name in dict.fromkeys(name for column in columns for name in column):
        table.rows.append((name, *(column.get(name, "") for column in columns)))
    if table.rows:
        totals = ("total", *(wording.signed_money(difference.cost_usd) for difference in differences))
        table.rows.append([Cell(text, "bold") for text in totals])
    return table


def _colour(change: Decimal | None) -> str:
    return "" if not change else "red" if change > 0 else "green"


def _change(cost: Decimal | None) -> Cell:
    return Cell(wording.signed_money(cost), _colour(cost))


def _placed_rows(comparison: Comparison, limit: int) -> list[_Placed]:
    """The first rows, each with its name. That has the conversation's, if there are several."""
    alone = len({row.conversation for row in comparison.listed_rows}) == 1
    return [
        (row.position if alone else f"{row.conversation} {row.position}", row)
        for row in comparison.first_rows(limit)
    ]


def _figure_cells(mean: Mean, style: str = "") -> list[Cell]:
    texts = (
        wording.count(mean.input_tokens),
        wording.count(mean.output_tokens),
        wording.percent(mean.figures.cache_share),
        mean.cost,
        wording.duration(mean.seconds),
        f"{mean.cycles:,g}",
        f"{mean.tool_calls:,g}",
    )
    reasons = mean.figures.stop_reasons
    if len(reasons) == 1 and not mean.figures.failed_turns:  # a count would only wrap the row
        reasons = dict.fromkeys(reasons, 1)
    return [*(Cell(text, style) for text in texts), cells.stop_reasons(reasons, style)]


def _title(title: str, sides: Sequence[Side]) -> str:
    return f"{title} (means of the repeats)" if any(len(side.repeats) > 1 for side in sides) else title


def _turns_table(sides: Sequence[Side], rows: Sequence[_Placed]) -> Table:
    table = Table(("turn", "run", *_FIGURE_HEADINGS), title=_title("Turns" if rows else "Totals", sides))
    for place, row in rows:
        for index, (side, cell) in enumerate(zip(sides, row.cells, strict=True)):
            found = _figure_cells(cell) if cell else [*[Cell("")] * 7, Cell("no such turn", "red")]
            table.rows.append(("" if index else place, side.name, *found))
            if cell and cell.change:
                table.rows.append(("", Cell("change", "dim"), *_change_cells(cell.change)))
    for index, side in enumerate(sides):
        totals = _figure_cells(side.average_repeat, "bold")
        table.rows.append((Cell("" if index else "all", "bold"), Cell(side.name, "bold"), *totals))
    return table


def _turns_grid(sides: Sequence[Side], rows: Sequence[_Placed], *, dollars: bool) -> Table:
    title = _title("Cost of each turn" if dollars else "Tokens of each turn", sides)
    table = Table(("turn", *(f">{side.name}" for side in sides)), title=title)
    for place, row in rows:
        table.rows.append((place, *(_grid_cell(cell, dollars=dollars) for cell in row.cells)))
    return table


def _grid_cell(mean: Mean | None, *, dollars: bool) -> Cell:
    if mean is None:
        return Cell("no such turn", "red")
    amount = mean.cost if dollars else mean.tokens
    if mean.figures.failed_turns:
        return Cell(f"failed {amount}", "red")
    return Cell(amount, _colour(mean.change.cost_usd) if dollars and mean.change else "")


def _change_cells(change: Change) -> list[Cell]:
    tokens = [
        Cell("" if count is None else f"{count:+,}", "dim")
        for count in (change.input_tokens, change.output_tokens)
    ]
    time = Cell(("-" if change.seconds <= -0.0005 else "+") + wording.duration(abs(change.seconds)), "dim")
    return [*tokens, Cell(""), _change(change.cost_usd), time, *[Cell("")] * 3]


def _history_table(side: Side, rows: Sequence[_Placed]) -> Table:
    table = Table(
        ("turn", ">sent again", ">its cost", *_FIGURE_HEADINGS),
        title="Turns (history sent again is an estimate)",
    )
    lines = [(place, cell, "") for place, row in rows for cell in row.cells if cell]
    for place, mean, style in [*lines, ("all", side.average_repeat, "bold")]:
        again = (place, wording.percent(mean.figures.resent_share), mean.resent_cost)
        table.rows.append((*(Cell(text, style) for text in again), *_figure_cells(mean, style)))
    return table


def _spread_table(sides: Sequence[Side]) -> Table:
    table = Table(
        ("run", ">repeats", ">cheapest", ">mean", ">costliest", ">tokens"), title="Spread between repeats"
    )
    for side in sides:
        if len(side.repeats) > 1:
            cheapest, costliest = map(wording.cost, side.spread)
            tokens = sorted(totals.known_tokens for totals in side.repeats)
            costs = cheapest, side.average_repeat.cost, costliest
            table.rows.append((side.name, str(len(tokens)), *costs, f"{tokens[0]:,} to {tokens[-1]:,}"))
    return table


def comparison_rows(comparison: Comparison) -> list[dict[str, object]]:
    """For CSV: a row for each run at each turn. A run that lacks its partner's turn has a row too."""
    return [
        _csv_row(row, index, side.name)
        for row in comparison.rows
        for index, side in enumerate(comparison.sides)
        if row.turns[index] or comparison.paired
    ]


def _csv_row(row: Row, index: int, run: str) -> dict[str, object]:
    turns, cell = row.turns[index], row.cells[index]
    figures = cell.figures if cell else Figures.of([])
    scores = [score for turn in turns for score in turn.scores.items()]
    measured = {
        **cells.spend_columns(figures.totals),
        "resent_tokens": figures.resent_tokens,
        "seconds": figures.seconds,
        "cycles": figures.cycles,
        "tool_calls": figures.tool_calls,
        "cost_change_usd": cell and cell.change and cell.change.cost_usd,
        "mode": " ".join(sorted({turn.mode for turn in turns})),
        "stop_reason": " ".join(figures.stop_reasons),
        **cells.billing_columns(turns),
        "checks_passed": sum(value is True for _, value in scores),
        "checks_failed": " ".join(name for name, value in scores if value is False),
    }
    place = {"conversation": row.conversation, "turn": row.position, "run": run, "repeats": len(turns)}
    return place | (measured if cell else dict.fromkeys(measured) | {"stop_reason": "missing"})

"""The report of `harness spend`."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from rich.cells import cell_len

from harness.ledger import TIME_KEYS, Group, canonical
from harness.reports.ranking import in_dollars
from harness.reports.render import cells, wording
from harness.reports.render.blocks import Block, Lead, Notes
from harness.reports.render.table import Cell, Table
from harness.reports.spend.change import Move, SpendChange
from harness.reports.spend.traffic import Projection, Spend, score_text

_BAR_WIDTH = 16
_SCORES_SHOWN = 3
_EIGHTHS = " ▏▎▍▌▋▊▉"

_Column = tuple[str, list[str]]  # a heading, and the text of each row


def spend_blocks(
    found: Spend, projection: Projection | None, narrowing: Sequence[str], width: int | None
) -> list[Block]:
    remarks = [*narrowing, *([projection.sentence] if projection else [])]
    if found.is_cut:
        which = "latest" if set(found.by) <= set(TIME_KEYS) else "first"
        remarks.append(f"These are the {which} {len(found.groups):,} groups; --limit lists more.")
    return [Lead(found.headline), Notes(found.notes), _groups_table(found, width), Notes(remarks, "dim")]


def change_blocks(found: Spend, change: SpendChange, narrowing: Sequence[str]) -> list[Block]:
    remarks = [f"{found.headline}.", *narrowing, *change.notes]
    tables = [_causes_table(change), _movers_table(change.movers)] if change.whole.before.turns else []
    return [Lead(change.headline), Notes(found.notes), *tables, Notes(remarks, "dim")]


def _groups_table(found: Spend, width: int | None) -> Table:
    """In a narrow terminal, the columns of tokens make room for the bars."""
    rows = [*found.groups, *[found.total] * (len(found.groups) > 1)]
    columns = _columns(found, rows)
    dollars = in_dollars(found.total.totals)
    *sizes, whole = (
        one.totals.known_cost if dollars else Decimal(one.totals.known_tokens)
        for one in (*found.groups, found.total)
    )
    shares = [wording.percent(size / whole if whole else None) for size in sizes]
    columns.append((">share" if dollars else ">of tokens", shares))
    for heading in (">cached", ">output", ">input"):
        if _room(columns, width) < _BAR_WIDTH // 2:
            columns = [column for column in columns if column[0] != heading]
    room = min(max(_room(columns, width), 0), _BAR_WIDTH)
    columns.append(("", [_bar(size, max(sizes), room) for size in sizes]))

    def cell(group: Group, heading: str, text: str) -> Cell:
        unknown = heading == ">cost" and not group.totals.complete
        return Cell(
            text, "yellow" if unknown else "bold" if group is found.total else "" if heading else "cyan"
        )

    return Table(
        [heading for heading, _ in columns],
        [
            [cell(group, heading, [*texts, ""][at]) for heading, texts in columns]
            for at, group in enumerate(rows)
        ],
    )


def _columns(found: Spend, rows: Sequence[Group]) -> list[_Column]:
    keys = {canonical(key) for key in (*found.by, *found.query.where)}
    names = [_names(group.key) or ["total", *[""] * len(found.by)] for group in rows]
    spend = [cells.spend(group.totals) for group in rows]
    columns = [(key, [row[at] for row in names]) for at, key in enumerate(found.by)]
    columns.append((">turns", [f"{group.turns:,}" for group in rows]))
    for at, heading in enumerate(cells.SPEND_HEADINGS):
        if not (heading == ">cached" and "source" in keys):  # a source's cached part is not known
            columns.append((heading, [row[at].text for row in spend]))
    if "cache_miss" in map(canonical, found.by):
        lost = [
            wording.at_least(one.missed_cost_usd, complete=one.totals.complete) if one.missed_tokens else ""
            for one in rows
        ]
        columns.append((">lost to misses", lost))
    overall = found.scores_of(found.total)
    for name in sorted(overall, key=lambda name: -overall[name].turns)[:_SCORES_SHOWN]:
        scores = (found.scores_of(group).get(name) for group in rows)
        columns.append((f">{name}", [score_text(score) if score else "" for score in scores]))
    return columns


def _room(columns: Sequence[_Column], width: int | None) -> int:
    used = sum(max(map(cell_len, [heading.removeprefix(">"), *texts])) + 2 for heading, texts in columns)
    return width - used if width else _BAR_WIDTH


def _causes_table(change: SpendChange) -> Table:
    known = "" if change.whole.complete else "known "
    table = Table(("cause", ">tokens", f">{known}cost", ""), title="Why (input sources are estimates)")
    causes = [cause for cause in change.causes if cause.cost_usd or cause.tokens]
    largest = max((abs(cause.cost_usd) for cause in causes), default=Decimal(0))
    for cause in causes:
        tokens = "" if cause.tokens is None else f"{cause.tokens:+,}"
        bar = Cell(_bar(abs(cause.cost_usd), largest), _colour(cause.cost_usd))
        table.rows.append((cause.name, tokens, _signed(cause.cost_usd), bar))
    if causes:
        table.rows.append((Cell("total", "bold"), "", _signed(change.whole.known_change), ""))
    return table


def _movers_table(movers: Sequence[Move]) -> Table:
    keys = movers[0].key if movers else ()
    table = Table((*keys, ">turns", ">before", ">after", ">change"), title="What moved most")
    for move in movers:
        change = _signed(move.known_change) if move.complete else Cell(wording.UNKNOWN, "yellow")
        costs = (wording.cost(side.totals) for side in (move.before, move.after))
        table.rows.append(
            (*_names(move.key), f"{move.before.turns:,} → {move.after.turns:,}", *costs, change)
        )
    return table


def group_rows(found: Spend) -> list[dict[str, object]]:
    scores = sorted(found.scores_of(found.total))
    by_miss = "cache_miss" in map(canonical, found.by)
    return [
        {
            **group.key,
            "turns": group.turns,
            **cells.spend_columns(group.totals),
            "mode": found.query.mode,
            **{name: getattr(group, name) for name in ("missed_tokens", "missed_cost_usd") if by_miss},
            **{f"score:{name}": (one := found.scores_of(group).get(name)) and one.mean for name in scores},
        }
        for group in found.groups
    ]


def cause_rows(change: SpendChange) -> list[dict[str, object]]:
    cost = "cost_usd" if change.whole.complete else "known_cost_usd"
    return [{"cause": cause.name, "tokens": cause.tokens, cost: cause.cost_usd} for cause in change.causes]


def _names(key: Mapping[str, str]) -> list[str]:
    return [
        (wording.model_name(value) if name == "model" else value) or "(none)" for name, value in key.items()
    ]


def _bar(size: Decimal, largest: Decimal, width: int = _BAR_WIDTH) -> str:
    whole, eighths = divmod(round(8 * width * size / largest) if size > 0 else 0, 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip()


def _colour(change: Decimal) -> str:
    return "red" if change > 0 else "green" if change < 0 else ""


def _signed(change: Decimal) -> Cell:
    return Cell(wording.signed_money(change), _colour(change))

"""The list that `harness turns` prints."""

from collections.abc import Sequence

from harness.ledger import TurnRow
from harness.reports.figures import is_fine
from harness.reports.render import cells, wording
from harness.reports.render.table import Cell, Table


def turns_table(rows: Sequence[TurnRow]) -> Table:
    """A column that no turn has a value in is left out."""
    columns: dict[str, list[Cell]] = {
        "turn": [Cell(row.span_id[:8]) for row in rows],
        "started": [Cell(wording.moment(row.start_ns)) for row in rows],
        **{name: [Cell(getattr(row, name)) for row in rows] for name in ("label", "user", "agent")},
        ">cost": [cells.spend(row.totals)[-1] for row in rows],
        ">time": [Cell(wording.duration(row.seconds)) for row in rows],
        "stop reason": [Cell(row.stop_reason, "" if is_fine(row.stop_reason) else "red") for row in rows],
        "failed tools": [Cell(", ".join(row.failed_tools), "red") for row in rows],
        "scores": [Cell(_scores(row)) for row in rows],
        "mode": [Cell("" if row.mode == "live" else row.mode, "yellow") for row in rows],
    }
    shown = {name: column for name, column in columns.items() if any(cell.text for cell in column)}
    return Table(list(shown), list(zip(*shown.values(), strict=True)))


def turn_rows(rows: Sequence[TurnRow]) -> list[dict[str, object]]:
    names = ("label", "mode", "conversation", "user", "agent", "model", "version")
    return [
        {
            "run": row.run_id,
            "started": wording.moment(row.start_ns),
            **{name: getattr(row, name) for name in names},
            **cells.spend_columns(row.totals),
            **{
                name: getattr(row, name)
                for name in ("seconds", "cycles", "stop_reason", "trace_id", "span_id")
            },
            "failed_tools": " ".join(row.failed_tools),
            "scores": _scores(row),
        }
        for row in rows
    ]


def _scores(row: TurnRow) -> str:
    return " ".join(
        f"{name}={str(value).lower() if isinstance(value, bool) else f'{value:g}'}"
        for name, value in row.scores.items()
    )

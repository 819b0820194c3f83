"""One table, three renderings. In each of them, users' text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from rich import box
from rich.table import Table as RichTable
from rich.text import Text

from harness._text import decimal_text, printable

_MARKDOWN = re.compile(r"([\\`*\[\]<>|&~$!]|(?<![^\W_])_|_(?![^\W_]))")
_MENTION = re.compile(r"([@#]|:(?=//)|(?<=www)\.)")
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass(frozen=True)
class Cell:
    text: str
    style: str = ""


@dataclass
class Table:
    """A heading that starts with `>` is that of a column of figures."""

    headings: Sequence[str]
    rows: list[Sequence[Cell | str]] = field(default_factory=list)
    title: str = ""

    def rich(self) -> RichTable:
        title = text(self.title, "bold") if self.title else None
        table = RichTable(
            title=title,
            title_justify="left",
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
            header_style="dim",
            border_style="dim",
        )
        for heading in self.headings:
            figures = heading.startswith(">")
            table.add_column(
                text(heading.removeprefix(">")),
                justify="right" if figures else "left",
                no_wrap=figures,
                overflow="fold",
            )
        for row in self.rows:
            table.add_row(*(text(cell.text, cell.style) for cell in map(_cell, row)))
        return table

    def markdown(self) -> str:
        lines = [
            [markdown(heading.removeprefix(">")) for heading in self.headings],
            ["--:" if heading.startswith(">") else "---" for heading in self.headings],
            *([markdown(_cell(cell).text) for cell in row] for row in self.rows),
        ]
        title = f"**{markdown(self.title)}**\n\n" if self.title else ""
        return title + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell | str) -> Cell:
    return cell if isinstance(cell, Cell) else Cell(cell)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def markdown(content: str) -> str:
    """Escaped, and with a zero-width space wherever a pull request would make a link or a mention."""
    escaped = _MARKDOWN.sub(r"\\\1", " ".join(printable(content).split()))
    return _MENTION.sub("\\1\u200b", escaped)


def csv_text(rows: Sequence[dict[str, object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]) if rows else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _csv_value(value) for key, value in row.items()} for row in rows)
    # Without the mark, Excel reads other scripts as mojibake.
    return out.getvalue() if out.getvalue().isascii() else f"\ufeff{out.getvalue()}"


def _csv_value(value: object) -> object:
    if isinstance(value, str):
        value = printable(value)
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
    if isinstance(value, float):
        return f"{value:.6f}"
    return decimal_text(value) if isinstance(value, Decimal) else value

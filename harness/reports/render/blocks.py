"""A report as a list of blocks, so that the terminal and Markdown say the same."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, RenderableType
from rich.padding import Padding

from harness._text import printable
from harness.reports.render.table import Table, markdown, text
from harness.reports.savings.findings import Finding


@dataclass(frozen=True)
class Lead:
    text: str


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]
    style: str = "yellow"


@dataclass(frozen=True)
class Findings:
    title: str
    found: Sequence[Finding]


@dataclass(frozen=True)
class Drawing:
    """For the terminal alone."""

    renderable: RenderableType


@dataclass(frozen=True)
class Verbatim:
    """Users' text under a title, with its lines kept."""

    title: str
    text: str


@dataclass(frozen=True)
class Code:
    """Python to paste, under a remark. Its lines are never wrapped."""

    text: str
    remark: str


Block = Lead | Notes | Verbatim | Code | Findings | Table | Drawing


def print_blocks(console: Console, blocks: Sequence[Block]) -> None:
    for index, block in enumerate(filter(_has_content, blocks)):
        if index:
            console.print()
        match block:
            case Lead():
                console.print(text(block.text, "bold"))
            case Notes():
                console.print(text("\n".join(block.lines), block.style))
            case Table():
                console.print(block.rich())
            case Verbatim():
                console.print(text(block.title, "bold"))
                console.print(Padding.indent(text(block.text.replace("\r\n", "\n")), 2))
            case Code():
                console.print(text(block.remark, "dim"))
                _print_code(console, block.text, "")
            case Drawing():
                console.print(block.renderable)
            case Findings():
                console.print(text(block.title, "bold"))
                for finding in block.found:
                    console.print(text(f"Save about {finding.saving}. ", "green") + text(finding.evidence))
                    console.print(Padding.indent(text(finding.advice, "dim"), 2))
                    _print_code(console, finding.code.replace("\n\n", "\n"), "  ")


def _print_code(console: Console, code: str, indent: str) -> None:
    if code:
        console.print(text(textwrap.indent(code, indent), "cyan"), soft_wrap=True)


def _fenced(content: str, language: str = "") -> str:
    """The fence is longer than any in the text, so the text cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return "\n".join([fence + language, printable(content.replace("\r\n", "\n")), fence])


def blocks_as_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in filter(_has_content, blocks):
        match block:
            case Lead():
                parts.append(f"**{markdown(block.text)}**")
            case Notes():
                parts.append("\n>\n".join(f"> {markdown(line)}" for line in block.lines))
            case Verbatim():
                parts += [f"**{markdown(block.title)}**", _fenced(block.text)]
            case Code():
                parts += [markdown(block.remark), _fenced(block.text, "python")]
            case Table():
                parts.append(block.markdown())
            case Findings():
                parts += [f"**{markdown(block.title)}**", "\n".join(map(_finding_item, block.found))]
    return "\n\n".join(parts)


def _finding_item(finding: Finding) -> str:
    item = markdown(f"Save about {finding.saving}. {finding.evidence} {finding.advice}")
    return (
        f"- {item}\n{textwrap.indent(_fenced(finding.code, 'python'), '  ')}" if finding.code else f"- {item}"
    )


def _has_content(block: Block) -> bool:
    match block:
        case Notes():
            return bool(block.lines)
        case Findings():
            return bool(block.found)
        case Table():
            return bool(block.rows)
    return True

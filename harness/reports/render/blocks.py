"""A report as a list of blocks, so that the terminal, Markdown and the page say the same."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, RenderableType
from rich.padding import Padding

from harness._text import printable
from harness.reports.render.table import Table, Tone, markdown, text
from harness.reports.savings.findings import Finding


@dataclass(frozen=True)
class Lead:
    text: str


@dataclass(frozen=True)
class Notes:
    lines: Sequence[str]
    tone: Tone = "unsure"


@dataclass(frozen=True)
class Findings:
    title: str
    found: Sequence[Finding]


@dataclass(frozen=True)
class Drawing:
    """A picture that only the terminal draws."""

    renderable: RenderableType


@dataclass(frozen=True)
class Verbatim:
    """Users' text under a title, with its lines kept."""

    title: str
    text: str


@dataclass(frozen=True)
class Code:
    """Code to paste, under a remark. Its lines are never wrapped."""

    text: str
    remark: str
    language: str = "python"


Block = Lead | Notes | Verbatim | Code | Findings | Table | Drawing


def print_blocks(console: Console, blocks: Sequence[Block]) -> None:
    for index, block in enumerate(filter(has_content, blocks)):
        if index:
            console.print()
        match block:
            case Lead():
                console.print(text(block.text, "strong"))
            case Notes():
                console.print(text("\n".join(block.lines), block.tone))
            case Table():
                console.print(block.rich(console.width))
            case Verbatim():
                console.print(text(block.title, "strong"))
                console.print(Padding.indent(text(block.text.replace("\r\n", "\n")), 2))
            case Code():
                console.print(text(block.remark, "quiet"))
                _print_code(console, block.text, "")
            case Drawing():
                console.print(block.renderable)
            case Findings():
                console.print(text(block.title, "strong"))
                for finding in block.found:
                    console.print(text(f"Save about {finding.saving}. ", "good") + text(finding.evidence))
                    console.print(Padding.indent(text(finding.advice, "quiet"), 2))
                    _print_code(console, finding.code.replace("\n\n", "\n"), "  ")


def _print_code(console: Console, code: str, indent: str) -> None:
    if code:
        console.print(text(textwrap.indent(code, indent), "cyan"), soft_wrap=True)


def _fenced(content: str, language: str = "") -> str:
    """The text as a code block, in a fence too long for the text to close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return "\n".join([fence + language, printable(content.replace("\r\n", "\n")), fence])


def blocks_as_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in filter(has_content, blocks):
        match block:
            case Lead():
                parts.append(f"**{markdown(block.text)}**")
            case Notes():
                parts.append("\n>\n".join(f"> {markdown(line)}" for line in block.lines))
            case Verbatim():
                parts += [f"**{markdown(block.title)}**", _fenced(block.text)]
            case Code():
                parts += [markdown(block.remark), _fenced(block.text, block.language)]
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


def has_content(block: Block) -> bool:
    match block:
        case Notes():
            return bool(block.lines)
        case Findings():
            return bool(block.found)
        case Table():
            return bool(block.rows)
    return True

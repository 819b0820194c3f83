"""The report on an agent's tools, as a page and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from harness.reports.documents import Document
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Lead, Notes
from harness.reports.render.table import Cell, Table
from harness.reports.tools.descriptions import Choice
from harness.reports.tools.report import Tool, ToolReport

_CANDIDATES_SHOWN = 8


def tools_blocks(reports: Sequence[ToolReport], turns_read: int) -> list[Block]:
    return [block for report in reports for block in _agent_blocks(report, turns_read)]


def _agent_blocks(report: ToolReport, turns_read: int) -> list[Block]:
    if not report.tools:
        return [Lead(f"{report.agent} has no tools.")]
    count = wording.plural(len(report.tools), "tool")
    return [
        Lead(f"{report.agent} sends {count}, about {report.tokens:,} tokens, in every model call."),
        _tools_table(report),
        Notes([_scope(report, turns_read)], "dim"),
        Notes(_warnings(report)),
        *(_choices(report.choices) if report.choices else ()),
    ]


def _scope(report: ToolReport, turns_read: int) -> str:
    if not turns_read:
        return "The ledger has no turns yet. After `harness run`, each tool's use shows here."
    read = f"the {wording.plural(turns_read, 'turn')} read from the ledger"
    if not report.turns:
        return f"This agent took no part in {read}. --run and --limit read others."
    return f"Use is from {wording.plural(report.turns, 'turn')} of this agent, in {read}."


def _tools_table(report: ToolReport) -> Table:
    use_headings = (">sent", ">calls", ">successes", ">errors", ">results")
    table = Table(("tool", ">tokens", ">share", *(use_headings if report.turns else ())))
    total = report.tokens
    for tool in report.tools:
        name = Cell(tool.name, "yellow" if tool.flags else "")
        use = [f"{figure:,}" for figure in _use(tool).values()] if report.turns else []
        table.rows.append((name, f"{tool.tokens:,}", wording.percent(tool.tokens / total), *use))
    return table


def _warnings(report: ToolReport) -> list[str]:
    lines = [f"{tool.name}: {flag.message}" for tool in report.tools for flag in tool.flags]
    if idle := [tool.name for tool in report.tools if tool.times_sent and not tool.use.calls]:
        lines.append(f"Sent but never called: {', '.join(idle)}.")
    return lines


def _use(tool: Tool) -> dict[str, int]:
    return {
        "times_sent": tool.times_sent,
        "calls": tool.use.calls,
        "successes": tool.use.statuses["success"],
        "errors": tool.use.statuses["error"],
        "result_tokens": tool.use.input_tokens,
    }


def _choices(choices: Sequence[Choice]) -> list[Block]:
    table = Table(("question", ">candidates", "by description alone"))
    for choice in choices:
        found = Cell(_candidates(choice), "green" if choice.settled else "yellow")
        table.rows.append((choice.question, f"{len(choice.candidates):,}", found))
    candidates = wording.plural(sum(len(choice.candidates) for choice in choices), "candidate")
    settled = sum(choice.settled for choice in choices)
    return [table, Lead(f"{candidates}; {settled:,} of {wording.plural(len(choices), 'question')} settled.")]


def _candidates(choice: Choice) -> str:
    if not choice.matched:
        return "No word matches, so every tool remains."
    lines = [f"{name} ({', '.join(words)})" for name, words in choice.candidates.items()]
    if len(lines) > _CANDIDATES_SHOWN:
        lines[_CANDIDATES_SHOWN:] = [f"and {len(lines) - _CANDIDATES_SHOWN:,} more"]
    return "\n".join(lines)


def tools_document(reports: Sequence[ToolReport], turns_read: int) -> Document:
    return {
        "tokens": sum(report.tokens for report in reports),
        "turns_read": turns_read,
        "tools": [
            {
                "name": tool.name,
                "agent": report.agent,
                "description": tool.description,
                "tokens": tool.tokens,
                **_use(tool),
                "flags": [asdict(flag) for flag in tool.flags],
            }
            for report in reports
            for tool in report.tools
        ],
        "questions": [
            {
                "question": choice.question,
                "agent": report.agent,
                "candidates": list(choice.candidates),
                "matched_words": {name: words for name, words in choice.candidates.items() if words},
                "settled": choice.settled,
            }
            for report in reports
            for choice in report.choices
        ],
    }

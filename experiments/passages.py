"""A check for help.yaml, on what the searches returned and not on what the model made of it."""

from collections.abc import Sequence

from harness.records import Turn
from harness.reports.show.transcript import exchange
from shop_tools.help.recall import questions

_PASSAGES = {item.question: item.sources for item in questions()}


def all_found(answer: str, turns: Sequence[Turn]) -> bool:
    """Whether the searches returned every passage that the question is labelled with."""
    if not (said := exchange(turns[0])):
        raise ValueError("this check reads the tools' results, so add --capture-content")
    tools = [tool for turn in turns for cycle in turn.cycles for tool in cycle.tool_calls]
    results = " ".join(tool.content["result"] for tool in tools if tool.status == "success")
    return all(f"[{source}]" in results for source in _PASSAGES[said[0].text])

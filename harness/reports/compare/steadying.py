"""Gives a system prompt one size in all the runs that are compared.

A process splits its first bill between the system prompt and the tools by estimates. Runs with different
tools then disagree about a system prompt that did not change.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from harness.cost.cache.shapes import system_of
from harness.records import ModelCall
from harness.reports.figures import calls_of
from harness.reports.rewriting import with_calls
from harness.reports.selection import Selection


def steadied(selections: Sequence[Selection]) -> list[Selection]:
    """The size is that of the call with the least else in it. The tools take the difference."""
    prompts: dict[int, Hashable] = {}
    clearest: dict[Hashable, tuple[int, int]] = {}
    for call in (call for selection in selections for call in calls_of(selection.turns)):
        if (size := call.input_sources.get("system")) and (fingerprints := system_of(call)):
            prompts[id(call)] = prompt = call.billed_model, fingerprints
            candidate = sum(call.input_sources.values()) - size, size
            clearest[prompt] = min(candidate, clearest.get(prompt, candidate))

    def excess(call: ModelCall) -> int:
        if id(call) not in prompts or "tool_specs" not in call.input_sources:
            return 0
        tokens = call.input_sources["system"] - clearest[prompts[id(call)]][1]
        return tokens if call.input_sources["tool_specs"] + tokens > 0 else 0

    def steady(call: ModelCall) -> ModelCall:
        tokens, sources, resent = excess(call), dict(call.input_sources), dict(call.resent_sources)
        for one in (sources, resent):
            if tokens and "system" in one:
                one["system"] -= tokens
            if tokens and "tool_specs" in one:
                one["tool_specs"] += tokens
        return replace(call, input_sources=sources, resent_sources=resent)

    return [
        replace(
            selection,
            turns=[
                with_calls(turn, steady) if any(map(excess, turn.calls())) else turn
                for turn in selection.turns
            ],
        )
        for selection in selections
    ]

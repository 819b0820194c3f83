"""Copies of stored turns with other prices, or with nothing private in them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.cost.cache.misses import miss_cost
from harness.records import ModelCall, ToolCall, Turn
from harness.reports.figures import OPENING, REPEAT, SCENARIO

if TYPE_CHECKING:
    from harness.cost.prices import Prices


def repriced(turn: Turn, prices: "Prices") -> Turn:
    """At the rates of each call's own day and size, or as the model that `prices` names."""

    def price(call: ModelCall) -> ModelCall:
        again = prices.priced(call)
        # It may have been priced from a file that is not at hand now.
        if again.cost_usd is None and call.cost_usd is not None:
            return call
        miss = again.cache_miss
        return (
            replace(again, cache_miss=replace(miss, cost_usd=miss_cost(again, miss.tokens)))
            if miss
            else again
        )

    def mark(turn: Turn) -> Turn:
        what_if = any(call.priced_as for call in turn.calls())
        return turn if turn.mode == "replay" else replace(turn, mode="what_if" if what_if else "live")

    return _rewrite(turn, mark, price, lambda tool: tool)


def with_calls(turn: Turn, change: Callable[[ModelCall], ModelCall]) -> Turn:
    return _rewrite(turn, lambda inner: inner, change, lambda tool: tool)


def anonymous(turn: Turn) -> Turn:
    """Fit to commit: no text, shapes, user or tags, but what lines its turns up with another run's."""

    def strip(turn: Turn) -> Turn:
        kept = {key: value for key, value in turn.attributes.items() if key in (SCENARIO, REPEAT, OPENING)}
        return replace(turn, user=None, attributes=kept)

    return _rewrite(
        turn,
        strip,
        lambda call: replace(call, content={}, request_id=None, response_id=None, server=None, shape=""),
        lambda tool: replace(tool, content={}),
    )


def _rewrite(
    top: Turn,
    on_turn: Callable[[Turn], Turn],
    on_call: Callable[[ModelCall], ModelCall],
    on_tool: Callable[[ToolCall], ToolCall],
) -> Turn:
    def visit(turn: Turn) -> Turn:
        cycles = tuple(
            replace(
                cycle,
                model_calls=tuple(map(on_call, cycle.model_calls)),
                tool_calls=tuple(
                    on_tool(replace(tool, turns=tuple(map(visit, tool.turns)))) for tool in cycle.tool_calls
                ),
            )
            for cycle in turn.cycles
        )
        return on_turn(replace(turn, cycles=cycles, nodes=tuple(map(visit, turn.nodes))))

    return visit(top)

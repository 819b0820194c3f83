"""Prices a stored turn again."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from harness.cost.cache.misses import miss_cost
from harness.records import ModelCall, ToolCall, Turn

if TYPE_CHECKING:  # the price list takes a moment to load
    from harness.cost.prices import Prices


def repriced(turn: Turn, prices: "Prices") -> Turn:
    """The turn at these prices, with the list prices of each call's own day. Twice changes nothing more.

    A call or a tool for which `prices` has no price keeps its cost, since the file that it was priced from
    may not be at hand. So does an amount that a tool stated.
    """

    def price(call: ModelCall) -> ModelCall:
        again = prices.priced(call)
        if again.cost_usd is None and call.cost_usd is not None:
            return call
        if miss := again.cache_miss:
            return replace(again, cache_miss=replace(miss, cost_usd=miss_cost(again, miss.tokens)))
        return again

    def mark(inner: Turn) -> Turn:
        what_if = any(call.priced_as for call in inner.calls())
        return inner if inner.mode == "replay" else replace(inner, mode="what_if" if what_if else "live")

    return rewritten(turn, on_turn=mark, on_call=price, on_tool=prices.priced_tool)


def rewritten(
    top: Turn,
    *,
    on_turn: Callable[[Turn], Turn] = lambda turn: turn,
    on_call: Callable[[ModelCall], ModelCall] = lambda call: call,
    on_tool: Callable[[ToolCall], ToolCall] = lambda tool: tool,
) -> Turn:
    """A copy in which every turn, model call and tool call has passed its function, the innermost first."""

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

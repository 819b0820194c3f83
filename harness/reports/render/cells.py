"""Cells and columns that several tables share."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

from harness.records import Totals, Turn
from harness.reports.figures import calls_of, is_fine
from harness.reports.render import wording
from harness.reports.render.table import Cell

SPEND_HEADINGS = (">input", ">cached", ">output", ">cost")


def spend(totals: Totals, style: str = "") -> list[Cell]:
    usage = totals.usage
    counts = (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) if usage else (None,) * 3
    cost = Cell(wording.cost(totals), style if totals.complete else "yellow")
    return [*(Cell(wording.count(count), style) for count in counts), cost]


def stop_reasons(counts: Mapping[str, int], style: str = "") -> Cell:
    words = ", ".join(
        reason if sum(counts.values()) == 1 else f"{n:,} {reason}" for reason, n in counts.items()
    )
    return Cell(words, style if all(map(is_fine, counts)) else "red")


def spend_columns(totals: Totals) -> dict[str, object]:
    """For CSV, where an unknown figure is an empty cell."""
    usage = totals.usage
    return {
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "cache_read_tokens": usage and usage.cache_read_tokens,
        "cache_write_tokens": usage and usage.cache_write_tokens,
        "cost_usd": totals.cost_usd,
        "unknown_cost_calls": totals.calls_without_usage + totals.calls_without_price,
    }


def billing_columns(turns: Sequence[Turn]) -> dict[str, object]:
    """For CSV. These come last in a row, because spreadsheets and scripts read columns by position."""
    calls = list(calls_of(turns))
    usage, charges = Totals.of(calls).usage, [charge for call in calls for charge in call.charges]
    costs = [charge.cost_usd for charge in charges if charge.cost_usd is not None]
    return {
        "reasoning_tokens": usage and usage.reasoning_tokens,
        "charges_usd": sum(costs, Decimal(0)) if len(costs) == len(charges) else None,
        "charges": " ".join(sorted({charge.name for charge in charges})),
        "served_models": " ".join(sorted({call.billed_model for call in calls})),
        "variants": " ".join(sorted({variant for call in calls for variant in call.variants})),
        "version": " ".join(sorted({turn.version for turn in turns if turn.version})),
        "unpriced": " ".join(wording.unpriced(calls)),
    }

"""Cache misses and what-ifs, as blocks and as JSON."""

from collections.abc import Sequence

from harness._text import decimal_text
from harness.records import Totals
from harness.reports.render import wording
from harness.reports.render.blocks import Block, Code, Lead, Notes
from harness.reports.render.table import Cell, Table
from harness.reports.savings.misses import MissSum
from harness.reports.savings.whatif import Prediction, WhatIf

_CHECK = "It changes what the model sees: check the answers, with `harness run --scenario` and `compare`."
_SAFE = "It does not change what the model sees."


def misses_table(misses: Sequence[MissSum]) -> Table:
    table = Table(("reason", ">calls", ">tokens", ">lost", "most often"), title="Cache misses")
    for one in misses:
        table.rows.append(
            (one.reason, f"{one.calls:,}", f"{one.tokens:,}", one.cost, Cell(one.detail, "dim"))
        )
    return table


def what_if_blocks(found: WhatIf, selected: Sequence[str]) -> list[Block]:
    blocks: list[Block] = [
        Lead(f"{wording.plural(found.turns, 'turn')} cost {wording.cost(found.totals)}."),
        Notes([found.fit], "dim" if found.is_reliable else "yellow"),
        Notes([*selected, *found.notes]),
    ]
    if found.is_search and found.is_reliable and not found.predictions:
        blocks.append(Lead(_why_none(found.totals)))
    for number, one in enumerate(found.predictions if found.is_reliable else (), start=1):
        blocks += [
            Lead(f"{f'{number}. ' * found.is_search}{one.title}: {_outcome(found, one)}"),
            Notes(one.notes),
            Code(one.code, _CHECK if one.needs_checking else _SAFE),
        ]
    return blocks


def _why_none(totals: Totals) -> str:
    if totals.known_cost:
        return "No change that was tried saves 1% or more."
    if totals.complete:
        return "These calls cost nothing. `--model ID` prices them on a model that does."
    return "No saving can be told, because these calls have no known price."


def _outcome(found: WhatIf, prediction: Prediction) -> str:
    cost, saving, bill = prediction.cost_usd, prediction.saving_usd, found.totals.known_cost
    if cost is None or saving is None:
        return f"{wording.count(prediction.input_tokens)} input tokens, at an unknown cost"
    total = wording.at_least(cost, complete=found.totals.complete)
    if not saving:
        return f"{total}, as now"
    share = f" ({wording.percent(abs(saving) / bill)})" if bill and found.totals.complete else ""
    return f"{total}, which {'saves' if saving > 0 else 'adds'} {wording.money(abs(saving))}{share}"


def what_if_document(found: WhatIf) -> dict[str, object]:
    """`predicted_cost_usd` is that of the change that was asked for, or of the cheapest that was found."""
    costs = [one.cost_usd for one in found.predictions if one.cost_usd is not None]
    unchanged = found.totals.cost_usd if found.is_reliable else None
    cheapest = min(costs, default=unchanged)
    return {
        "cost_usd": decimal_text(found.totals.cost_usd),
        "predicted_cost_usd": decimal_text(cheapest),
        "complete": found.totals.complete,
        "input_tokens": found.totals.known_usage.input_tokens,
        "turns": found.turns,
        "replayed_turns": found.replayed_turns,
        "replayed_cost_usd": decimal_text(found.replayed_usd),
        "replay_error": found.error,
        "reliable": found.is_reliable,
        "notes": [found.fit, *found.notes],
        "changes": [
            prediction_row(one) | {"code": one.code, "notes": list(one.notes)} for one in found.predictions
        ],
    }


def prediction_row(prediction: Prediction) -> dict[str, object]:
    return {
        "title": prediction.title,
        "flags": prediction.flags,
        "predicted_cost_usd": decimal_text(prediction.cost_usd),
        "saving_usd": decimal_text(prediction.saving_usd),
        "input_tokens": prediction.input_tokens,
        "needs_checking": prediction.needs_checking,
    }

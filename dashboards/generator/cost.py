"""What does a turn cost, and why? Money is never summed across modes: only live was billed."""

from collections.abc import Callable

from grafana_foundation_sdk.builders.dashboard import Dashboard

from dashboards.generator.panels import (
    COUNT,
    SHARE,
    USD,
    Panel,
    bars,
    board,
    choice,
    columns,
    number,
    points,
    selected,
    stacked,
    time_covered,
)
from dashboards.generator.queries import RANGE, STEP, Over, ratio

_MODES = "Only live was billed."


def build() -> Dashboard:
    rows = {
        "Per turn": _per_turn(),
        "Where it goes": _causes(),
        "Cache misses": _cache_misses(),
        "One label against another": _comparison(),
    }
    labels = [  # the demo's two
        choice("baseline", "The label to compare against.", of_label="label").current(selected("brief")),
        # Grafana clears a choice that has no options yet, and then takes the first: never the baseline.
        choice("candidate", "The label to compare.", of_label="label", where='label!="$baseline"').current(
            selected("full")
        ),
    ]
    return board("cost", "Cost", "What a turn costs, and where the tokens go.", rows, labels)


def _per_turn() -> list[Panel]:
    cache_reads = RANGE.total("tokens_total", where='type="cache_read"')
    all_input = RANGE.total("tokens_total", where='type!="output"')
    saved = RANGE.total("cache_saved_usd_total", "mode")
    premium = RANGE.total("cache_premium_usd_total", "mode")
    return [
        number(
            "Cost",
            f"All priced calls. {_MODES}",
            USD,
            {"{{mode}}": RANGE.total("cost_usd_total", "mode")},
            width=5,
        ),
        number(
            "Mean cost per turn",
            f"Over the turns whose cost is all known. {_MODES}",
            USD,
            {"{{mode}}": RANGE.mean("turn_cost_usd", "mode")},
            width=5,
        ),
        number(
            "Mean tokens per turn",
            "Input and output, sub-agents included.",
            COUNT,
            {"tokens": RANGE.mean("turn_tokens")},
            width=3,
        ),
        number(
            "Cache share",
            "The part of the input that was read from the cache.",
            SHARE,
            {"share": ratio(cache_reads, all_input)},
            width=3,
        ),
        number(
            "Cache savings",
            f"What cache reads saved, less the premium on cache writes. Below zero, caching loses. {_MODES}",
            USD,
            {"{{mode}}": f"{saved}\n- {premium}\nor 0 * {RANGE.total('cost_usd_total', 'mode')}"},
            width=5,
        ),
        time_covered(width=3),
        points(
            "Cost per turn",
            f"The mean is exact; p95 is estimated from buckets. A diamond opens its trace. {_MODES}",
            USD,
            {
                "p95, {{mode}}": STEP.quantile(0.95, "turn_cost_usd", "mode", exemplars=True),
                "mean, {{mode}}": STEP.mean("turn_cost_usd", "mode"),
            },
        ),
        points(
            "Tokens per turn",
            "The mean is exact; p95 is estimated from buckets. A diamond opens its trace.",
            COUNT,
            {"p95": STEP.quantile(0.95, "turn_tokens", exemplars=True), "mean": STEP.mean("turn_tokens")},
        ),
    ]


def _causes() -> list[Panel]:
    def per_cycle(where: str) -> str:
        tokens = RANGE.total("cycle_input_tokens_total", "cycle", where)
        return ratio(tokens, RANGE.total("cycles_total", "cycle", where))

    by_model = RANGE.total("cost_usd_total", "agent, model, mode")
    return [
        bars(
            "Input tokens by cycle number",
            "The mean input of a turn's first cycle, its second and so on. Each one sends the history again.",
            COUNT,
            # Two queries, or "10+" would sort between 1 and 2.
            {"cycle {{cycle}}": per_cycle('cycle!="10+"'), "cycles {{cycle}}": per_cycle('cycle="10+"')},
        ),
        bars(
            "Input by source",
            "Where the input tokens came from. The split is an estimate; its sum is what was billed.",
            COUNT,
            {"{{source}}": f"sort_desc({RANGE.total('input_source_tokens_total', 'source')})"},
        ),
        stacked(
            columns(
                "Tokens by type",
                "Tokens in each step. The four types do not overlap.",
                COUNT,
                {"{{type}}": STEP.total("tokens_total", "type")},
            )
        ),
        bars(
            "Cost by agent and model",
            f"A sub-agent's calls stand under its own name. {_MODES}",
            USD,
            {"{{agent}}, {{model}} ({{mode}})": f"sort_desc({by_model})"},
        ).height(9),
    ]


def _cache_misses() -> list[Panel]:
    def by_reason(title: str, description: str, unit: str, legend: str, query: str) -> Panel:
        return bars(title, description, unit, {legend: f"sort_desc({query} > 0)"}, width=8).no_value("none")

    return [
        by_reason(
            "Cost of cache misses",
            f"What the missed tokens cost above a cache read, by the reason for the miss. {_MODES}",
            USD,
            "{{reason}} ({{mode}})",
            RANGE.total("cache_miss_usd_total", "reason, mode"),
        ),
        by_reason(
            "Tokens missed",
            "Input tokens that could have been read from the cache, by the reason for the miss.",
            COUNT,
            "{{reason}}",
            RANGE.total("cache_miss_tokens_total", "reason"),
        ),
        by_reason(
            "Calls that missed",
            "Model calls that read less from the cache than they could have, by reason.",
            COUNT,
            "{{reason}}",
            RANGE.total("cache_misses_total", "reason"),
        ),
    ]


def _comparison() -> list[Panel]:
    baseline, candidate = RANGE.only_label("$baseline"), RANGE.only_label("$candidate")

    def both(legend: str, query: Callable[[Over], str]) -> dict[str, str]:
        return {f"baseline: {legend}": query(baseline), f"candidate: {legend}": query(candidate)}

    def cost(side: Over) -> str:
        return side.mean("turn_cost_usd", "mode")

    def sources(side: Over) -> str:
        tokens = side.total("input_source_tokens_total", "source")
        return f"{tokens}\n/ scalar({side.total('turns_total')} > 0) > 0"

    return [
        number(
            "Change in cost per turn",
            "The candidate against the baseline, in the same mode. `harness compare` names the causes.",
            SHARE,
            {"{{mode}}": f"{ratio(f'({cost(candidate)})', cost(baseline))} - 1"},
            width=6,
        ).height(8),
        bars(
            "Cost per turn, by label",
            f"The mean for each of the two labels. {_MODES}",
            USD,
            both("{{label}} ({{mode}})", lambda side: side.mean("turn_cost_usd", "label, mode")),
            width=6,
        ),
        bars(
            "Tokens per turn, by label",
            "The mean for each of the two labels.",
            COUNT,
            both("{{label}}", lambda side: side.mean("turn_tokens", "label")),
            width=6,
        ),
        bars(
            "Cycles per turn, by label",
            "The mean for each of the two labels.",
            COUNT,
            both("{{label}}", lambda side: side.mean("turn_cycles", "label")),
            width=6,
        ),
        bars(
            "Input per turn, by source and label",
            "Which source grew or shrank between the two labels.",
            COUNT,
            both("{{source}}", sources),
        ).height(12),
        bars(
            "Pass rate of scores",
            "The part of each score's results that passed, for each label. Numeric scores are left out, "
            "and only the Label and Job filters apply.",
            SHARE,
            {"{{name}} {{label}}": RANGE.pass_rate()},
        )
        .max(1)
        .height(12)
        .no_value("no scores"),
    ]

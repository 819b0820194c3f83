"""Tells what follows the code from what differs by circumstance: a cache's warmth, estimates and chance."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from decimal import Decimal

from harness.cost.cache.shapes import system_of
from harness.cost.repricing import rewritten
from harness.records import ModelCall, Turn, Usage
from harness.reports.compare.alignment import by_repeat
from harness.reports.figures import calls_of
from harness.reports.savings.traffic import from_cold_cache, own_calls
from harness.reports.selection import Selection

_SIGNIFICANCE = 0.05
_STEPS = 2000  # of Simpson's rule; enough for six decimal places

Sample = Sequence[Decimal | float]


def from_cold(turns: Sequence[Turn]) -> tuple[list[Turn], str]:
    """The turns as if each repeat had begun with an empty cache, or as billed and the reason why."""
    cold: dict[int, Turn] = {}
    for repeat in by_repeat(turns).values():
        cooled, problem = from_cold_cache(repeat)
        if problem and not _began_cold(repeat):
            return list(turns), problem
        cold.update(zip(map(id, repeat), cooled, strict=True))
    return [cold[id(turn)] for turn in turns], ""


def _began_cold(turns: Sequence[Turn]) -> bool:
    """Whether the bill itself is that of a cold cache: no call read more than its agent had sent before."""
    sent: Counter[tuple[str, str]] = Counter()
    for turn, call in own_calls(turns):
        usage, sender = call.usage or Usage(), (turn.agent, call.model)
        if usage.cache_read_tokens > sent[sender]:
            return False
        sent[sender] = max(sent[sender], usage.input_tokens)
    return True


def steadied(selections: Sequence[Selection]) -> list[Selection]:
    """Gives a system prompt one size in all the runs: that from the call with the least else in it.

    A process splits its first bill between the system prompt and the tools by estimates, so runs with
    different tools would disagree about a prompt that did not change. The tools get the difference.
    """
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

    def steady_turn(turn: Turn) -> Turn:
        return rewritten(turn, on_call=steady) if any(map(excess, turn.calls())) else turn

    return [replace(selection, turns=[*map(steady_turn, selection.turns)]) for selection in selections]


def is_noise(p_value: float | None) -> bool | None:
    return None if p_value is None else p_value >= _SIGNIFICANCE


def fell_beyond_chance(passed_before: int, total_before: int, passed: int, total: int) -> bool:
    """Whether a pass rate fell, by Fisher's exact test, one-sided. 3 of 3 to 0 of 3 is just enough."""
    if passed * total_before >= passed_before * total:
        return False
    passes = passed_before + passed
    ways = _log_choose(total_before + total, passes)
    p_value = sum(
        math.exp(_log_choose(total, count) + _log_choose(total_before, passes - count) - ways)
        for count in range(max(0, passes - total_before), passed + 1)
    )
    return round(p_value, 9) <= _SIGNIFICANCE


def _log_choose(among: int, chosen: int) -> float:
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)


def welch_p_value(first: Sample, second: Sample) -> float | None:
    """The two-sided p-value of Welch's t-test. None unless each sample has two values or more."""
    if min(len(first), len(second)) < 2:
        return None
    samples = [[float(value) for value in sample] for sample in (first, second)]
    gap = abs(statistics.mean(samples[0]) - statistics.mean(samples[1]))
    errors = [statistics.variance(sample) / len(sample) for sample in samples]
    if not any(errors):
        return 0.0 if gap else 1.0
    freedom = 1 / sum(
        (error / sum(errors)) ** 2 / (len(sample) - 1) for error, sample in zip(errors, samples, strict=True)
    )
    return student_p_value(gap / math.sqrt(sum(errors)), freedom)


def student_p_value(t: float, freedom: float) -> float:
    """The chance that Student's t is further from zero than `t`, for one degree of freedom or more.

    With t = sqrt(freedom) / tan(angle), the tail is the integral of sin(angle) ** (freedom - 1) from zero,
    which is bounded and has a finite range. That spares the install SciPy.
    """
    step = math.atan2(math.sqrt(freedom), abs(t)) / _STEPS
    weights = [1, *[4, 2] * (_STEPS // 2 - 1), 4, 1]
    power = max(0.0, freedom - 1)
    area = sum(weight * math.sin(index * step) ** power for index, weight in enumerate(weights)) * step / 3
    scale = 2 * math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)) / math.sqrt(math.pi)
    return min(1.0, scale * area)

"""The changes that are worth trying on some traffic, going by what it does now."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from statistics import median

from harness.cost.cache.change import CHARACTERS_PER_TOKEN, Change
from harness.cost.cache.prompt import MESSAGES, Head, MessageBlock
from harness.cost.cache.replay import ReplayStep
from harness.cost.cache.rules import ONE_HOUR
from harness.records import Turn
from harness.reports.savings.advice import SetUp

LARGE_RESULT_TOKENS = 300
_SMALLEST_CAP = 200
_SHORT_WINDOW = 20
# Strands adds these for its context managers and swarms, which would break without them.
_STRANDS_TOOLS = (
    *("retrieve_context", "retrieve_offloaded_content", "handoff_to_agent"),
    *("summarize_context", "truncate_context", "pin_context"),
)


def set_up_of(steps: Sequence[ReplayStep], turns: Sequence[Turn]) -> SetUp:
    call = steps[0].request.call
    return SetUp(
        call.provider,
        "application-inference-profile" in call.model,
        any(step.is_trimmed for step in steps) or any(turn.session for turn in turns),
    )


def some_conversations(steps: Sequence[ReplayStep], most: int) -> Sequence[ReplayStep]:
    """About `most` steps, as whole conversations spread evenly over the traffic."""
    every, count = len(steps) // most + 1, 0
    chosen: dict[int, ReplayStep] = {}
    for step in steps:
        count += not step.earlier
        if id(step.earlier.request) in chosen if step.earlier else (count - 1) % every == 0:
            chosen[id(step.request)] = step
    return list(chosen.values())[: 2 * most]


def takes_points(step: ReplayStep) -> bool:
    return bool(step.rules and not step.rules.automatic)


def has_hour_rate(steps: Sequence[ReplayStep]) -> bool:
    rates = (step.request.call.rates for step in steps if takes_points(step))
    return all(rate.cache_write_1h > rate.cache_write for rate in rates if rate)


def caching(steps: Sequence[ReplayStep]) -> list[Change]:
    """The settings of the cache that it does not have already."""
    if not (steps := [step for step in steps if takes_points(step)]):
        return []
    lifetimes = {max(step.points).seconds if _caches_messages(step) else None for step in steps}
    changes = [Change(cache="5m")] * (None in lifetimes or ONE_HOUR in lifetimes)
    changes += [Change(cache="1h")] * (lifetimes != {ONE_HOUR} and has_hour_rate(steps))
    return changes + [Change(cache="off")] * any(step.points for step in steps)


def safe_changes(steps: Sequence[ReplayStep]) -> list[Change]:
    """Those that the model cannot notice, the smallest first. The first is no change."""
    caches = [Change(), *caching(steps)]
    return caches + [replace(one, sort_tools=True) for one in caches if tools_change_order(steps)]


def _caches_messages(step: ReplayStep) -> bool:
    return bool(step.points) and max(step.points).section == MESSAGES


def _heads(steps: Sequence[ReplayStep]) -> Collection[Head]:
    return {step.head for step in steps}


def tools_change_order(steps: Sequence[ReplayStep]) -> bool:
    orders = {tuple(tool.name for tool in head.tools) for head in _heads(steps)}
    return len(orders) > len({frozenset(order) for order in orders})


def system_changes(steps: Sequence[ReplayStep]) -> bool:
    """More often than a release or two would explain."""
    versions = {(step.request.agent, step.request.key, *step.head.system_fingerprints) for step in steps}
    return any(count > 2 for count in Counter(version[:2] for version in versions).values())


def windows(steps: Sequence[ReplayStep]) -> list[Change]:
    """A window that slides in every turn loses the cache in every turn, so these trim in steps."""
    trimmed = [step for step in steps if step.is_trimmed]
    longest = max(trimmed or steps, key=lambda step: step.request.history.length).request.history
    kinds = [block.kind for block in longest.blocks[: longest.length] if block.kind.isupper()]
    # The window applies before the question is added.
    messages = len(kinds) - 1 - kinds[::-1].index("U") if "U" in kinds else 0
    if trimmed and messages >= 4:
        return [Change(window=2 * messages, trim_to=messages), Change(window=messages, trim_to=messages // 2)]
    return [Change(window=_SHORT_WINDOW, trim_to=_SHORT_WINDOW // 2)] * (messages > _SHORT_WINDOW)


def large_results(steps: Sequence[ReplayStep]) -> list[MessageBlock]:
    def new_blocks() -> Iterator[MessageBlock]:
        for step in steps:
            history = step.request.history
            yield from history.blocks[step.earlier.kept_blocks if step.earlier else 0 : history.length]

    return [block for block in new_blocks() if block.tool and block.tokens >= LARGE_RESULT_TOKENS]


def cap_for(results: Sequence[MessageBlock]) -> int:
    """About a quarter of the usual result, as a round number."""
    quarter = median(block.characters for block in results) / CHARACTERS_PER_TOKEN / 4
    return max(_SMALLEST_CAP, int(round(quarter, -2)))


def unused_tools(steps: Sequence[ReplayStep], used: Collection[str]) -> tuple[str, ...]:
    return tuple(
        sorted({tool.name for head in _heads(steps) for tool in head.tools}.difference(used, _STRANDS_TOOLS))
    )


def combined(first: Change, second: Change) -> Change:
    return Change(**vars(first) | {name: value for name, value in vars(second).items() if value})

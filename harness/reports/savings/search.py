"""Which changes are worth trying on one agent's traffic, which can be predicted, and which save the most."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median

from harness.cost.cache.change import CHARACTERS_PER_TOKEN, Change, families, placed_points
from harness.cost.cache.prompt import MESSAGES, USER, MessageBlock
from harness.cost.cache.replay import ReplayStep
from harness.cost.cache.rules import FIVE_MINUTES, LOOKBACK, Rules
from harness.records import Turn
from harness.reports.figures import EXPECTED_TOOLS, tool_calls_of
from harness.reports.render import wording
from harness.reports.savings.fixes import POINT_PROVIDERS, SetUp, fix_for
from harness.reports.savings.traffic import Traffic, is_assumed

LARGE_RESULT_TOKENS = 300
_NO_CHANGE, _CACHE_ON = Change(), Change(cache="5m")
_SMALLEST_CAP = 200
_SHORT_WINDOW = 20
_RANKED_CALLS = 1000  # combinations are ranked on about this many, and only the best are priced on all
_MOST_NOTICED = 3
_NOVA_CACHES = 20_000  # tokens at most
_CALLS_FOR_A_KEY = 20  # with fewer, too many requests that share a prefix cannot be seen to
# Strands adds these for its context managers, skills and swarms, which would break without them.
_STRANDS_TOOLS = (
    *("retrieve_context", "retrieve_offloaded_content", "handoff_to_agent", "skills"),
    *("summarize_context", "truncate_context", "pin_context"),
)


def best_changes(traffic: Traffic, needed_tools: Collection[str]) -> list[Change]:
    """The best change that the model cannot notice, then those that save more, the best first."""
    steps, safe = traffic.steps, safe_change(traffic)
    some = Traffic(_some_conversations(steps), traffic.prices) if len(steps) > _RANKED_CALLS else traffic
    # How long entries last depends on how dense the traffic is, which only all of it shows.
    caches = [one for one in _caches(traffic) if one.cache != "1h" or some is traffic or safe.cache == "1h"]
    order = Change(sort_tools=_tools_change_order(steps))

    def cheapest(changes: Sequence[Change]) -> Change:
        return some.best([order + change + cache for change in changes for cache in caches])

    large = [block for block in results(some.steps) if block.tokens >= LARGE_RESULT_TOKENS]
    unused = unused_tools(steps, needed_tools)
    groups = [
        windows(steps),
        [Change(without_tools=unused)] * bool(unused),
        [Change(cap_results=cap_for(large))] if large else [],
    ]
    levers = [group for group in groups if group and not doubt(traffic, group[0])]
    together = Change()
    for group in levers:
        tried = {cheapest([together + one]): together + one for one in (Change(), *group)}
        together = tried[some.best(list(tried))]
    found = [one for one in dict.fromkeys(map(cheapest, [[together], *levers])) if some.beats(one, safe)]
    found = sorted(found, key=lambda one: some.outcome(one).cost)[:_MOST_NOTICED]
    found += [cheapest([Change(stable_system=True)])] if system_changes(steps) else []
    better = sorted(
        (one for one in found if traffic.beats(one, safe)), key=lambda one: traffic.outcome(one).cost
    )
    if (
        not any(step.points for step in steps)
        and any(map(_may_take_points, steps))
        and doubt(traffic, _CACHE_ON)
    ):
        better.append(_CACHE_ON)  # the usual first step, with the reason why it has no figure
    return [safe] * (safe != Change()) + better


def safe_change(traffic: Traffic, along_with: Change = _NO_CHANGE) -> Change:
    """The cheapest change that the model cannot notice, or no change. It holds `along_with`."""
    orders = [Change(), *[Change(sort_tools=True)] * _tools_change_order(traffic.steps)]
    tried = [along_with + cache + order for order in orders for cache in _caches(traffic)]
    return traffic.best(sorted(tried, key=lambda one: one.cache == "off"))


def _caches(traffic: Traffic) -> list[Change]:
    """The settings of the cache that could pay, the plainest first. The first is no change."""
    steps, was = traffic.steps, traffic.outcome(Change())
    if not any(step.rules and not step.rules.automatic for step in steps):
        return [Change()]
    found = [_CACHE_ON]
    if _pauses(steps) and traffic.offers_an_hour():
        found += [Change(cache="1h"), Change(cache="1h", cache_messages="5m")]
    if any(map(_passes_the_look_back, steps)):
        found += [replace(one, extra_point=True) for one in found]
    if was.read_tokens < 0.9 * was.input_tokens:
        found += dict.fromkeys(Change(cache=one.cache, cache_messages="off") for one in found)
        found += [Change(cache="off")] * any(step.points for step in steps)
    return [Change(), *(one for one in found if not doubt(traffic, one))]


def doubt(traffic: Traffic, change: Change) -> str:
    """Why the cost of this change cannot be predicted. Empty for what the tests hold against a bill."""
    steps, target = traffic.steps, traffic.target(change.model) if change.model else None
    if (change.cache or target) and any(map(_changes_model, steps)):
        return "its conversations move between models, and the patch reaches only `agent.model`"
    set_ups = [SetUp(*names) for names in {(call.provider, call.model) for call in traffic.calls}]
    if len({fix_for(change, set_up).patch for set_up in set_ups}) > 1:
        return "its models need different patches. Choose one, with --agent NAME or --where model=ID"
    if (change.window or change.cap_results) and 50 * sum(step.is_rewritten for step in steps) > len(steps):
        return "the history is summarised or edited, at times that this change would move"
    if change.window and any(call.pinned for call in traffic.calls):
        return "some messages are pinned, and a window keeps those too"
    if target and target.rules and not target.rules.lifetime_seconds and traffic.outcome(change).read_tokens:
        return "that model's provider does not say when its cache is read" * (target.provider != "llamacpp")
    if change.cache in (None, "off"):
        return ""
    keys = len({step.request.key for step in steps})
    if keys > 1 and len(steps) < _CALLS_FOR_A_KEY * keys:
        return "the processes had different fingerprint keys, so their requests cannot be matched"
    for step in steps:
        call, rules = step.request.call, target.rules if target else step.rules
        if not (rules or target) and _may_take_points(step):
            return "an inference profile hides its model. Give it an alias in a prices file, with --prices"
        if rules and not rules.automatic:
            provider = (target or call).provider
            hides_points = step.request.sent_points is None and call.server and not is_assumed(step)
            if provider not in POINT_PROVIDERS or (
                provider == call.provider and hides_points and not step.points
            ):
                return "only BedrockModel, AnthropicModel and LiteLLMModel send this model cache points"
            if why := _doubt_of_points(step, change, rules):
                return why
    return ""


def _doubt_of_points(step: ReplayStep, change: Change, rules: Rules) -> str:
    sent = {point.before for point in step.points if point.section == MESSAGES}
    if rules.after_text and (change.extra_point or step.request.usage.input_tokens > _NOVA_CACHES):
        return f"Nova has points of its own, and caches at most {_NOVA_CACHES:,} tokens"
    if step.drops_an_ending and not sent and change.cache_messages != "off":
        return "text is added to each request and then dropped, and the cache point may land behind it"
    if any(sent) and (change.cache_messages == "off" or change.extra_point):
        bare = replace(step.request, sent_points=())
        usual = placed_points(bare, replace(change, cache_messages=None), rules, step.request.call.provider)
        if not sent <= {point.before for point in usual if point.section == MESSAGES}:
            return "the application places cache points in its messages itself"
    return ""


def _may_take_points(step: ReplayStep) -> bool:
    return (
        not step.rules.automatic if step.rules else "application-inference-profile" in step.request.call.model
    )


def _changes_model(step: ReplayStep) -> bool:
    return step.earlier is not None and step.earlier.request.call.model != step.request.call.model


def _passes_the_look_back(step: ReplayStep) -> bool:
    return step.earlier is not None and step.request.history.length - step.earlier.kept_blocks >= LOOKBACK


def _pauses(steps: Sequence[ReplayStep]) -> bool:
    """Whether any conversation, or any system prompt, lies idle for more than five minutes."""
    latest: dict[int, int] = {}
    for step in steps:
        now = step.request.call.start_ns
        since = step.earlier.request.call.start_ns if step.earlier else latest.get(step.head.tools_id, now)
        if now - min(since, latest.get(step.head.id, now)) > FIVE_MINUTES * 10**9:
            return True
        latest[step.head.tools_id] = latest[step.head.id] = now
    return False


def _some_conversations(steps: Sequence[ReplayStep]) -> list[ReplayStep]:
    """About `_RANKED_CALLS` steps, as whole conversations spread evenly over the traffic."""
    every, count = len(steps) // _RANKED_CALLS + 1, 0
    chosen: dict[int, ReplayStep] = {}
    for step in steps:
        count += not step.earlier
        if id(step.earlier.request) in chosen if step.earlier else (count - 1) % every == 0:
            chosen[id(step.request)] = step
    return list(chosen.values())[: 2 * _RANKED_CALLS]


def _tools_change_order(steps: Sequence[ReplayStep]) -> bool:
    orders = {tuple(tool.name for tool in head.tools) for head in {step.head for step in steps}}
    return len(orders) > len({frozenset(order) for order in orders})


def system_changes(steps: Sequence[ReplayStep]) -> bool:
    """Whether one system prompt has more versions than a release or two would explain."""
    versions = {tuple(step.head.system_fingerprints): step.head for step in steps}
    return any(len(family) > 2 for family in families(versions.values()))


def windows(steps: Sequence[ReplayStep]) -> list[Change]:
    """Windows that trim in steps, since one that slides in every turn loses the cache in every turn."""
    trimmed = [step for step in steps if step.is_trimmed]
    longest = max(trimmed or steps, key=lambda step: step.request.history.length).request.history
    kinds = [block.kind for block in longest.blocks[: longest.length] if block.kind.isupper()]
    # The window applies before the question is added.
    messages = max((at for at, kind in enumerate(kinds) if kind == USER.upper()), default=0)
    if trimmed and messages >= 4:
        return [Change(window=2 * messages, trim_to=messages), Change(window=messages, trim_to=messages // 2)]
    return [Change(window=_SHORT_WINDOW, trim_to=_SHORT_WINDOW // 2)] * (messages > _SHORT_WINDOW)


def results(steps: Iterable[ReplayStep]) -> Iterator[MessageBlock]:
    """Each tool result, when it was first sent."""
    for step in steps:
        history = step.request.history
        new = history.blocks[step.earlier.kept_blocks if step.earlier else 0 : history.length]
        yield from (block for block in new if block.tool)


def cap_for(large: Sequence[MessageBlock]) -> int:
    """About a quarter of the usual result, as a round number of tokens."""
    quarter = median(block.characters for block in large) / CHARACTERS_PER_TOKEN / 4
    return max(_SMALLEST_CAP, int(round(quarter, -2)))


def what_is_cut(sent: Iterable[MessageBlock], change: Change) -> str:
    """How much of which results a cap cuts, as a sentence."""
    made, cut, characters, lost = Counter[str](), Counter[str](), Counter[str](), Counter[str]()
    for block in sent:
        made[block.tool] += 1
        if share := change.cut_from(block):
            cut[block.tool] += 1
            characters[block.tool] += block.characters
            lost[block.tool] += round(share * block.characters)
    parts = []
    for tool, size in lost.most_common():
        which = (
            f"{cut[tool]:,} of " * (cut[tool] < made[tool]) + f"the {wording.plural(made[tool], 'result')}"
        )
        parts.append(f"{wording.percent(size / characters[tool])} of the text of {which} of {tool}")
    return f"The cap cuts {wording.some(parts)}." if parts else "No result is long enough to be cut."


def tools_needed(turns: Sequence[Turn]) -> set[str]:
    """The tools that these turns called, or that their checks expect."""
    expected = (name for turn in turns for name in str(turn.attributes.get(EXPECTED_TOOLS, "")).split())
    return {*expected, *(call.name for call in tool_calls_of(turns))}


def unused_tools(steps: Sequence[ReplayStep], needed: Collection[str]) -> tuple[str, ...]:
    """The tools that are sent, and that are neither `needed` nor in any history."""
    sent = {tool.name for head in {step.head for step in steps} for tool in head.tools}
    return tuple(sorted(sent.difference(needed, _STRANDS_TOOLS, (block.tool for block in results(steps)))))

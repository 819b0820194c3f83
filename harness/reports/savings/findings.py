"""The few things worth doing about a run's cost, each with its evidence and what it would save."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from harness.cost.cache.change import Change
from harness.cost.cache.prompt import MessageBlock
from harness.cost.cache.replay import ReplayStep
from harness.records import ModelCall, Totals, Turn
from harness.reports.figures import calls_of, tool_calls_of
from harness.reports.ranking import in_dollars
from harness.reports.render import wording
from harness.reports.savings import advice, candidates
from harness.reports.savings.traffic import POOR_FIT, Traffic, is_assumed
from harness.reports.sources import input_cost

_MOST = 5
_MOST_TOOLS = 3  # of one agent, whose results are tried with a cap
_SMALLEST_SHARE = Decimal("0.01")  # of the run's cost, or of its tokens where that is nothing or unknown
_CAUSES = {
    "system_changed": "keeps changing its system prompt",
    "tools_changed": "keeps changing its tools, or their order",
    "history_changed": "keeps trimming its history",
    "expired": "waits longer than an entry lives",
    "not_enabled": "sends too few cache points",
}
_ASSUMED = " These turns have no shapes, so this assumes that the prefix did not change."


@dataclass(frozen=True)
class Finding:
    """Savings are estimates over the turns that were looked at, and they overlap."""

    kind: str
    evidence: str
    advice: str
    tokens: int
    saving_usd: Decimal | None  # None where the calls are free, or one of them has no price
    code: str = ""  # Strands code that makes the change
    needs_checking: bool = True  # it changes what the model sees

    @property
    def saving(self) -> str:
        return wording.money(self.saving_usd) if self.saving_usd else f"{self.tokens:,} tokens"


def findings(turns: Sequence[Turn], used_elsewhere: Collection[str] = ()) -> list[Finding]:
    """If the turns are a sample, `used_elsewhere` has the tools that the other turns called."""
    totals = Totals.of(calls_of(turns))
    steps: defaultdict[str, list[ReplayStep]] = defaultdict(list)
    for step in Traffic.of(turns, assume=True).steps:
        steps[step.request.agent].append(step)
    own_turns: defaultdict[str, list[Turn]] = defaultdict(list)
    for turn in (turn for top in turns for turn in top.walk()):
        own_turns[turn.agent].append(turn)
    found = [*_repeated_calls(turns), *_paid_retries(turns)]
    for name, own_steps in steps.items():
        agent = _Agent(name, own_steps, own_turns[name])
        found += [*agent.caching(), *agent.unused_tools(used_elsewhere), *agent.large_results()]

    def share(finding: Finding) -> Decimal:
        if finding.saving_usd and in_dollars(totals):
            return finding.saving_usd / totals.known_cost
        return Decimal(finding.tokens) / max(1, totals.known_tokens)

    return sorted(
        (finding for finding in found if share(finding) >= _SMALLEST_SHARE), key=share, reverse=True
    )[:_MOST]


class _Agent:
    """Tries changes on one agent's calls, with the cache model."""

    def __init__(self, name: str, steps: Sequence[ReplayStep], turns: Sequence[Turn]) -> None:
        self._name, self._steps, self._turns = name, steps, turns
        self._traffic = Traffic(steps)
        self._set_up = candidates.set_up_of(steps, turns)

    def caching(self) -> Iterator[Finding]:
        steps, traffic = self._steps, self._traffic
        if not traffic.billed_usd or abs(traffic.error or 0) > POOR_FIT:
            return
        safe = traffic.best(candidates.safe_changes(steps))
        is_off = not any(step.points or step.request.cached_tokens for step in steps)
        is_known = not any(map(is_assumed, steps))
        if is_off and safe.cache:
            read = traffic.outcome(safe).read_tokens
            evidence = f"{self._name} could have read {read:,} tokens from the cache, and cached nothing."
            action = f"{advice.title(safe)}. The saving is net of the price of writing."
            yield from self._finding("uncached_prefix", evidence, action + _ASSUMED * (not is_known), safe)
        elif is_known and safe != Change():
            missed = self._misses("tools_changed", "expired", "not_enabled")
            evidence = missed or f"{self._name} pays more for writing to its cache than it needs to."
            yield from self._finding("cache_miss", evidence, f"{advice.title(safe)}.", safe)
        if not is_known:
            return
        fixes = {
            "system_changed": [Change(stable_system=True)] * candidates.system_changes(steps),
            "history_changed": candidates.windows(steps) * any(step.is_trimmed for step in steps),
        }
        # With the cache off, a steady prefix pays only together with turning it on.
        base = replace(safe, cache=safe.cache or "5m") if is_off else Change()
        for reason, changes in fixes.items():
            if changes:
                fix = traffic.best([candidates.combined(base, change) for change in changes])
                if traffic.beats(fix, safe if is_off else base) and traffic.outcome(fix).read_tokens:
                    evidence = self._misses(reason) or f"{self._name} {_CAUSES[reason]}."
                    yield from self._finding("cache_miss", evidence, f"{advice.title(fix)}.", fix)

    def _misses(self, *reasons: str) -> str | None:
        seen = (step.request.call.cache_miss for step in self._steps)
        found = Counter(miss.reason for miss in seen if miss and miss.reason in reasons)
        for reason, calls in found.most_common(1):
            return f"{self._name} missed the cache in {wording.plural(calls, 'call')}: it {_CAUSES[reason]}."
        return None

    def unused_tools(self, used_elsewhere: Collection[str]) -> Iterator[Finding]:
        used = {call.name for turn in self._turns for cycle in turn.cycles for call in cycle.tool_calls}
        if unused := candidates.unused_tools(self._steps, used.union(used_elsewhere)):
            change = Change(without_tools=unused)
            calls = sum(not step.head.tool_names.isdisjoint(unused) for step in self._steps)
            evidence = (
                f"{self._name} sent {wording.some(unused)} in {wording.plural(calls, 'call')}, about "
                f"{self._tokens(change) // calls:,} tokens each time, "
                f"and never used {'it' if len(unused) == 1 else 'them'}."
            )
            action = "Send only the tools that this kind of question needs."
            yield from self._finding("unused_tools", evidence, action, change)

    def large_results(self) -> Iterator[Finding]:
        by_tool: defaultdict[str, list[MessageBlock]] = defaultdict(list)
        for block in candidates.large_results(self._steps):
            by_tool[block.tool].append(block)
        largest = sorted(by_tool, key=lambda tool: -sum(block.tokens for block in by_tool[tool]))
        for tool in largest[:_MOST_TOOLS]:
            sizes = (step.request.call.resent_sources.get(f"tool:{tool}", 0) for step in self._steps)
            resent = [size for size in sizes if size >= candidates.LARGE_RESULT_TOKENS]
            if len(resent) >= 2:
                results, cap = by_tool[tool], candidates.cap_for(by_tool[tool])
                size = sum(block.tokens for block in results) // len(results)
                evidence = (
                    f"Results of {tool}, about {size:,} tokens, were sent again in "
                    f"{wording.plural(len(resent), 'later cycle')}."
                )
                action = f"Return less from the tool, or cap its results at {cap:,} tokens."
                found = self._finding(
                    "large_result", evidence, action, Change(cap_results=cap, cap_tool=tool)
                )
                yield from (replace(finding, tokens=sum(resent)) for finding in found)

    def _tokens(self, change: Change) -> int:
        """How many fewer are paid for in full."""
        before, after = self._traffic.outcome(Change()), self._traffic.outcome(change)
        return max(before.input_tokens - after.input_tokens, after.read_tokens - before.read_tokens)

    def _finding(self, kind: str, evidence: str, action: str, change: Change) -> Iterator[Finding]:
        """Nothing for a change that would cost more."""
        saving = self._traffic.billed_usd - self._traffic.predicted_usd(change)
        if saving >= 0:
            is_priced = all(step.request.call.cost_usd is not None for step in self._steps)
            code, visible = advice.code(change, self._set_up), advice.changes_what_the_model_sees(change)
            known = saving if is_priced and saving else None
            yield Finding(kind, evidence, action, self._tokens(change), known, code, visible)


def _repeated_calls(turns: Sequence[Turn]) -> Iterator[Finding]:
    tool_calls = list(tool_calls_of(turns))
    made = Counter(call.name for call in tool_calls)
    for tool, repeats in Counter(call.name for call in tool_calls if call.repeated).items():
        sent = [
            (call, call.input_sources.get(f"tool:{tool}", 0) * repeats / made[tool])
            for call in calls_of(turns)
        ]
        yield Finding(
            "repeated_call",
            f"{repeats:,} of the {made[tool]:,} calls of {tool} repeated an earlier call in their turn.",
            "Make its first result or error say enough, so that the model need not ask again.",
            round(sum(tokens for _, tokens in sent)),
            _cost_of([(call, tokens) for call, tokens in sent if tokens]),
        )


def _cost_of(sent: Sequence[tuple[ModelCall, float]]) -> Decimal | None:
    if any(call.cost_usd is None for call, _ in sent):
        return None
    return sum((input_cost(call, tokens) for call, tokens in sent), Decimal(0)) or None


def _paid_retries(turns: Sequence[Turn]) -> Iterator[Finding]:
    cycles = (cycle for top in turns for turn in top.walk() for cycle in turn.cycles)
    attempts = ([call for call in cycle.model_calls if call.observed] for cycle in cycles)
    wasted = Totals.of(
        call for calls in attempts for call in calls[:-1] if call.usage and call.usage.input_tokens
    )
    if wasted.calls:
        yield Finding(
            "paid_retries",
            f"{wording.plural(wasted.calls, 'model call')} with {wasted.known_tokens:,} tokens "
            f"{'was' if wasted.calls == 1 else 'were'} billed and then retried.",
            "Find out why the first reply is thrown away.",
            wasted.known_tokens,
            wasted.known_cost if in_dollars(wasted) else None,
        )

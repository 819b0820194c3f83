"""The few things worth doing about a run's cost, each with its evidence and what it would save."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from harness._text import decimal_text
from harness.cost.cache.change import Change
from harness.cost.cache.prompt import MessageBlock
from harness.records import Cycle, ModelCall, Totals, Turn
from harness.reports.figures import calls_of, in_dollars, totals_of
from harness.reports.money import Money, say
from harness.reports.render import wording
from harness.reports.savings import search
from harness.reports.savings.fixes import Edit, Fix, fix_for
from harness.reports.savings.traffic import Traffic, is_assumed

_MOST = 5
_MOST_TOOLS = 3  # of one agent, whose results are tried with a cap
_SMALLEST_SHARE = Decimal("0.01")  # of the run's cost, or of its tokens where that is nothing or unknown
_CAUSES = {
    "system_changed": "keeps changing its system prompt",
    "tools_changed": "keeps changing its tools, or their order",
    "history_changed": "keeps trimming its history",
    "expired": "waits longer than an entry lives",
    "beyond_lookback": "adds more blocks in one step than the cache looks back",
    "not_enabled": "sends too few cache points",
}
_ASSUMED = " These turns have no shapes, so this assumes that the prefix did not change."
_FINAL_RESULT = Edit(
    'return "Not found"', 'return "No such order. Ask the user for its number; do not retry."'
)
_CHEAPER_SUMMARY = Edit("Agent(model=model, ...)", "Agent(model=model, aux_model=smaller_model, ...)")


@dataclass(frozen=True, kw_only=True)
class Finding(Fix):
    """A fix with its evidence. Savings are estimates over the turns that were looked at, and they overlap."""

    kind: str
    evidence: str
    advice: str
    tokens: int
    saving_usd: Decimal | None  # None where the calls are free, or one of them has no price
    at_most: bool = False  # the saving is all that the fault cost, and a fix has a price too

    @property
    def saving(self) -> str:
        return say("{}", Money(self.saving_usd)) if self.saving_usd else f"{self.tokens:,} tokens"

    @property
    def lead(self) -> str:
        return say(
            "Save {} {}{}.",
            "up to" if self.at_most else "about",
            self.saving,
            " with an edit" * self.needs_edit,
        )

    def document(self) -> dict[str, object]:
        words = {"kind": self.kind, "evidence": self.evidence, "advice": self.advice}
        return (
            words | {"tokens": self.tokens, "saving_usd": decimal_text(self.saving_usd)} | super().document()
        )


def findings(turns: Sequence[Turn], used_elsewhere: Collection[str] = ()) -> list[Finding]:
    """The largest few, those that the model cannot notice first.

    If the turns are a sample, `used_elsewhere` has the tools that the other turns called.
    """
    totals, needed = totals_of(turns), search.tools_needed(turns).union(used_elsewhere)
    agents = Traffic.of(turns, assume=True).by_agent
    own: defaultdict[str, list[Turn]] = defaultdict(list)
    for turn in (turn for top in turns for turn in top.walk()):
        own[turn.agent].append(turn)
    found = [*_paid_retries(turns), *(one for name in own for one in _repeated_calls(name, own[name]))]
    for name, traffic in agents.items():
        agent = _Adviser(name, traffic, is_alone=len(agents) == 1)
        found += [*agent.caching(), *agent.unused_tools(needed), *agent.large_results()]
        found += _summaries(name, traffic, own[name], totals)

    def share(finding: Finding) -> Decimal:
        if finding.saving_usd and in_dollars(totals):
            return finding.saving_usd / totals.known_cost
        return Decimal(finding.tokens) / max(1, totals.known_tokens)

    worthwhile = (finding for finding in found if share(finding) >= _SMALLEST_SHARE)
    largest = sorted(worthwhile, key=share, reverse=True)[:_MOST]
    return sorted(largest, key=lambda finding: finding.needs_checking)


class _Adviser:
    """Tries changes on one agent's calls, with the cache model."""

    def __init__(self, name: str, traffic: Traffic, *, is_alone: bool) -> None:
        self._name, self._traffic, self._steps, self._is_alone = name, traffic, traffic.steps, is_alone

    def caching(self) -> Iterator[Finding]:
        steps, traffic = self._steps, self._traffic
        if not traffic.fits or (traffic.is_priced and not traffic.billed_usd):
            return
        safe = search.safe_change(traffic)
        is_off = not any(step.points or step.request.cached_tokens for step in steps)
        is_known = not any(map(is_assumed, steps))
        if is_off and safe.cache:
            read = traffic.outcome(safe).read_tokens
            evidence = f"{self._name} could have read {read:,} tokens from the cache, and cached nothing."
            remark = " The saving is net of the price of writing." + _ASSUMED * (not is_known)
            yield from self._finding("uncached_prefix", evidence, safe, remark=remark)
        elif is_known and safe != Change():
            missed = self._misses("tools_changed", "expired", "beyond_lookback", "not_enabled")
            evidence = missed or f"{self._name} pays more for writing to its cache than it needs to."
            yield from self._finding("cache_miss", evidence, safe)
        if not is_known:
            return
        fixes = {
            "system_changed": [Change(stable_system=True)] * search.system_changes(steps),
            "history_changed": search.windows(steps) * any(step.is_trimmed for step in steps),
        }
        for reason, changes in fixes.items():
            if changes:
                fix = traffic.best([search.safe_change(traffic, change) for change in changes])
                if traffic.beats(fix, safe) and traffic.outcome(fix).read_tokens:
                    evidence = self._misses(reason) or f"{self._name} {_CAUSES[reason]}."
                    yield from self._finding("cache_miss", evidence, fix)

    def _misses(self, *reasons: str) -> str | None:
        seen = (call.cache_miss for call in self._traffic.calls)
        found = Counter(miss.reason for miss in seen if miss and miss.reason in reasons)
        for reason, calls in found.most_common(1):
            return f"{self._name} missed the cache in {wording.plural(calls, 'call')}: it {_CAUSES[reason]}."
        return None

    def unused_tools(self, needed: Collection[str]) -> Iterator[Finding]:
        if unused := search.unused_tools(self._steps, needed):
            change = Change(without_tools=unused)
            calls = sum(not step.head.tool_names.isdisjoint(unused) for step in self._steps)
            fewer = self._traffic.outcome(Change()).input_tokens - self._traffic.outcome(change).input_tokens
            evidence = (
                f"{self._name} sent {wording.some(unused)} in {wording.plural(calls, 'call')}, about "
                f"{fewer // calls:,} tokens each time, and never used {'it' if len(unused) == 1 else 'them'}."
            )
            yield from self._finding("unused_tools", evidence, change, "Send only the tools that are needed.")

    def large_results(self) -> Iterator[Finding]:
        by_tool: defaultdict[str, list[MessageBlock]] = defaultdict(list)
        results = list(search.results(self._steps))
        for block in results:
            if block.tokens >= search.LARGE_RESULT_TOKENS:
                by_tool[block.tool].append(block)
        sizes = Counter({tool: sum(block.tokens for block in large) for tool, large in by_tool.items()})
        for tool, size in sizes.most_common(_MOST_TOOLS):
            sent = (call.resent_sources.get(f"tool:{tool}", 0) for call in self._traffic.calls)
            if len(resent := [tokens for tokens in sent if tokens >= search.LARGE_RESULT_TOKENS]) >= 2:
                change = Change(cap_results=search.cap_for(by_tool[tool]), cap_tool=tool)
                evidence = (
                    f"Results of {tool}, about {size // len(by_tool[tool]):,} tokens, were sent again in "
                    f"{wording.plural(len(resent), 'later cycle')}."
                )
                action = f"Return less from the tool, or cap its results at {change.cap_results:,} tokens."
                cut = search.what_is_cut((block for block in results if block.tool == tool), change)
                found = self._finding("large_result", evidence, change, action, f" {cut}")
                yield from (replace(finding, tokens=sum(resent)) for finding in found)

    def _finding(
        self, kind: str, evidence: str, change: Change, action: str = "", remark: str = ""
    ) -> Iterator[Finding]:
        """The finding, unless the change would cost more or cannot be predicted."""
        traffic = self._traffic
        before, after = traffic.outcome(Change()), traffic.outcome(change)
        if after.cost > before.cost or search.doubt(traffic, change):
            return
        fix, cost = (
            fix_for(change, traffic.set_up, None if self._is_alone else self._name),
            traffic.predicted_usd(change),
        )
        gains = before.input_tokens - after.input_tokens, after.read_tokens - before.read_tokens
        yield Finding(
            **vars(replace(fix, agent=self._name)),
            kind=kind,
            evidence=evidence,
            advice=(action or f"{fix.title}.") + remark,
            tokens=max(*gains, before.written_tokens - after.written_tokens),
            saving_usd=None if cost is None else traffic.billed_usd - cost or None,
        )


def _repeated_calls(agent: str, turns: Sequence[Turn]) -> Iterator[Finding]:
    cycles = [cycle for turn in turns for cycle in turn.cycles]
    made = [call for cycle in cycles for call in cycle.tool_calls]
    for tool, count in Counter(call.name for call in made if call.repeated).items():
        wasted = list(_wasted_by_repeats(turns, tool))
        in_tools = sum((call.totals for call in made if call.repeated and call.name == tool), Totals())
        cost = sum((_cost_of(*part) for part in wasted), in_tools.known_cost)
        is_priced = in_tools.complete and all(call.cost_usd is not None for call, _, _ in wasted)
        more = wording.plural(sum(_only_repeats(cycle, tool) for cycle in cycles), "more cycle")
        yield Finding(
            agent=agent,
            edits=(_FINAL_RESULT,),
            kind="repeated_call",
            evidence=f"{count:,} of the {sum(call.name == tool for call in made):,} calls of {tool} "
            f"repeated an earlier call in their turn, which took {more}.",
            advice="Make its first result or error say enough, so that the model need not ask again. "
            "Harness(max_repeats=3) ends such a turn.",
            tokens=round(sum(sent + output for _, sent, output in wasted)) + in_tools.known_tokens,
            saving_usd=cost if cost and is_priced else None,
        )


def _only_repeats(cycle: Cycle, tool: str) -> bool:
    """Whether the cycle asked for nothing new. It counts against the first tool that it asked for."""
    calls = cycle.tool_calls
    return bool(calls) and calls[0].name == tool and all(call.repeated for call in calls)


def _wasted_by_repeats(turns: Sequence[Turn], tool: str) -> Iterator[tuple[ModelCall, float, int]]:
    """Each model call, with the input and output tokens that it would not have had without the repeats."""
    counts: defaultdict[str, Counter[bool]] = defaultdict(Counter)  # of a conversation's calls, by `repeated`
    for turn in turns:
        so_far, follows_repeat = counts[turn.conversation], False
        for cycle in turn.cycles:
            share, repeats = so_far[True] / max(1, so_far.total()), _only_repeats(cycle, tool)
            for call in cycle.model_calls:
                if call.usage and (repeats or share):
                    carried = call.input_sources.get(f"tool:{tool}", 0) * share
                    yield (
                        call,
                        call.usage.input_tokens if follows_repeat else carried,
                        call.usage.output_tokens * repeats,
                    )
            so_far.update(call.repeated for call in cycle.tool_calls if call.name == tool)
            follows_repeat = repeats


def _cost_of(call: ModelCall, input_tokens: float, output_tokens: int) -> Decimal:
    """The cost of some of a call's tokens, the input at the average rate that the call paid."""
    if not (call.rates and call.usage and call.usage.input_tokens):
        return Decimal(0)
    sent = call.rates.input_cost(call.usage) * Decimal(input_tokens) / call.usage.input_tokens
    return round(sent + call.rates.output * output_tokens / 10**6, 9)


def _summaries(agent: str, traffic: Traffic, turns: Sequence[Turn], whole: Totals) -> Iterator[Finding]:
    """The calls beside the agent's loop, in each conversation whose history they can be seen to rewrite."""
    rewritten = {step.request.conversation for step in traffic.steps if step.is_rewritten}
    beside: list[ModelCall] = []
    for turn in turns:
        if turn.conversation in rewritten:
            beside += [call for cycle in turn.cycles for call in cycle.model_calls if not call.observed]
            beside += calls_of(turn.nodes)  # those of a `summarization_agent`
    if (spent := Totals.of(call for call in beside if call.usage)).calls:
        share = (
            f", {wording.percent(spent.known_cost / whole.known_cost)} of the cost"
            if in_dollars(whole)
            else ""
        )
        yield Finding(
            agent=agent,
            edits=(_CHEAPER_SUMMARY,),
            kind="summaries",
            evidence=f"{agent} summarised its history {wording.plural(spent.calls, 'time')}{share}.",
            advice="Summarise with a smaller model, or less often, by capping large results.",
            tokens=spent.known_tokens,
            saving_usd=spent.known_cost if in_dollars(spent) else None,
            at_most=True,
        )


def _paid_retries(turns: Sequence[Turn]) -> Iterator[Finding]:
    cycles = (cycle for top in turns for turn in top.walk() for cycle in turn.cycles)
    attempts = ([call for call in cycle.model_calls if call.observed] for cycle in cycles)
    wasted = Totals.of(
        call for calls in attempts for call in calls[:-1] if call.usage and call.usage.input_tokens
    )
    if wasted.calls:
        yield Finding(
            kind="paid_retries",
            evidence=f"{wording.plural(wasted.calls, 'model call')} with {wasted.known_tokens:,} tokens "
            f"{'was' if wasted.calls == 1 else 'were'} billed and then retried.",
            advice="Find out why the first reply is thrown away.",
            tokens=wasted.known_tokens,
            saving_usd=wasted.known_cost if in_dollars(wasted) else None,
        )

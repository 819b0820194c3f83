"""Searches the combinations of changes for the few that save the most."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from harness.cost.cache.change import Change
from harness.reports.savings import candidates
from harness.reports.savings.traffic import Traffic

_RANKED_CALLS = 1000  # combinations are ranked on about this many, and only the best are priced on all
_MOST = 4


def best_changes(traffic: Traffic, used_tools: Collection[str]) -> list[Change]:
    """First the best change that the model cannot notice, and then those that save more, the best first."""
    steps = traffic.steps
    some = Traffic(candidates.some_conversations(steps, _RANKED_CALLS), traffic.prices)
    # How long entries last depends on how dense the traffic is, which only all of it shows.
    safe = traffic.best(candidates.safe_changes(steps))
    base = Change(sort_tools=candidates.tools_change_order(steps))
    caches = [None, *(one.cache for one in candidates.caching(steps))]
    if len(some.steps) < len(steps):
        caches = [cache for cache in caches if cache != "1h" or safe.cache == "1h"]
    unused, results = candidates.unused_tools(steps, used_tools), candidates.large_results(some.steps)
    groups = [
        [Change(stable_system=True)] * candidates.system_changes(steps),
        candidates.windows(steps),
        [Change(without_tools=unused)] if unused else [],
        [Change(cap_results=candidates.cap_for(results))] if results else [],
    ]

    def with_best_cache(start: Change, additions: Sequence[Change]) -> Change:
        tried = [candidates.combined(start, one) for one in additions]
        return some.best([replace(one, cache=cache) for one in tried for cache in caches])

    singles = [with_best_cache(base, group) for group in groups if group]
    singles.sort(key=lambda one: some.outcome(one).cost_usd)
    together = safe
    for one in singles:
        together = some.best([together, with_best_cache(together, [one])])
    better = [one for one in dict.fromkeys([together, *singles]) if some.beats(one, safe)]
    better = [one for one in better[: _MOST - 1] if traffic.beats(one, safe)]
    return [safe] * (safe != Change()) + sorted(better, key=lambda one: traffic.outcome(one).cost_usd)

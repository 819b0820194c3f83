"""The sentences that lead a comparison."""

from collections.abc import Mapping
from decimal import Decimal

from harness.reports import sources
from harness.reports.compare import verdicts
from harness.reports.compare.difference import Difference, Side
from harness.reports.render import wording


def of_one_run(side: Side) -> str:
    figures = side.figures
    spent = f"{side.name}: {wording.plural(figures.turns, 'turn')}, cost {wording.cost(figures.totals)}"
    checks = f", {side.standing.rate} checks passed" if side.standing.checks else ""
    return f"{spent}{checks}. {figures.resent_sentence}".rstrip()


def of_difference(difference: Difference) -> str:
    before, after = difference.before, difference.after
    if difference.cost_usd is None:
        unknown = f"The cost of {after.name} against {before.name} is unknown{_known_parts(difference)}"
        sentences = [_with_checks(difference, unknown), _token_change(difference)]
    elif change := after.known_cost - difference.expected_cost:
        why = _why(difference, {cause.name: cause.cost_usd for cause in difference.causes}, change)
        sentences = [_with_checks(difference, _cost_change(difference, change), why, costlier=change > 0)]
    else:
        cost = wording.cost(after.totals, after.divisor * _turns(difference))
        same = f"{_scope(difference)}{after.name} costs the same{_unit(difference)} as {before.name}, {cost}"
        sentences = [_with_checks(difference, same), _token_change(difference)]
    if difference.growth != 1:
        sentences.append(
            f"It has {wording.plural(after.figures.turns, 'turn')} against {before.figures.turns:,}, "
            f"and costs {after.cost} in all against {before.cost}."
        )
    if difference.within_noise and (difference.cost_usd or difference.token_causes):
        what = "The change in cost" if after.standing.checks else "That"
        what = what if difference.complete else "The change in tokens"
        sentences.append(f"{what} is within the noise between repeats.")
    if difference.broke:
        sentences.append(f"But {difference.broke}.")
    return " ".join(filter(None, sentences))


def _with_checks(difference: Difference, cost: str, why: str = "", *, costlier: bool = False) -> str:
    """The first sentence. A check that fails comes before why the cost changed."""
    standing = difference.after.standing
    if not (bad := [*verdicts.losses(difference), *verdicts.doubts(standing)]):
        return f"{cost}{why}. {verdicts.successes(standing)}".rstrip()
    reason = f" The {'rise' if costlier else 'saving'} is{why.removeprefix(',')}." if why else ""
    return f"{cost}, {'and' if costlier else 'but'} {' and '.join(bad)}.{reason}"


def _unit(difference: Difference) -> str:
    return "" if difference.growth == 1 else " per turn"


def _turns(difference: Difference) -> int:
    """What an amount is divided by, to be in that unit."""
    return 1 if difference.growth == 1 else difference.after.figures.turns


def _scope(difference: Difference) -> str:
    return "" if difference.complete else "Leaving out the calls of unknown cost that both runs have, "


def _known_parts(difference: Difference) -> str:
    sides = [side for side in (difference.after, difference.before) if not side.totals.complete]
    counts = [side.totals.calls_without_usage + side.totals.calls_without_price for side in sides]
    calls = (
        f"{wording.plural(count, 'call')} of {side.name}" for side, count in zip(sides, counts, strict=True)
    )
    return f": {' and '.join(calls)} {'has' if sum(counts) == 1 else 'have'} no known cost"


def _cost_change(difference: Difference, change: Decimal) -> str:
    if difference.complete and difference.expected_cost:
        amount = wording.percent(abs(change) / difference.expected_cost)
    else:
        amount = wording.money(abs(change) / _turns(difference))
    return (
        f"{_scope(difference)}{difference.after.name} costs {amount} {'more' if change > 0 else 'less'}"
        f"{_unit(difference)} than {difference.before.name}"
    )


def _token_change(difference: Difference) -> str:
    change = round((difference.after.tokens - difference.expected_tokens) / _turns(difference))
    if not (difference.has_tokens and change):
        return ""
    partial = (difference.before.totals + difference.after.totals).calls_without_usage
    return (
        f"{'In the calls that reported usage, it' if partial else 'It'} uses {abs(change):,} "
        f"{'more' if change > 0 else 'fewer'} token{'' if abs(change) == 1 else 's'}{_unit(difference)}"
        f"{_why(difference, difference.token_causes, change)}."
    )


def _why(difference: Difference, amounts: Mapping[str, Decimal | int], change: Decimal | int) -> str:
    """Names the largest causes that pull the same way as the change. `amounts` has the largest first."""
    pulling = {
        name: abs(Decimal(size)) for name, size in amounts.items() if size * change > 0 and name != "volume"
    }
    side = difference.after if change > 0 else difference.before
    phrases = [_phrase(name, side, is_baseline=change < 0) for name in list(pulling)[:2]]
    if not phrases:
        return ""
    mostly = 2 * max(pulling.values()) >= sum(pulling.values())
    return f", mostly from {phrases[0]}" if mostly else f", from {' and '.join(phrases)}"


def _phrase(cause: str, side: Side, *, is_baseline: bool) -> str:
    """Also says when most of a tool's tokens in `side` were results that it had sent before."""
    phrase = sources.phrase(cause)
    if side.sampled:
        return phrase
    again = [call.resent_sources[cause] for call in side.calls if cause in call.resent_sources]
    if not cause.startswith("tool:") or 2 * sum(again) < sources.input_by_source(side.calls)[cause]:
        return phrase
    sender = f"that {side.name} " if is_baseline else ""
    return f"{phrase} {sender}sent again in {wording.plural(len(again), 'later cycle')}"

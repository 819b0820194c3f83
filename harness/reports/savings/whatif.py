"""What a change would cost, and which changes would save the most. No model is called."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from harness.cost.cache.change import Change
from harness.cost.repricing import rewritten
from harness.errors import HarnessError
from harness.ledger import Ledger, Query
from harness.records import ModelCall, Totals
from harness.reports.figures import EXPECTED_TOOLS
from harness.reports.money import Money, say
from harness.reports.render import wording
from harness.reports.savings import misses, search
from harness.reports.savings.fixes import Fix, fix_for
from harness.reports.savings.traffic import Traffic

if TYPE_CHECKING:
    from harness.cost.prices import Prices

MOST_TURNS = 10_000
_MOST_OF_A_KIND = 4  # options, over all agents
_SHORT_WINDOW = Change(window=10)
_FEWER = "It sends {} fewer tokens and yet costs more, because fewer of them are read from the cache."
_POOR_FIT = "a replay of its requests as they were does not give the bill"


@dataclass(frozen=True, kw_only=True)
class Prediction(Fix):
    """A fix with its figures for the whole selection. They are None where nothing is promised."""

    not_predicted: str = ""  # why not
    cost: Money | None = None
    saving: Money | None = None  # negative if it costs more; None also where a price is missing
    patch_cost: Money | None = None  # with the patch alone, before any edit
    input_tokens: int | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    totals: Totals  # the bill
    cost: Money
    turns: int
    replayed_turns: int
    replayed_usd: Decimal | None  # the bill as a replay with no change gives it
    error: float | None  # how far that is from the bill of the replayed calls, as a share
    is_reliable: bool
    agents: Sequence[str]
    predictions: Sequence[Prediction]  # the one that was asked for, or the best few
    is_search: bool
    notes: Sequence[str]

    @property
    def fit(self) -> str:
        """How well the cache model explains the bill, as a sentence."""
        if self.error is None:
            return "Nothing can be replayed, so nothing is predicted."
        off = f"is off the bill by {wording.percent(abs(self.error))}"
        if self.is_reliable:
            return f"Replayed as it was, the traffic {off if abs(self.error) > 1e-9 else 'equals the bill'}."
        return (
            f"Replayed as it was, the traffic {off}, so nothing is promised. The provider's cache did not "
            "follow the rules that are known for it, or other traffic shared it."
        )


def what_if(
    ledger: Ledger,
    query: Query,
    change: Change | None = None,
    prices: "Prices | None" = None,
    *,
    agent: str | None = None,
    most_turns: int = MOST_TURNS,
) -> WhatIf:
    """Prices a change to one `agent` or to all of them. With no change, it finds each agent's best.

    Beyond `most_turns`, a sample of whole conversations stands for the selection.
    """
    study = _Study(ledger, misses.of_calls(query), prices, most_turns)
    agents = study.traffic.by_agent
    if agent is not None and agents and agent not in agents:
        raise HarnessError(
            f"No selected agent is named {agent!r}. They are {wording.some(list(agents), 20)}."
        )
    if agent is None and len(agents) == 1 and query.keys & {"agent"}:
        (agent,) = agents
    traffic = agents.get(agent, study.traffic) if agent else study.traffic
    if change:
        predictions = [study.prediction(study.completed(change, traffic), traffic, agent)]
    else:
        predictions = study.search(traffic, named=bool(agent) or len(agents) > 1) if traffic.fits else []
    error = traffic.error
    return WhatIf(
        totals=study.totals,
        cost=study.cost,
        turns=study.count,
        replayed_turns=len(study.turns),
        replayed_usd=None if error is None else study.cost_with(traffic.billed_usd * Decimal(error)).usd,
        error=error,
        is_reliable=traffic.fits,
        agents=list(agents),
        predictions=predictions,
        is_search=change is None,
        notes=[*study.notes(), *([] if change else study.false_economy(traffic))],
    )


class _Study:
    """A selection, loaded to be replayed."""

    def __init__(self, ledger: Ledger, query: Query, prices: "Prices | None", most_turns: int) -> None:
        whole, held = ledger.total(query), ledger.count_turns(query)
        self.count, self._summed_only = max(whole.turns, held), whole.turns > held
        self.totals = replace(whole.totals, pruned_turns=ledger.pruned_turns(query))
        self.turns = [turn for _, turn in ledger.sample(query, most_turns)]
        self._priced_now = 0
        if prices and self.totals.calls_without_price and self.count == len(self.turns):
            self._price_again(query, prices)
        self._calls = misses.selected_calls(self.turns, query)
        chosen, every = set(map(id, self._calls)), Traffic.of(self.turns, prices).steps
        self.traffic = Traffic([step for step in every if id(step.request.call) in chosen], prices)
        self._priced_as = {call.priced_as for call in self._calls if call.priced_as}
        self.cost = Money.of(self.totals, what_if=bool(self._priced_as))
        self._loaded = Totals.of(self._calls)
        # A check of any run counts, since a scenario is run apart from the traffic that it stands for.
        checks = (group.key[EXPECTED_TOOLS].split() for group in ledger.spend(Query(), [EXPECTED_TOOLS]))
        self._used = search.tools_needed(self.turns).union(ledger.tools(replace(query, whole_turns=True)))
        self._needed = self._used.union(*checks)

    def _price_again(self, query: Query, prices: "Prices") -> None:
        """Prices the calls that were stored with no price, as by an alias that came later."""

        def priced(call: ModelCall) -> ModelCall:
            return prices.priced(call) if call.cost_usd is None else call

        before = Totals.of(misses.selected_calls(self.turns, query))
        self.turns = [rewritten(turn, on_call=priced) for turn in self.turns]
        after = Totals.of(misses.selected_calls(self.turns, query))
        self._priced_now = before.calls_without_price - after.calls_without_price
        known = self.totals.known_cost + after.known_cost - before.known_cost
        self.totals = replace(self.totals, known_cost=known, calls_without_price=after.calls_without_price)

    @property
    def _scale(self) -> Decimal:
        """How many times the loaded calls the selection is."""
        if self.count == len(self.turns):
            return Decimal(1)
        if self._loaded.known_cost:
            return (self.totals.known_cost - self.totals.tool_cost) / self._loaded.known_cost
        return Decimal(self.totals.known_tokens) / max(1, self._loaded.known_tokens)

    def cost_with(self, added_usd: Decimal) -> Money:
        """The selection's cost if the loaded calls cost this much more."""
        return self.cost + Money(round(added_usd * self._scale, 9).normalize()) if added_usd else self.cost

    def search(self, selected: Traffic, *, named: bool) -> list[Prediction]:
        """The changes that the model cannot notice, then those that need a check, then the edits."""
        found = []
        for name, traffic in selected.by_agent.items():
            changes = search.best_changes(traffic, self._needed) if traffic.fits else []
            found += [self.prediction(change, traffic, name if named else None) for change in changes]
        found.sort(key=lambda one: (bool(one.not_predicted), -one.saving.known if one.saving else 0))
        noticed = [one for one in found if one.needs_checking]
        return [
            *(one for one in found if not one.needs_checking),
            *[one for one in noticed if not one.needs_edit][:_MOST_OF_A_KIND],
            *[one for one in noticed if one.needs_edit][:_MOST_OF_A_KIND],
        ]

    def completed(self, change: Change, traffic: Traffic) -> Change:
        """The change with what it implies. One that cannot be made is refused."""
        if not traffic.steps:
            return change
        names = {name for head in {step.head for step in traffic.steps} for name in head.tool_names}
        for name in change.tools - names:
            known = f"Its tools are {wording.some(sorted(names), 20)}." if names else "It has no tools."
            raise HarnessError(f"No request of this selection has a tool named {name!r}. {known}")
        if change.cache == "1h" and not traffic.offers_an_hour(change.model):
            raise HarnessError(
                f"{change.model or traffic.set_up.model} is not known to cache for an hour. Use "
                "--cache 5m, or if only its rate is missing, give its cache_write_1h with --prices FILE."
            )
        if not change.model or change.cache:
            return change
        if not (rules := traffic.target(change.model).rules):  # it may refuse a request that has points
            return replace(change, cache="off" if any(step.points for step in traffic.steps) else None)
        # Points are placed anew for a model that takes others, or that must be told to cache at all.
        cached = [step for step in traffic.steps if step.request.cached_tokens]
        kinds = {(step.rules.automatic, step.rules.after_text) for step in cached if step.rules}
        for_an_hour = any(step.request.usage.cache_write_1h_tokens for step in cached)
        differs = kinds - {(False, rules.after_text)} or (
            for_an_hour and not traffic.offers_an_hour(change.model)
        )
        return replace(change, cache="5m") if differs and not rules.automatic else change

    def prediction(self, change: Change, traffic: Traffic, agent: str | None) -> Prediction:
        fix = vars(fix_for(change, traffic.set_up, agent))
        if why := self._doubt(change, traffic):
            return Prediction(**fix, not_predicted=why)
        cost, patched = self._cost(change, traffic), traffic.set_up.patched_part(change)
        added = traffic.outcome(change).input_tokens - traffic.outcome(Change()).input_tokens
        sent = self.totals.known_usage.input_tokens
        tokens = round(sent * (1 + added / max(1, self._loaded.known_usage.input_tokens)))
        saving = (
            Money(self.cost.known - cost.known, what_if=cost.what_if) if cost and traffic.is_priced else None
        )
        return Prediction(
            **fix,
            cost=cost,
            saving=saving,
            patch_cost=cost if patched == change else self._cost(patched, traffic),
            input_tokens=tokens,
            notes=list(self._caveats(change, traffic)),
        )

    def _cost(self, change: Change, traffic: Traffic) -> Money | None:
        if (predicted := traffic.predicted_usd(change)) is None:
            return None
        cost = self.cost_with(predicted - traffic.billed_usd)
        is_all = len(traffic.steps) == self.totals.calls and not (
            self.totals.lost_lines or self.totals.pruned_turns
        )
        return replace(cost, complete=True) if is_all else cost

    def _doubt(self, change: Change, traffic: Traffic) -> str:
        if not traffic.fits:
            return _POOR_FIT if traffic.steps else "these calls have no shapes"
        if used := sorted(self._used.intersection(change.without_tools)):
            return f"these turns needed {wording.some(used)}, so the model would act differently"
        return search.doubt(traffic, change)

    def _caveats(self, change: Change, traffic: Traffic) -> Iterator[str]:
        before, after = traffic.outcome(Change()), traffic.outcome(change)
        if not traffic.is_priced:
            yield (
                "Some of these calls have no price, so no saving can be told in dollars. Of "
                f"{after.input_tokens:,} input tokens (now {before.input_tokens:,}), "
                f"{after.read_tokens:,} would be read from the cache (now {before.read_tokens:,}) and "
                f"{after.written_tokens:,} written to it (now {before.written_tokens:,})."
            )
        if (
            after.cost > before.cost
            and after.input_tokens < before.input_tokens
            and not (change.model or change.cache)
        ):
            yield _FEWER.format(wording.percent(1 - after.input_tokens / before.input_tokens))
        rules = (
            [traffic.target(change.model).rules] if change.model else [step.rules for step in traffic.steps]
        )
        if change.cache and not any(one and not one.automatic for one in rules):
            yield "This model is not known to take cache points, so --cache changes nothing."
        elif change.cache in ("5m", "1h") and not after.read_tokens:
            yield "Nothing would be read: the prefix changes, expires or is too short to be cached."
        if change.cap_results:
            yield search.what_is_cut(search.results(traffic.steps), change)
        if expected := sorted(self._needed.intersection(change.without_tools)):
            yield f"A scenario's check expects {wording.some(expected)}, and would fail."
        if change.model:
            yield "This keeps the same tokens. The other model will count them and answer differently."
        if change.stable_system:
            yield "This moves what changes in the system prompt to each question. Its size is an estimate."
        if len(traffic.by_agent) > 1:
            agents = wording.some(sorted(traffic.by_agent))
            yield say("This assumes the patch in each agent: {}. `--agent NAME` changes one alone.", agents)

    def false_economy(self, traffic: Traffic) -> list[str]:
        """A warning if the usual advice, a shorter window, would cost more."""
        if not (self.totals.known_usage.cache_read_tokens and traffic.is_priced and traffic.fits):
            return []
        before, after = traffic.outcome(Change()), traffic.outcome(_SHORT_WINDOW)
        fewer = 1 - after.input_tokens / before.input_tokens
        if fewer <= 0 or after.cost < 1.01 * before.cost or search.doubt(traffic, _SHORT_WINDOW):
            return []
        added = self.cost_with(Decimal(after.cost - before.cost)).known - self.cost.known
        warning = "A sliding window of {} messages would add {}. {}"
        return [say(warning, _SHORT_WINDOW.window, Money(added), _FEWER.format(wording.percent(fewer)))]

    def notes(self) -> Iterator[str]:
        steps = self.traffic.steps
        yield from wording.marks({turn.mode for turn in self.turns}, self._priced_as)
        if self.count > len(self.turns):
            yield (
                f"This replays a sample of {len(self.turns):,} of the {self.count:,} turns, in whole "
                "conversations, and scales the result to the whole bill."
            ) + " Pruned turns are in the bill, but cannot be replayed." * self._summed_only
        yield from wording.pruned(None if self.totals.pruned_turns else 0)
        if self._priced_now:
            calls = wording.plural(self._priced_now, "call")
            yield say("The prices file gives {} a price here. `harness reprice` stores it.", calls)
        sent = sum(bool(call.usage and call.usage.input_tokens) for call in self._calls)
        if shapeless := sent - len(steps):
            yield (
                f"{shapeless:,} of {wording.plural(sent, 'call')} have no shape, so what a change would do "
                "to them cannot be told, and they keep their cost. Imported turns, turns of a format-1 "
                "ledger and calls outside an agent's loop have none."
            )
        if partial := sum(bool(step.request.history.unknown) for step in steps):
            yield (
                f"The history of {wording.plural(partial, 'call')} began in turns that are pruned or not "
                "selected. Its size is known but its messages are not, so a window or a cap is less exact."
            )
        if len({step.request.key for step in steps}) > 1:
            yield (
                "These turns were fingerprinted with different keys, so requests from different hosts "
                "cannot be matched. Give every host the same HARNESS_FINGERPRINT_KEY."
            )
        if len(agents := self.traffic.by_agent) > 1 and (
            unfit := [name for name in agents if not agents[name].fits]
        ):
            yield f"Nothing is predicted for {wording.some(unfit)}: {_POOR_FIT}."
        if gap := wording.missing(self.totals):
            yield say("{} So does every prediction.", gap)

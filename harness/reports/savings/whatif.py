"""What a change would cost, and which changes would save the most. No model is called."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from harness.cost.cache.change import Change
from harness.errors import HarnessError
from harness.ledger import Ledger, Query
from harness.records import Totals, Turn
from harness.reports.figures import calls_of, tool_calls_of
from harness.reports.render import wording
from harness.reports.savings import advice, candidates
from harness.reports.savings.search import best_changes
from harness.reports.savings.traffic import POOR_FIT, Traffic

if TYPE_CHECKING:
    from harness.cost.prices import Prices

MOST_TURNS = 10_000
_SHORT_WINDOW = 10


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Its figures are for the whole selection. They are None where nothing is promised."""

    change: Change
    title: str
    flags: str  # the options of `harness whatif` that ask for it
    code: str
    needs_checking: bool  # it changes what the model sees
    cost_usd: Decimal | None
    saving_usd: Decimal | None  # negative if it costs more
    input_tokens: int | None
    notes: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    totals: Totals  # the bill
    turns: int
    replayed_turns: int
    replayed_usd: Decimal | None  # the bill as a replay with no change gives it
    error: float | None  # how far that is from the bill of the replayed calls, as a share
    predictions: Sequence[Prediction]  # the one that was asked for, or the best few
    is_search: bool
    notes: Sequence[str]

    @property
    def is_reliable(self) -> bool:
        return self.error is not None and abs(self.error) <= POOR_FIT

    @property
    def fit(self) -> str:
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
    most_turns: int = MOST_TURNS,
) -> WhatIf:
    """For a selection of any size. Beyond `most_turns`, a sample of whole conversations stands for it."""
    count = ledger.count_turns(query)
    if count <= most_turns:
        return what_if_turns([turn for _, turn in ledger.stream(query)], change, prices)
    sample = [turn for _, turn in ledger.sample(query, most_turns)]
    whole = count, ledger.activity(query).totals, ledger.tools(query).keys()
    return _Study(sample, prices, *whole).result(change)


def what_if_turns(
    turns: Sequence[Turn], change: Change | None = None, prices: "Prices | None" = None
) -> WhatIf:
    """With no `change`, it searches for the best."""
    used = {call.name for call in tool_calls_of(turns)}
    return _Study(turns, prices, len(turns), Totals.of(calls_of(turns)), used).result(change)


class _Study:
    def __init__(
        self,
        turns: Sequence[Turn],
        prices: "Prices | None",
        count: int,
        totals: Totals,
        used: Collection[str],
    ) -> None:
        self._turns, self._count, self._totals, self._used = turns, count, totals, used
        self._traffic = Traffic.of(turns, prices)
        self._loaded = totals if count == len(turns) else Totals.of(calls_of(turns))
        self._set_up = (
            candidates.set_up_of(self._traffic.steps, turns) if self._traffic.steps else advice.SetUp()
        )

    def result(self, change: Change | None) -> WhatIf:
        traffic = self._traffic
        replayed = Decimal(f"{traffic.outcome(Change()).cost_usd:.9f}")
        found = WhatIf(
            totals=self._totals,
            turns=self._count,
            replayed_turns=len(self._turns),
            replayed_usd=self._for_all(replayed) if traffic.steps else None,
            error=traffic.error,
            predictions=[],
            is_search=change is None,
            notes=self._notes(),
        )
        if change:
            change = self._checked(change) if traffic.steps else change
            return replace(found, predictions=[self._prediction(change, found.is_reliable)])
        if not found.is_reliable:
            return found
        best = [self._prediction(one, True) for one in best_changes(traffic, self._used)]
        return replace(found, predictions=best, notes=[*found.notes, *self._false_economy()])

    def _false_economy(self) -> list[str]:
        """The usual advice is a shorter window, so it is worth saying when that would not pay."""
        if not self._totals.known_usage.cache_read_tokens:
            return []
        window = self._prediction(Change(window=_SHORT_WINDOW), True)
        if not (window.notes and window.saving_usd and -window.saving_usd > self._totals.known_cost / 100):
            return []
        added = wording.money(-window.saving_usd)
        return [f"A sliding window of {_SHORT_WINDOW} messages would add {added}. {window.notes[0]}"]

    def _for_all(self, replayed_usd: Decimal) -> Decimal | None:
        """Calls with no shape keep their cost, and a sample stands for the whole selection."""
        if self._totals.cost_usd is None:
            return None
        cost = self._loaded.known_cost - self._traffic.billed_usd + replayed_usd
        if self._loaded is self._totals or not self._loaded.known_cost:
            return cost
        return round(self._totals.known_cost * cost / self._loaded.known_cost, 9)

    def _checked(self, change: Change) -> Change:
        steps = self._traffic.steps
        names = {name for head in {step.head for step in steps} for name in head.tool_names}
        for name in {*change.without_tools, *filter(None, [change.cap_tool])} - names:
            known = f"Its tools are {wording.some(sorted(names), 20)}." if names else "It has no tools."
            raise HarnessError(f"No request of this selection has a tool named {name!r}. {known}")
        if change.cache == "1h" and not (change.model or candidates.has_hour_rate(steps)):
            raise HarnessError(
                "This model has no known rate for one-hour cache writes. If it offers them, give its "
                "cache_write_1h in a prices file, with --prices FILE."
            )
        # A model that cached by itself must be told to on one that does not.
        was_automatic = (
            not any(map(candidates.takes_points, steps)) and self._totals.known_usage.cache_read_tokens
        )
        if change.model and not change.cache and was_automatic and self._traffic.takes_points(change.model):
            return replace(change, cache="5m")
        return change

    def _prediction(self, change: Change, is_reliable: bool) -> Prediction:
        traffic, cost, tokens = self._traffic, None, None
        if is_reliable:
            cost = self._for_all(traffic.predicted_usd(change))
            added = traffic.outcome(change).input_tokens - traffic.outcome(Change()).input_tokens
            tokens = round(
                self._totals.known_usage.input_tokens * (1 + added / self._loaded.known_usage.input_tokens)
            )
        saving = None if cost is None else self._totals.known_cost - cost
        return Prediction(
            change=change,
            title=advice.title(change),
            flags=advice.flags(change),
            code=advice.code(change, self._set_up),
            needs_checking=advice.changes_what_the_model_sees(change),
            cost_usd=cost,
            saving_usd=saving,
            input_tokens=tokens,
            notes=self._caveats(change, saving, tokens) if tokens is not None else [],
        )

    def _caveats(self, change: Change, saving: Decimal | None, tokens: int) -> list[str]:
        traffic, notes, sent = self._traffic, [], self._totals.known_usage.input_tokens
        if saving and saving < 0 and tokens < sent and not change.model and change.cache != "off":
            notes.append(
                f"It sends {wording.percent(1 - tokens / sent)} fewer tokens and yet costs more, because "
                "fewer of them are read from the cache."
            )
        if change.cache and not (change.model or any(map(candidates.takes_points, traffic.steps))):
            notes.append("This model is not known to take cache points, so --cache changes nothing.")
        elif change.cache in ("5m", "1h") and not traffic.outcome(change).read_tokens:
            notes.append("Nothing would be read: the prefix changes, expires or is too short to be cached.")
        if used := sorted(set(change.without_tools).intersection(self._used)):
            notes.append(f"These turns used {wording.some(used)}, and keep those calls in the replay.")
        if change.model:
            notes.append(
                "This keeps the same tokens. The other model will count them and answer differently."
            )
        if len(agents := sorted({step.request.agent for step in traffic.steps})) > 1:
            notes.append(
                f"This assumes the change in each agent: {wording.some(agents)}. "
                "`harness show` has each one's own findings."
            )
        if change.stable_system:
            notes.append("This assumes that what changes in the system prompt is short, such as the time.")
        return notes

    def _notes(self) -> list[str]:
        steps, notes = self._traffic.steps, wording.marks({turn.mode for turn in self._turns}, ())
        if self._count > len(self._turns):
            notes.append(
                f"This replays a sample of {len(self._turns):,} of the {self._count:,} turns, in whole "
                "conversations, and scales the result to the whole bill."
            )
        sent = sum(bool(call.usage and call.usage.input_tokens) for call in calls_of(self._turns))
        if shapeless := sent - len(steps):
            notes.append(
                f"{shapeless:,} of {wording.plural(sent, 'call')} have no shape, so what a change would do "
                "to them cannot be told, and they keep their cost. Imported turns, turns of a format-1 "
                "ledger and calls outside an agent's loop have none."
            )
        if partial := sum(bool(step.request.history.unknown) for step in steps):
            notes.append(
                f"The history of {wording.plural(partial, 'call')} began in turns that are pruned or not "
                "selected. Its size is known but its messages are not, so a window or a cap is less exact."
            )
        if len({step.request.key for step in steps}) > 1:
            notes.append(
                "These turns were fingerprinted with different keys, so requests from different hosts "
                "cannot be matched. Give every host the same HARNESS_FINGERPRINT_KEY."
            )
        gap = wording.missing(self._totals)
        return [*notes, *([f"{gap} So does every prediction."] if gap else [])]

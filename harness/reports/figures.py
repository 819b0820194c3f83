"""The figures of any set of turns: one turn, one user's, a whole run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from harness.ledger.activity import Activity
from harness.ledger.query import FINE_STOP_REASONS
from harness.ledger.shares import resent_cost
from harness.records import ModelCall, Run, ToolCall, Totals, Turn
from harness.reports.render import wording
from harness.reports.sources import input_by_source

# The tags that `harness run --scenario` sets. Only a conversation with no name of its own has an opening.
SCENARIO, REPEAT, OPENING = "scenario.name", "scenario.repeat", "scenario.opening"


@dataclass(frozen=True)
class Selection:
    """A run, and those of its turns that are being looked at."""

    run: Run
    turns: Sequence[Turn]
    pruned_turns: int = 0
    from_file: bool = False  # a baseline file, which later runs are meant to repeat

    @property
    def name(self) -> str:
        return self.run.label or self.run.id[:8]


class Figures(Activity):
    """The same sums as the ledger gives, with what follows from them."""

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> "Figures":
        calls = list(calls_of(turns))
        resent = [(call, sum(call.resent_sources.values())) for call in calls]
        return cls(
            turns=len(turns),
            totals=Totals.of(calls),
            seconds=sum(turn.seconds for turn in turns),
            cycles=sum(len(inner.cycles) for turn in turns for inner in turn.walk()),
            tool_calls=sum(call.status != "interrupted" for call in tool_calls_of(turns)),
            resent_tokens=sum(tokens for _, tokens in resent),
            resent_cost_usd=sum((resent_cost(call, tokens) for call, tokens in resent), Decimal(0)),
            stop_reasons=Counter(turn.stop_reason for turn in turns),
            modes=Counter(turn.mode for turn in turns),
        )

    @property
    def cache_share(self) -> float | None:
        return self._share_of_input(self.totals.known_usage.cache_read_tokens)

    @property
    def resent_share(self) -> float | None:
        return self._share_of_input(self.resent_tokens)

    @property
    def resent_sentence(self) -> str:
        """How much of the input was history. Empty if none was."""
        if not self.resent_tokens:
            return ""
        cost = wording.at_least(self.resent_cost_usd, complete=self.totals.complete)
        price = f" ({cost})" if self.resent_cost_usd else ""
        return f"About {wording.percent(self.resent_share)} of the input{price} was history sent again."

    @property
    def failed_turns(self) -> int:
        return sum(count for reason, count in self.stop_reasons.items() if not is_fine(reason))

    def _share_of_input(self, tokens: int) -> float | None:
        whole = self.totals.known_usage.input_tokens
        return tokens / whole if whole else None


@dataclass
class ToolUse:
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
    input_tokens: int = 0  # its results, each time that they were sent

    @property
    def calls(self) -> int:
        """A call that waited for a person counts once, when it is resumed."""
        return self.statuses.total() - self.statuses["interrupted"]


def is_fine(stop_reason: str) -> bool:
    """False for a turn that ended without its answer."""
    return stop_reason in FINE_STOP_REASONS


def calls_of(turns: Iterable[Turn]) -> Iterator[ModelCall]:
    return (call for turn in turns for call in turn.calls())


def tool_calls_of(turns: Iterable[Turn]) -> Iterator[ToolCall]:
    return (
        call for top in turns for turn in top.walk() for cycle in turn.cycles for call in cycle.tool_calls
    )


def has_captured_text(turns: Sequence[Turn]) -> bool:
    return any(call.content for call in calls_of(turns)) or any(call.content for call in tool_calls_of(turns))


def versions(turns: Iterable[Turn]) -> dict[str, list[str]]:
    """The versions of each agent, sub-agents included, in the order that they first ran."""
    seen = dict.fromkeys((turn.agent, turn.version) for top in turns for turn in top.walk() if turn.version)
    found: dict[str, list[str]] = {}
    for agent, version in seen:
        found.setdefault(agent, []).append(version)
    return found


def tool_use(turns: Sequence[Turn]) -> dict[str, ToolUse]:
    use: defaultdict[str, ToolUse] = defaultdict(ToolUse)
    for call in tool_calls_of(turns):
        use[call.name].statuses[call.status] += 1
        use[call.name].seconds += call.seconds
    for source, tokens in input_by_source(calls_of(turns)).items():
        if source.startswith("tool:") and (name := source.removeprefix("tool:")) in use:
            use[name].input_tokens = tokens
    return dict(use)

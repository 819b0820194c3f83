"""The checks that a scenario can make on an answer, and how each is judged."""

import inspect
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

from harness._text import one_line
from harness.records import Totals, Turn
from harness.reports.render import wording

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


@dataclass(frozen=True)
class Check:
    """`name` is its key under `expect`. It is stored as a score's name, so it never holds a user's text."""

    name: str
    wanted: Any


@dataclass(frozen=True)
class Result:
    name: str
    problem: str | None = None  # a sentence that says why it failed

    @property
    def passed(self) -> bool:
        return self.problem is None


@dataclass(frozen=True)
class Answer:
    """What one question led to. A question that was interrupted and resumed has several turns."""

    text: str | None  # None if the turn failed, stopped at a limit or waits for a person
    turns: Sequence[Turn]

    @property
    def last_turn(self) -> Turn | None:
        return next((turn for turn in reversed(self.turns) if turn.kind != "aside"), None)

    @property
    def stop_reason(self) -> str:
        return self.last_turn.stop_reason if self.last_turn else "error"

    @property
    def tools(self) -> list[str]:
        """The tools that the agent or its sub-agents called, whatever came of it, each named once."""
        cycles = (cycle for top in self.turns for turn in top.walk() for cycle in turn.cycles)
        return list(dict.fromkeys(tool.name for cycle in cycles for tool in cycle.tool_calls))


def judge(checks: Sequence[Check], answer: Answer) -> list[Result]:
    """A result for each check, in their order."""
    return [Result(check.name, _problem(check, answer)) for check in checks]


def misspelt_tools(checks: Sequence[Check], answer: Answer) -> list[str]:
    """A warning for each name in `not_tools` that is nearly a real tool's, since that check cannot fail."""
    real = sorted({name for top in answer.turns for turn in top.walk() for name in turn.tool_specs})
    names = (name for check in checks if check.name == "not_tools" for name in check.wanted)
    return [
        f"not_tools names {name!r}, which the agent does not have. Did you mean {near!r}?"
        for name in names
        if name not in real
        for near in get_close_matches(name.lower(), real, 1, cutoff=0.85)
    ]


def _problem(check: Check, answer: Answer) -> str | None:
    # Otherwise a broken agent would pass not_contains and max_cost_usd.
    broke = answer.stop_reason == "error" and check.name != "stop_reason"
    if broke or (answer.text is None and check.name in _NEED_TEXT):
        return f"There is no answer to check: the turn ended with {answer.stop_reason}."
    return _JUDGES[check.name](check.wanted, answer)


def _plain(text: str | None) -> str:
    """Without differences of case, character width, spacing or style of quotes."""
    return " ".join(unicodedata.normalize("NFKC", text or "").casefold().translate(_STRAIGHT_QUOTES).split())


def _listed(texts: Sequence[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


def _contains(texts: Sequence[str], answer: Answer) -> str | None:
    missing = [text for text in texts if _plain(text) not in _plain(answer.text)]
    return f"The answer does not contain {_listed(missing)}." if missing else None


def _not_contains(texts: Sequence[str], answer: Answer) -> str | None:
    found = [text for text in texts if _plain(text) in _plain(answer.text)]
    return f"The answer contains {_listed(found)}." if found else None


def _matches(patterns: Sequence[re.Pattern[str]], answer: Answer) -> str | None:
    missing = [pattern.pattern for pattern in patterns if not pattern.search(answer.text or "")]
    return f"The answer does not match {_listed(missing)}." if missing else None


def _equals(text: str, answer: Answer) -> str | None:
    return None if (answer.text or "").strip() == text else f'The answer is not exactly "{text}".'


def _tools(names: Sequence[str], answer: Answer) -> str | None:
    missing = [name for name in names if name not in answer.tools]
    called = ", ".join(answer.tools) or "no tool"
    return f"The agent did not call {', '.join(missing)}. It called {called}." if missing else None


def _not_tools(names: Sequence[str], answer: Answer) -> str | None:
    found = [name for name in names if name in answer.tools]
    return f"The agent called {', '.join(found)}." if found else None


def _stop_reason(reasons: Sequence[str], answer: Answer) -> str | None:
    if answer.stop_reason in reasons:
        return None
    return f"The turn ended with {answer.stop_reason}, not {' or '.join(reasons)}."


def _max_cycles(limit: int, answer: Answer) -> str | None:
    # A cycle that resumes after an interrupt calls no model, and finishes one that is counted already.
    inner = (turn for top in answer.turns for turn in top.walk())
    cycles = sum(bool(cycle.model_calls) for turn in inner for cycle in turn.cycles)
    return f"The turn took {cycles} cycles, more than {limit}." if cycles > limit else None


def _max_cost_usd(limit: Decimal, answer: Answer) -> str | None:
    totals = sum((turn.totals for turn in answer.turns), Totals())
    if totals.known_cost > limit:
        return f"The turn cost {wording.cost(totals)}, more than ${limit:f}."
    if not totals.complete:
        return f"The turn's cost is not fully known, so it may be over ${limit:f}. `harness show` says why."
    return None


def _python(functions: Sequence[Callable[..., object]], answer: Answer) -> str | None:
    return " ".join(filter(None, (_call(function, answer) for function in functions))) or None


def _call(function: Callable[..., object], answer: Answer) -> str | None:
    name = getattr(function, "__name__", "The function")
    try:
        records = {"turns": answer.turns} if "turns" in inspect.signature(function).parameters else {}
        returned = function(answer.text, **records)
    except (Exception, SystemExit) as error:
        return f"{name} raised {type(error).__name__}: {one_line(error) or 'no message'}."
    if returned is True:
        return None
    advice = "" if returned is False else " Return True or False."
    return f"{name} returned {one_line(repr(returned))}.{advice}"


_JUDGES: dict[str, Callable[[Any, Answer], str | None]] = {
    "contains": _contains,
    "not_contains": _not_contains,
    "matches": _matches,
    "equals": _equals,
    "tools": _tools,
    "not_tools": _not_tools,
    "stop_reason": _stop_reason,
    "max_cycles": _max_cycles,
    "max_cost_usd": _max_cost_usd,
    "python": _python,
}
_NEED_TEXT = ("contains", "not_contains", "matches", "equals", "python")

CHECK_NAMES = tuple(_JUDGES)

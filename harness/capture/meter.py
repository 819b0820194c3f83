"""Adds up the turns that start in a block of code, for `Harness.measure`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from decimal import Decimal

from harness._text import decimal_text
from harness.records import Totals, Turn, Usage


class Spent:
    """What the turns of one `measure` block cost, their sub-agents included. A turn counts when it ends."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._running: set[object] = set()
        self._is_open = True

    @property
    def totals(self) -> Totals:
        return sum((turn.totals for turn in self.turns), Totals())

    @property
    def cost_usd(self) -> Decimal | None:
        """The known cost, which is a lower bound unless `complete`. None if none of it is known."""
        return self.totals.cost_usd

    @property
    def usage(self) -> Usage | None:
        return self.totals.usage

    @property
    def complete(self) -> bool:
        """False if a call's usage or price is unknown, or a turn is still running."""
        return self.totals.complete and not self._running

    def _figures(self) -> dict[str, str]:
        usage, cost = self.usage, self.cost_usd
        counts = (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) if usage else (None,) * 3
        tokens = ("unknown" if count is None else f"{count:,}" for count in counts)
        floor = "" if self.complete else "≥"
        return {
            "turns": f"{len(self.turns):,}",
            **dict(zip(("input", "cached", "output"), tokens, strict=True)),
            "cost": "unknown" if cost is None else f"{floor}${decimal_text(cost)}",
        }

    def __repr__(self) -> str:
        return f"Spent({', '.join(f'{name}={text}' for name, text in self._figures().items())})"

    def _repr_html_(self) -> str:
        figures = self._figures()
        headings = "".join(f"<th>{name}</th>" for name in figures)
        cells = "".join(f"<td>{text}</td>" for text in figures.values())
        return f"<table><thead><tr>{headings}</tr></thead><tbody><tr>{cells}</tr></tbody></table>"


_current: ContextVar[tuple[Spent, ...]] = ContextVar("harness_meters", default=())


@contextmanager
def measuring() -> Iterator[Spent]:
    outer, spent = _current.get(), Spent()
    _current.set((*outer, spent))
    try:
        yield spent
    finally:
        spent._is_open = False
        _current.set(outer)  # not `reset`, which raises when a generator is closed from another task


def last_measured() -> Turn | None:
    """The latest turn of the innermost block."""
    turns = meters[-1].turns if (meters := _current.get()) else []
    return next((turn for turn in reversed(turns) if turn.kind != "aside"), None)


class Metering:
    """The blocks in which one turn started."""

    def __init__(self, parent: "Metering | None") -> None:
        self._inherited = parent._meters if parent else ()
        own = (meter for meter in _current.get() if meter._is_open and meter not in self._inherited)
        self._meters: tuple[Spent, ...] = (*self._inherited, *own)
        for meter in self._meters:
            meter._running.add(self)

    def end(self, turn: Turn, *, nested: bool) -> None:
        for meter in self._meters:
            if not (nested and meter in self._inherited):  # or its parent's record will bring it
                meter.turns.append(turn)
            meter._running.discard(self)

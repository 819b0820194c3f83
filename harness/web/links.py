"""The page's addresses. A URL's filters have the names and values of the commands' options."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from harness.ledger import Query
from harness.reports.filters import Filters
from harness.reports.spend.series import Slot

Pair = tuple[str, str]


def run_url(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='')}"


def turn_url(run_id: str, span_id: str) -> str:
    return f"{run_url(run_id)}/turns/{quote(span_id, safe='')}"


def conversation_url(conversation: str, label: str | None, mode: str) -> str:
    """A conversation goes on across a service's restarts, but not into another label or mode."""
    return Links(Filters(mode=mode)).having("label", label or "").to("/conversation", id=conversation)


@dataclass(frozen=True)
class Links:
    """Addresses that keep a view's filters."""

    filters: Filters

    @property
    def pairs(self) -> list[Pair]:
        return [
            (name, "1" if value is True else value)
            for name, given in vars(self.filters).items()
            for value in (given if isinstance(given, list | tuple) else [given])
            if value not in (None, False)
        ]

    def to(self, path: str, **more: object) -> str:
        query = urlencode([*self.pairs, *((name, value) for name, value in more.items() if value)])
        return f"{path}?{query}" if query else path

    @property
    def turns(self) -> str:
        return self.to("/turns")

    def changed(self, **changes: Any) -> "Links":
        return Links(replace(self.filters, **changes))

    def having(self, key: str, value: str) -> "Links":
        """With this value in place of any that the key had."""
        others = [one for one in self.filters.where if one.partition("=")[0].strip() != key]
        label = () if key == "label" else self.filters.label
        return self.changed(where=[*others, f"{key}={value}"], label=label)

    def having_all(self, key: dict[str, str]) -> "Links":
        links = self
        for name, value in key.items():
            links = links.having(name, value)
        return links

    def without(self, name: str, value: str) -> "Links":
        given = getattr(self.filters, name)
        if isinstance(given, list | tuple):
            return self.changed(**{name: [one for one in given if one != value]})
        return self.changed(**{name: getattr(Filters(), name)})

    def during(self, slot: Slot, query: Query) -> "Links":
        """The part of the slot that lies within the query's period."""
        return self.changed(
            since=time_text(slot.since_ns) if slot.since_ns > query.since_ns else self.filters.since,
            until=time_text(slot.until_ns) if slot.until_ns < query.until_ns else self.filters.until,
        )


def time_text(time_ns: int) -> str:
    return datetime.fromtimestamp(time_ns // 10**9).isoformat(" ", "minutes").removesuffix(" 00:00")

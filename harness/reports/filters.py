"""The filters that choose turns, as people type them in a command or a URL."""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from harness.errors import HarnessError
from harness.ledger import Ledger, Query, ScoreTest
from harness.ledger.query import END_OF_TIME
from harness.records import Mode

MODES: dict[str, Mode] = {"live": "live", "replay": "replay", "what_if": "what_if", "what-if": "what_if"}
_DEFAULT_DAYS = 30
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?)\s*(s|m|h|d|w)(?:ec|econd|in|inute|our|ay|eek)?s?")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, kw_only=True)
class Filters:
    since: str | None = None
    until: str | None = None
    label: Sequence[str] = ()
    run: str | None = None
    where: Sequence[str] = ()
    mode: str | None = None
    failed: bool = False
    failed_tool: str | None = None
    trace: str | None = None
    text: str | None = None
    score: Sequence[str] = ()
    cost: str | None = None

    def query(self, ledger: Ledger) -> Query:
        bounded = self.since and self.since.strip().lower() != "all"
        query = Query(
            since_ns=parse_moment(self.since, "--since") if self.since and bounded else 0,
            until_ns=parse_moment(self.until, "--until") if self.until else END_OF_TIME,
            mode=MODES[self.mode] if self.mode else None,
            where=self._wanted(ledger),
            failed=self.failed,
            failed_tool=self.failed_tool,
            complete=None if self.cost is None else self.cost == "known",
            turn_id=self.trace,
            text=self.text,
            scores=[ScoreTest.parse(test) for test in self.score],
        )
        if query.since_ns >= query.until_ns:
            raise HarnessError("--since must be before --until, which is exclusive.")
        return replace(query, run_id=ledger.find(self.run).run.id) if self.run else query

    def _wanted(self, ledger: Ledger) -> dict[str, list[str]]:
        wanted = defaultdict(list, {"label": list(self.label)} if self.label else {})
        for condition in self.where:
            key, equals, value = condition.partition("=")
            if not (equals and key.strip()):
                raise HarnessError(f"--where is {condition!r}. Give KEY=VALUE, such as user=u-42.")
            key, value = key.strip(), value.strip()
            if key == "run":
                with suppress(HarnessError):  # it may be meant for a tag of that name
                    value = ledger.find(value).run.id
            wanted[key].append(value)
        return dict(wanted)

    def as_typed(self) -> str:
        words = []
        for name, given in vars(self).items():
            for value in given if isinstance(given, list | tuple) else [given]:
                if value not in (None, False):
                    words += [f"--{name.replace('_', '-')}", *([value] if value not in (True, "") else [])]
        return shlex.join(words)


def parse_moment(text: str, flag: str) -> int:
    """An age such as `7d`, or an ISO date or time, which is local unless it names a zone."""
    if (age := _AGE.fullmatch(text.strip().lower())) and not text.strip().lower().endswith("ms"):
        return max(1, time.time_ns() - int(float(age[1]) * _SECONDS[age[2]] * 1e9))
    try:
        return min(
            2**63 - 1, max(1, int(datetime.fromisoformat(text.strip().replace("/", "-")).timestamp() * 1e9))
        )
    except (ValueError, OverflowError, OSError):
        raise HarnessError(
            f"{flag} is {text!r}. Give an age such as 30m, 12h or 7d, or a date such as 2026-12-01."
        ) from None


def default_start(until_ns: int) -> int:
    """The start of the last 30 days. It is at midnight, so that the first day is a whole one."""
    first = datetime.fromtimestamp((until_ns - 1) // 10**9) - timedelta(days=_DEFAULT_DAYS - 1)
    return max(0, int(first.replace(hour=0, minute=0, second=0).timestamp()) * 10**9)

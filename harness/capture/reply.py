"""One call of a Strands model, and the rule that decides what it costs.

A request that is heard at the provider's client is the bill. A model's own usage counts only when nothing
beneath it was served, so no stack of subclasses, wrappers and proxies can count a request twice.
"""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from harness.capture.bills import Bill, converse_usage, outcome_of, was_refused
from harness.capture.exchange import Exchange
from harness.models.identity import Identity
from harness.records import Usage


class OpenReply:
    """What the call has answered so far. Nothing here raises: what cannot be read becomes unknown usage."""

    def __init__(self, identity: Identity, *, streams: bool = True) -> None:
        self.identity = identity
        self.start_ns = time.time_ns()
        self.first_chunk_ns: int | None = None
        self.stop_reason: Any = None
        self.error: BaseException | None = None
        self.is_open = True
        self.beneath: list[OpenReply | Exchange] = []  # the models that it called, and the requests it sent
        self.is_free = False  # a cache answered it, or an agent that has a record of its own
        self.awaited_model: object = None  # whose next `stream` is this very call, and none beneath it
        self._streams = streams
        self._answered = False
        self._metadata: Any = None

    def see(self, chunk: object) -> None:
        """Notes one of Strands' chunks."""
        self._answered = True
        if not isinstance(chunk, dict):
            return
        if "contentBlockDelta" in chunk:
            self.first_chunk_ns = self.first_chunk_ns or time.time_ns()
        elif "metadata" in chunk:
            self._metadata = chunk["metadata"]
        elif isinstance(stop := chunk.get("messageStop"), dict):
            self.stop_reason = stop.get("stopReason")

    def end(self, error: BaseException | None = None) -> None:
        if self.is_open:
            self.is_open, self.error = False, error

    def bills(self) -> list[Bill]:
        """One bill for each request, in the order in which they were made."""
        if not self.beneath:
            return [self._own_bill()]
        bills = _without_retried([bill for part in list(self.beneath) for bill in part.bills()])
        served = [bill for bill in bills if bill.answers and not bill.refused]
        if not served:
            own = self._own_bill()
            return bills if own.refused and any(bill.answers for bill in bills) else [*bills, own]
        if len(served) == 1 and served[0].usage is None and served[0].unreadable:
            served[0].usage = self._own_bill().usage
        return bills

    def _own_bill(self) -> Bill:
        bill = Bill(self.identity, Usage() if self.is_free else None)
        with suppress(Exception):
            bill.usage = bill.usage or converse_usage(self._metadata["usage"])
            tier = self._metadata.get("serviceTier")
            tier = tier["type"] if isinstance(tier, dict) else tier
            bill.service_tier = tier if isinstance(tier, str) else None
        if self.error is None:
            bill.unreadable = not self.is_open
            return bill
        bill.failure = outcome_of(self.error)
        # A reply that is not streamed and then fails validation was paid for, with no chunk to show it.
        may_be_paid = self._answered or (not self._streams and isinstance(self.error, ValueError))
        if bill.usage is None and not may_be_paid and was_refused(self.error):
            bill.usage = Usage()
        return bill


def answer_among(bills: list[Bill]) -> Bill:
    """The bill that stands for the call: the first whole answer of the model that was asked last."""
    answers = [bill for bill in bills if bill.answers] or bills
    last = answers[-1]
    whole = (bill for bill in answers if bill.identity == last.identity and bill.usage and not bill.refused)
    return next(whole, last)


def _without_retried(bills: list[Bill]) -> list[Bill]:
    """Drops each refusal that its client tried again, and counts it as a retry of the next attempt."""
    kept: list[Bill] = []
    for bill in bills:
        if (
            kept
            and (last := kept[-1]).failure
            and last.identity == bill.identity
            and bill.client_retries == 0
        ):
            bill = replace(bill, client_retries=(last.client_retries or 0) + 1)
            if last.refused:
                kept.pop()
        kept.append(bill)
    return kept

"""Turns the estimates of a request's parts into sizes that add up to its bill, and remembers them."""

import threading
from collections.abc import Iterable, Sequence

from harness.cost.cache.prompt import Tool
from harness.cost.cache.shapes import Recent
from harness.cost.parts import MEASURED, MESSAGE_FRAME, TEXT, Block, Fingerprints, Part, tools_of

_KNOWN_PARTS = 20_000


class KnownParts:
    """The parts that any agent has sent lately, so that a new Agent object gives them the same sizes."""

    def __init__(self, key: bytes) -> None:
        self.fingerprints = Fingerprints(key)
        self.start_afresh()

    def start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._parts: Recent[Part] = Recent(_KNOWN_PARTS)
        self._tools: Recent[list[Tool]] = Recent(_KNOWN_PARTS)

    def recall(self, model: str, part: Part) -> bool:
        if known := self._parts.get((model, part.fingerprint)):
            part.tokens, part.looseness, part.sized = known.tokens, known.looseness, True
            part.characters, part.marks = known.characters, known.marks
            part.media, part.text_tokens = known.media, known.text_tokens
        return known is not None

    def remember(self, model: str, parts: Iterable[Part]) -> None:
        with self._lock:
            for part in parts:
                self._parts.put((model, part.fingerprint), part)

    def tools(self, specs: Sequence[Block]) -> tuple[int, list[Tool]]:
        """The list's fingerprint, and its tools."""
        fingerprint = self.fingerprints.of(specs, in_order=True) if specs else 0
        if (tools := self._tools.get(fingerprint)) is None:
            tools = tools_of(specs, self.fingerprints)
            with self._lock:
                self._tools.put(fingerprint, tools, len(tools))
        return fingerprint, tools


def tokens_of(parts: Iterable[Part]) -> float:
    return sum([part.tokens for part in parts])


def use_measured_size(reply: list[Part], output_tokens: int) -> None:
    """The last reply was billed as output, so its size is known, unless that count hides reasoning."""
    estimate = tokens_of(reply) - MESSAGE_FRAME
    if estimate <= 0 or any(part.reasoning or part.source != "assistant" for part in reply):
        return
    if 0.5 <= output_tokens / estimate <= 2:
        for part in reply:
            part.tokens *= (output_tokens + MESSAGE_FRAME) / (estimate + MESSAGE_FRAME)
            part.looseness = MEASURED


def share_growth(parts: list[Part], billed: int, *, only_grew: bool) -> bool:
    """Gives the new parts what the sized ones leave of the bill. False if that cannot be right."""
    new = [part for part in parts if not part.sized]
    growth = billed - tokens_of(parts) + tokens_of(new)
    if not new:
        return round(growth) == 0
    # Some providers drop reasoning from the input, at once or at the next question. The bill tells.
    reasoning = [part for part in parts if part.reasoning]
    if reasoning and 0 < tokens_of(reasoning) < 2 * (tokens_of(new) - growth):
        for part in reasoning:
            frame = min(part.tokens, MESSAGE_FRAME * part.kind.isupper())
            growth += part.tokens - frame if part.sized else 0
            part.tokens, part.reasoning = frame, False
    estimate = tokens_of(new)
    # After a trim, the errors of the parts that left would all land on the new ones.
    is_likely = only_grew or 0.5 * estimate <= growth <= 2 * estimate
    if growth < 1 or not (is_likely or any(part.looseness > TEXT for part in new)):
        return False
    apportion(new, round(growth))
    return True


def apportion(parts: list[Part], total: int) -> None:
    """Makes the parts whole numbers that add up to `total`, moving the loosest the most."""
    estimate = tokens_of(parts)
    slack = sum([part.tokens * part.looseness for part in parts])
    if not slack:
        shares = [total / len(parts)] * len(parts)
    else:
        shares = [part.tokens * (1 + part.looseness * (total - estimate) / slack) for part in parts]
        if min(shares) < 0:
            shares = [part.tokens * total / estimate for part in parts]
    # Rounding the running sum loses nothing.
    running, given = 0.0, 0
    for part, share in zip(parts, shares, strict=True):
        running += share
        part.tokens = round(running) - given
        given = round(running)

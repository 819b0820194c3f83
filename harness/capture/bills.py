"""What one request costs, in the provider's units, and how a request or a turn came to an end."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from strands.types.exceptions import EventLoopException, MaxTokensReachedException

from harness._text import name_text
from harness.models.identity import Identity
from harness.records import Usage

Json = Mapping[str, Any]
Outcome = tuple[str, str | None]  # the stop reason, and the error's type if it is one

_MAX_COUNT = 10**10
_MODALITIES = ("audio", "image", "video")
_CUT_OFF = ("Timeout", "Closed", "Reset", "Disconnected", "ReadError", "Protocol", "Decoding")
_NEVER_SENT = ("ConnectTimeout", "ConnectionTimeout", "PoolTimeout", "UnsupportedProtocol")


@dataclass(slots=True)
class Bill:
    identity: Identity
    usage: Usage | None = None
    charges: Mapping[str, int] = field(default_factory=dict)  # the quantity of each
    served_model: str | None = None
    service_tier: str | None = None  # the one that served
    variants: tuple[str, ...] = ()
    stated_cost_usd: Decimal | None = None
    request_id: str | None = None
    response_id: str | None = None
    client_retries: int | None = None  # None if it was not heard
    request: bytes | None = None  # its body, if it was heard and could have cache points
    failure: Outcome | None = None
    answers: bool = True  # False for a side request, such as an embedding, a guardrail or a compaction
    unreadable: bool = False  # it was answered, in a form that shows us no usage

    @property
    def refused(self) -> bool:
        return self.failure is not None and self.usage == Usage()

    def with_units(self, units: Json) -> "Bill":
        """A copy with usage and charges from quantities under genai-prices' names for them."""
        left = {name: count(quantity) for name, quantity in units.items()}
        usage = _checked(
            Usage(
                left.pop("input_tokens", 0),
                left.pop("output_tokens", 0),
                left.pop("cache_read_tokens", 0),
                left.pop("cache_write_tokens", 0),
                left.pop("cache_write_1h_tokens", 0),
                left.pop("output_reasoning_tokens", 0),
            )
        )
        if usage and not usage.input_tokens:  # no request is empty, so the count is missing
            usage = None
        for kind in _MODALITIES:  # charges do not overlap
            if cached := left.get(f"cache_{kind}_read_tokens"):
                left[f"input_{kind}_tokens"] = max(0, left.get(f"input_{kind}_tokens", 0) - cached)
        # Text, tool prompts and five-minute writes are what the plain rates are for.
        plain = ("_text_", "_tool_tokens", "_5m_")
        charges = {name: n for name, n in left.items() if n and not any(part in name for part in plain)}
        return replace(self, usage=usage, charges=charges)


def converse_usage(report: Json) -> Usage | None:
    """Reads usage in the form of Bedrock and of Strands. Only the total shows if the input has the cache."""
    given, output = count(report.get("inputTokens")), count(report.get("outputTokens"))
    read = count(report.get("cacheReadInputTokens") or report.get("cacheReadInputTokenCount"))
    written = count(report.get("cacheWriteInputTokens") or report.get("cacheWriteInputTokenCount"))
    cache_is_inside = given + output == count(report.get("totalTokens")) and given >= read + written
    details = report.get("cacheDetails") or ()
    for_an_hour = sum([count(detail.get("inputTokens")) for detail in details if detail.get("ttl") == "1h"])
    gross = given if cache_is_inside else given + read + written
    return _checked(Usage(gross, output, read, written, min(for_an_hour, written)))


def count(value: Any) -> int:
    """The value as a number of tokens. Raises ValueError or TypeError if it cannot be one, such as NaN."""
    if not 0 <= float(value or 0) <= _MAX_COUNT:
        raise ValueError("not a count")
    return int(value or 0)


def _checked(usage: Usage) -> Usage | None:
    """The usage, or None for zeros, which is how some servers say nothing. Raises ValueError if absurd."""
    if usage.uncached_tokens < 0 or usage.cache_write_1h_tokens > usage.cache_write_tokens:
        raise ValueError("the parts exceed the whole")
    if usage.reasoning_tokens > usage.output_tokens:
        usage = replace(usage, reasoning_tokens=usage.output_tokens)
    return usage if usage.input_tokens or usage.output_tokens else None


def outcome_of(error: BaseException) -> Outcome:
    """Gives a stop reason to an exception, for which Strands has none."""
    while isinstance(error, EventLoopException):
        error = error.original_exception
    if isinstance(error, GeneratorExit):
        return "abandoned", None
    # `asyncio.timeout` reaches the agent as a plain cancellation.
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | SystemExit):
        return "cancelled", None
    error_type = name_text(type(error).__name__)
    if isinstance(error, MaxTokensReachedException):
        return "max_tokens", error_type
    return ("timeout" if "Timeout" in error_type else "error"), error_type


def was_refused(error: BaseException | None) -> bool:
    """Whether a request that got no reply is surely unbilled. One that was cut off may have been served."""
    # A client wraps what its connection raised, and only that says how far the request got.
    causes = [error]
    while causes[-1] and (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    names = " ".join(type(cause).__name__ for cause in causes)
    cut_off = any(word in names for word in _CUT_OFF) and not any(word in names for word in _NEVER_SENT)
    return isinstance(error, Exception) and not cut_off

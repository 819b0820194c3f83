"""One HTTP request to a model provider: what it asked for, what was read of its reply, and so its bill."""

import re
import struct
from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from harness.capture.bills import Bill, Json, outcome_of, was_refused
from harness.cost.cache.prompt import MESSAGES, SYSTEM, TOOLS, Point
from harness.models.identity import Identity
from harness.records import Usage


class Route(NamedTuple):
    """An endpoint that bills. Its model is the path's first group, or else stands in the request's body."""

    path: re.Pattern[str]
    maker: str  # whose protocol it is
    answers: bool = True
    otherwise: str | None = None  # the model, if neither names one. Without any, the request is no model's.


_ROUTES = (
    Route(
        re.compile(r"/model/(.+)/(?:converse|converse-stream|invoke|invoke-with-response-stream)$"), "bedrock"
    ),
    Route(re.compile(r"/guardrail/.+/version/[^/]+/apply$"), "bedrock", False, "guardrail"),
    Route(re.compile(r"/async-invoke$"), "bedrock", False),
    Route(re.compile(r"/([^/]+):(?:generateContent|streamGenerateContent)$"), "google"),
    Route(re.compile(r"/(claude[^/]+):(?:rawPredict|streamRawPredict)$"), "anthropic"),
    Route(re.compile(r"/messages$"), "anthropic"),
    Route(re.compile(r"/(?:completions|responses|responses/compact)$"), "openai"),
    Route(re.compile(r"(?<!/api)/embeddings$|/images/(?:generations|edits|variations)$"), "openai", False),
    Route(re.compile(r"/audio/(?:speech|transcriptions|translations)$|/v1/videos$"), "openai", False),
)
_REQUEST_ID_HEADERS = ("x-amzn-requestid", "request-id", "x-request-id")
_TIMED_OUT = (408, 504, 524)  # something in between gave up, and the model may have answered all the same
_EVENT_DATA = re.compile(rb"^data:(.*)", re.MULTILINE)
_POINT_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200}


class _Naming(msgspec.Struct):
    model: str | None = None
    model_id: str | None = msgspec.field(default=None, name="modelId")


_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_naming = msgspec.json.Decoder(_Naming).decode


def route_of(url: str, body: bytes, user_agent: str) -> tuple[Route, str] | None:
    """The route and the model of a POST, or None if it is no request to a model."""
    path = unquote(urlsplit(url).path)
    for route in _ROUTES:
        if match := route.path.search(path):
            model = match[1] if match.lastindex else _named_in(body) or route.otherwise
            if not model and route.maker == "openai" and "OpenAI/Python" in user_agent:
                model = "unknown"  # a stored prompt, a default or an upload names it
            return (route._replace(answers=route.answers and "embed" not in model), model) if model else None
    return None


def _named_in(body: bytes) -> str | None:
    try:
        named = _decode_naming(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return named.model or named.model_id


class Exchange:
    """One attempt. The client's thread fills it in, and its bills may be asked for at any moment."""

    def __init__(self, identity: Identity, route: Route, request: bytes) -> None:
        self.identity = identity
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.body = bytearray()  # as much of the reply as its client has read
        self.error: BaseException | None = None
        takes_points = route.maker in ("bedrock", "anthropic") or identity.provider == "litellm"
        self._request = request if takes_points else None
        self._answers = route.answers

    def bills(self) -> list[Bill]:
        from harness.capture.protocols import read_bills  # not before the first reply

        blank = Bill(self.identity, client_retries=0, request=self._request, answers=self._answers)
        blank.request_id = next(filter(None, map(self.headers.get, _REQUEST_ID_HEADERS)), None)
        if self.status is None:
            usage = Usage() if was_refused(self.error) else None
            return [replace(blank, usage=usage, failure=outcome_of(self.error) if self.error else None)]
        if self.status >= 300:
            usage = None if self.status in _TIMED_OUT else Usage()
            return [replace(blank, usage=usage, failure=("error", str(self.status)))]
        try:
            messages = list(self._messages())
            if messages and all(map(_is_error, messages)) and b"Timeout" not in self.body:
                return [replace(blank, usage=Usage(), failure=("error", None))]
            return read_bills(messages, self.headers, blank)
        except Exception:  # whatever a server sends, its bill is at worst unknown
            return [replace(blank, unreadable=True)]

    def _messages(self) -> Iterator[Json]:
        body = bytes(self.body)
        framed = "amazon.eventstream" in self.headers.get("content-type", "")
        for text in _payloads(body) if framed else _EVENT_DATA.findall(body) or [body]:
            with suppress(msgspec.DecodeError):  # such as [DONE], or an event that was cut off
                message = _decode(text)
                # Bedrock's InvokeModel wraps the events of the model's maker.
                yield _decode(b64decode(message["bytes"])) if framed and "bytes" in message else message


def _payloads(frames: bytes) -> Iterator[bytes]:
    """Cuts AWS's event stream. The client has checked its checksums."""
    start = 0
    while start + 16 <= len(frames):
        length, headers_length = struct.unpack_from(">II", frames, start)
        yield frames[start + 12 + headers_length : start + length - 4]
        start += max(length, 16)


def _is_error(message: Json) -> bool:
    return bool(message.get("error")) or isinstance(message.get("message"), str)


def cache_points(bill: Bill) -> list[Point] | None:
    """The cache points in the request as it was sent. None if it was not heard, or its client sends none."""
    if bill.request is None:
        return None
    if b'"cachePoint"' not in bill.request and b'"cache_control"' not in bill.request:
        return []
    request = _decode(bill.request)
    messages = request.get("messages", ())
    instructions = list(takewhile(lambda message: message["role"] == "system", messages))
    tools = request.get("tools") or request.get("toolConfig", {}).get("tools")
    points = [
        *_points(TOOLS, _listed(tools)),
        *_points(SYSTEM, _listed(request.get("system")) or _blocks(instructions)),
        *_points(MESSAGES, _blocks(messages[len(instructions) :])),
    ]
    if whole := request.get("cache_control"):  # Anthropic then puts a point at the end by itself
        points.append(Point(MESSAGES, 0, _POINT_SECONDS.get(whole.get("ttl"), 0)))
    return points


def _listed(content: Any) -> Sequence[Json]:
    """The blocks of some content. A text is one block."""
    return [{}] if isinstance(content, str) else content or ()


def _blocks(messages: Sequence[Json]) -> list[Json]:
    return [block for message in messages for block in _listed(message.get("content"))]


def _points(section: int, blocks: Sequence[Json]) -> Iterator[Point]:
    """The points in one section: Bedrock's are blocks of their own, and the others are marks on a block."""
    before = 0
    for block in reversed(blocks):
        if "cachePoint" in block:
            yield Point(section, before, _POINT_SECONDS.get(block["cachePoint"].get("ttl"), 0))
            continue
        if mark := block.get("cache_control"):
            yield Point(section, before, _POINT_SECONDS.get(mark.get("ttl"), 0))
        before += 1

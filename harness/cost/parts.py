"""Cuts a request into parts, each with a keyed fingerprint and a first estimate of its size."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import msgspec

from harness._text import name_text
from harness.cost.cache import prompt
from harness.cost.estimate import json_text, text_tokens, tool_spec_tokens

Block = Mapping[str, Any]

MESSAGE_FRAME = 4  # the role and the delimiters around a message
_TOOL_FRAME = 8  # the tags around a tool call or its result
_TOOLS_PREAMBLE = 90  # the provider's own words on how to call tools
_MEDIA_GUESS = 1000
_MEDIA = ("image", "document", "video", "audio")

# How readily a part absorbs the gap between the estimates and the bill, for each of its tokens.
MEASURED, TEXT, SPECS, OPAQUE = 0.05, 1.0, 3.0, 50.0

_pack = msgspec.msgpack.Encoder(enc_hook=str).encode
_pack_sorted = msgspec.msgpack.Encoder(enc_hook=str, order="deterministic").encode


@dataclass(slots=True)
class Part:
    """A block of a message or of the system prompt, or the whole list of tools."""

    source: str
    fingerprint: int
    tokens: float = 0
    looseness: float = TEXT
    kind: str = ""  # as in `prompt.MessageBlock`
    characters: int = 0
    media: str = ""
    text_tokens: int = 0
    marks: str = ""  # as in `prompt.SystemBlock`
    reasoning: bool = False
    sized: bool = False  # a bill has settled its tokens
    sent: bool = False  # an earlier call of its conversation sent it


class Fingerprints:
    """Without the key, a fingerprint cannot be checked against a guess."""

    def __init__(self, key: bytes) -> None:
        self._keyed = blake2b(key=blake2b(key).digest(), digest_size=4)
        self.key_id = self.of("key") % 10_000

    def of(self, value: object, *, in_order: bool = False) -> int:
        """A restored message may have its keys in another order, so by default that makes no difference."""
        try:
            packed = (_pack if in_order else _pack_sorted)(value)
        except (TypeError, ValueError, OverflowError):  # such as half of a surrogate pair
            packed = ascii(value).encode()
        return int.from_bytes(self._digest(packed))

    def marks(self, text: str) -> str:
        pieces = prompt.marked_pieces(text)
        digests = (b64encode(self._digest(piece.encode("utf-8", "replace"))) for piece in pieces)
        return b"".join(digest[: prompt.MARK_WIDTH] for digest in digests).decode()

    def _digest(self, data: bytes) -> bytes:
        (keyed := self._keyed.copy()).update(data)
        return keyed.digest()


def tools_of(specs: Sequence[Block], fingerprints: Fingerprints) -> list[prompt.Tool]:
    return [
        prompt.Tool(name_text(spec["name"]), fingerprints.of(spec, in_order=True), tool_spec_tokens(spec))
        for spec in specs
    ]


def tools_part(tools: Sequence[prompt.Tool]) -> Part:
    """Its fingerprint ignores their order, as their size does."""
    tokens = sum(tool.tokens for tool in tools) + _TOOLS_PREAMBLE
    return Part("tool_specs", sum(tool.fingerprint for tool in tools), tokens, SPECS)


def system_texts(system: str | Sequence[Block] | None) -> list[str]:
    texts = [system] if isinstance(system, str) else [block.get("text") for block in system or ()]
    return [str(text) for text in texts if text]


def estimate_system(part: Part, text: str, fingerprints: Fingerprints) -> None:
    part.tokens, part.marks = text_tokens(text) + MESSAGE_FRAME, fingerprints.marks(text)


def block_part(block: Block, role: str, opens_message: bool, fingerprints: Fingerprints) -> Part:
    """It has no size yet, and a tool's result has no source."""
    kind = prompt.ASSISTANT if role == "assistant" else prompt.USER
    kind = prompt.TOOL_RESULT if "toolResult" in block else prompt.TOOL_USE if "toolUse" in block else kind
    kind = kind.upper() if opens_message else kind
    return Part(role, fingerprints.of((kind, block)), kind=kind, reasoning="reasoningContent" in block)


def estimate_block(part: Part, block: Block) -> None:
    frame = MESSAGE_FRAME * part.kind.isupper() + _TOOL_FRAME * ("toolResult" in block or "toolUse" in block)
    tokens, slack = float(frame), frame * MEASURED
    part.media = prompt.media_of(block)
    for item in (block["toolResult"].get("content") or ()) if "toolResult" in block else (block,):
        if not item.keys().isdisjoint(_MEDIA):
            size, looseness = float(_MEDIA_GUESS), OPAQUE
        else:
            text = _text_of(item)
            size, looseness = text_tokens(text), TEXT
            part.characters += len(text)
            part.text_tokens += round(size) if part.media else 0
        tokens, slack = tokens + size, slack + size * looseness
    part.tokens, part.looseness = tokens, slack / tokens if tokens else TEXT


def _text_of(block: Block) -> str:
    if "text" in block:
        return str(block["text"])
    if use := block.get("toolUse"):
        return json_text({"name": use.get("name"), "arguments": use.get("input")})
    if "reasoningContent" in block:
        return str(block["reasoningContent"].get("reasoningText", {}).get("text") or "")
    return json_text(block.get("json", block))

"""Message text for `capture_content`: redacted, capped, and always whole JSON."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

MAX_BYTES = 16_384
HIDDEN = "[key]"

_MAX_DEPTH = 12
_LOOKAHEAD = 512  # a secret that straddles the cut must still be recognised
_CUT = "[cut]"

Block = Mapping[str, Any]
Redactor = str | re.Pattern[str] | Callable[[str], str]


class Content:
    """Turns a message, or a tool's arguments or result, into the JSON text that a record holds."""

    def __init__(self, own_rules: Sequence[Redactor] | Redactor = ()) -> None:
        from harness.capture.redact import build_redactor, is_secret  # its patterns are slow to compile

        self._shrinker = partial(_Shrinker, build_redactor(own_rules), is_secret)

    def json(self, value: object) -> str:
        room = MAX_BYTES - _LOOKAHEAD
        while True:
            encoded = json.dumps(self._shrinker(room).shrink(value, 0), ensure_ascii=False).encode(
                errors="replace"
            )
            if len(encoded) <= MAX_BYTES:
                return encoded.decode()
            room = int(0.9 * room * MAX_BYTES / len(encoded))


class _Shrinker:
    """Copies a value, redacted, up to `room` characters. A huge value takes no longer than that."""

    def __init__(
        self, redact: Callable[[str], str], is_secret: Callable[[str, object], bool], room: int
    ) -> None:
        self._is_secret = is_secret
        self._redact = redact
        self._room = room

    def shrink(self, value: object, depth: int) -> object:
        self._room -= 4
        if value is None or isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
            return value
        if isinstance(value, int):
            return value if self._text(str(value)) == str(value) else "[redacted]"
        if isinstance(value, bytes):
            return f"[{len(value)} bytes]"
        if depth > _MAX_DEPTH:
            return _CUT
        if isinstance(value, Mapping):
            return self._mapping(value, depth)
        if isinstance(value, list | tuple):
            return self._list(value, depth)
        return self._text(str(value))

    def _mapping(self, value: Mapping[Any, Any], depth: int) -> dict[str, object]:
        copy: dict[str, object] = {}
        label = value.get("name") or value.get("Name") or value.get("key") or value.get("Key")
        for key, item in value.items():
            if self._room <= 0:
                return copy | {_CUT: True}
            name = self._text(str(key))
            # Headers and variables often come as {"name": "DB_PASSWORD", "value": ...}.
            meaning = label[-100:] if name in ("value", "Value") and isinstance(label, str) else name
            copy[name] = HIDDEN if self._is_secret(meaning, item) else self.shrink(item, depth + 1)
        return copy

    def _list(self, value: Iterable[object], depth: int) -> list[object]:
        copy: list[object] = []
        for item in value:
            if self._room <= 0:
                return [*copy, _CUT]
            copy.append(self.shrink(item, depth + 1))
        return copy

    def _text(self, text: str) -> str:
        room = max(self._room, 32)
        self._room -= len(text)
        if len(text) <= room:
            return self._redact(text)
        # Redaction shortens the text, so the unsafe tail is measured from its end.
        window = self._redact(text[: room + _LOOKAHEAD])
        unsafe = _LOOKAHEAD if len(text) > room + _LOOKAHEAD else 0
        return f"{window[: max(0, min(room, len(window) - unsafe))]}[cut from {len(text)} characters]"


def parts(blocks: Iterable[Block]) -> list[dict[str, Any]]:
    """Strands' blocks in OpenTelemetry's form. Tool arguments and results go on the tool's record."""
    found: list[dict[str, Any]] = []
    for block in blocks:
        if "text" in block:
            found.append({"type": "text", "content": block["text"]})
        elif "toolUse" in block:
            use = block["toolUse"]
            found.append({"type": "tool_call", "id": use.get("toolUseId"), "name": use.get("name")})
        elif "reasoningContent" in block:
            text = block["reasoningContent"].get("reasoningText", {}).get("text", "")
            found.append({"type": "reasoning", "content": text})
        elif block and "toolResult" not in block and "cachePoint" not in block:
            found.append({"type": next(iter(block))})
    return found

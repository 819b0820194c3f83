"""A change to an agent's set-up, and what it does to the shape of a request."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil
from typing import Literal

from harness.cost.cache.prompt import TOOL_USE, UNKNOWN, USER, Head, History, MessageBlock

CHARACTERS_PER_TOKEN = 4  # as Strands counts them when it shortens a result
_CUT_NOTE_TOKENS = 15  # the result's frame, and the note that stands for what was cut
_SHORT_CHANGE = 200  # characters by which the versions of one system prompt may differ in length
_VERSIONS_SEARCHED = 20
_QUESTIONS = (USER.upper(), UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class Change:
    """What is not given stays as it was."""

    cache: Literal["off", "5m", "1h"] | None = None
    window: int | None = None  # the most messages that are kept after a turn
    trim_to: int | None = None  # how many are left when there are more; by default, `window`
    without_tools: tuple[str, ...] = ()
    cap_results: int | None = None  # tokens
    cap_tool: str | None = None  # the only tool whose results are capped
    model: str | None = None
    sort_tools: bool = False
    stable_system: bool = False


class Reshaper:
    """Works out each head and each conversation once, however many requests send it."""

    def __init__(self, change: Change) -> None:
        self._change = change
        self._versions: defaultdict[str, list[Head]] = defaultdict(list)
        self._totals: dict[int, Sequence[int]] = {}
        self._starts: dict[int, Sequence[int]] = {}

    def head(self, head: Head, agent: str) -> Head:
        change = self._change
        tools, tools_id, tokens = head.tools, head.tools_id, head.tools_tokens
        if change.sort_tools or not head.tool_names.isdisjoint(change.without_tools):
            tools = [tool for tool in tools if tool.name not in change.without_tools]
            tools = sorted(tools, key=lambda tool: tool.name) if change.sort_tools else tools
            tools_id = hash(tuple(tool.fingerprint for tool in tools)) if tools else 0
            # What the bill has beyond the estimates is mostly the provider's preamble, which stays.
            estimate = sum(tool.tokens for tool in head.tools)
            removed = estimate - sum(tool.tokens for tool in tools)
            tokens = tokens - round(removed * min(1.15, tokens / max(1, estimate))) if tools else 0
        changed = Head(tools, tools_id, tokens, head.system)
        if change.stable_system:
            changed = Head(tools, tools_id, tokens, self._first_version(head, agent).system)
        return changed

    def totals(self, history: History) -> Sequence[int]:
        """`history.totals`, with results capped."""
        if self._change.cap_results is None:
            return history.totals
        if (key := id(history.blocks)) not in self._totals:
            self._totals[key] = [0, *accumulate(map(self._capped, history.blocks))]
        return self._totals[key]

    def start(self, history: History) -> int:
        """The first block that the window leaves."""
        if (key := id(history.blocks)) not in self._starts:
            window = self._change.window or 0
            self._starts[key] = _window_starts(history.blocks, window, self._change.trim_to or window)
        return self._starts[key][history.length]

    def _capped(self, block: MessageBlock) -> int:
        change = self._change
        if not block.characters or change.cap_tool not in (None, block.tool):
            return block.tokens
        share = (change.cap_results or 0) * CHARACTERS_PER_TOKEN / block.characters
        return min(block.tokens, ceil(block.tokens * share) + _CUT_NOTE_TOKENS)

    def _first_version(self, head: Head, agent: str) -> Head:
        def length(of: Head) -> int:
            return sum(block.characters for block in of.system)

        versions = self._versions[agent]
        for version in versions[-_VERSIONS_SEARCHED:]:
            if version.has_system_like(head) and abs(length(version) - length(head)) <= _SHORT_CHANGE:
                return version
        versions.append(head)
        return head


def _window_starts(blocks: Sequence[MessageBlock], window: int, trim_to: int) -> list[int]:
    """Where a request of each length starts, as Strands' sliding window trims after every turn.

    It cuts at a question, or failing that at a call of a tool.
    """
    messages = [index for index, block in enumerate(blocks) if block.kind.isupper() or block.kind == UNKNOWN]
    starts, first = [0], 0
    for index, block in enumerate(blocks):
        if block.kind in _QUESTIONS and (count := bisect_left(messages, index)) - first > window:
            left = range(count - trim_to, count)
            cut = next((at for at in left if blocks[messages[at]].kind in _QUESTIONS), None)
            calls = (at for at in left if blocks[messages[at + 1] - 1].kind.lower() == TOOL_USE)
            first = next(calls, first) if cut is None else cut
        starts.append(messages[first] if messages else 0)
    return starts

"""A change as people get it: in words, as options of `harness whatif`, and as Strands code."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.cost.cache.change import CHARACTERS_PER_TOKEN, Change
from harness.cost.names import split_name
from harness.reports.render import wording

_LIFETIMES = {"5m": "five minutes", "1h": "an hour"}
_WIDTH = 74
_PREVIEW_NOTE_TOKENS = 25  # Strands adds a note to a preview, which must then fit under the threshold
_CACHE_OFF = """# Also remove any cache_prompt, cache_tools or cachePoint of your own.
model.update_config(cache_config=None)"""
_WINDOW = "SlidingWindowConversationManager"


@dataclass(frozen=True)
class SetUp:
    """What the code must know of the agent as it is."""

    provider: str = "bedrock"
    is_profile: bool = False  # under "auto", Strands sends an application inference profile no cache points
    manages_history: bool = False  # `context_manager=` would replace its window, or refuse its sessions


def title(change: Change) -> str:
    cap = f"cap {f'the results of {change.cap_tool}' if change.cap_tool else 'tool results'}"
    window = f"trim to {change.trim_to} messages past {change.window}"
    phrases = [
        change.model and f"use {change.model}",
        change.cache
        and (f"cache for {_LIFETIMES[change.cache]}" if change.cache != "off" else "turn caching off"),
        change.sort_tools and "sort the tools",
        change.stable_system and "keep the system prompt the same",
        change.window and (window if change.trim_to else f"keep a window of {change.window} messages"),
        change.without_tools and f"leave out {wording.some(change.without_tools)}",
        change.cap_results and f"{cap} at {change.cap_results:,} tokens",
    ]
    text = ", ".join(str(phrase) for phrase in phrases if phrase) or "no change"
    return text[0].upper() + text[1:]


def flags(change: Change) -> str:
    words = []
    for name, given in vars(change).items():
        for value in given if isinstance(given, tuple) else [given]:
            if value:
                flag = "--without-tool" if name == "without_tools" else f"--{name.replace('_', '-')}"
                words += [flag] if value is True else [flag, str(value)]
    return shlex.join(words)


def changes_what_the_model_sees(change: Change) -> bool:
    """Caching does not, and neither does a fixed order for tools that had none."""
    return change != Change(cache=change.cache, sort_tools=change.sort_tools)


def code(change: Change, set_up: SetUp) -> str:
    """It takes `model`, `tools` and `system_prompt` from the user's program, and makes `agent`."""
    pieces = [piece(change, set_up) for piece in (_model, _cache, _tools, _system_prompt, _window, _cap)]
    found = [piece for piece in pieces if piece]
    imports = ["from strands import Agent", *(piece.imports for piece in found if piece.imports)]
    keywords = ["model=model", "tools=tools", "system_prompt=system_prompt"]
    keywords += [piece.keyword for piece in found if piece.keyword]
    lines = [*imports, "", *(piece.lines for piece in found if piece.lines), _call("agent = Agent", keywords)]
    lines += [piece.afterwards for piece in found if piece.afterwards]
    return "\n".join(lines).replace("\n\n\n", "\n\n")


class _Piece(NamedTuple):
    lines: str = ""
    imports: str = ""
    keyword: str = ""  # of `Agent`
    afterwards: str = ""  # lines that need `agent`


def _model(change: Change, set_up: SetUp) -> _Piece | None:
    if not change.model:
        return None
    provider, model = split_name(change.model)
    if provider in ("", set_up.provider):
        return _Piece(_call("model.update_config", [f"model_id={_quoted(model)}"]))
    return _Piece(f"# First make `model` a Strands model for {_quoted(change.model)}.")


def _cache(change: Change, set_up: SetUp) -> _Piece | None:
    if change.cache in (None, "off"):
        return _Piece(_CACHE_OFF) if change.cache else None
    strategy = "anthropic" if set_up.is_profile and not change.model else "auto"
    ttl = ', ttl="1h"' * (change.cache == "1h")
    update = _call("model.update_config", [f'cache_config=CacheConfig(strategy="{strategy}"{ttl})'])
    return _Piece(update, "from strands.models import CacheConfig")


def _tools(change: Change, _: SetUp) -> _Piece:
    names = _call("left_out = ", [_quoted(name) for name in change.without_tools], "{}")
    # From the registry, since `tools` may hold agents and MCP clients, which have no tool name.
    removal = f"{names}\nfor name in left_out:\n    agent.tool_registry.remove(name)"
    return _Piece(
        keyword="sort_tools=True" * change.sort_tools, afterwards=removal * bool(change.without_tools)
    )


def _system_prompt(change: Change, _: SetUp) -> _Piece:
    return _Piece(
        "# Build system_prompt once. Put what changes in the user's message." * change.stable_system
    )


def _window(change: Change, _: SetUp) -> _Piece | None:
    if not change.window:
        return None
    imports = f"from strands.agent import {_WINDOW}"
    if not change.trim_to:
        return _Piece("", imports, f"conversation_manager={_WINDOW}({change.window})")
    definition = f"""
class TrimInSteps({_WINDOW}):
    def apply_management(self, agent, **kwargs):
        if len(agent.messages) > {change.window}:
            super().apply_management(agent, **kwargs)
"""
    return _Piece(definition, imports, f"conversation_manager=TrimInSteps(window_size={change.trim_to})")


def _cap(change: Change, set_up: SetUp) -> _Piece | None:
    if not (tokens := change.cap_results):
        return None
    if tokens > 2 * _PREVIEW_NOTE_TOKENS and not (change.window or set_up.manages_history):
        target = f"[{_quoted(f'tool::{change.cap_tool}')}]" if change.cap_tool else '"tool_results"'
        cut = _call(
            "cut = Offload.truncate", [target, f'{{"preview_tokens": {tokens - _PREVIEW_NOTE_TOKENS}}}']
        )
        return _Piece(
            f"{cut}\ncap = cut.when(block_threshold={tokens})",
            "from strands.experimental.context_manager import ContextManager, Offload",
            "context_manager=ContextManager(strategies=[cap], archive=False)",
        )
    characters = tokens * CHARACTERS_PER_TOKEN
    only = f'event.tool_use["name"] == {_quoted(change.cap_tool)} and ' if change.cap_tool else ""
    definition = f"""
def cap_result(event: AfterToolCallEvent) -> None:
    for block in event.result["content"]:
        text = block.get("text") or str(block.get("json", ""))
        if {only}len(text) > {characters}:
            block.clear()
            block["text"] = text[:{characters}] + " [The rest was cut.]"
"""
    return _Piece(definition, "from strands.hooks import AfterToolCallEvent", "hooks=[cap_result]")


def _call(start: str, arguments: Sequence[str], brackets: str = "()") -> str:
    line = f"{start}{brackets[0]}{', '.join(arguments)}{brackets[1]}"
    if len(line) <= _WIDTH:
        return line
    return "\n".join([start + brackets[0], *(f"    {argument}," for argument in arguments), brackets[1]])


def _quoted(name: str) -> str:
    """A name from a ledger must stay text in the code, whatever it holds."""
    return json.dumps(name) if name.isascii() else repr(name)

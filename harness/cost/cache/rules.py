"""How each provider's prompt cache works. From the providers' documentation, as of December 2026."""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct, structs

from harness.cost.price_list import split_name

FIVE_MINUTES, ONE_HOUR = 300, 3600
LOOKBACK = 20  # how many blocks before a cache point are searched for an entry

Overrides = Mapping[str, Mapping[str, int]]  # fields of `Rules`, by `model` or `provider:model`


class Rules(Struct, frozen=True, array_like=True):
    minimum: int = 1024  # the shortest prefix that is cached, in tokens
    automatic: bool = False  # True: it caches without being sent cache points
    lifetime_seconds: int = FIVE_MINUTES  # unless a cache point names its own; 0 where it is not published
    step: int = 1  # reads are rounded down to a multiple of this
    whole_requests: bool = False  # it caches by itself, but an entry is only ever a whole earlier request
    after_text: bool = False  # it takes points only after text, none on tools, and no lifetime


# The first pattern that is found in `provider:model` holds.
_RULES = (
    (r"^llamacpp:|^local:", Rules(1, automatic=True, lifetime_seconds=0)),
    (r"claude-(opus|sonnet|haiku)-5[-.]5(?!\d)|claude-opus-[5-9]|claude-(fable|mythos)", Rules(512)),
    (r"claude-haiku-4|claude-opus-4[-.][56](?!\d)|^bedrock:.*claude-opus-4-7", Rules(4096)),
    (r"claude-3[-.]5-haiku|claude-opus-4[-.]7", Rules(2048)),
    (r"claude-(3[-.]7-sonnet|sonnet-[4-9]|opus-4)", Rules(1024)),
    (r"amazon\.nova", Rules(1024, after_text=True)),
    (r"gemini-2\.5", Rules(2048, automatic=True, lifetime_seconds=0)),
    (r"gemini-[3-9]", Rules(4096, automatic=True, lifetime_seconds=0)),
    (r"gpt-(5\.[6-9]|[6-9])", Rules(automatic=True, lifetime_seconds=1800, whole_requests=True)),
    (r"gpt-(4o|4\.1|5)|[:/]o[1-9]", Rules(automatic=True, lifetime_seconds=86_400, step=128)),
)
_UNLISTED = Rules(automatic=True, lifetime_seconds=0, step=128)
_NO_HOUR = re.compile(r"^bedrock:.*claude-(3|(sonnet|opus)-4-(1-)?20)")


@lru_cache(maxsize=256)
def listed_rules(provider: str, model: str) -> Rules | None:
    """The documented rules of a model, or None if it is not listed."""
    name = f"{provider}:{model}".lower()
    return next((rules for pattern, rules in _RULES if re.search(pattern, name)), None)


def usual_rules(provider: str) -> Rules:
    """The rules to assume for a model that is not listed, but is seen to have a cache."""
    return Rules() if provider in ("bedrock", "anthropic") else _UNLISTED


def offers_an_hour(provider: str, model: str, rules: Rules | None) -> bool:
    """Whether the model takes cache points that live for an hour."""
    takes_lifetimes = rules is not None and not (rules.automatic or rules.after_text)
    return takes_lifetimes and not _NO_HOUR.search(f"{provider}:{model}".lower())


def own_rules(
    provider: str, model: str, overrides: Overrides, aliases: Mapping[str, str] | None = None
) -> Rules | None:
    """The rules that a prices file gives a model, by an alias or by name, or None if it says nothing."""
    if not (overrides or aliases):
        return None
    names = [f"{provider}:{model}".lower(), model.lower()]
    rules = None
    if alias := next((aliases[name] for name in names if name in aliases), None) if aliases else None:
        its_provider, its_model = split_name(alias)
        names += [f"{its_provider or provider}:{its_model}", its_model]
        rules = listed_rules(its_provider or provider, its_model)
    if given := next((overrides[name] for name in names if name in overrides), None):
        return structs.replace(rules or listed_rules(provider, model) or usual_rules(provider), **given)
    return rules

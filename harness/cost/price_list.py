"""List prices, and what a model's name and region say about them.

The list is genai-prices. It is imported at the first use, which keeps it out of a cold start.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from harness.records import Rates

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

ITS_MAKER = "*"  # in place of a provider
VERTEX_GLOBAL = "global"  # the region of a Gemini call on Vertex AI that names no other
_STANDARD_TIERS = (None, "default", "standard", "standard_only", "auto", "on_demand", "unspecified")
_BEDROCK_GEOGRAPHY = re.compile(r"(?:^|/)(global|us-gov|us|eu|apac|jp|au|ca|in)\.")
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere)\.")
_BEDROCK_LISTED_REGIONS = ("global", "us", "us-east-1", "us-east-2", "us-west-2")
# LiteLLM's prefixes, where they differ from our names for providers.
_LITELLM_ROUTES = {
    "bedrock_converse": "bedrock",
    "gemini": "google",
    "vertex_ai": "google",
    "xai": "x-ai",
    "azure_ai": "azure",
    "ollama_chat": "ollama",
    "together_ai": "together",
    "fireworks_ai": "fireworks",
}
_SELF_HOSTED = ("llamacpp", "ollama", "local")
# Since this day the list has the price of the models to which the Gemini API reroutes Gemini 2.5. Vertex AI,
# whose calls have a region, does not reroute.
_BEFORE_REROUTING = datetime(2026, 11, 30, tzinfo=UTC)
_RATE_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
# Pictures and video are billed as input tokens unless the list says otherwise. Only Google does so for audio.
_AS_TEXT = ("input_image_tokens", "input_video_tokens", "cache_image_read_tokens", "cache_video_read_tokens")
_AS_TEXT_ON_GOOGLE = (*_AS_TEXT, "input_audio_tokens", "cache_audio_read_tokens")


@dataclass(frozen=True)
class Price:
    """What one model costs for a request of one size."""

    rates: Rates
    # By a charge's name: dollars per million for tokens, and per thousand for anything else.
    charges: Mapping[str, Decimal] = field(default_factory=dict)
    has_one_hour_rate: bool = True


# A model's prices, each with the input size above which it holds. The smallest size comes first.
PriceSteps = Sequence[tuple[int, Price]]
FREE = Rates(*[Decimal(0)] * 5)


def split_name(name: str) -> tuple[str, str]:
    """The provider and the model of `provider:model`. Bedrock's own ids hold colons too."""
    provider, colon, model = name.partition(":")
    if colon and provider != "arn" and "." not in provider:
        return provider, model
    if _BEDROCK_ID.match(name):
        return "bedrock", name
    return ("local", name) if name == "local" else ("", name)


def behind_litellm(provider: str, model: str) -> tuple[str, str]:
    """The provider and the model that a LiteLLM name leads to. Without a route, the model's maker."""
    if provider != "litellm":
        return provider, model
    route, slash, rest = model.removeprefix("litellm_proxy/").partition("/")
    if not slash:
        return ("bedrock" if re.match(r"[a-z-]+\.[a-z]", route) else ITS_MAKER), route
    return _LITELLM_ROUTES.get(route, route), rest.removeprefix("converse/").removeprefix("invoke/")


def tier_variants(tier: str | None) -> tuple[str, ...]:
    return () if tier is None or tier.lower() in _STANDARD_TIERS else (tier.lower(),)


def unlisted_region(provider: str, model: str, region: str | None) -> str | None:
    """Where the call ran, if the list price is not known to hold there.

    The list has Bedrock's US prices. Claude costs the same in every other commercial region.
    """
    if provider == "ollama" and model.endswith("cloud"):
        return "cloud"
    if provider == "google" and (region == VERTEX_GLOBAL or model.startswith(("gemini-1", "gemini-2"))):
        return None  # later models, and other makers', can cost more at a regional endpoint
    if provider != "bedrock":
        return region
    if region and region.startswith(("us-gov", "cn-")):
        return region
    place = match[1] if (match := _BEDROCK_GEOGRAPHY.search(model)) else region
    listed = place in _BEDROCK_LISTED_REGIONS or ("claude" in model and place != "us-gov")
    return None if listed else place


def text_rate(rates: Rates, charge: str) -> Decimal:
    """The rate at which `rates` already bill the tokens of this charge."""
    if charge.startswith("cache_"):
        return rates.cache_write if "write" in charge else rates.cache_read
    return rates.output if charge.startswith("output_") else rates.input


def flat_price(rates: Rates) -> Price:
    """The price of a model for which only the token rates are given."""
    return Price(rates, {name: text_rate(rates, name) for name in _AS_TEXT})


def units_of(body: Mapping[str, Any], provider_id: str, flavor: str = "default") -> dict[str, Any]:
    """The quantities that genai-prices reads from a reply's body. Raises ValueError for a foreign one."""
    from genai_prices.data_snapshot import get_snapshot

    provider = get_snapshot().find_provider(None, provider_id, None)
    return dict(vars(provider.extract_usage(body, api_flavor=flavor)[1]))


def list_prices(
    provider: str, model: str, variants: Sequence[str], region: str | None, when: datetime
) -> PriceSteps:
    """The model's prices at that time. Empty if the list lacks it, or a rate for one of the variants."""
    if provider in _SELF_HOSTED:
        return [] if variants else [(-1, flat_price(FREE))]
    from genai_prices import Usage, calc_price

    if region and provider == "google" and model.startswith("gemini-2.5"):
        when = min(when, _BEFORE_REROUTING)
    try:
        found = calc_price(
            Usage(),
            model,
            provider_id={"bedrock": "aws", ITS_MAKER: None}.get(provider, provider),
            genai_request_timestamp=when,
        )
    except LookupError:
        return []
    context = _price_context(found.model, variants)
    # A host that resells a model has its standard price, and none of its maker's variants.
    if context is None or (context and not any(found.model is own for own in found.provider.models)):
        return []
    columns = {
        key: rate for key, rate in vars(found.model.get_prices(when, context)).items() if rate is not None
    }
    if "embed" in found.model.id:
        columns.setdefault("output_mtok", Decimal(0))
    if "input_mtok" not in columns or "output_mtok" not in columns:
        return []
    starts = {tier.start for rate in columns.values() for tier in getattr(rate, "tiers", ())}
    as_text = _AS_TEXT_ON_GOOGLE if found.provider.id == "google" else _AS_TEXT
    return [
        (start, _price({key: _above(start, rate) for key, rate in columns.items()}, as_text))
        for start in [-1, *sorted(starts)]
    ]


def _price_context(model: ModelInfo, variants: Sequence[str]) -> dict[str, str] | None:
    """The variants as genai-prices takes them. None if it lacks one, for it would give the standard price."""
    known = {value: key for variant in model.price_variants or () for key, value in variant.when.items()}
    if any(variant not in known for variant in variants):
        return None
    # The list prices each variant alone, and says nothing of two at once.
    return {known[variant]: variant for variant in variants} if len(variants) <= 1 else None


def _price(columns: Mapping[str, Decimal], as_text: Sequence[str]) -> Price:
    plain = columns["input_mtok"]
    write = columns.get("cache_write_mtok", plain)
    rates = Rates(
        plain,
        columns["output_mtok"],
        columns.get("cache_read_mtok", plain),
        write,
        columns.get("cache_write_1h_mtok", write),
    )
    charges = {name: text_rate(rates, name) for name in as_text}
    for key, rate in columns.items():
        if key not in _RATE_KEYS and key.endswith(("_mtok", "_kcount")):
            charges[key.replace("_mtok", "_tokens").removesuffix("_kcount")] = rate
    return Price(rates, charges, "cache_write_1h_mtok" in columns)


def _above(start: int, rate: Decimal | TieredPrices) -> Decimal:
    if isinstance(rate, Decimal):
        return rate
    return next((tier.price for tier in reversed(rate.tiers) if tier.start <= start), rate.base)

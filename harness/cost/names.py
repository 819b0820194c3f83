"""What a model's name says about its price: the provider, and a region that the price list does not cover."""

import re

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

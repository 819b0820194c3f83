"""Who a Strands model sends its requests to, which is what a price depends on."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from genai_prices.data_snapshot import get_snapshot

from harness._text import name_text

_PROVIDER_OF_CLASS = {
    "AnthropicModel": "anthropic",
    "BedrockModel": "bedrock",
    "GeminiModel": "google",
    "LiteLLMModel": "litellm",
    "LlamaAPIModel": "llamaapi",
    "LlamaCppModel": "llamacpp",
    "MistralModel": "mistral",
    "OllamaModel": "ollama",
    "OpenAIModel": "openai",
    "OpenAIResponsesModel": "openai",
    "SageMakerAIModel": "sagemaker",
    "WriterModel": "writer",
}


_PARAMETERS = {
    "max_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    **{
        name: name
        for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
    },
}
# Hosts that keep data in one region, or that are paid where their protocol is usually free.
_REGIONAL_HOSTS = re.compile(
    r"bedrock[\w-]*\.([a-z0-9-]+)\.(?:amazonaws\.com(?:\.cn)?|api\.aws)"
    r"|(\w+)\.api\.openai\.com"
    r"|([a-z0-9-]+)-aiplatform\.googleapis\.com"
)


@dataclass(frozen=True, slots=True)
class Identity:
    provider: str
    model: str
    service_tier: str | None = None  # the one that is asked for
    replay: bool = False
    server: str | None = None
    region: str | None = None
    parameters: Mapping[str, int | float] = field(default_factory=dict)


def unwrap(model: Any) -> Any:
    """The model that does the work. A model that only passes requests on names it as `wrapped`."""
    return unwrap(model.wrapped) if hasattr(model, "wrapped") else model


def identify(model: Any) -> Identity:
    """A model class of your own can put `provider` and `model_id` in its config, to be priced by them."""
    model = unwrap(model)
    config = model.get_config()
    if not isinstance(config, Mapping):
        config = getattr(config, "__dict__", {})
    params = config.get("params")
    settings = {**config, **params} if isinstance(params, Mapping) else config
    provider = str(config.get("provider") or _provider_of_class(model.__class__))
    return _identity(
        provider,
        str(config.get("model_id") or config.get("endpoint_name") or "unknown"),
        str(settings.get("service_tier") or ""),
        bool(config.get("replay")),
        *_address(model, provider, settings),
        *[item for item in settings.items() if item[0] in _PARAMETERS and type(item[1]) in (int, float)],
    )


def request_metadata(model: Any) -> Mapping[str, object]:
    """What a Bedrock model attaches to each request for cost tracking."""
    config = model.get_config()
    found = config.get("request_metadata") if isinstance(config, Mapping) else None
    return found if isinstance(found, Mapping) else {}


@lru_cache(maxsize=256)
def _identity(
    provider: str, name: str, tier: str, replay: bool, url: str, region: str | None, *given: tuple[str, float]
) -> Identity:
    """Cached by the settings and not by the model, whose config may change between calls."""
    name = name_text(name, limit=2048)
    provider, server, host_region = _at(name_text(provider), url, "claude" in name)
    parameters = {_PARAMETERS[key]: value for key, value in given if abs(value) < 2**63}
    return Identity(
        provider, name, name_text(tier) or None, replay, server, region or host_region, parameters
    )


@cache
def _provider_of_class(model_class: type) -> str:
    names = (base.__name__ for base in model_class.__mro__)
    return next((_PROVIDER_OF_CLASS[name] for name in names if name in _PROVIDER_OF_CLASS), "unknown")


def _address(model: Any, provider: str, settings: Mapping[str, Any]) -> tuple[str, str | None]:
    """The URL that the model's client calls, and its AWS region. Both are empty where it has the default.

    The two private names here have no public equal. Without them, the reply's own URL names the provider.
    """
    if getattr(model, "_bedrock_mantle_config", None) is not None:
        return "https://bedrock-mantle", model._bedrock_mantle_config.get("region")
    client = getattr(model, "client", None) or getattr(model, "_custom_client", None)
    if provider == "bedrock" and (meta := getattr(client, "meta", None)):
        return str(meta.endpoint_url), meta.region_name
    arguments = getattr(model, "client_args", None) or {}
    if provider == "litellm":
        arguments = {**arguments, **settings}
        if (place := arguments.get("vertex_location", "global")) != "global":
            return f"https://{place}-aiplatform.googleapis.com", None
    url = getattr(client, "base_url", None) or arguments.get("base_url") or arguments.get("api_base")
    if provider == "ollama":
        url = getattr(model, "host", None) or os.environ.get("OLLAMA_HOST")
    elif provider == "openai" and hasattr(model, "client_args"):
        url = url or os.environ.get("OPENAI_BASE_URL")
    region = arguments.get("aws_region_name")
    if provider == "litellm" and str(settings.get("model_id")).startswith("bedrock"):
        region = region or os.environ.get("AWS_REGION_NAME")
    return str(url or ""), region


def served_from(identity: Identity, url: str) -> Identity:
    """The identity of a call whose reply came from `url`."""
    provider, server, region = _at(identity.provider, url, "claude" in identity.model)
    return replace(identity, provider=provider, server=server, region=identity.region or region)


@lru_cache(maxsize=64)
def _at(provider: str, url: str, is_claude: bool) -> tuple[str, str | None, str | None]:
    """The provider, host and region of a URL. Other hosts speak OpenAI's and Anthropic's protocols."""
    host = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    region = match[match.lastindex or 0] if (match := _REGIONAL_HOSTS.fullmatch(host)) else None
    if host.endswith("googleapis.com") and not is_claude:  # Vertex AI's regional price is for Claude
        region = None
    if f".{host}".endswith(".ollama.com"):
        return "ollama", host, "cloud"
    if provider in ("openai", "anthropic") and host.startswith("bedrock-"):
        provider = "bedrock"
    elif provider in ("openai", "anthropic") and host:
        with suppress(LookupError):
            provider = get_snapshot().find_provider(None, None, url).id
    return provider, host or None, region

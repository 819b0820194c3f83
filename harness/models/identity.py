"""Who a Strands model sends its requests to, which is what a price depends on."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urlsplit

from strands.models import Model

from harness._text import name_text
from harness.cost.price_list import VERTEX_GLOBAL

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


_MAKERS = ("bedrock", "anthropic", "google", "openai")  # who have a protocol of their own
_DEEPEST_WRAPPING = 10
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
    r"|([a-z0-9-]+)-aiplatform\.googleapis\.com|aiplatform\.(\w+)\.rep\.googleapis\.com"
)


@dataclass(frozen=True, slots=True)
class Identity:
    """The provider and model of a call, and what else about it is known before its reply."""

    provider: str
    model: str
    service_tier: str | None = None  # the one that is asked for
    replay: bool = False
    server: str | None = None
    region: str | None = None
    parameters: Mapping[str, int | float] = field(default_factory=dict)


def unwrap(model: Any) -> Any:
    """The model that does the work. A model that only passes requests on names it as `wrapped`."""
    for _ in range(_DEEPEST_WRAPPING):
        if not isinstance(inner := getattr(model, "wrapped", None), Model):
            break
        model = inner
    return model


def identify(model: Any) -> Identity:
    """Who the model says that it calls. A class of your own says so by `provider` and `model_id`."""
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
    """The identity for these settings. The model is no key for the cache, as its config may change."""
    name = name_text(name, limit=2048)
    provider, server, host_region = _at(name_text(provider), url, name)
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
    if isinstance(getattr(model, "_bedrock_mantle_config", None), Mapping):
        return "https://bedrock-mantle", model._bedrock_mantle_config.get("region")
    client = getattr(model, "client", None) or getattr(model, "_custom_client", None)
    if provider == "bedrock" and (meta := getattr(client, "meta", None)):
        return str(meta.endpoint_url), meta.region_name
    arguments = getattr(model, "client_args", None)
    arguments = arguments if isinstance(arguments, Mapping) else {}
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


def identify_request(
    maker: str, name: str, url: str, region: str | None, around: Identity | None
) -> Identity | None:
    """Who bills a request in this maker's protocol for the model `name`. None for a model of one's own.

    The request's host decides. Where that is unknown, the Strands model that sent it may know better than
    the protocol does, since many hosts speak OpenAI's.
    """
    name = name_text(name, limit=2048)
    provider, server, host_region = _at(maker, url.partition("?")[0], name)
    region = host_region or region
    if around is None:
        return Identity(provider, name, server=server, region=region)
    if around.provider == "llamacpp" and around.server in (server, None):
        return None
    if around.provider == "litellm" and around.model.endswith(name):
        provider, name = around.provider, around.model  # its route names the provider
    elif maker in ("openai", "anthropic") and not _host_provider(url) and around.server in (server, None):
        provider = provider if around.provider in (*_MAKERS, "litellm", "unknown") else around.provider
    if provider != around.provider:
        return Identity(provider, name, server=server, region=region)
    return replace(around, model=name, server=server, region=region or around.region)


@lru_cache(maxsize=64)
def _at(provider: str, url: str, model: str) -> tuple[str, str | None, str | None]:
    """The provider, host and region of a URL. Other hosts speak OpenAI's and Anthropic's protocols."""
    host = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    region = match[match.lastindex or 0] if (match := _REGIONAL_HOSTS.fullmatch(host)) else None
    if "gemini" in model and (host.startswith("aiplatform.") or "/publishers/google/" in url):
        region = region or VERTEX_GLOBAL
    if f".{host}".endswith(".ollama.com"):
        return "ollama", host, "cloud"
    if provider in ("openai", "anthropic") and host:
        provider = "bedrock" if host.startswith("bedrock-") else _host_provider(url) or provider
    return provider, host or None, region


@lru_cache(maxsize=64)
def _host_provider(url: str) -> str | None:
    """The provider that the price list has at this address."""
    from genai_prices.data_snapshot import get_snapshot  # not before it is needed

    try:
        return get_snapshot().find_provider(None, None, url).id
    except LookupError:
        return None

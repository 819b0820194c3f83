"""What the standard OTEL_* variables ask for."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal
from urllib.parse import urlsplit

from opentelemetry.sdk.resources import Resource

from harness.errors import HarnessError

Signal = Literal["traces", "metrics"]

CONSOLE = "console"
_LENGTH_LIMITS = ("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
_COUNT_LIMITS = (
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_SPAN_EVENT_COUNT_LIMIT",
)
_TEMPORALITY = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
_DELTAS = ("delta", "lowmemory")  # the same for counters and histograms
_HISTOGRAMS = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
_INSTEAD = {
    "traces": "Set it to otlp or console, or give the harness a tracer provider with that exporter.",
    "metrics": "Set it to otlp or console. For Prometheus to scrape, set HARNESS_METRICS_PORT.",
}


@dataclass(frozen=True)
class Destination:
    signal: Signal
    protocol: str
    address: str  # for messages: it holds no password


def destinations(signal: Signal) -> list[Destination]:
    console = Destination(signal, CONSOLE, "standard output") if CONSOLE in _exporters(signal) else None
    return [found for found in (destination(signal), console) if found]


def destination(signal: Signal) -> Destination | None:
    """The collector. None unless the environment names an endpoint, or asks for OTLP by name."""
    if "otlp" not in _exporters(signal):
        return None
    protocol = _otlp_setting(signal, "PROTOCOL").lower() or "http/protobuf"
    if protocol not in ("http/protobuf", "grpc"):
        raise HarnessError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}. Set it to http/protobuf or grpc.")
    endpoint = _otlp_setting(signal, "ENDPOINT")
    host = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}").netloc.rpartition("@")[2]
    return Destination(signal, protocol, host or "localhost")


def ignored_settings(signal: Signal) -> Iterator[str]:
    """A warning for each setting that the harness's own export of this signal does not follow."""
    for name in _exporters(signal):
        if name not in ("otlp", CONSOLE, "none"):
            variable = f"OTEL_{signal.upper()}_EXPORTER"
            yield f"{variable} names {name!r}, an exporter that the harness does not have. {_INSTEAD[signal]}"
    if not destinations(signal):
        return
    if signal == "traces":
        for name in _LENGTH_LIMITS:
            if (value := _word(name)) and not value.isdecimal():
                yield f"{name} is {value!r}, and is ignored. Set it to a whole number."
        for name in filter(_word, _COUNT_LIMITS):
            yield f"{name} is ignored, as it could drop token counts. Your own tracer provider applies it."
    else:
        if (value := _word(_TEMPORALITY)) not in ("", "cumulative", *_DELTAS):
            yield f"{_TEMPORALITY} is {value!r}, and is ignored. Set it to cumulative, delta or lowmemory."
        if _word(_HISTOGRAMS) not in ("", "explicit_bucket_histogram"):
            yield f"{_HISTOGRAMS} is ignored: the harness's histograms have explicit buckets."


def wants_deltas() -> bool:
    return _word(_TEMPORALITY) in _DELTAS


def length_limit() -> int | None:
    """The most characters that a text in a span's attributes may have."""
    return next((int(value) for value in map(_word, _LENGTH_LIMITS) if value.isdecimal()), None)


def milliseconds(name: str, default: int) -> float:
    """An interval in seconds. The specification says to ignore a value that cannot be read."""
    value = _word(name)
    return (int(value) if value.isdecimal() else default) / 1000


class _QuickResource(Resource):
    """A resource that is quick to hash. The encoder hashes each span's, and the SDK's goes through JSON."""

    def __hash__(self) -> int:
        return hash(self.schema_url)


def resource() -> Resource:
    found = Resource.create()
    named = not str(found.attributes.get("service.name")).startswith("unknown_service")
    found = _this_process().merge(found).merge(Resource({} if named else {"service.name": "strands-agent"}))
    return _QuickResource(found.attributes, found.schema_url)


def in_forked_process(parents: Resource) -> Resource:
    return _QuickResource(parents.merge(_this_process()).attributes, parents.schema_url)


def _this_process() -> Resource:
    return Resource({"service.instance.id": _instance_id(os.getpid())})


@cache
def _instance_id(pid: int) -> str:
    """A random id for each process, so that the cumulative counters of forked workers stay apart."""
    return str(uuid.uuid4())


def _exporters(signal: Signal) -> list[str]:
    if _word("OTEL_SDK_DISABLED") == "true":
        return []
    named = _word(f"OTEL_{signal.upper()}_EXPORTER").replace(",", " ").split()
    return named or (["otlp"] if _otlp_setting(signal, "ENDPOINT") else [])


def _otlp_setting(signal: Signal, name: str) -> str:
    specific = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}")
    return (specific or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()

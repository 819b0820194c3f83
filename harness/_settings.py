"""The settings: each argument, else its HARNESS_* variable, else a default; and the standard OTEL_* ones."""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from harness._files import MEGABYTE
from harness._numbers import parse_amount
from harness._postgres_url import PostgresUrl
from harness.errors import HarnessError

STDOUT = "stdout"  # as the ledger: its records leave as log lines
_LEDGER_FILE = "ledger.db"
_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")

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

Signal = Literal["traces", "metrics"]
PathLike = str | os.PathLike[str]
LedgerLocation = Path | PostgresUrl


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the outputs need to know."""

    log: str | None
    ledger: LedgerLocation | None
    ledger_lines: bool
    flush_each_turn: bool | None  # None decides for each turn
    ledger_max_bytes: int | None  # None leaves the ledger's own cap as it is
    metrics_host: str
    metrics_port: int | None
    capture_content: bool
    native_spans: bool | None  # None decides for each turn
    strict: bool


def environment(name: str) -> str | None:
    """The value of HARNESS_<NAME>, or None if it is unset or blank."""
    return os.environ.get(f"HARNESS_{name.upper()}", "").strip() or None


def switch(name: str, given: bool | None, default: bool = False) -> bool:
    if given is not None:
        return given
    text = environment(name)
    if text is not None and text.lower() not in _YES + _NO:
        raise HarnessError(f"HARNESS_{name.upper()} is {text!r}. Set it to true or false.")
    return default if text is None else text.lower() in _YES


def choice(name: str, given: bool | None) -> bool | None:
    """A switch, or None if neither the argument nor the variable sets it."""
    return switch(name, given) if given is not None or environment(name) else None


def whole_number(name: str, given: object, most: int) -> int | None:
    text = environment(name) if given is None else str(given)
    if text is None:
        return None
    if not (number := parse_amount(text)) or number != int(number) or number > most:
        where = f"HARNESS_{name.upper()}" if given is None else name
        raise HarnessError(f"{where} is {text!r}. Give a whole number from 1 to {most}.")
    return int(number)


def positive(name: str, given: object) -> Decimal | None:
    text = environment(name) if given is None else str(given)
    if text is None:
        return None
    if not (amount := parse_amount(text)):
        where = f"HARNESS_{name.upper()}" if given is None else name
        raise HarnessError(f"{where} is {text!r}. Give a number above 0, such as 0.5.")
    return amount


def turn_limits(
    max_cost_usd: object = None, max_seconds: object = None, max_repeats: object = None
) -> tuple[Decimal | None, float | None, int | None]:
    """The arguments of `TurnLimits`."""
    seconds = positive("max_seconds", max_seconds)
    repeats = whole_number("max_repeats", max_repeats, 1_000_000)
    return positive("max_cost_usd", max_cost_usd), float(seconds) if seconds else None, repeats


def home() -> Path:
    return Path(environment("home") or ".harness").expanduser().absolute()


def default_ledger() -> LedgerLocation:
    """The database that HARNESS_LEDGER names, or else the file in HARNESS_HOME."""
    text = environment("ledger")
    if text is None or text.lower() in (*_YES, *_NO, STDOUT):
        return home() / _LEDGER_FILE
    if "://" not in text:  # not quoted, as it may hold a password
        raise HarnessError(
            "HARNESS_LEDGER must be true, false, stdout or a postgresql:// URL. "
            "To choose a folder, set HARNESS_HOME."
        )
    return PostgresUrl.parse(text)


def jaeger_link(trace_id: str) -> str:
    return f"{(environment('jaeger_url') or 'http://localhost:16686').rstrip('/')}/trace/{trace_id}"


def freezing_service() -> str | None:
    """The function's or agent's name on Lambda or AgentCore, which stop a process once it has answered."""
    if function := os.environ.get("AWS_LAMBDA_FUNCTION_NAME"):
        return f"{function}:{os.environ.get('AWS_LAMBDA_FUNCTION_VERSION', '')}"
    # AgentCore's own SDK finds its runtime in this variable too.
    resource = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    runtime = re.search(r"cloud\.resource_id=(arn:[\w-]+:bedrock-agentcore:[^,]+)", resource)
    return runtime[1] if runtime else None


def wants_ledger_lines(given: bool | PathLike | None) -> bool:
    """Whether the ledger's records go to standard output: if asked, and by default where processes freeze."""
    text = environment("ledger") if given is None or given is True else given
    if given is None and text is None:
        return freezing_service() is not None
    return isinstance(text, str) and text.strip().lower() == STDOUT


def run_id(label: str | None, *, shared: bool) -> str:
    """HARNESS_RUN_ID, else a random id, or if `shared` one that every process of the service arrives at."""
    if given := environment("run_id"):
        return given
    if not shared:
        return secrets.token_hex(8)
    service = freezing_service() or os.environ.get("OTEL_SERVICE_NAME", "")
    return hashlib.blake2b(ascii((service, label)).encode(), digest_size=8).hexdigest()


def ledger_path(given: bool | PathLike | None) -> LedgerLocation | None:
    """The database that a harness with this `ledger` argument writes to, if any."""
    if wants_ledger_lines(given):
        return None
    if given is None:
        given = (environment("ledger") or "").lower() not in _NO
    if isinstance(given, bool):
        return default_ledger() if given else None
    if isinstance(given, str) and "://" in given:
        return PostgresUrl.parse(given)
    path = Path(given).expanduser().absolute()
    return path / _LEDGER_FILE if path.is_dir() or not path.suffix else path


def ledger_max_bytes(megabytes: float | None) -> int | None:
    given = positive("ledger_max_mb", megabytes)
    return None if given is None else max(1, int(given * MEGABYTE))


def log_destination(given: PathLike | None) -> str | None:
    text = environment("log") if given is None else os.fspath(given)
    if text and text.lower() in _NO:
        return "off"
    return "stderr" if text and text.lower() == "stderr" else text


def capture_content(given: bool | None) -> bool:
    standard = _word("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return switch("capture_content", given, standard in ("true", "span_only", "span_and_event"))


# OpenTelemetry's variables


@dataclass(frozen=True)
class Destination:
    signal: Signal
    protocol: str
    address: str  # for messages: it holds no password


def destinations(signal: Signal) -> list[Destination]:
    console = Destination(signal, CONSOLE, "standard output") if CONSOLE in _exporters(signal) else None
    return [found for found in (destination(signal), console) if found]


def destination(signal: Signal) -> Destination | None:
    """The collector, or None unless the environment names an endpoint, or asks for OTLP by name."""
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

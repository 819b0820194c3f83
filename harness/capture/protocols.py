"""Reads the bill from a provider's own reply, of which Strands' usage leaves out much.

Each reader takes the reply's JSON messages, and a bill that has only what the request said.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from typing import Any

from harness.capture.bills import Bill, Json, converse_usage, count
from harness.capture.exchange import cache_points
from harness.cost.cache.rules import ONE_HOUR
from harness.cost.price_list import VERTEX_GLOBAL, units_of
from harness.models.identity import Identity
from harness.records import Usage

_GUARDRAIL_UNITS = {
    "topicPolicyUnits": "guardrail_topic_units",
    "contentPolicyUnits": "guardrail_content_units",
    "contentPolicyImageUnits": "guardrail_images",
    "sensitiveInformationPolicyUnits": "guardrail_sensitive_information_units",
    "contextualGroundingPolicyUnits": "guardrail_grounding_units",
    "automatedReasoningPolicyUnits": "guardrail_reasoning_units",
}
_INVOKE_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
_CLAUDE_STANDARD = (None, "standard", "global", "not_available")
_CLAUDE_ANSWERS = ("message", "fallback_message")
# The Responses API bills its built-in tools by the call, and lists them only in its output.
_OPENAI_TOOL_CHARGES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
_OPENAI_BILLED_KEYS = ("id", "model", "service_tier", "usage", "output")
_TICKS_PER_DOLLAR = 10**10


def read_bills(messages: Sequence[Json], headers: Mapping[str, str], blank: Bill) -> list[Bill]:
    """The bills in one reply. Raises for a reply that is not understood."""
    bills = _by_protocol(messages, blank)
    if blank.identity.provider == "bedrock":
        bills = [_invoked(bill, messages, headers) if bill.usage is None else bill for bill in bills]
        for bill in bills:
            bill.service_tier = bill.service_tier or headers.get("x-amzn-bedrock-service-tier")
            if headers.get("x-amzn-bedrock-performanceconfig-latency") == "optimized":
                bill.variants = ("latency-optimized",)
    return bills


def _by_protocol(messages: Sequence[Json], blank: Bill) -> list[Bill]:
    for message in messages:
        match message:
            case {"type": "message_start" | "message"}:
                return _anthropic(messages, blank)
            case {"usageMetadata": _}:
                return [_gemini(messages, blank)]
            case {"action": _, "assessments": _, "usage": usage}:
                return [replace(blank, usage=Usage(), charges=_guardrail_units([usage]))]
            case {"stopReason": _} | {"contentBlockIndex": _}:
                return _converse(messages, blank)
            case {"choices": _} | {"object": "response" | "response.compaction"} | {"response": {"id": _}}:
                return [_openai(messages, blank)]
            case {"results": _} | {"outputText": _}:  # Titan Text, whose output only InvokeModel counts
                break
            case {"data": _, "usage": {"prompt_tokens": tokens}} | {"inputTextTokenCount": tokens}:
                return [
                    replace(blank, served_model=message.get("model")).with_units({"input_tokens": tokens})
                ]
    return [replace(blank, unreadable=True)]


# Bedrock


def _converse(messages: Sequence[Json], blank: Bill) -> list[Bill]:
    reply = {key: value for message in messages for key, value in message.items()}
    trace = reply.get("trace", {})
    bill = replace(
        blank,
        usage=converse_usage(reply.get("usage", {})),
        served_model=trace.get("promptRouter", {}).get("invokedModelId", "").rpartition("/")[2] or None,
        service_tier=reply.get("serviceTier", {}).get("type"),
        variants=("latency-optimized",) * (reply.get("performanceConfig", {}).get("latency") == "optimized"),
    )
    return [*_guardrail(trace.get("guardrail", {})), bill]


def _guardrail(trace: Json) -> Iterator[Bill]:
    """The guardrail's own bill, so that a rate that is missing leaves the model's cost known."""
    assessments = list(trace.get("inputAssessment", {}).values())
    assessments += [one for several in trace.get("outputAssessments", {}).values() for one in several]
    if units := _guardrail_units([one.get("invocationMetrics", {}).get("usage", {}) for one in assessments]):
        yield Bill(Identity("bedrock", "guardrail"), Usage(), units, answers=False)


def _guardrail_units(usages: Sequence[Json]) -> dict[str, int]:
    units = {name: sum(count(usage.get(key)) for usage in usages) for key, name in _GUARDRAIL_UNITS.items()}
    return {name: quantity for name, quantity in units.items() if quantity}


def _invoked(bill: Bill, messages: Sequence[Json], headers: Mapping[str, str]) -> Bill:
    """Adds the tokens that InvokeModel reports for any maker: in a stream's last event, or in headers."""
    in_headers = {key: headers.get(name) for key, name in _INVOKE_HEADERS.items()}
    counts = messages[-1].get("amazon-bedrock-invocationMetrics", in_headers) if messages else in_headers
    usage = converse_usage(
        {**counts, "inputTokens": counts["inputTokenCount"], "outputTokens": counts["outputTokenCount"]}
    )
    return replace(bill, usage=usage)


# Anthropic


def _anthropic(messages: Sequence[Json], blank: Bill) -> list[Bill]:
    """One bill for each request that the reply lists: compactions and advisors are requests of their own."""
    start: Json = {}
    usage: dict[str, Any] = {}
    is_whole = False
    for message in messages:
        if (kind := message.get("type")) in ("message_start", "message"):
            start = message.get("message", message)
            usage = dict(start.get("usage") or {})
        elif kind == "message_delta":
            usage |= {key: value for key, value in message["usage"].items() if value is not None}
        is_whole |= kind in ("message", "message_delta")
    bill = replace(
        blank,
        served_model=start.get("model"),
        service_tier=usage.get("service_tier"),
        # Fast mode, and inference that is kept in one geography.
        variants=tuple(
            usage[key] for key in ("speed", "inference_geo") if usage.get(key) not in _CLAUDE_STANDARD
        ),
        response_id=start.get("id"),
    )
    if not is_whole:
        return [bill]
    # The totals leave out compactions and advisors. Fees and thinking stand only in the totals.
    iterations = [{"type": "message", **iteration} for iteration in usage.get("iterations") or [usage]]
    answers = [one for one in iterations if one["type"] in _CLAUDE_ANSWERS] or iterations
    answers[-1]["server_tool_use"] = usage.get("server_tool_use")
    largest = max(answers, key=lambda one: one.get("output_tokens") or 0)
    largest["output_tokens_details"] = usage.get("output_tokens_details")
    return [
        replace(bill, served_model=one.get("model") or bill.served_model, answers=one in answers).with_units(
            units_of({"usage": one}, "anthropic") | _server_tool_units(one)
        )
        for one in iterations
    ]


def _server_tool_units(usage: Json) -> dict[str, Any]:
    """The fees of Claude's own tools. Fetching a page and searching the tools cost only their tokens."""
    used = usage.get("server_tool_use") or {}
    return {
        "web_searches": used.get("web_search_requests"),
        "code_executions": used.get("code_execution_requests"),
    }


# Gemini, from Google AI or Vertex AI


def _gemini(messages: Sequence[Json], blank: Bill) -> Bill:
    body = next(message for message in reversed(messages) if "usageMetadata" in message)
    usage, model = body["usageMetadata"], (body.get("modelVersion") or "").removeprefix("models/")
    traffic = usage.get("trafficType", "").lower().removeprefix("traffic_type_").removeprefix("on_demand_")
    identity = blank.identity
    bill = replace(
        blank,
        identity=replace(identity, region=identity.region or VERTEX_GLOBAL) if traffic else identity,
        served_model=model or None,
        service_tier=traffic or usage.get("serviceTier"),
        response_id=body.get("responseId"),
    )
    candidates = [candidate for message in messages for candidate in message.get("candidates") or ()]
    is_blocked = any((message.get("promptFeedback") or {}).get("blockReason") for message in messages)
    if not (is_blocked or any(candidate.get("finishReason") for candidate in candidates)):
        return bill  # every chunk has the usage so far
    return bill.with_units(units_of(body, "google") | _grounding_units(candidates, model or identity.model))


def _grounding_units(candidates: Sequence[Json], model: str) -> dict[str, int]:
    def listed(key: str) -> list[Any]:
        return [item for one in candidates for item in (one.get("groundingMetadata") or {}).get(key) or ()]

    searches = len(set(filter(None, listed("webSearchQueries"))))
    return {
        # Before Gemini 3, a grounded prompt is billed once, however many searches it made.
        "web_searches": min(searches, 1) if model.startswith(("gemini-1", "gemini-2")) else searches,
        "image_searches": len(set(listed("imageSearchQueries"))),
        "maps_searches": any("maps" in chunk for chunk in listed("groundingChunks")),
        "data_searches": bool(listed("retrievalQueries")),
    }


# OpenAI's Chat Completions and Responses, which many other hosts speak too


def _openai(messages: Sequence[Json], blank: Bill) -> Bill:
    parts = [message.get("response") or message for message in messages]
    body = {key: part[key] for part in parts for key in _OPENAI_BILLED_KEYS if part.get(key)}
    usage = body.get("usage") or {}
    bill = replace(
        blank,
        served_model=body.get("model"),
        service_tier=body.get("service_tier") or usage.get("service_tier"),
        response_id=body.get("id"),
        stated_cost_usd=_stated_cost(usage),
    )
    if not usage:
        return bill
    units = _chat_units(body, blank) if "prompt_tokens" in usage else _responses_units(body)
    # xAI and Gemini leave reasoning out of the completion's tokens, and count it in the total.
    if (unlisted := count(usage.get("total_tokens")) - units["input_tokens"] - units["output_tokens"]) > 0:
        units["output_tokens"] += unlisted
        units["output_reasoning_tokens"] = units.get("output_reasoning_tokens") or unlisted
    units["search_sources"] = usage.get("num_sources_used")
    return bill.with_units(units)


def _chat_units(body: Json, blank: Bill) -> dict[str, Any]:
    usage = body["usage"]
    units = units_of(body, "openai", "chat")
    prompt, completion = (
        usage.get("prompt_tokens_details") or {},
        usage.get("completion_tokens_details") or {},
    )
    # DeepSeek's, Mistral's and Moonshot's names for cache reads.
    read = (usage.get(key) for key in ("prompt_cache_hit_tokens", "num_cached_tokens", "cached_tokens"))
    is_search_model = "-search-" in str(body.get("model"))  # its fee for each call is not in its usage
    # LiteLLM's names for cache writes, which its proxy sends too.
    written = units.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    return units | {
        **_write_units(written, prompt.get("cache_creation_token_details"), blank),
        "cache_read_tokens": units.get("cache_read_tokens") or next(filter(None, read), 0),
        "input_image_tokens": prompt.get("image_tokens"),
        "input_video_tokens": prompt.get("video_tokens"),
        "output_image_tokens": completion.get("image_tokens"),
        "output_citation_tokens": usage.get("citation_tokens"),
        "input_audio_seconds": usage.get("prompt_audio_seconds"),
        "web_searches": usage.get("num_search_queries") or is_search_model,
    }


def _write_units(written: int | None, by_lifetime: Json | None, blank: Bill) -> dict[str, Any]:
    """The cache writes. Where a gateway leaves out their lifetime, the request's cache points may tell it."""
    units = {"cache_write_tokens": written}
    if by_lifetime or not written:
        return units | {"cache_write_1h_tokens": (by_lifetime or {}).get("ephemeral_1h_input_tokens")}
    hourly = {point.seconds == ONE_HOUR for point in cache_points(blank) or ()}
    if len(hourly) > 1:
        return units | {"cache_writes_of_unknown_lifetime": written}  # it has no rate, so the cost is unknown
    return units | {"cache_write_1h_tokens": written * any(hourly)}


def _responses_units(body: Json) -> dict[str, Any]:
    writes = (body["usage"].get("input_tokens_details") or {}).get("cache_write_tokens_details") or {}
    fees = Counter(filter(None, map(_charge_of, body.get("output") or ())))
    return units_of(body, "openai", "responses") | {
        "cache_write_12h_tokens": writes.get("ttl_12h_tokens"),
        **fees,
    }


def _charge_of(item: Json) -> str | None:
    match item:
        case {"type": "web_search_call", "action": {"type": kind}} if kind != "search":
            return None  # opening or reading a page that a search found is free
        case {"type": "shell_call", "environment": {"type": kind}} if kind != "local":
            return "code_executions"  # it ran in a hosted container
    return _OPENAI_TOOL_CHARGES.get(item["type"])


def _stated_cost(usage: Json) -> Decimal | None:
    """The cost that the reply itself gives, as those of OpenRouter, Perplexity and xAI do."""
    cost = usage.get("cost")
    parts = [cost.get("total_cost") if isinstance(cost, dict) else cost]
    if usage.get("is_byok"):  # the provider behind OpenRouter bills the tokens itself
        parts.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
    if ticks := usage.get("cost_in_usd_ticks"):
        parts = [Decimal(ticks) / _TICKS_PER_DOLLAR]
    try:
        total = sum((Decimal(str(part)) for part in parts), Decimal(0))
    except InvalidOperation:  # a part is missing, or is no number
        return None
    return round(total, 12) if total.is_finite() and 0 <= total < 10**6 else None

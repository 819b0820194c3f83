"""Real usage bodies, each served to its real client, against genai-prices' price for the same body.

`pytest -s` on this file prints the counts that docs/performance.md gives.
"""

import json
from collections import Counter
from datetime import UTC, datetime

import pytest
from genai_prices import calc_price, extract_usage
from openai import AsyncOpenAI
from prometheus_client import CollectorRegistry
from strands.models.openai import OpenAIModel
from strands.models.openai_responses import OpenAIResponsesModel

from harness import Harness
from tests import clients
from tests.observed import call_model
from tests.providers import anthropic_stream, gemini_stream, openai_stream, provider_server, responses_stream

# genai-prices answers for these as if they had no fee, or as if audio were text.
BEYOND_THE_LIST = ("search-preview", "audio-preview")


def protocol_of(body):
    model, usage = body.get("model") or "", body.get("usage") or {}
    if body.get("modelVersion"):
        return "google", "default"
    if model.startswith("claude") and "input_tokens" in usage:
        return "anthropic", "default"
    if model.startswith(("gpt-", "o1", "o3", "o4", "computer-use")) and not model.startswith("gpt-oss"):
        return "openai", "chat" if "prompt_tokens" in usage else "responses"
    return None


def reply_and_name(body, protocol):
    if protocol[0] == "google":
        return gemini_stream(usage=body["usageMetadata"], model=body["modelVersion"]), body["modelVersion"]
    given = {"usage": body["usage"], "model": body["model"]}
    if protocol[1] == "responses":
        return responses_stream(**given), body["model"]
    return (anthropic_stream if protocol[0] == "anthropic" else openai_stream)(text="Hi", **given), body[
        "model"
    ]


def right_cost(body, provider, flavor):
    """genai-prices ignores Anthropic's iterations and Vertex AI's traffic type, so it is told of them."""
    usage, name = body.get("usage") or {}, body.get("model") or body["modelVersion"].removeprefix("models/")
    flex = body.get("usageMetadata", {}).get("trafficType") == "ON_DEMAND_FLEX"
    # Vertex AI has kept the prices from before the Gemini API rerouted Gemini 2.5.
    on_vertex = "trafficType" in body.get("usageMetadata", {}) and name.startswith("gemini-2.5")
    parts = [{"usage": one, "model": one.get("model") or name} for one in usage.get("iterations") or ()]
    if parts:
        parts[-1]["usage"] = {**parts[-1]["usage"], "server_tool_use": usage.get("server_tool_use")}
    return sum(
        calc_price(
            extract_usage(part | {"modelVersion": name}, provider_id=provider, api_flavor=flavor).usage,
            part.get("model") or name,
            provider_id=provider,
            genai_request_timestamp=datetime(2026, 11, 1, tzinfo=UTC) if on_vertex else datetime.now(UTC),
            price_context={"service_tier": "flex"} if flex else None,
        ).total_price
        for part in parts or [body]
    )


@pytest.mark.slow
async def test_no_cost_is_both_wrong_and_certain_and_few_are_unknown():
    if not (path := clients.RECORDINGS / "usages.json").exists():
        pytest.skip("usages.json is not beside the checkout")
    bodies = [(entry["body"], protocol_of(entry["body"])) for entry in json.loads(path.read_text())]
    cases = [(body, protocol, *reply_and_name(body, protocol)) for body, protocol in bodies if protocol]
    verdicts, doubtful = Counter(), []
    with (
        provider_server(reply for _, _, reply, _ in cases) as server,
        Harness(ledger=False, registry=CollectorRegistry(), strict=True).attach_all() as harness,
    ):
        client = AsyncOpenAI(base_url=server.url, api_key="test")
        models = {
            ("anthropic", "default"): clients.anthropic(server),
            ("google", "default"): clients.gemini(server, "any"),
            ("openai", "chat"): OpenAIModel(client=client, model_id="any"),
            ("openai", "responses"): OpenAIResponsesModel(client=client, model_id="any"),
        }
        for body, protocol, _, name in cases:
            models[protocol].update_config(model_id=name.removeprefix("models/"))
            with harness.measure() as spent:
                await call_model(models[protocol])
            if not spent.complete:
                verdict = "unknown"
            elif any(word in name for word in BEYOND_THE_LIST) or spent.cost_usd != right_cost(
                body, *protocol
            ):
                verdict = "wrong"
            else:
                verdict = "right"
            verdicts[verdict] += 1
            doubtful += [(verdict, name)] * (verdict != "right")

    print(dict(verdicts), doubtful)
    assert verdicts.total() > 1000
    assert verdicts["wrong"] == 0, doubtful
    assert verdicts["unknown"] <= verdicts.total() / 100, doubtful

"""Bedrock's invocation logs against the ledger."""

import gzip
import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from strands import Agent
from strands.models import BedrockModel

from harness import Harness
from harness._settings import default_ledger
from harness.ledger import Ledger
from harness.records import Usage
from tests.cache.service import aws
from tests.command_line import harness, harness_json
from tests.conftest import ROOT
from tests.observed import HAIKU, echo
from tests.providers import bedrock_frame, bedrock_stream, provider_server
from tests.traces.logs import CALL_COST, LAYOUTS, RUN, save, text_of, turn_of

RECORDINGS = ROOT.parent / "shared" / "recordings"
START = 1_796_000_000  # seconds
SECRET = "my card is 4111"
SIDES = ("matched", "different", "only_in_logs", "only_in_ledger")


def record(request_id, second, given=100, output=10, *, role="desk", body=None, cache=None, **fields):
    counts = {"inputTokenCount": given, **(cache or {})} if given else {}
    return json.dumps(
        {
            "schemaType": "ModelInvocationLog",
            "timestamp": datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "region": "us-east-1",
            "requestId": request_id,
            "modelId": HAIKU,
            "identity": {"arn": f"arn:aws:sts::111122223333:assumed-role/{role}/session-{second}"},
            "input": {"inputBodyJson": {"messages": [{"content": [{"text": SECRET}]}]}, **counts},
            "output": {"outputBodyJson": body, **({"outputTokenCount": output} if given else {})},
        }
        | fields
    )


def store(request_id, second, **fields):
    ledger = Ledger(default_ledger())
    fields = {"region": "us-east-1", "request_id": request_id} | fields
    ledger.add([(RUN, turn_of(len(ledger.turns(RUN.id)) + 1, start_ns=(START + second) * 10**9, **fields))])


@pytest.fixture
def ends():
    """Two matching calls, which make the logs cover 1,000 seconds."""
    store("first", 0)
    store("last", 1000)
    return [record("last", 1000), record("first", 0)]


def reconciled(records, *options, exit_code):
    return harness_json("reconcile", "-", *options, input=text_of(records), exit_code=exit_code)


def calls(result):
    return [result[side]["calls"] for side in SIDES]


def test_the_calls_of_a_real_agent_match_their_records():
    usage = {"inputTokens": 100, "outputTokens": 10, "cacheWriteInputTokens": 2000}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 2000}]
    replies = [bedrock_stream(tools=[("echo", {})], usage=usage), bedrock_stream(text="Done", usage=usage)]
    with provider_server(replies) as server, Harness(strict=True) as watching:
        model = BedrockModel(boto_session=aws(), endpoint_url=server.url, model_id=HAIKU)
        Agent(model=model, tools=[echo], hooks=[watching], callback_handler=None)("Hello")
    now, written = int(datetime.now(UTC).timestamp()) - START, {"cacheWriteInputTokenCount": 2000}
    records = [record(reply.headers["x-amzn-RequestId"], now, cache=written) for reply in replies]

    result = reconciled(records, exit_code=0)

    assert (calls(result), result["matched"]["cost_usd"]) == ([2, 0, 0, 0], "0.0083")  # at the one-hour rate
    assert result["summary"] == "The ledger has all of what Bedrock logged: 2 calls, $0.008300."


def test_a_stream_that_broke_is_reported_as_cut_off_and_a_guardrails_fee_is_no_call():
    assessed = {"g": {"invocationMetrics": {"usage": {"topicPolicyUnits": 1}}}}
    trace = {"trace": {"guardrail": {"inputAssessment": assessed}}}
    whole = bedrock_stream(text="Hi", usage={"inputTokens": 100, "outputTokens": 10}, metadata=trace)
    failure = bedrock_frame("modelStreamErrorException", {"message": "Lost"}, "exception")
    body = bedrock_frame("messageStart", {"role": "assistant"}) + failure
    broken = replace(whole, body=body, headers={"x-amzn-RequestId": "broken"})
    with provider_server([whole, broken]) as server, Harness() as watching:
        model = BedrockModel(boto_session=aws(), endpoint_url=server.url, model_id=HAIKU)
        agent = Agent(model=model, hooks=[watching], callback_handler=None)
        agent("Hello")
        with pytest.raises(Exception, match="Lost"):
            agent("Again")
    now = int(datetime.now(UTC).timestamp()) - START
    records = [record(reply.headers["x-amzn-RequestId"], now) for reply in (whole, broken)]

    result = reconciled(records, exit_code=1)

    assert (calls(result), result["different"]["cut_off"]["cost_usd"]) == ([1, 1, 0, 0], "0.00015")


def test_unwatched_calls_are_priced_by_caller_and_model(ends):
    profile = f"arn:aws:bedrock:us-east-1:111122223333:inference-profile/{HAIKU}"
    unwatched = [
        record("a", 10, 200, 20, role="batch-jobs"),
        record("b", 20, 200, 20, role="batch-jobs", modelId=profile),
        record("c", 30, identity={"arn": "arn:aws:iam::111122223333:user/team/ci"}),
    ]

    result = reconciled([*ends, *unwatched, *unwatched], exit_code=1)

    assert (
        result["summary"]
        == "The ledger has 29% of what Bedrock logged; $0.000600 came from the role batch-jobs."
    )
    assert [(one["caller"], one["model"], one["calls"]) for one in result["only_in_logs"]["groups"]] == [
        ("role batch-jobs", HAIKU, 2),
        ("user ci", HAIKU, 1),
    ]
    assert Decimal(result["only_in_logs"]["cost_usd"]) == 5 * CALL_COST


def test_a_model_with_no_price_is_compared_in_tokens_until_an_alias_prices_it(ends, tmp_path):
    profile = "arn:aws:bedrock:us-east-1:111122223333:application-inference-profile/abc"
    records = [*ends, record("a", 10, 200, 20, modelId=profile)]
    prices = save(tmp_path / "prices.yaml", json.dumps({"aliases": {profile: f"bedrock:{HAIKU}"}}))

    unpriced = reconciled(records, exit_code=1)

    assert "50% of the tokens that Bedrock logged; 1 call came from the role desk" in unpriced["summary"]
    assert (unpriced["only_in_logs"]["cost_usd"], "under 'aliases'" in unpriced["notes"][0]) == (None, True)
    assert reconciled(records, "--prices", prices, exit_code=1)["only_in_logs"]["cost_usd"] == "0.0003"


@pytest.mark.parametrize(
    ("stored", "logged", "reason", "cost"),
    [
        ({}, {"output": 30}, "tokens", "0.00025"),
        ({}, {"cache": {"cacheReadInputTokenCount": 1000}}, "tokens", "0.00025"),
        ({}, {"modelId": "global.anthropic.claude-sonnet-4-6"}, "model", "0.00045"),
        ({"usage": None, "rates": None, "cost_usd": None}, {}, "cut_off", "0.00015"),
    ],
)
def test_a_difference_has_its_reason_and_the_logs_cost(ends, stored, logged, reason, cost):
    store("odd", 500, **stored)
    records = [*ends, record("odd", 500, **logged)]

    result = reconciled(records, exit_code=1)

    assert (calls(result), result["different"]["cost_usd"]) == ([2, 1, 0, 0], cost)
    assert [(one["request_id"], one["reason"]) for one in result["examples"]] == [("odd", reason)]
    shown = harness("reconcile", "-", input=text_of(records), exit_code=1).stdout
    assert ("Cut off before" in shown, result["different"]["cut_off"]["calls"]) == (reason == "cut_off",) * 2


@pytest.mark.parametrize(
    ("stored", "logged"),
    [
        ({"usage": Usage(600, 10, 0, 500, 500)}, {"cache": {"cacheWriteInputTokenCount": 500}}),
        ({"usage": Usage(600, 10, 500)}, {}),
        ({"usage": Usage(100, 10, reasoning_tokens=4)}, {}),
        ({}, {"given": None, "body": {"stopReason": "guardrail_intervened"}}),
        ({}, {"modelId": f"arn:aws:bedrock:us-east-1:111122223333:inference-profile/{HAIKU}"}),
        ({"provider": "litellm", "model": f"bedrock/{HAIKU}"}, {}),
    ],
)
def test_what_a_log_cannot_show_is_no_difference(ends, stored, logged):
    store("same", 500, **stored)

    assert calls(reconciled([*ends, record("same", 500, **logged)], exit_code=0)) == [3, 0, 0, 0]


def test_only_bedrocks_calls_well_inside_the_period_and_regions_are_missed(ends):
    for second in (-100, 2, 998, 1100):
        store(f"edge{second}", second)
    store("region", 500, region="eu-west-1")
    store("provider", 500, provider="anthropic")
    store("mantle", 500, server="bedrock-mantle.us-east-1.api.aws")
    store("refused", 500, usage=Usage(), cost_usd=Decimal(0))
    store("slow", -300)
    records = [*ends, record("slow", 1), record("throttled", 600, None, errorCode="ThrottlingException")]
    assert calls(reconciled(records, exit_code=0)) == [3, 0, 0, 0]

    store("lost", 500)
    store(None, 600)
    result = reconciled(records, exit_code=1)

    assert (calls(result), result["only_in_ledger"]["cost_usd"]) == ([3, 0, 0, 2], "0.0003")
    assert result["summary"].endswith("2 calls are only in the ledger.")
    assert "no request id" in result["notes"][0]


def test_a_pruned_time_is_not_compared(ends):
    Ledger(default_ledger()).prune(before_ns=(START + 500) * 10**9)

    result = reconciled(ends, exit_code=0)

    assert (calls(result), result["pruned_calls"]) == ([1, 0, 0, 0], 1)
    assert "Nothing could be compared" in reconciled(ends[1:], exit_code=1)["summary"]


def test_since_and_until_choose_the_records(ends):
    since, until = (datetime.fromtimestamp(START + second, UTC).isoformat() for second in (0, 1001))
    records = [*ends, record("before", -1), record("after", 1001)]

    assert calls(reconciled(records, "--since", since, "--until", until, exit_code=0)) == [2, 0, 0, 0]


def test_a_damaged_record_is_no_agreement(ends):
    result = reconciled([*ends, record("unwatched", 5)[:-30]], exit_code=1)

    assert calls(result) == [2, 0, 0, 0]
    assert "the 2 calls that could be read, but the logs have 1 damaged line" in result["summary"]


def test_the_logs_text_is_neither_printed_nor_stored(ends):
    damaged = [record("a", 5)[:-30], record("b", 6, SECRET), record("c", 7, timestamp=SECRET)]
    odd = record("d", 8, role="\x1b[2J", body={"usage": {"cacheReadInputTokens": SECRET}})
    before = default_ledger().read_bytes()

    for form in ([], ["--json"]):
        text = text_of([*ends, *damaged, odd, record("e", 9, role="\x1b[2J")])
        said = harness("reconcile", "-", *form, input=text, exit_code=1).output
        assert ("4 lines" in said, "4111" in said, "\x1b" in said) == (True, False, False)
    assert default_ledger().read_bytes() == before


@pytest.mark.parametrize("layout", ["insights json", "insights csv", "filter-log-events", "export to s3"])
def test_logs_are_read_as_people_hold_them(ends, tmp_path, layout):
    assert calls(harness_json("reconcile", save(tmp_path / "logs", LAYOUTS[layout](ends)))) == [2, 0, 0, 0]


@pytest.mark.slow
def test_logs_are_read_from_s3_and_cloudwatch(ends, bucket, group):
    folder = "logs/AWSLogs/111122223333/BedrockModelInvocationLogs/us-east-1/2026/12/01/10"
    bucket.put(f"{folder}/a.json.gz", gzip.compress(text_of(ends).encode()))
    bucket.put(f"{folder}/data/a_input.json.gz", gzip.compress(record("in a body", 5).encode()))
    bucket.put(f"{folder}/amazon-bedrock-logs-permission-check", b"")
    group.put(ends)

    for source in (f"{bucket.source}/logs", group.source):
        assert calls(harness_json("reconcile", source)) == [2, 0, 0, 0]


def test_an_input_with_no_records_is_no_pass():
    assert "no calls from Bedrock" in harness("reconcile", "-", input='{"modelId": "x"}', exit_code=2).stderr


@pytest.mark.skipif(not RECORDINGS.exists(), reason="needs the recordings in ../shared")
@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["us.json"], (8, 80, 40, 11_496, 11_496)),
        (["eu.jsonl"], (10, 66, 50, 17_283, 60_946)),
        (["us.json", "eu.jsonl"], (18, 146, 90, 28_779, 72_442)),
    ],
)
def test_real_logs_give_their_known_totals(names, expected):
    paths = [RECORDINGS / f"bedrock_invocation_logs_{name}" for name in names]
    found = harness_json("reconcile", *paths, exit_code=1)["only_in_logs"]

    usage = Usage(**found["usage"])
    _, given, output, read, written = expected
    cached = usage.cache_read_tokens, usage.cache_write_tokens
    assert (found["calls"], usage.uncached_tokens, usage.output_tokens, *cached) == expected
    per_million = Decimal("3.3") * (given + 5 * output + read / Decimal(10) + written * Decimal("1.25"))
    assert Decimal(found["cost_usd"]) == per_million / 10**6

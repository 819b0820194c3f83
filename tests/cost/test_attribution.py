import pytest
from strands import tool
from strands.agent.conversation_manager import SlidingWindowConversationManager

from harness.cost.attribution import InputSources, ModelInput
from harness.cost.parts import KnownParts, text_tokens
from harness.testing import Reply, Usage
from tests.observed import echo

WORDS = "The parcel left the depot this morning and will arrive soon. "  # 12 tokens


@tool
def report() -> str:
    """A long report."""
    return WORDS * 100


def said(role, *blocks):
    return {
        "role": role,
        "content": [{"text": block} if isinstance(block, str) else block for block in blocks],
    }


def split_each(*calls):
    account = InputSources(KnownParts(b"key"))
    return [
        account.split(ModelInput("model", "Be brief.", [], messages), usage)[0] for messages, usage in calls
    ]


def test_a_result_takes_the_growth_of_the_bill_and_is_charged_each_time_it_is_sent(seen):
    replies = [
        Reply(tools=[("report", {})], usage=Usage(300, 20)),
        Reply("Soon", usage=Usage(1824, 2)),
        Reply("Bye", usage=Usage(1838, 2)),
    ]
    agent = seen.agent(*replies, tools=[report], system_prompt="Be brief.")
    agent("Where is it?")
    agent("Thanks")

    first, second, third = (call.input_sources for call in seen.calls)
    assert set(first) == {"system", "tool_specs", "user"}
    assert first.items() <= second.items()
    assert second["tool:report"] == third["tool:report"] == pytest.approx(1500, abs=2)
    assert [call.resent_sources for call in seen.calls] == [{}, first, second]
    assert seen.metric("harness_input_source_tokens_total", source="tool:report") == 2 * second["tool:report"]
    assert "tool:report" in seen.spans("chat")[1].attributes["harness.input_sources"]
    seen.balance()


def test_trimmed_history_is_no_longer_charged(seen):
    replies = [
        Reply(tools=[("report", {})], usage=Usage(300, 20)),
        *(Reply("Yes", usage=Usage(n, 1)) for n in (1824, 1835, 305)),
    ]
    window = SlidingWindowConversationManager(window_size=4, should_truncate_results=False)
    agent = seen.agent(*replies, tools=[report], conversation_manager=window)
    for _ in range(3):
        agent("And now?")

    assert "tool:report" not in seen.calls[-1].input_sources
    assert seen.calls[-1].input_sources["tool_specs"] == pytest.approx(
        seen.calls[0].input_sources["tool_specs"], rel=0.1
    )
    seen.balance()


def test_a_tool_added_later_grows_the_specs_and_not_the_users_share(seen):
    agent = seen.agent(Reply("Yes", usage=Usage(150, 1)), Reply("Yes", usage=Usage(230, 1)), tools=[report])
    agent("Hello")
    agent.tool_registry.register_tool(echo)
    agent("Hello")

    before, after = (call.input_sources for call in seen.calls)
    assert after["tool_specs"] - before["tool_specs"] == pytest.approx(70, abs=5)
    assert set(seen.turns[1].tool_specs) == {"report", "echo"}


@pytest.mark.parametrize("image_tokens", [200, 4000])
def test_an_image_takes_what_the_text_does_not_explain(image_tokens):
    image = {"image": {"format": "png", "source": {"bytes": b"\x89PNG" * 50_000}}}
    (sources,) = split_each(([said("user", "What is this?", image)], Usage(image_tokens + 16, 1)))

    assert sources["system"] == pytest.approx(7, abs=2)


@pytest.mark.parametrize(("billed", "assistant"), [(1840, 1206), (640, 6)], ids=["kept", "dropped"])
def test_the_bill_tells_whether_reasoning_was_sent_again(billed, assistant):
    thought = {"reasoningContent": {"reasoningText": {"text": WORDS * 100}}}
    history = [said("user", "Hello"), said("assistant", thought, "Hi"), said("user", WORDS * 50)]
    _, sources = split_each((history[:1], Usage(12, 1202)), (history, Usage(billed, 1)))

    assert sources["assistant"] == pytest.approx(assistant, rel=0.1, abs=3)
    assert sources["user"] == pytest.approx(620, rel=0.1)


def test_the_estimator_knows_japanese_from_english():
    japanese = "ご注文の商品は本日発送されました。"

    assert 0.7 < text_tokens(japanese) / len(japanese) < 1.3
    assert 0.15 < text_tokens(WORDS) / len(WORDS) < 0.27
    assert text_tokens(WORDS * 100_000) == pytest.approx(text_tokens(WORDS) * 100_000, rel=0.01)


def test_a_result_that_is_shortened_in_place_is_charged_less(seen):
    asks = Reply(tools=[("report", {})], usage=Usage(300, 20))
    agent = seen.agent(
        asks, Reply("Soon", usage=Usage(1824, 2)), Reply("Bye", usage=Usage(1560, 2)), tools=[report]
    )
    agent("Where is it?")
    agent.messages[2]["content"][0]["toolResult"]["content"] = [{"text": "Too long"}]
    agent(WORDS * 100)

    assert seen.calls[-1].input_sources["tool:report"] < 20
    assert seen.calls[-1].input_sources["user"] > 1200

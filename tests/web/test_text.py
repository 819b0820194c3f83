import pytest

from harness.records import ToolCall
from harness.reports.render.wording import model_name
from harness.reports.show.transcript import passages


@pytest.mark.parametrize(
    ("captured", "shown"),
    [
        ('[{"role": "user", "parts": [{"type": "text", "content": "こんにちは"}]}]', "こんにちは"),
        ('[{"type": "reasoning", "content": "Hm"}, {"text": "So"}]', "[reasoning] Hm\nSo"),
        ('[{"text": "cut sho', '[{"text": "cut sho'),
        ('{"parts": 7}', '{\n  "parts": 7\n}'),
        pytest.param("[" * 100_000, "[" * 100_000, id="too deep"),
    ],
)
def test_captured_content_of_any_shape_is_readable(captured, shown):
    call = ToolCall(
        trace_id="1",
        span_id="2",
        start_ns=0,
        end_ns=1,
        name="t",
        status="success",
        content={"result": captured},
    )

    assert [passage.text for passage in passages(call)] == [shown]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("global.anthropic.claude-sonnet-5", "claude-sonnet-5"),
        ("amazon.nova-pro-v1:0", "nova-pro-v1:0"),
        ("us.deepseek.r1-v1:0", "r1-v1:0"),
        ("gpt-4.1", "gpt-4.1"),
        ("llama3.2:1b", "llama3.2:1b"),
        ("my-model.gguf", "my-model.gguf"),
    ],
)
def test_only_bedrocks_prefix_is_left_off_a_models_name(model, name):
    assert model_name(model) == name

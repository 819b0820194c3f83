import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness import HarnessError
from harness.scenarios.scenario import Conversation, read_scenario

YAML = """\
Conversations:
  - name: 返品
    turns:
      - 注文はどこですか？

      - no
  - Just one prompt
  - [007, "Two: prompts"]
"""
CONVERSATIONS = [
    Conversation("返品", ("注文はどこですか？", "no")),
    Conversation("#2", ("Just one prompt",)),
    Conversation("#3", ("007", "Two: prompts")),
]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp932"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, newline):
    (yaml := tmp_path / "SCENARIO.YML").write_text(YAML, encoding, newline=newline)
    (text := tmp_path / "prompts.txt").write_text(
        "# a comment\n 注文は？ \n\n#1234?\n", encoding, newline=newline
    )

    assert read_scenario(yaml) == CONVERSATIONS
    assert [conversation.turns for conversation in read_scenario(text)] == [("注文は？",), ("#1234?",)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "holds no prompts"),
        (b"- name: a\n  turn: [Hi]", "line 2: 'turn' is not known"),
        (b"- name: a", "line 1: this conversation has no 'turns'"),
        (b"turns:\n  - Question: where?", "line 2: text is expected here. Put it in quotes"),
        (b"- {name: a, turns: x}\n- {name: a, turns: y}", "line 2: two conversations are named"),
        (b"- Hi\n- 'unclosed", "line 2"),
        (b"- Hi\n- \x81\x20\x8d", "not a text file in a known encoding"),
        (b"- Where is it?\0\n", "not a text file in a known encoding"),
        (b"- &loop [*loop]", "nested deeper than"),
        (b"[" * 100_000, "nested deeper than"),
        (b"- Hi\n- *important* question", "line 2"),
        (b"- Hi\n" * 10_001, "limit of 10,000"),
        (b"x" * 3_000_000, "limit of 2 MB"),
        (
            b"- &a0 [x, x]\n" + b"".join(b"- &a%d [*a%d, *a%d]\n" % (n + 1, n, n) for n in range(60)),
            "more values than",
        ),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_refused_with_its_line_and_cause(tmp_path, data, message):
    (path := tmp_path / "scenario.yaml").write_bytes(data)
    with pytest.raises(HarnessError, match=message):
        read_scenario(path)


@settings(derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(
    st.integers(0, 130),
    st.integers(0, 20),
    st.binary(max_size=6) | st.text("-:{}[]&*!%'\"\\\n #U9", max_size=6).map(str.encode),
)
@pytest.mark.slow
def test_any_damage_gives_conversations_or_a_message(tmp_path, start, length, filler):
    (path := tmp_path / "scenario.yaml").write_bytes(
        YAML.encode()[:start] + filler + YAML.encode()[start + length :]
    )
    try:
        conversations = read_scenario(path)
    except HarnessError as error:
        assert "scenario.yaml" in str(error)  # noqa: PT017
    else:
        assert all(prompt.strip() for conversation in conversations for prompt in conversation.turns)

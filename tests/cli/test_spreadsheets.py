"""Questions in tables, as people save them."""

import datetime
import zipfile

import pytest
from openpyxl import Workbook

from harness import HarnessError
from harness.scenarios.checks import Expectation
from harness.scenarios.scenario import Conversation, read_scenario

FIRST, SECOND = "Where is my order, please?", "Two lines:\nwhat about returns?"
TWO = [
    Conversation("#1", (FIRST,), {0: (Expectation("contains", ("shipped",)),)}),
    Conversation("#2", (SECOND,), {0: (Expectation("contains", ("30",)),)}),
]
CSV = f'id,question,expected\n1,"{FIRST}",shipped\n2,"{SECOND}",30\n,,\n'


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def read(tmp_path, warnings):
    def read(name, content, encoding="utf-8"):
        if isinstance(content, Workbook):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_text(content, encoding, newline="\r\n")
        return read_scenario(tmp_path / name, warnings.append)

    return read


def workbook(**sheets):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


SEMICOLONS = f'Prompt;;\n\nid; ASK ;Expected\n1;{FIRST};shipped\n;;\n2;"{SECOND}";30\n3;;\n'
TABS = f'Input\texpected\n{FIRST}\tshipped\n"{SECOND}"\t30\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", SEMICOLONS),
        ("a.csv", f"sep=,\n{CSV.replace(',,', 'id,question,expected')}"),
        ("a.tsv", TABS),
        ("a.txt", TABS),
        (
            "a.jsonl",
            f'{{"Question": "{FIRST}", "expected": ["shipped"], "tags": {{}}}}\n\n'
            '{"prompt": "Two lines:\\nwhat about returns?", "expected": 30, "conversation": null}',
        ),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, warnings, name, text, encoding):
    assert read(name, text, encoding) == TWO
    assert warnings == []


def test_a_workbook_is_read_from_its_sheet_of_questions(read):
    rows = [
        ["Our tests"],
        [],
        [None, "Question", "Expected"],
        [1, FIRST, "shipped", "a note"],
        [],
        [2, SECOND, 30],
    ]
    book = workbook(notes=[["Made on", datetime.date(2026, 1, 2)]], tests=rows, old=[["ask"], ["Hi"]])
    book["old"].sheet_state = "hidden"

    assert read("a.xlsx", book) == TWO


def test_a_formula_with_no_saved_result_is_refused_and_not_taken_for_an_empty_cell(read):
    with pytest.raises(HarnessError, match="row 2, column B: this is not plain text"):
        read("a.xlsx", workbook(tests=[["question", "expected"], ["Hi", '="NO"&"PE"']]))
    assert len(read("b.xlsx", workbook(tests=[["question", "id"], ["Hi", "=ROW()"]]))) == 1


@pytest.mark.parametrize("column", ["Answer", "ground truth", "ideal_response"])
def test_a_column_that_looks_like_the_answers_gets_a_warning(read, warnings, column):
    read("a.csv", f"Question,{column}\nHi,Hello")

    assert f"the column {column!r} is ignored. To use it, name it 'expected'" in warnings[0]


def test_a_conversations_name_may_be_in_any_case(read):
    assert read("a.csv", "conversation,ask\nbob,Hi\nBOB,Bye") == [Conversation("bob", ("Hi", "Bye"))]


def test_in_a_table_of_one_column_a_comma_is_a_part_of_the_question(read):
    turns = [each.turns for each in read("a.csv", f'question\n{FIRST}\n"{SECOND}"\n')]

    assert turns == [(FIRST,), (SECOND,)]


def test_rows_with_the_same_conversation_are_its_turns(read, warnings):
    conversations = read("a.csv", "conversation,ask,expected\nbob,I am Bob,\n,Hi,\nbob,Who am I?,Bob")

    assert conversations == [
        Conversation("bob", ("I am Bob", "Who am I?"), {1: (Expectation("contains", ("Bob",)),)}),
        Conversation("#2", ("Hi",)),
    ]
    assert ["line 3: each row with no conversation" in warning for warning in warnings] == [True]


def test_a_column_that_looks_like_a_check_gets_a_warning(read, warnings):
    assert read("a.csv", "question,Expected answer\nHi,Hello") == [Conversation("#1", ("Hi",))]
    assert ["'Expected answer' is ignored" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Where is it?\nThanks", "no header with a question column"),
        ("a.csv", "question,prompt\na,b", "line 1: both 'question' and 'prompt'"),
        ("a.csv", f"id,question\n1,{FIRST}", "line 2: this row has more cells"),
        ("a.csv", 'id,question\n1,"Open\n2,Next', "line 2: this row cannot be read"),
        ("a.csv", "question,expected\nHi,\n,shipped", "line 3: this row has an expected answer but no"),
        ("a.csv", "question,expected\n,", "holds no prompts"),
        ("a.jsonl", '{"question": "Hi"}\n{"text": "Hi"}', "line 2: there is no question"),
        ("a.jsonl", '{"question": {"text": "Hi"}}', "line 1: this is not plain text"),
        ("a.jsonl", "[" * 100_000, "line 1: this is not a JSON object"),
        ("a.xls", "", "Save it as .xlsx"),
        ("a.xlsx", CSV, "damaged, encrypted or no workbook"),
        ("a.xlsx", workbook(a=[["ask"], ["Hi"]], b=[["ask"], ["Ho"]]), "several sheets: 'a', 'b'"),
        (
            "a.xlsx",
            workbook(a=[["ask", "expected"], ["When?", datetime.date(2026, 3, 12)]]),
            "row 2, column B",
        ),
        ("a.xlsx", workbook(a=[["ask"], ["#REF!"]]), "row 2, column A"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "workbook",
)
def test_an_ambiguous_table_is_refused_with_its_place(read, name, content, message):
    with pytest.raises(HarnessError, match=message):
        read(name, content)


def test_a_workbook_that_unpacks_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sharedStrings.xml", bytes(21 * 2**20))
    with pytest.raises(HarnessError, match="limit of 20 MB"):
        read_scenario(tmp_path / "a.xlsx")


def test_text_that_yaml_takes_for_a_comment_gets_a_warning(read, warnings):
    read(
        "a.yaml",
        "# The orders\n- Where is order #1234?\n- Refund order 77 # of items is 2\n- #5 is late\n"
        "- 'Order #1' # quoted\n- Hi  # meant\n- ask: Is C# fine?\n  expect:\n    contains: order #7\n",
    )

    assert [warning.partition(", line ")[2][0] for warning in warnings] == ["2", "3", "4", "9"]
    assert (
        "takes '#1234?' for a comment, and reads only 'Where is order'. Put the whole text in q"
        in warnings[0]
    )

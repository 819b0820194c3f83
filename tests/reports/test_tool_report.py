import pytest
from strands import Agent, tool

from harness import Harness
from harness.records import Turn
from harness.reports.tools import Toolbox, tool_report
from harness.testing import Reply, ScriptedModel

ENGLISH = {
    "questions": ["Has my parcel shipped yet?", "How do I upgrade my subscription?", "Do you take returns?"],
    "vague": {"order": "Gets information.", "faq": "Searches for data.", "plan": "Handles user requests."},
    "specific": {
        "order": "Track the shipping of a parcel by its order number. Returns the delivery date.",
        "faq": "Search the FAQ on payment methods and opening hours. Returns the best article.",
        "plan": "List subscription plans and upgrades. Returns their monthly prices.",
    },
    "fixed": "Search the FAQ on payment methods, returns and opening hours. Returns the best article.",
}
JAPANESE = {
    "questions": ["荷物の配送状況を教えてください", "プレミアムプランに変えたいです", "返品はできますか？"],
    "vague": {"order": "情報を取得します。", "faq": "データを検索します。", "plan": "各種の処理を行います。"},
    "specific": {
        "order": "注文番号から配送の状況を調べ、到着予定日を返します。",
        "faq": "支払い方法と営業時間についての記事を返します。",
        "plan": "契約プランの一覧と月額料金を返します。",
    },
    "fixed": "支払い方法、返品、営業時間についての記事を返します。",
}
each_language = pytest.mark.parametrize("wording", [ENGLISH, JAPANESE], ids=["English", "Japanese"])


def report_on(descriptions, questions=()):
    specs = [{"name": name, "description": text} for name, text in descriptions.items()]
    return tool_report(Toolbox("desk", specs), questions=questions)


def candidates(descriptions, *questions):
    return [list(choice.candidates) for choice in report_on(descriptions, questions).choices]


def flags(**descriptions):
    return {tool.name: [flag.kind for flag in tool.flags] for tool in report_on(descriptions).tools}


@each_language
def test_vague_descriptions_leave_nine_candidates_and_settle_none(wording):
    choices = report_on(wording["vague"], wording["questions"]).choices
    assert [(len(choice.candidates), choice.settled) for choice in choices] == [(3, False)] * 3


@each_language
def test_specific_descriptions_leave_five_and_settle_two(wording):
    assert candidates(wording["specific"], *wording["questions"]) == [
        ["order"],
        ["plan"],
        ["order", "faq", "plan"],
    ]


@each_language
def test_the_returns_question_settles_once_its_word_is_in_a_description(wording):
    fixed = wording["specific"] | {"faq": wording["fixed"]}
    assert candidates(fixed, *wording["questions"]) == [["order"], ["plan"], ["faq"]]


@each_language
def test_only_the_vague_descriptions_are_flagged(wording):
    assert list(flags(**wording["vague"]).values()) == [["vague"]] * 3
    assert list(flags(**wording["specific"]).values()) == [[]] * 3


@pytest.mark.parametrize(
    ("description", "is_about_returns"),
    [
        ("Returns and exchanges.", True),
        ("Return policy of the shop.", True),
        ("Covers shipping and returns.", True),
        ("Return the total of a basket.", False),
        ("Adds up a basket and returns its total.", False),
        ("Adds up a basket.\n\nReturns:\n    The total.", False),
    ],
)
def test_what_a_tool_returns_is_not_taken_for_a_shops_returns(description, is_about_returns):
    (choice,) = report_on({"tool": description}, ["Can I return it?"]).choices
    assert choice.matched == is_about_returns


@pytest.mark.parametrize("question", ["SHIPPED?", "ｓｈｉｐｓ", "deliveries", "addresses", "ｱｶｳﾝﾄ"])
def test_case_width_and_endings_do_not_hide_a_word(question):
    descriptions = {"wanted": "Shipping and delivery address. アカウント", "other": "Points. ポイント"}
    assert candidates(descriptions, question) == [["wanted"]]


def test_a_tool_with_more_of_the_same_words_wins_but_other_words_keep_a_tool_in():
    descriptions = {"track": "Track an order.", "cancel": "Cancel an order.", "plan": "Change a plan."}
    assert candidates(descriptions, "My order", "Cancel my order", "Cancel my order and my plan") == [
        ["track", "cancel"],
        ["cancel"],
        ["cancel", "plan"],
    ]


def test_a_tools_name_is_no_part_of_the_match():
    assert candidates({"refund": "Gets data.", "faq": "Gets data."}, "Refund me") == [["refund", "faq"]]


@pytest.mark.parametrize(
    ("description", "fault"),
    [("", "names no subject"), ("Gets the order status.", "only repeats"), ("Parcel data.", "'parcel'")],
)
def test_a_vague_description_is_told_what_it_lacks(description, fault):
    ((flag,),) = [tool.flags for tool in report_on({"getOrderStatus": description}).tools]
    assert fault in flag.message


def test_rewordings_are_near_duplicates_and_neighbours_are_not():
    assert flags(
        weather="Get the current weather for a city.",
        conditions="Fetches current weather in the given cities.",
        clock="Get the current time for a city.",
    ) == {"weather": ["near_duplicate"], "conditions": ["near_duplicate"], "clock": []}


def test_many_copies_get_one_near_duplicate_flag_each():
    copies = flags(**{f"tool{number}": "配送状況を調べます。" for number in range(30)})
    assert list(copies.values()) == [["near_duplicate"]] * 30


@tool
def stock(item: str) -> str:
    """Count the pieces of an item in the warehouse."""
    if item == "unicorn":
        raise ValueError("We sell none.")
    return "There are 7 pieces on the shelf."


@tool
def opening_hours() -> str:
    """Say when the shop opens and closes."""
    return "From nine to five."


class Turns(list):
    def emit(self, event):
        if isinstance(event.record, Turn) and not event.nested:
            self.append(event.record)


def stock_calls(*items):
    return [Reply(tools=[("stock", {"item": item})]) for item in items]


def reports_after_a_turn(agent, *others):
    turns = Turns()
    with Harness(sinks=[turns], ledger=False) as harness:
        harness.attach(agent)("Go.")
    toolboxes = [Toolbox(one.name, one.tool_registry.get_all_tool_specs()) for one in (agent, *others)]
    return turns, [tool_report(toolbox, turns) for toolbox in toolboxes]


def test_sizes_are_those_that_a_turn_records_and_use_is_counted():
    model = ScriptedModel([*stock_calls("cable", "unicorn"), "Done."])
    (turn,), (report,) = reports_after_a_turn(Agent(model=model, tools=[opening_hours, stock]))
    assert {tool.name: tool.tokens for tool in report.tools} == turn.tool_specs
    assert [(tool.name, tool.times_sent, dict(tool.use.statuses)) for tool in report.tools] == [
        ("stock", 3, {"success": 1, "error": 1}),
        ("opening_hours", 3, {}),
    ]


def test_a_sub_agents_use_of_the_same_tool_is_its_own():
    clerk = Agent(model=ScriptedModel([*stock_calls("cable", "plug"), "Done."]), name="clerk", tools=[stock])
    replies = [*stock_calls("lamp"), Reply(tools=[("clerk", {"input": "Count."})]), "Done."]
    boss = Agent(model=ScriptedModel(replies), name="boss", tools=[stock, clerk.as_tool()])
    _, reports = reports_after_a_turn(boss, clerk)
    counted = [next(tool for tool in report.tools if tool.name == "stock") for report in reports]
    assert [(tool.times_sent, tool.use.calls) for tool in counted] == [(3, 1), (3, 2)]

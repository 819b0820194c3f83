"""Figures that once misled on the page, each with its right value."""

import csv
import re
import time
from decimal import Decimal
from functools import partial
from itertools import count
from unittest.mock import patch

import pytest
from strands import tool

from harness._settings import default_ledger
from harness.ledger import Ledger
from harness.reports.figures import REPEAT, SCENARIO
from harness.testing import Reply, ScriptedModel, Usage
from tests.command_line import harness, harness_json
from tests.observed import HAIKU, agent_with, use
from tests.traces.logs import lines_of, text_of, turn_of
from tests.web import runs
from tests.web.reading import column, dollars, exact_text, figures, follow, names


def days_ago(days):
    return patch("time.time_ns", partial(next, count(time.time_ns() - int(days * runs.DAY_NS), 10**6)))


def turns_of(tenant, number, tokens, days, **options):
    with days_ago(days), runs.watching("prod") as watcher:
        for _ in range(number):
            model = ScriptedModel([Reply("Done", usage=Usage(tokens, 10))], **options)
            agent_with(model=model, tools=[], trace_attributes={"tenant": tenant}, hooks=[watcher])("Hello")


def scenario(label, *answers, tokens=1000, repeats=1):
    with runs.watching(label) as watcher:
        for repeat in range(repeats):
            replies = [Reply(answer, usage=Usage(tokens, 0)) for answer in answers]
            agent = agent_with(
                *replies, trace_attributes={SCENARIO: "capitals", REPEAT: repeat}, hooks=[watcher]
            )
            for answer in answers:
                passed = "Lima" in answer
                watcher.score(
                    "contains", passed, turn=agent("Peru's?"), explanation="" if passed else '"Lima"'
                )


def test_a_run_with_repeats_is_weighed_by_one_repeat(visit):
    scenario("once", "Lima", tokens=2000)
    scenario("repeated", "Lima", tokens=1520, repeats=4)
    page = visit("/compare?run=once&run=repeated")

    assert column(page, "#checks tbody tr", "cost") == ["$0.004", "$0.00304"]
    assert column(page, "#checks tbody tr", "run") == ["once", "repeated cheapest that passes"]


def test_a_failed_check_shows_in_the_list_the_run_its_file_and_the_turn(visit, tmp_path):
    scenario("wrong", "Lima", "Cusco")
    harness("show", "--html", tmp_path / "run.html")

    assert "1 of 2 checks failed" in visit().inner_text("#runs td.bad")
    for path in ((tmp_path / "run.html").as_uri(), "/runs/wrong"):
        page = visit(path)
        assert page.inner_text("#totals .bad") == "1 of 2"
        assert column(page, "#failed-checks tbody tr", "expected") == ['contains "Lima"']
        assert "--capture-content" in page.inner_text("#failed-checks")
        assert page.inner_text("#turns .mark.bad") == '✗ contains "Lima"'
    assert 'contains "Lima"' in follow(page.locator("#failed-checks a")).inner_text(".meta")


def test_the_table_of_failed_checks_tells_a_pass_from_a_failure_and_fits_a_phone(visit):
    scenario("before", "Lima", repeats=2)
    scenario("after", "Cusco", repeats=2)
    page = visit("/compare?run=before&run=after")
    page.set_viewport_size({"width": 360, "height": 720})

    assert (page.inner_text("#notable td.good"), page.inner_text("#notable td.bad")) == ("2 of 2", "0 of 2")
    assert column(page, "#notable tbody tr", "expected") == ['contains "Lima"']
    assert "--capture-content" in page.inner_text("#notable")
    assert page.eval_on_selector("#notable .table", "box => box.scrollWidth <= box.clientWidth")


def test_after_pruning_a_lower_bound_is_marked_in_the_csv_too_and_an_empty_one_has_its_header(visit, client):
    turns_of("acme", 2, 1000, days=5)
    turns_of("acme", 1, 1000, days=1)
    Ledger(default_ledger()).prune(before_ns=time.time_ns() - 3 * runs.DAY_NS)
    (row,) = csv.DictReader(client.get("/spend.csv?by=tenant").text.splitlines())

    assert column(visit("/spend?by=tenant"), "#groups tbody tr", "cost") == ["≥$0.0021"]
    assert (row["cost_usd"], row["lower_bound"]) == ("0.0021", "true")
    for path in ("/spend.csv", "/turns.csv"):
        assert "cost_usd" in client.get(f"{path}?where=user=nobody").text.splitlines()[0]


def test_after_the_demo_each_view_has_its_turns_marked_as_what_ifs_and_no_raw_backtick(visit):
    harness("demo")
    page = visit("/spend")

    for view, marked in [("Spend", "#totals"), ("Turns", "#turns thead"), ("Cache", "#totals")]:
        follow(page.get_by_role("navigation", name="Views").get_by_role("link", name=view))
        assert "what-if" in page.inner_text(marked)
        assert "`" not in page.inner_text("main")
    for path in ("/runs/full", "/compare?run=full&run=brief"):
        assert "`" not in visit(path).inner_text("main")


def test_each_layer_of_a_bar_leads_to_turns_that_add_up_to_it(visit, client, monkeypatch):
    monkeypatch.setattr("harness.web.time_chart.STACKED", 1)
    runs.support()
    desk, policy = (Decimal(one["cost_usd"]) for one in harness_json("spend", "--by", "agent")["groups"])

    for layer, cost in [("ink-series-0", desk), ("ink-other", policy)]:
        page = follow(visit("/spend").locator(f".bars rect.{layer}"))
        rows = csv.DictReader(client.get(page.locator("[download]").get_attribute("href")).text.splitlines())
        assert sum(Decimal(row["cost_usd"]) for row in rows) == cost
        assert sum(map(dollars, column(page, "#turns tbody tr", "cost"))) == cost
        assert f"${cost:.6f} for" in exact_text(page, "#total")


def test_the_whole_bar_is_clicked_above_it_below_it_and_on_a_phone_anywhere(visit):
    runs.support()

    for width, edge, beyond in [(1280, "top", -12), (1280, "bottom", 12), (375, "bottom", -20)]:
        page = visit("/spend")
        page.set_viewport_size({"width": width, "height": 1200})
        box = page.eval_on_selector(
            ".bars .ink-series-0", "one => one.closest('svg').getBoundingClientRect()"
        )
        with page.expect_navigation():
            page.mouse.click(box["x"] + box["width"] / 2, box[edge] + beyond)
        assert ("/turns?" in page.url, "where=" in page.url) == (True, False)


def test_a_group_that_moved_leads_to_its_own_causes(visit):
    turns_of("first", 1, 100, days=20)
    for tenant, number, tokens, days in [("big", 5, 9000, 10), ("big", 5, 14_000, 2), ("small", 30, 100, 2)]:
        turns_of(tenant, number, tokens, days)
    page = visit("/spend?since=7d")

    assert "tenant big" in page.inner_text("#headline")
    assert column(page, '#causes [data-name="volume"]', "cost") == ["+$0.009"]
    assert page.locator("#causes td.good").count() == 0
    follow(page.locator("#movers").get_by_role("link", name="big"))
    assert (column(page, "#causes tfoot tr", "cost"), "volume" in names(page, "#causes")) == (
        ["+$0.05"],
        False,
    )


def test_a_move_to_a_model_with_no_price_is_no_saving(visit):
    turns_of("first", 1, 100, days=20)
    for tenant, days, model in [
        ("a", 10, {}),
        ("b", 10, {}),
        ("a", 2, {}),
        ("b", 2, {"model_id": "mystery"}),
    ]:
        turns_of(tenant, 3, 5000, days, **model)
    page = visit("/spend?since=7d")

    assert page.locator(".change .good").count() == 0
    assert re.search("mystery.*harness reprice", page.inner_text('#causes [data-name="unpriced"]'))


def test_a_period_that_began_before_the_ledger_gives_no_percentage(visit):
    turns_of("a", 1, 1000, days=8)
    turns_of("a", 4, 1000, days=2)
    headline = visit("/spend?since=7d").inner_text("#headline")

    assert ("began before the ledger" in headline, "%" in headline) == (True, False)


def test_a_tag_with_a_trailing_space_leads_to_its_turn(visit):
    runs.simple("prod", tags={"tenant": "acme "})

    assert follow(visit("/spend?by=tenant").locator("#groups a.clip")).inner_text("#count") == "1 turn"


def test_what_tools_cost_shows_by_token_type_in_the_waterfall_and_in_the_chat(visit):
    with runs.watching("prod", prices={"tools": {"echo": 0.008}}) as watcher:

        @tool
        def read_scan() -> str:
            """Reads a scanned page."""
            watcher.charge("textract", "0.05")
            return "text"

        agent = agent_with(use("echo", "read_scan"), "Done", hooks=[watcher])
        agent.tool_registry.register_tool(read_scan)
        agent("Hello")
    page = follow(visit("/spend").get_by_role("link", name="Token type"))

    costs = dict(zip(names(page, "#groups"), column(page, "#groups tbody tr", "cost"), strict=True))
    assert costs == {
        "charge:textract": "$0.05",
        "charge:echo": "$0.008",
        "input": "$0.0004",
        "output": "$0.0002",
    }
    steps = figures(visit("/runs/prod"), "details.tool")
    assert {step["name"]: step["cost"] for step in steps} == {"echo": "$0.008", "read_scan": "$0.05"}
    assert (
        follow(page.get_by_role("link", name="Open the turn")).text_content("#cumulative text") == "$0.0586"
    )
    assert "$0.05" in follow(visit("/turns").locator("a.sub")).inner_text("#chat")


def test_turns_with_repeated_calls_can_be_found_and_sorted_by_cycles(visit):
    with runs.watching("prod") as watcher:
        for calls in (2, 1, 4):
            agent_with(*[use("fail")] * calls, "Done", hooks=[watcher])("Hello")
    page = follow(visit("/turns").get_by_role("link", name="A call was repeated"))
    follow(page.get_by_role("link", name="cycles"))

    assert column(page, "#turns tbody tr", "cycles") == ["5", "3"]
    assert "--repeated --sort cycles" in page.inner_text(".foot")


def test_many_short_processes_are_one_run_and_a_lost_line_makes_its_cost_a_lower_bound(visit):
    lines = [line for number in range(1, 4) for line in lines_of(turn_of(number))]
    first, _, last = lines_of(*map(turn_of, (4, 5, 6)))
    harness("import", "-", input=text_of([*lines, first, last]))

    page = visit()
    (row,) = figures(page, "#runs tbody tr")
    assert (row["turns"], row["cost"], row["note"]) == ("5", "≥$0.00075", "1 line lost")
    for path in ("/runs/last", "/spend", "/cache", "/conversation?id=c"):
        assert column(visit(path), "#totals", "cost") == ["≥$0.00075"], path
        assert "1 log line" in page.inner_text("main"), path


def test_the_chat_has_what_the_assistant_said_along_with_a_tool_call(visit):
    with runs.watching("prod", capture_content=True) as watcher:
        agent_with(Reply("Let me look.", tools=[("echo", {})]), "Found it.", hooks=[watcher])("Where?")
    page = follow(visit("/turns").locator("a.sub"))

    said = page.locator("#chat .bubble pre, #chat summary").all_inner_texts()
    assert [text.split()[0] for text in said] == ["Where?", "Let", "echo", "Found"]


def test_the_cache_view_takes_one_agent_at_a_time(visit):
    with runs.watching("prod") as watcher:
        for name, tokens in [("desk", 3000), ("triage", 1000)]:
            model = ScriptedModel([Reply("Done", usage=Usage(tokens, 0))], model_id=HAIKU)
            agent_with(model=model, name=name, hooks=[watcher])("Hello")
    page = follow(visit("/cache").get_by_role("link", name="triage"))

    assert column(page, "#totals", "cost") == ["$0.001"]
    assert column(follow(page.get_by_role("link", name="All agents")), "#totals", "cost") == ["$0.004"]


@pytest.mark.parametrize("period", ["since=yesterday", "since={day}&until={day}"])
def test_yesterday_and_one_date_in_both_fields_are_clear(visit, period):
    turns_of("a", 1, 100, days=3)
    turns_of("a", 2, 100, days=1)
    day = harness_json("turns")[0]["started"][:10]

    assert visit(f"/turns?{period.format(day=day)}").inner_text("#count") == "2 turns"


def test_pruning_elsewhere_takes_nothing_from_a_conversation(visit):
    turns_of("a", 2, 100, days=5)
    turns_of("a", 1, 100, days=1)
    Ledger(default_ledger()).prune(before_ns=time.time_ns() - 3 * runs.DAY_NS)

    assert follow(visit("/turns").locator("a.sub")).locator(".notes").count() == 0

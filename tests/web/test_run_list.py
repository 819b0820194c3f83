from playwright.sync_api import expect

from harness.testing import Reply, Usage
from tests.command_line import harness_json
from tests.observed import HAIKU, agent_with
from tests.web import runs
from tests.web.reading import assert_spend, column, figures

ROWS = "#runs tbody tr"


def names(page):
    return column(page, ROWS, "label")


def test_the_list_has_the_figures_of_runs_json(visit):
    runs.support()
    runs.graph()
    page = visit()

    for shown, run in zip(figures(page, ROWS), harness_json("runs"), strict=True):
        assert_spend(shown, run)
        assert (shown["label"], shown["turns"]) == (run["label"], str(run["turns"]))
    assert "1 failed content_filtered" in page.inner_text("#runs")
    assert "claude-haiku-4-5" in page.inner_text("#runs")


def test_an_empty_ledger_says_what_to_run_until_the_first_run_appears(visit):
    page = visit()
    assert "harness demo" in page.inner_text("main")

    runs.simple("first")
    expect(page.get_by_role("link", name="first")).to_be_visible(timeout=20_000)


def test_a_working_agent_appears_without_disturbing_ticks_or_focus(visit):
    runs.simple("old")
    page = visit()
    page.get_by_label("Compare old").check()

    with runs.watching("working") as harness:
        agent_with("Done", hooks=[harness])("Hello")
        expect(page.get_by_role("link", name="working")).to_be_visible(timeout=20_000)
    expect(page.get_by_label("Compare old")).to_be_checked()
    expect(page.get_by_label("Compare old")).to_be_focused()


def test_the_filter_finds_labels_models_stop_reasons_and_ids_in_any_case_or_width(visit):
    japanese = runs.simple("返品テスト")
    runs.simple("Cheap", model_id=HAIKU)
    runs.simple("refused", Reply("No", stop_reason="content_filtered"))
    page = visit()

    for search, found in [
        ("ﾃｽﾄ", ["返品テスト"]),
        (" ＣＨＥＡＰ　haiku ", ["Cheap"]),
        ("content_filtered", ["refused"]),
        (japanese[:8].upper(), ["返品テスト"]),
        ("%", []),
    ]:
        page.get_by_label("Filter the runs").fill(search)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert names(page) == found
    assert "No run matches “%”" in page.inner_text("main")


def test_a_heading_sorts_one_way_and_then_the_other(visit):
    for label, tokens in [("middle", 500), ("costly", 9000), ("cheap", 20)]:
        runs.simple(label, Reply("Done", usage=Usage(tokens, 1)))
    page = visit()

    for heading, order in [
        ("Cost", ["costly", "middle", "cheap"]),
        ("Cost", ["cheap", "middle", "costly"]),
        ("Started", ["cheap", "costly", "middle"]),
        ("Started", ["middle", "costly", "cheap"]),
    ]:
        with page.expect_navigation():
            page.locator("thead a", has_text=heading).click()
        assert names(page) == order


def test_runs_on_different_pages_can_be_ticked_and_the_older_is_the_baseline(visit):
    first = runs.simple("first")
    for number in range(50):
        runs.copies(first, f"copy-{number}")
    page = visit()
    assert len(names(page)) == 50

    page.get_by_label("Compare copy-49").check()
    with page.expect_navigation():
        page.get_by_role("link", name="Next").click()
    assert names(page) == ["first"] == names(visit("/?page=99"))
    page.get_by_label("Compare first").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h1")).to_have_text("first → copy-49")


def test_two_runs_are_compared_without_javascript(own_tab):
    before, after = runs.simple("before"), runs.simple("after")
    page = own_tab(java_script_enabled=False)
    page.goto("/")

    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url(f"**/compare?run={before}&run={after}")
    assert page.inner_text("h1") == "before → after"


def test_following_can_be_paused_and_says_when_the_ledger_is_out_of_reach(own_tab):
    page = own_tab()
    page.clock.install()
    page.goto("/")
    button = page.locator("#live")
    button.click()
    runs.simple("new")
    page.clock.run_for(10_000)
    expect(button).to_have_text("Paused")
    assert names(page) == []

    page.route("**/*", lambda route: route.abort())
    button.click()
    expect(button).to_have_text("Offline", timeout=20_000)


def test_too_many_ticks_are_kept_and_explained(visit, client):
    one = runs.simple("one")
    ids = [one, *(runs.copies(one, f"copy-{number}") for number in range(6))]
    answer = client.get("/compare", params={"tick": ids}, follow_redirects=True)
    assert (answer.text.count(" checked"), "Untick 1." in answer.text) == (7, True)

    page = visit(str(answer.url))
    expect(page.get_by_role("status")).to_have_text("Up to 6 runs can be compared. Untick 1.")
    expect(page.get_by_role("button", name="Compare")).to_be_disabled()
    page.get_by_label("Compare copy-5").uncheck()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".bridge")).to_have_count(5)
    assert visit().locator(":checked").count() == 0

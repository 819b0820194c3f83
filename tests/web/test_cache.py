from harness.capture import prompts
from tests.cache.bedrock import caching_bedrock
from tests.cache.service import Service, prose
from tests.command_line import harness_json
from tests.observed import agent_with
from tests.web import runs
from tests.web.reading import column, dollars, figures, follow, names, to_the_microdollar


def test_misses_what_ifs_and_each_calls_cache_are_those_of_the_commands(visit):
    shown = Service(timestamp=True, turns=4).run("timed")
    (miss,), changes = shown["cache_misses"], harness_json("whatif")["changes"]

    for path in ("/runs/timed", "/cache"):
        page = visit(path)
        (row,) = figures(page, f'[data-name="{miss["reason"]}"]')
        assert (row["calls"], row["tokens"]) == (str(miss["calls"]), f"{miss['tokens']:,}")
        assert dollars(row["lost"]) == to_the_microdollar(miss["cost_usd"])
    assert [(row["change"], dollars(row["saves"])) for row in figures(page, "#what-ifs tbody tr")] == [
        (change["title"], to_the_microdollar(change["saving_usd"])) for change in changes
    ]
    assert "Changes that need an edit by hand" in page.locator("#what-ifs h2").all_inner_texts()

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == changes[0]["patch"]

    follow(page.get_by_role("link", name="The system prompt changed"))
    follow(page.locator("#turns tbody th a").first)
    calls = [call for cycle in shown["turns"][-1]["cycles"] for call in cycle["model_calls"]]
    assert [(row["read"], row["written"]) for row in figures(page, "#cache tbody")] == [
        (f"{call['usage']['cache_read_tokens']:,}", f"{call['usage']['cache_write_tokens']:,}")
        for call in calls
    ]
    assert column(page, "#cache .why", "why")[0].startswith("The system prompt changed: ")


def test_a_miss_between_processes_is_listed_without_a_link_that_would_find_no_turn(visit):
    with caching_bedrock() as server:
        model, history = Service().bedrock_model(server.url), []
        for hour in ("9:00", "9:01"):
            prompts._prompts.cache_clear()  # as a new process starts
            with runs.watching("prod") as watcher:
                shared = {
                    "messages": history,
                    "trace_attributes": {"session.id": "order-1"},
                    "hooks": [watcher],
                }
                agent_with(model=model, system_prompt=f"{hour} {prose(1500, 'system')}", **shared)("Hello")
    page = visit("/cache")

    assert (names(page, "#misses"), page.locator("#misses a").count()) == (["system_changed"], 0)

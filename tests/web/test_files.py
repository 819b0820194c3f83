from tests.cache.service import Service
from tests.command_line import harness, harness_json
from tests.observed import HAIKU
from tests.web import runs
from tests.web.reading import (
    assert_comparison,
    assert_run,
    assert_spend,
    assert_waterfall,
    exact_text,
    exactly,
    figures,
)


def test_show_writes_one_styled_file_that_loads_nothing(visit, tmp_path):
    runs.support("返品")
    path = tmp_path / "run.html"
    document = harness_json("show", "--html", path)
    page = visit(path.as_uri())

    assert_run(page, document)
    for turn in document["turns"]:
        assert_waterfall(page, turn)
    assert page.inner_text("h1") == "返品"
    assert page.evaluate("getComputedStyle(document.querySelector('.tiles')).display") == "flex"
    assert page.locator("script, link, [src], form").count() == 0
    for link in page.locator("a").all():
        assert page.locator(link.get_attribute("href")).count() == 1


def test_compare_writes_its_file_with_the_reason_when_the_gate_fails(visit, tmp_path):
    runs.support("cached")
    harness("compare", "cached", "--save-baseline", tmp_path / "main.json")
    runs.support("plain", cached=0)
    path = tmp_path / "comparison.html"
    arguments = (tmp_path / "main.json", "plain", "--fail-above", "1%", "--html", path)
    document = harness_json("compare", *arguments, exit_code=1)
    page = visit(path.as_uri())

    assert_comparison(page, document)
    assert exact_text(page, ".notes") == exactly(f"Gate failed: {document['gate']['failures'][0]}")


def test_a_file_follows_the_options_and_says_so(visit, tmp_path):
    runs.support()
    path = tmp_path / "run.html"
    options = ("--where", "stop_reason=end_turn", "--price-as", f"bedrock:{HAIKU}", "--by", "agent")
    document = harness_json("show", *options, "--limit", 1, "--html", path)
    page = visit(path.as_uri())

    assert_run(page, document)
    assert "What-if" in page.inner_text(".notes")
    assert "--where stop_reason=end_turn" in page.inner_text(".notes")
    assert page.locator(".waterfall").count() == 1
    for shown, group in zip(figures(page, ".card:not([id]) tbody tr"), document["groups"], strict=True):
        assert_spend(shown, group)


def test_one_run_compared_with_nothing_shows_the_history_sent_again(visit, tmp_path):
    runs.support()
    harness("compare", "--html", tmp_path / "one.html")

    assert "sent again" in visit((tmp_path / "one.html").as_uri()).inner_text("#turns")


def test_only_a_file_with_captured_text_comes_with_a_warning(tmp_path):
    runs.simple("bare")
    runs.simple("captured", capture_content=True)

    assert "captured text" not in harness("show", "bare", "--html", tmp_path / "a.html").stderr
    assert "captured text" in harness("show", "captured", "--html", tmp_path / "a.html").stderr


def test_a_path_that_cannot_be_written_gets_one_line(tmp_path):
    runs.simple("one")

    (line,) = harness("show", "--html", tmp_path / "missing" / "a.html", exit_code=2).output.splitlines()
    assert line.startswith("Error: Cannot write")


def test_the_terminal_report_loads_no_web_library_and_the_page_no_strands(python):
    runs.simple("one")

    done = python("""
        import sys
        from harness.cli import main

        main(["show"], standalone_mode=False)
        main(["ui", "--help"], standalone_mode=False)
        assert not {"jinja2", "starlette", "uvicorn"} & set(sys.modules)
        import harness.web.files, harness.web.server
        print("strands" in sys.modules)
    """)
    assert done.stdout.endswith("False\n")


def test_spend_and_whatif_write_files_that_load_nothing(visit, tmp_path):
    Service(timestamp=True, turns=4).run("timed")
    spend = harness_json("spend", "--by", "agent", "--html", tmp_path / "spend.html")
    changes = harness_json("whatif", "--html", tmp_path / "whatif.html")["changes"]

    page = visit((tmp_path / "spend.html").as_uri())
    assert exact_text(page, "#headline") == exactly(spend["headline"])
    assert_spend(figures(page, ".report tbody tr")[0], spend["groups"][0])
    assert page.locator(".bars rect").count() == 1
    assert page.locator("script, link, [src], form, [href]:not(.skip)").count() == 0
    shown = visit((tmp_path / "whatif.html").as_uri()).locator("pre").all_text_contents()
    assert {change["patch"] for change in changes if change["patch"]} < set(shown)

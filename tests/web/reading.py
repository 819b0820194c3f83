"""Reads figures off a page as a person sees them, and checks them against `--json`."""

import re
from decimal import Decimal

# Each rounded cost is read as the exact one behind it.
_EXACT = """one => {
    const copy = one.cloneNode(true);
    for (const onPhones of copy.querySelectorAll(".narrow")) onPhones.remove();
    for (const cost of copy.querySelectorAll("data")) cost.textContent = cost.title;
    return copy.textContent.trim().replace(/\\s+/g, " ");
}"""
_FIGURES = f"""rows => rows.map(row => Object.fromEntries(
    [...row.querySelectorAll("[data-figure]")].map(cell => [cell.dataset.figure, ({_EXACT})(cell)])))"""


def exact_text(page, selector):
    return exactly(page.eval_on_selector(selector, _EXACT))


def exactly(sentence):
    """The sentence with every amount to the microdollar, and without the marks of code."""
    return re.sub(r"(?<=\$)[\d,]+(\.\d+)?", lambda match: str(dollars(match[0])), sentence).replace("`", "")


def names(page, selector):
    """What each row of a table stands for."""
    return page.eval_on_selector_all(f"{selector} tbody tr", "rows => rows.map(row => row.dataset.name)")


def figures(page, selector):
    """For each element that matches, the text of its figures by name."""
    return page.eval_on_selector_all(selector, _FIGURES)


def column(page, selector, name):
    return [row[name] for row in figures(page, selector)]


def dollars(text):
    return to_the_microdollar(text.replace("$", "").replace(",", ""))


def to_the_microdollar(amount):
    return round(Decimal(amount), 6)


def assert_spend(shown, document):
    assert dollars(shown["cost"]) == to_the_microdollar(document["cost_usd"])
    assert shown["input"] == f"{document['usage']['input_tokens']:,}"
    assert shown["output"] == f"{document['usage']['output_tokens']:,}"


def assert_run(page, document, turns="#turns tbody tr"):
    assert_spend(figures(page, "#totals")[0], document)
    for shown, turn in zip(figures(page, turns), document["turns"], strict=True):
        assert_spend(shown, turn)
    evidence = [exactly(finding["evidence"]) for finding in document["findings"]]
    assert list(map(exactly, column(page, ".finding", "evidence"))) == evidence
    assert [
        (row["calls"], row["errors"], row["input tokens"]) for row in figures(page, "#tools tbody tr")
    ] == [
        (str(tool["calls"]), str(tool["errors"]), f"{tool['input_tokens']:,}") for tool in document["tools"]
    ]
    for source, tokens in document["input_sources"].items():
        assert column(page, f'#sources [data-name="{source}"]', "tokens") == [f"{tokens:,}"]


def assert_waterfall(page, turn):
    script = "all => all.map(one => [one.id.slice(5), one.querySelector('.ended').textContent])"
    endings = dict(page.eval_on_selector_all(".waterfall details", script))
    _assert_steps(dict(zip(endings, figures(page, ".waterfall details"), strict=True)), endings, turn)


def _assert_steps(shown, endings, turn):
    assert_spend(shown[turn["span_id"]], turn)
    for cycle in turn["cycles"]:
        for step in (cycle, *cycle["model_calls"]):
            assert_spend(shown[step["span_id"]], step)
        for tool in cycle["tool_calls"]:
            assert endings[tool["span_id"]] == tool["status"]
            for inner in tool["turns"]:
                _assert_steps(shown, endings, inner)
    for node in turn["nodes"]:
        _assert_steps(shown, endings, node)


def assert_comparison(page, document):
    assert exact_text(page, "#headline") == exactly(document["headline"])
    before, after, change = figures(page, "#totals > div")
    assert [dollars(before["cost"]), dollars(after["cost"]), dollars(change["change"])] == [
        to_the_microdollar(one["cost_usd"]) for one in (*document["runs"], document["delta"])
    ]
    causes = [cause for cause in document["causes"] if Decimal(cause["cost_usd"])]
    assert causes
    for cause in causes:
        (cost,) = column(page, f'.bridge [data-name="{cause["name"]}"]', "cost")
        assert dollars(cost) == to_the_microdollar(cause["cost_usd"])
    assert [dollars(cost) for cost in column(page, "#turns td.side", "cost")] == [
        to_the_microdollar(one["cost_usd"]) for row in document["turns"] for one in row["runs"]
    ]
    assert [dollars(cost) for cost in column(page, "#turns td.change", "change")] == [
        to_the_microdollar(row["delta"]["cost_usd"]) for row in document["turns"]
    ]


def edges(page, selector):
    """The left and right edge of each element that matches, in pixels."""
    script = "all => all.map(one => one.getBoundingClientRect()).map(box => [box.left, box.right])"
    return page.eval_on_selector_all(selector, script)


def follow(link):
    """Clicks a link, and waits for its page."""
    with link.page.expect_navigation():
        link.click()
    return link.page

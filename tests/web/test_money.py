from decimal import Decimal

from harness.reports.money import Money, say
from harness.testing import Reply, Usage
from harness.web.rendering import html
from tests.web import runs


def test_a_sentences_amounts_are_rounded_its_commands_are_code_and_the_rest_stays_text():
    amounts = Money(Decimal("0.3839"), complete=False), Money.change(Decimal("-0.00000004"))
    shown = html(say("{} went from {} by {}. Run `harness show {}`.", "<b> `$1.0000`", *amounts, "<i>"))

    assert shown.striptags() == "<b> `$1.0000` went from ≥$0.383 by ≈$0. Run harness show <i>."
    assert "<code>harness show &lt;i&gt;</code>" in shown


def test_the_exact_costs_are_one_key_away_and_stay_so(visit):
    runs.simple("one", Reply("Done", usage=Usage(123_456, 7)))
    page, cost = visit(), "td[data-figure=cost]"
    assert page.inner_text(cost) == "$0.247"

    page.get_by_role("button", name="Exact").press("Enter")
    assert page.inner_text(cost) == "$0.246982" == visit("/turns").inner_text(cost)
    page.get_by_role("button", name="Exact").press("Enter")
    assert page.inner_text(cost) == "$0.247"

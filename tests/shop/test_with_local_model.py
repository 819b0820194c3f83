"""The real model's wording differs between builds, so these look at its tool calls."""

import pytest

from shop_tools import create_agent
from tests.local_model import local_model
from tests.shop.talk import blocks, results

pytestmark = pytest.mark.slow


def ask(question, **options):
    agent = create_agent(local_model(), callback_handler=None, **options)
    agent(question, limits={"turns": 4})
    return agent


@pytest.mark.parametrize(
    "question",
    [
        "I'm customer C-1001. My order is late. Where is it?",
        "顧客IDはC-1001です。注文した商品がまだ届きません。どこにありますか？",
    ],
)
def test_a_late_order_is_looked_up(question):
    calls = [(use["name"], use["input"]) for use in blocks(ask(question), "toolUse")]
    assert ("get_order_history", {"customer_id": "C-1001"}) in calls


def test_a_policy_question_is_searched():
    agent = ask("How many days do I have to return an item?", scene="help", embeddings="off")
    assert "[en/faq.md, Returns]" in results(agent)[0][1]

"""Runs in the test's own ledger, made through the real loop."""

from prometheus_client import CollectorRegistry
from strands import tool

from harness import Harness
from harness._settings import default_ledger
from harness.ledger import Ledger
from harness.reports.selection import Selection
from harness.testing import Reply, ScriptedModel, Usage
from tests.observed import agent_with


def store(label, *conversations, tags=None, tools=None, agent_options=None, **model_options):
    """Each conversation is a list of replies, and has as many turns as they last for."""
    with Harness(label=label, registry=CollectorRegistry(), strict=True) as harness:
        for index, replies in enumerate(conversations):
            left = list(replies)
            model = ScriptedModel((left.pop(0) for _ in replies), **model_options)
            agent = agent_with(model=model, hooks=[harness], tools=tools or [], **agent_options or {})
            with harness.tag(**tags[index] if tags else {}):
                while left:
                    try:
                        agent("Hello")
                    except OSError:
                        break
    ledger = Ledger(default_ledger())
    return Selection(ledger.find(harness.run_id).run, ledger.turns(harness.run_id))


def answer(*usage):
    return Reply("Some words", usage=Usage(*usage))


def store_orders(label, result_tokens, **options):
    """Three turns, the first of which fetches a result that the later ones send again."""

    @tool
    def orders() -> str:
        """Lists the orders."""
        return "word " * result_tokens

    first = Reply(tools=[("orders", {})], usage=Usage(300, 20))
    later = [answer(336 + result_tokens + 12 * turn, 3) for turn in range(3)]
    return store(label, [first, *later], tools=[orders], **options)

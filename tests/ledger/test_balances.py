"""What each budget's account has spent."""

from collections import defaultdict
from dataclasses import replace
from decimal import Decimal

import pytest

from harness.errors import HarnessError
from harness.ledger import Account, Ledger
from harness.records import Charge, Origin
from tests.ledger.made import PROD, add, at, tool, traffic, turn


def account(per, by, one):
    fields = {name: getattr(one, name) for name in ("agent", "mode", "conversation", "user", "attributes")}
    return Account.of(per, by, Origin(run=PROD, **fields), one.start_ns)


def test_each_account_has_the_cost_of_its_turns(ledger):
    turns = [
        *traffic(12),
        turn(
            "2026-03-31T23:59:59+00:00",
            attributes={"plan": True},
            tools=[tool("a", charges=(Charge("x", 1, Decimal(2)),))],
        ),
        turn("2026-04-01T00:00:00+00:00", attributes={"plan": ["a", 0]}),
        turn("2026-04-01T00:00:00+00:00", attributes={"plan": ""}, user="ann"),
        turn("2026-04-01T00:00:00+00:00", attributes={"plan": 0}, mode="replay"),
    ]
    add(ledger, *turns[:9])
    add(ledger, *turns)
    spent = defaultdict(Decimal)
    for one in turns:
        for per in ("conversation", "hour", "day", "month"):
            for by in (None, "user", "plan"):
                spent[account(per, by, one)] += one.totals.known_cost

    assert {one: ledger.balance(one) for one in spent} == spent
    assert account("month", "plan", turns[-4]) == Account("month", "plan", "true", "2026-03")


def test_pruning_keeps_the_balances_of_the_last_month(ledger):
    old, pruned, kept = turn("2025-11-10"), turn("2026-03-02"), turn("2026-03-30")
    add(ledger, old, pruned, kept)
    assert ledger.prune(before_ns=at("2026-03-29")) == 2

    assert [ledger.balance(account("month", None, one)) for one in (old, kept)] == [0, Decimal("0.0006")]


def test_a_missing_ledger_has_spent_nothing_and_a_damaged_one_says_so(tmp_path):
    ledger, today = Ledger(tmp_path / "ledger.db"), replace(account("day", "user", turn()), key="ann")
    assert (ledger.balance(today), ledger.path.exists()) == (0, False)

    ledger.path.write_text("not a database" * 100)
    with pytest.raises(HarnessError, match="damaged"):
        ledger.balance(today)

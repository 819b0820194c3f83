from starlette.testclient import TestClient

from harness.ledger import Query
from harness.web.app import create_app
from tests.ledger.made import PROD, add, turn


def test_turns_that_start_together_have_their_own_numbers_and_neighbours(ledger):
    times = ("12:00", "12:05", "12:05", "12:05", "12:09")
    turns = [turn(f"2026-03-10 {time}", conversation=name) for time, name in zip(times, "aabaa", strict=True)]
    add(ledger, *turns)
    rows = ledger.list_turns(Query(), descending=False)

    numbers = ledger.numbers(Query(run_id=PROD.id), [turns[4], turns[2]])
    assert (numbers[turns[2].span_id], numbers[turns[4].span_id], ledger.stored_turns()) == (3, 5, 5)
    around = [
        [
            one and one[1]
            for one in ledger.neighbours(Query().having("conversation", "a"), row.start_ns, row.seq)
        ]
        for row in (rows[0], rows[1], rows[4])
    ]
    assert around == [
        [None, turns[1].span_id],
        [turns[0].span_id, turns[3].span_id],
        [turns[3].span_id, None],
    ]


def test_every_view_of_the_page_answers(ledger, monkeypatch):
    monkeypatch.setattr("harness.web.runs._MOST_CHARTED", 1)
    add(ledger, turn("2026-03-01 12:00"), last := turn("2026-03-10 12:00", attributes={"plan": "pro"}))
    period, client = "since=2026-03-05&until=2026-03-12", TestClient(create_app(ledger))

    for path in (
        f"/spend?{period}&by=plan",
        f"/turns?{period}",
        f"/cache?{period}",
        f"/runs/last/turns/{last.span_id}",
    ):
        assert 'title="$0.0003"' in client.get(path).text, path
    for path in ("/spend?since=all&by=source", "/runs/last", "/conversation?id=c"):
        assert 'title="$0.0006"' in client.get(path).text, path

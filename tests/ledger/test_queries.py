"""The database's sums and lists, against the same worked out from the records."""

import random
import re
import time
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from harness.errors import HarnessError
from harness.ledger import Query, ScoreTest, bounds_of, conditions, schema, store
from harness.records import CacheMiss, Score, Totals, Usage
from harness.reports.figures import Figures, tool_use
from harness.reports.overview import overview
from harness.reports.sources import cost_by_source, input_by_source
from tests.conftest import ROOT
from tests.ledger.made import PROD, RATES, add, at, call, tool, turn


def traffic(count=150):
    """It crosses a month's end, and the day on which Europe's clocks change."""
    rng, odd = random.Random(1), replace(RATES, input=Decimal("0.083333333333"))

    def calls():
        return [
            call(
                usage=Usage(
                    rng.randrange(100, 900), 30, rng.choice([0, 50]), reasoning_tokens=rng.choice([0, 9])
                ),
                model=rng.choice(["big", "small"]),
                rates=rng.choice([RATES, RATES, odd, None]),
                cache_miss=rng.choice([None, None, CacheMiss("expired", 40, Decimal("0.0001"))]),
                resent_sources={"system": 60},
            )
            for _ in range(rng.randint(1, 2))
        ]

    for _ in range(count):
        when = at("2026-03-28") + rng.choice([0, 23, 26, 47, 95]) * 3600 * 10**9 + rng.randrange(7200 * 10**9)
        inner = [turn(when, *calls(), agent="researcher", version="r1")] * (rng.random() < 0.4)
        yield turn(
            when,
            *calls(),
            tools=[tool("look", *inner, status=rng.choice(["success", "error"]))],
            user=rng.choice(["ann", "bo", None]),
            conversation=f"c{rng.randrange(30)}",
            version=rng.choice(["v1", "v2"]),
            attributes=rng.choice([{}, {"plan": "pro"}, {"plan": "free"}]),
        )


def expected(turns, query, by):
    calls, members = defaultdict(list), defaultdict(set)
    for top in (one for one in turns if query.since_ns <= one.start_ns < query.until_ns):
        started = datetime.fromtimestamp(top.start_ns // 10**9)
        for inner in top.walk():
            for one in inner.cycles[0].model_calls:
                values = {
                    **{"agent": inner.agent, "version": inner.version, "model": one.model, "label": "prod"},
                    **{"user": top.user or "", "plan": top.attributes.get("plan", "")},
                    **{"hour": f"{started:%Y-%m-%d %H}:00", "day": f"{started:%Y-%m-%d}"},
                    "week": f"{started - timedelta(started.weekday()):%Y-%m-%d}",
                    "month": f"{started:%Y-%m}",
                    "reason": one.cache_miss.reason if one.cache_miss else "",
                }
                if all(values[key] in wanted for key, wanted in query.where.items()):
                    calls[key := tuple(values[key] for key in by)].append(one)
                    members[key].add(top.span_id)
    return {key: (len(members[key]), Totals.of(calls[key])) for key in calls}


def found(ledger, query, by):
    return {tuple(one.key.values()): (one.turns, one.totals) for one in ledger.spend(query, by)}


@pytest.fixture
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("zone", ["CET-1CEST,M3.5.0,M10.5.0/3", "IST-5:30", "NPT-5:45"], indirect=True)
def test_spend_equals_the_records_exactly(ledger, zone):
    add(ledger, *(turns := list(traffic()))[:70])
    add(ledger, *turns[60:])
    cut = Query(since_ns=at("2026-03-28 00:47"), until_ns=at("2026-04-01 00:11"))
    for query in (Query(), cut.having("agent", "researcher"), cut.having("plan", "pro", "")):
        for keys in (
            "",
            "hour",
            "day agent",
            "week",
            "month model",
            "agent model",
            "version reason",
            "user plan",
        ):
            assert found(ledger, query, keys.split()) == expected(turns, query, keys.split()), keys
    for group in ledger.spend(Query(), ["day"]):
        since_ns, until_ns = bounds_of("day", group.key["day"])
        assert ledger.count_turns(Query(since_ns=since_ns, until_ns=until_ns)) == group.turns


def test_sources_add_up_to_the_total_and_the_figures_need_no_records(ledger):
    add(ledger, *(turns := sorted(traffic(), key=lambda one: one.start_ns)))
    calls, whole = [one for top in turns for one in top.calls()], Query(run_id=PROD.id)

    assert found(ledger, Query(), ["source", "agent"]) == found(ledger, whole, ["source", "agent"])
    sources = overview(ledger, ledger.find("last"), whole, latest=0).sources
    assert sum(cost for _, cost in sources.values()) == Totals.of(calls).known_cost
    assert {name: tokens for name, (tokens, _) in sources.items() if tokens} == input_by_source(calls)
    assert {name: cost for name, (_, cost) in sources.items()} == pytest.approx(
        cost_by_source(calls), abs=Decimal("1e-6")
    )
    figures, activity = vars(Figures.of(turns)), vars(ledger.activity(whole))
    assert activity.pop("resent_cost_usd") == pytest.approx(
        figures.pop("resent_cost_usd"), abs=Decimal("1e-6")
    )
    assert activity == figures
    assert activity["modes"] == {"live": 150}
    assert ledger.tools(whole)["look"].statuses == tool_use(turns)["look"].statuses


@pytest.mark.parametrize("pruned", [False, True])
def test_cohorts_give_what_the_turns_give(ledger, monkeypatch, pruned):
    """`tenant` has few values in the first batches, and many later."""
    rng, other = random.Random(2), replace(PROD, id="bbbb000000000002")
    turns = [
        replace(
            one,
            stop_reason=rng.choice(["end_turn", "max_tokens"]),
            start_ns=one.start_ns // (5 * 3600 * 10**9) * 5 * 3600 * 10**9 + number,
            attributes={
                **one.attributes,
                "tenant": number // 20,
                "team": ["a", rng.choice("bc")],
                "model": "x",
            },
        )
        for number, one in enumerate(traffic(400))
    ]
    for start in range(0, 400, 50):
        add(ledger, *turns[start : start + 50], run=other if start % 100 else PROD)
    if pruned:
        assert ledger.prune(before_ns=at("2026-03-29"))
        add(ledger, turn("2026-03-28 01:00", attributes={"plan": "pro"}))
    of_run = Query(run_id=PROD.id)
    queries = [
        *(of_run, replace(of_run, complete=False), replace(of_run, failed=True, since_ns=turns[9].start_ns)),
        *(of_run.having(*pair) for pair in (("team", "b"), ("plan", ""), ("tenant", "1"), ("model", "x"))),
        *(of_run.having(*pair) for pair in (("agent", "researcher"), ("source", "reasoning"))),
        Query(whole_turns=True).having("plan", "pro").having("reason", "expired"),
    ]

    def answers(query):
        groups = [found(ledger, query, keys.split()) for keys in ("", "day plan", "run agent", "source team")]
        tools = {name: use.statuses for name, use in ledger.tools(query).items()}
        return groups, tools, ledger.activity(query), ledger.count_turns(query)

    with ledger.engine.reading() as db:
        assert 0 < db.run("SELECT count(*) FROM cohorts")[0][0] < ledger.count_turns(Query())
    from_cohorts = list(map(answers, queries))
    monkeypatch.setattr(conditions, "_cut", lambda query, *_: [(query, schema.BY_TURN)])
    assert from_cohorts == list(map(answers, queries))
    assert all(count for *_, count in from_cohorts)


def test_pruning_keeps_the_totals_and_a_pruned_turn_is_not_counted_again(ledger):
    add(ledger, *(turns := list(traffic())))
    removed = ledger.prune(before_ns=at("2026-03-30"))

    assert 0 < removed == 150 - ledger.count_turns(Query())
    assert add(ledger, *turns) == 0
    by = ["day", "label", "agent", "model"]
    assert found(ledger, Query(), by) == expected(turns, Query(), by)
    assert (ledger.pruned_turns(Query(), by), ledger.pruned_turns(Query(), ["user"])) == (0, removed)
    assert ledger.pruned_turns(Query(since_ns=at("2026-03-30")), ["user"]) == 0
    assert add(ledger, turn("2026-03-01")) == 1  # as old, but never seen


def test_turns_stream_in_time_order_and_a_sample_has_whole_conversations(ledger, monkeypatch):
    monkeypatch.setattr(store, "_READ_STEP", 2)
    turns = sorted([*traffic(40), *(turn("2026-03-01") for _ in range(45))], key=lambda one: one.start_ns)
    add(ledger, *turns)

    assert [one for _, one in ledger.stream(Query())] == turns
    assert ledger.turns(PROD.id, offset=3, limit=50) == turns[3:53]
    sample = [one for _, one in ledger.sample(Query(), 20)]
    assert 15 < len(sample) <= 20
    assert sample == [one for one in turns if one.conversation in {one.conversation for one in sample}]
    assert len(list(ledger.sample(Query().having("conversation", "c"), 20))) == 20


def test_a_score_finds_its_turn_before_or_after_and_the_later_one_counts(ledger):
    first, second, third = (turn(f"2026-03-1{day}") for day in range(3))
    third = replace(third, scores={"check": True})

    def score(turn_id, name, value, time_ns):
        ledger.add_scores([Score(turn_id=turn_id, name=name, value=value, time_ns=time_ns)])

    score(first.trace_id, "rating", 2.5, 5)
    add(ledger, first, second, third)
    score(second.span_id, "helpful", True, 1)
    score(second.trace_id, "helpful", False, 3)
    score(second.span_id, "helpful", True, 2)

    assert repr([one.scores for one in ledger.turns(PROD.id)]) == repr(
        [{"rating": 2.5}, {"helpful": False}, {"check": True}]
    )
    for test, wanted in (
        ("rating<3", [first]),
        ("rating>=3", []),
        ("helpful=false", [second]),
        ("check", [third]),
    ):
        rows = ledger.list_turns(Query(scores=[ScoreTest.parse(test)]))
        assert [row.span_id for row in rows] == [one.span_id for one in wanted]
    assert ledger.scores(Query(), ["agent"])["desk",]["rating"].mean == 2.5
    with pytest.raises(HarnessError, match="helpful=false"):
        ScoreTest.parse("rating<<3")


def test_names_stay_text(ledger):
    name = "x'); DROP TABLE turns; -- ? $1 %s {where} \x00 \ud800 " + "長" * 3000
    add(ledger, turn(user=name, conversation=name, attributes={name: name, "n": [1, True]}), turn())

    for key, value in (("user", name), (name, name), ("n", "1"), ("n", "True")):
        assert ledger.count_turns(Query().having(key, value)) == 1
    assert [one.turns for one in ledger.spend(Query(), [name, "user"])] == [1, 1]
    assert ledger.page_of_runs(0, 5, search="%")[1] == 0


def test_the_documented_queries_run(ledger):
    add(ledger, *traffic(30))
    queries = re.findall(r"```sql\n(.*?);\n```", (ROOT / "docs" / "ledger.md").read_text(), re.DOTALL)
    with ledger.engine.reading() as db:
        results = [db.run(query) for query in queries]

    assert len(results) == 3
    assert all(results)
    assert float(sum(row[-1] for row in results[0])) == pytest.approx(
        float(ledger.total(Query()).totals.known_cost)
    )

"""The ledger's front door: stores, finds, adds up, rewrites, prunes and merges turns."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from typing import TypeVar

import msgspec

from harness._settings import LedgerLocation
from harness._text import one_line
from harness.errors import HarnessError
from harness.ledger import arrivals, maintenance, runs, schema, sums, writes
from harness.ledger.arrivals import Arrival, LinePart
from harness.ledger.conditions import stretches
from harness.ledger.database import Database, Engine, batches
from harness.ledger.entry import TurnEntry, entry_of
from harness.ledger.listing import (
    Listing,
    StoredTurn,
    TurnRow,
    TurnSort,
    scored_turns,
    seqs_in_traces,
    stored_turns,
)
from harness.ledger.postgres import PostgresDatabase
from harness.ledger.query import END_OF_TIME, Account, Query
from harness.ledger.runs import RunSort, RunSummary
from harness.ledger.schema import FORMAT_VERSION, Cells, cell
from harness.ledger.sqlite import SqliteFile
from harness.ledger.sums import Activity, Group, ScoreSum, Spending, ToolSum
from harness.records import ModelCall, Run, Score, Totals, Turn
from harness.signals.measurements import measure_score
from harness.signals.tally import Tally

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int], None]  # takes the number of turns that an upgrade has left
OnBad = Callable[[Exception], None]  # takes why a turn or score cannot be stored; the rest is, if it returns

_UNSTORABLE = (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.MsgspecError)
_READ_STEP = 500
_UPGRADE_STEP = 200  # with each write, so that a service upgrades its ledger without falling behind


def _refuse(error: Exception) -> None:
    raise HarnessError(f"The ledger cannot hold a turn or score ({one_line(error)}). Nothing was added.")


class Ledger:
    """A SQLite file or a PostgreSQL database. Threads and forked workers can share one.

    Args:
        path: Where it is. Printing this never shows a password.
        progress: Called during an upgrade with the number of turns left.
        read_only: Reading never changes the file, not even to upgrade it.
    """

    def __init__(
        self, path: LedgerLocation, *, progress: Progress = lambda left: None, read_only: bool = False
    ) -> None:
        self.path, self._progress = path, progress
        self.engine: Engine = (
            SqliteFile(path, read_only=read_only) if isinstance(path, Path) else PostgresDatabase(path)
        )

    @contextmanager
    def reading(self, *, urgent: bool = False) -> Iterator[Database]:
        """One consistent view. A ledger of an earlier format is upgraded first.

        An `urgent` reader is inside an application. It needs no cohorts, token types or repeated calls, so it
        does not wait for the turns of format 2 to be converted.
        """
        with self.engine.reading() as db:
            if db.format == FORMAT_VERSION and _is_ready(db, urgent):
                yield db
                return
        with self._upgraded(urgent).reading() as db:
            yield db

    @contextmanager
    def writing(self, engine: Engine | None = None) -> Iterator[Database]:
        """One transaction, as the only writer. It creates the ledger, or begins its upgrade."""
        with (engine or self.engine).writing() as db:
            if not db.format:
                db.create_tables()
            elif db.format < FORMAT_VERSION:
                maintenance.begin_upgrade(db)
            yield db
            db.save_state()

    def _upgraded(self, urgent: bool) -> Engine:
        engine = self.engine.upgradable()
        while True:
            try:
                with self.writing(engine) as db:
                    left = 0 if _is_ready(db, urgent) else maintenance.upgrade_some(db, 2000)
            except HarnessError as error:
                advice = "It has an earlier format. To upgrade it, run `harness runs` as its owner."
                raise type(error)(f"{error} {advice}") from None
            self._progress(left)
            if not left:
                return engine
            time.sleep(0.04)  # lets a waiting writer in

    # Writing

    def add(self, turns: Iterable[tuple[Run, Turn]], *, max_bytes: int | None = None) -> int:
        """Stores the turns that are new, all or none, and returns their number."""
        return len(self.write(turns, max_bytes=max_bytes, keep_to_cap=max_bytes is not None))

    def add_scores(self, new: Iterable[Score]) -> None:
        """Stores scores, also before their turns. A later one with the same name replaces the earlier."""
        self.write(new_scores=new)

    def write(
        self,
        turns: Iterable[tuple[Run, Turn]] = (),
        *,
        new_scores: Iterable[Score] = (),
        counted: Tally | None = None,
        max_bytes: int | None = None,
        keep_to_cap: bool = False,
        from_spans: bool = False,
        on_bad: OnBad = _refuse,
    ) -> list[tuple[Run, Turn]]:
        """Stores all this in one transaction, and returns the turns that were new.

        Args:
            counted: What a live process has measured, these turns included. They are then taken on trust.
            max_bytes: The ledger's size cap from now on.
            keep_to_cap: Whether old turns make room, in a ledger that has a cap.
            from_spans: The turns were put together from spans, so their log lines may replace them.
        """
        typed = counted is not None
        entries = _each(lambda pair: entry_of(*pair, from_spans=from_spans, typed=typed), turns, on_bad)
        batch = writes.TurnBatch(entries, counted)
        score_rows = list(_each(writes.score_row, new_scores, on_bad))
        with self.writing() as db:
            db.state.max_bytes = max_bytes or db.state.max_bytes
            return _finish(db, writes.add_turns(db, batch), score_rows, keep_to_cap=keep_to_cap)

    def receive(
        self, lines: Iterable[Arrival], *, cursors: Mapping[str, str] | None = None, on_bad: OnBad = _refuse
    ) -> list[tuple[Run, Turn]]:
        """Stores numbered records and the reader's cursors in one transaction, and returns the new turns.

        Each number that a writer has passed makes totals a lower bound until its record is stored. A turn
        replaces what was stored of it from spans.
        """
        entries, score_rows, checked = [], [], []
        for line in lines:
            try:
                if isinstance(line.record, Turn):
                    entries.append(entry_of(line.run, line.record, typed=True))
                elif line.record:
                    score_rows.append(writes.score_row(line.record))
            except _UNSTORABLE as error:
                on_bad(error)
                line = replace(line, record=None)
            checked.append(line)
        batch = writes.TurnBatch(entries)
        with self.writing() as db:
            new = arrivals.check_in(db, checked)
            scores = [(one.run.label, one.record) for one in new if isinstance(one.record, Score)]
            (tally := Tally()).add(measure_score(*score) for score in scores)
            writes.add_to_counters(db, tally)
            added = writes.add_turns(db, batch, arrivals.remove_copies_from_spans(db, entries))
            db.replace(
                schema.CURSORS, [{"name": cell(name), "text": text} for name, text in (cursors or {}).items()]
            )
            return _finish(db, added, score_rows)

    def keep_parts(self, parts: Iterable[LinePart]) -> dict[tuple[str, int], list[str]]:
        """Keeps parts until `receive` gets their record. It returns the data of those that are now whole."""
        if not (parts := list(parts)):
            return {}
        with self.writing() as db:
            return arrivals.keep_parts(db, parts)

    def cursor(self, name: str) -> str | None:
        """The text that `receive` last stored under this name."""
        with self.reading() as db:
            return next(
                (text for (text,) in db.run("SELECT text FROM cursors WHERE name = ?", [cell(name)])), None
            )

    def rewrite(
        self, query: Query, change: Callable[[Turn], Turn], *, dry_run: bool = False
    ) -> Iterator[tuple[Turn, Turn]]:
        """Changes the query's turns and every sum but the metrics, and yields each turn before and after.

        It takes the lock briefly for each few hundred turns, so it can run beside writers and be killed.
        """
        for seqs in self._seqs(query):
            with self.reading() as db:
                stored = stored_turns(db, seqs)
            pairs = {one: (before := one.turn, change(before)) for one in stored}
            changed = {one: after for one, (before, after) in pairs.items() if after != before}
            new = {one.seq: _entry(one.run, after, one.from_spans) for one, after in changed.items()}
            if new and not dry_run:
                with self.writing() as db:
                    # Another process may have pruned or changed some of them meanwhile.
                    old = [one for one in stored_turns(db, list(new)) if one in pairs]
                    writes.replace_turns(db, old, {one.seq: new[one.seq] for one in old})
            yield from pairs.values()

    def prune(self, *, before_ns: int | None = None, max_bytes: int | None = None) -> int:
        """Removes the oldest turns, frees their space, and returns their number."""
        if max_bytes and not isinstance(self.path, Path):
            raise HarnessError("PostgreSQL's files do not shrink as turns go. Prune it with --older-than.")
        if not self.stored_turns():
            return 0
        removed = self._in_steps(maintenance.remove_oldest, before_ns) if before_ns else 0
        removed += self._in_steps(maintenance.shrink, max_bytes) if max_bytes else 0
        self.engine.compact()
        return removed

    def _in_steps(self, step: Callable[[Database, int], int], goal: int) -> int:
        """Repeats a step until it removes nothing. Each is a transaction, so agents can write in between."""
        removed = 0
        while True:
            with self.writing() as db:
                count = step(db, goal)
            if not count:
                return removed
            removed += count

    # Runs

    def runs(self) -> list[RunSummary]:
        """Every run, the newest first."""
        return self.page_of_runs(0, END_OF_TIME)[0]

    def page_of_runs(
        self,
        offset: int,
        limit: int,
        *,
        search: str = "",
        label: str | None = None,
        sort: RunSort = "started",
        descending: bool = True,
    ) -> tuple[list[RunSummary], int]:
        """Some of the matching runs, and how many match in all.

        Each word of `search` must be in a run's label, models or stop reasons, or start its id.
        """
        with self.reading() as db:
            return runs.page(db, search, label, sort, descending, min(offset, END_OF_TIME), limit)

    def find(self, name: str) -> RunSummary:
        """The run named by `last`, an id, a label (its latest run), or the start of an id."""
        with self.reading() as db:
            if found := runs.find(db, name):
                return found
            if db.state.turns:
                raise HarnessError(f"No run has the id or label {name!r}. `harness runs` lists them.")
        raise HarnessError(
            f"There are no runs in {self.path}. Make one with `harness demo`, or set HARNESS_HOME."
        )

    # Sums

    def spend(self, query: Query, by: Sequence[str] = (), limit: int | None = None) -> list[Group]:
        """The query's groups, the costliest first. `KEYS` lists the keys; any other is a tag's name."""
        with self.reading() as db:
            return Spending(db, query, by).groups(limit)

    def total(self, query: Query) -> Group:
        return next(iter(self.spend(query)), None) or Group(totals=Totals(lost_lines=self.lost_lines(query)))

    def pruned_turns(self, query: Query, by: Sequence[str] = ()) -> int:
        """At most how many pruned turns `spend` lacks for the same arguments."""
        with self.reading() as db:
            return Spending(db, query, by).pruned_turns()

    def lost_lines(self, query: Query) -> int:
        """At most how many of the query's turns are in log lines that have not arrived."""
        with self.reading() as db:
            return sums.lost_lines(db, query)

    def scores(self, query: Query, by: Sequence[str] = ()) -> dict[tuple[str, ...], dict[str, ScoreSum]]:
        """The scores of each group of `spend`, by the values of its key and then by name."""
        with self.reading() as db:
            return Spending(db, query, by).scores()

    def balance(self, account: Account) -> Decimal:
        """The known cost of the account's turns. The time that it takes does not grow with the ledger."""
        with self.reading(urgent=True) as db:
            return sums.balance(db, account)

    def count_turns(self, query: Query) -> int:
        with self.reading() as db:
            return sums.count_turns(db, query)

    def activity(self, query: Query) -> Activity:
        with self.reading() as db:
            return sums.activity(db, query)

    def tools(self, query: Query) -> dict[str, ToolSum]:
        with self.reading() as db:
            return sums.tools(db, query)

    def is_summed(self, query: Query, by: Sequence[str] = ()) -> bool:
        """Whether sums by half hour can answer most of the query, so that few turns need be read."""
        with self.reading() as db:
            return any(level is not schema.BY_TURN for _, level in stretches(query, db.state, by))

    # Whole turns

    def list_turns(
        self,
        query: Query,
        *,
        sort: TurnSort = "started",
        descending: bool = True,
        offset: int = 0,
        limit: int = 50,
    ) -> list[TurnRow]:
        with self.reading() as db:
            return Listing(db, query).rows(
                sort, descending, min(offset, END_OF_TIME), min(limit, END_OF_TIME)
            )

    def numbers(self, query: Query, turns: Iterable[Turn]) -> dict[str, int]:
        """Each turn's place among the query's turns, from 1, by span id."""
        with self.reading() as db:
            return Listing(db, query).numbers(turns)

    def neighbours(self, query: Query, start_ns: int, seq: int) -> list[tuple[str, str] | None]:
        """The run id and span id of the query's turns just before and just after a place."""
        with self.reading() as db:
            return Listing(db, query).neighbours(start_ns, seq)

    def find_turn(self, turn_id: str) -> tuple[Run, Turn] | None:
        """The turn with this span id, or the latest one with this trace id. The id's start will do."""
        if not (start := turn_id.strip().lower()):
            return None
        with self.reading(urgent=True) as db:
            rows = Listing(db, Query(turn_id=start)).rows("started", True, 0, 50)
        if len({row.trace_id if row.trace_id.startswith(start) else row.span_id for row in rows}) > 1:
            raise HarnessError(f"Several turns' ids start with {turn_id!r}. Give more of the id.")
        return next(self.read(row.seq for row in rows[:1]), None)

    def stream(
        self, query: Query, *, offset: int = 0, limit: int = END_OF_TIME
    ) -> Iterator[tuple[Run, Turn]]:
        """The turns in time order. Only a few hundred are in memory at once, and no connection is held."""
        return (found for seqs in self._seqs(query, offset, limit) for found in self.read(seqs))

    def _seqs(self, query: Query, offset: int = 0, limit: int = END_OF_TIME) -> Iterator[list[int]]:
        after = (0, 0)
        while limit > 0:
            with self.reading() as db:
                places = Listing(db, query).places(after, offset, min(limit, 20 * _READ_STEP))
            yield from batches((seq for _, seq in places), _READ_STEP)
            if len(places) < 20 * _READ_STEP:
                return
            after, offset, limit = places[-1], 0, limit - len(places)

    def calls(self, since_ns: int, until_ns: int) -> Iterator[tuple[Turn, ModelCall]]:
        """Streams the requests to providers that were under way in this time, each with its top turn."""
        with self.reading() as db:
            longest_ns = db.one("SELECT max(duration_ns) FROM turns") or 0
        for _, turn in self.stream(Query(since_ns=max(since_ns - longest_ns, 0), until_ns=until_ns)):
            calls = (call for call in turn.calls() if not call.replay)
            yield from (
                (turn, call) for call in calls if call.start_ns < until_ns and call.end_ns >= since_ns
            )

    def sample(self, query: Query, most: int) -> Iterator[tuple[Run, Turn]]:
        """Up to `most` turns in time order, as whole conversations spread evenly over the query."""
        with self.reading() as db:
            return self.read(Listing(db, query).sample(most))

    def in_traces(self, trace_ids: Iterable[str]) -> Iterator[tuple[Run, Turn]]:
        """The turns that have a step in one of these traces."""
        with self.reading() as db:
            return self.read(seqs_in_traces(db, trace_ids))

    def read(self, seqs: Iterable[int]) -> Iterator[tuple[Run, Turn]]:
        """The turns with these values of `TurnRow.seq`."""
        for some in batches(seqs, _READ_STEP):
            with self.reading(urgent=True) as db:
                found = scored_turns(db, some)
            yield from found

    def turns(
        self,
        run_id: str,
        *,
        since_ns: int = 0,
        conversation: str | None = None,
        offset: int = 0,
        limit: int = -1,
    ) -> list[Turn]:
        """A run's top-level turns, the oldest first. `conversation` may be the start of an id."""
        query = Query(run_id=run_id, since_ns=since_ns)
        if conversation is not None:
            query = query.having("conversation", self.conversation_id(conversation, run_id))
        return [turn for _, turn in self.stream(query, offset=offset, limit=limit % (END_OF_TIME + 1))]

    def conversation_id(self, start: str, run_id: str | None = None) -> str:
        """The whole id of the one conversation that starts this way, in a run or in any, or else `start`."""
        if len(start) < 8:  # only long ids are shortened for display: `order-1` is not `order-10`
            return start
        with self.reading() as db:
            found = Listing(db, Query(run_id=run_id)).conversations(cell(start))
        return found[0] if len(found) == 1 else start

    # The ledger itself

    def stored_turns(self) -> int:
        """How many turns it holds. It keeps this count, so it is quick at any size."""
        with self.reading() as db:
            return db.state.turns

    def began_ns(self) -> int | None:
        """When its first turn started, to within half an hour if that is pruned. None if it never had one."""
        with self.reading() as db:
            first: int | None = db.one(
                f"SELECT min(start_ns) FROM {'periods' if db.state.pruned_until_ns else 'turns'}"
            )
            return first

    def tag_names(self) -> list[str]:
        """The names of the first 200 tags that it has seen."""
        with self.reading() as db:
            return sorted(db.state.tags)

    def pruned_until_ns(self) -> int:
        """The time from which on no turn has been pruned."""
        with self.reading() as db:
            return max(
                db.state.pruned_until_ns, db.state.forgotten_until_ns if db.state.forgotten_turns else 0
            )

    def used_bytes(self) -> int:
        if isinstance(self.path, Path):
            return self.path.stat().st_size if self.path.exists() else 0
        with self.reading() as db:
            return db.used_bytes()


@dataclass
class Merged:
    """What `merge` did."""

    runs: dict[str, RunSummary] = field(default_factory=dict)  # the totals of the new turns, by run id
    known_turns: int = 0
    pruned_turns: int = 0  # that the other ledger no longer had


def merge(
    target: Ledger, other: Ledger, rewrite: Callable[[Run, Turn], tuple[Run, Turn]] = lambda *same: same
) -> Merged:
    """Adds one ledger's turns, scores and lost lines to another. It is safe to interrupt or repeat."""
    merged = Merged()
    for seqs in other._seqs(Query()):
        with other.reading() as db:
            stored, scores = stored_turns(db, seqs), writes.scores_of(db, seqs)
        new = _without_known_asides(target, {one: one.turn for one in stored})
        batch = writes.TurnBatch(_entry(*rewrite(one.run, turn), one.from_spans) for one, turn in new.items())
        with target.writing() as db:
            added = _finish(db, writes.add_turns(db, batch), scores)
        merged.known_turns += len(stored) - len(added)
        for one in runs.summaries_of(added):
            merged.runs[one.run.id] = merged.runs[one.run.id] + one if one.run.id in merged.runs else one
    with other.reading() as db:
        merged.pruned_turns = db.state.forgotten_turns + db.one("SELECT count(*) FROM pruned")
        waiting = db.select(schema.WAITING_SCORES.columns, "FROM waiting_scores")
        gaps = db.select(schema.GAPS.columns, "FROM gaps")
    if waiting or gaps:
        with target.writing() as db:
            writes.add_scores(db, waiting)
            arrivals.add_gaps(db, gaps)
    return merged


def _without_known_asides(target: Ledger, turns: dict[StoredTurn, Turn]) -> dict[StoredTurn, Turn]:
    """Leaves out the asides that the target has. One from spans has another id, but the same calls."""
    asides = {one: _call_ids(turn) for one, turn in turns.items() if turn.kind == "aside"}
    traces = {trace_id for ids in asides.values() for trace_id, _ in ids}
    known = {ids for _, turn in target.in_traces(traces) for ids in _call_ids(turn)}
    return {one: turn for one, turn in turns.items() if known.isdisjoint(asides.get(one, ()))}


def _call_ids(turn: Turn) -> set[tuple[str, str]]:
    return {(call.trace_id, call.span_id) for call in (*turn.calls(), *turn.tools())}


def _is_ready(db: Database, urgent: bool) -> bool:
    return not db.state.upgrading or (urgent and db.state.last_old_seq > 0)


def _finish(
    db: Database, added: list[TurnEntry], scores: Sequence[Cells], *, keep_to_cap: bool = False
) -> list[tuple[Run, Turn]]:
    """Ends a write: stores its scores, then goes on with an upgrade or sees to the cap."""
    writes.add_scores(db, scores)
    if db.state.upgrading:
        maintenance.upgrade_some(db, _UPGRADE_STEP)
    elif db.is_sqlite and added:
        if keep_to_cap:
            maintenance.keep_to_cap(db, len(added))
        elif (used := db.used_bytes()) > db.state.default_max_bytes:
            db.state.make_room(used)
    return [(entry.run, entry.turn) for entry in added]


def _entry(run: Run, turn: Turn, from_spans: bool) -> TurnEntry:
    return next(_each(lambda one: entry_of(run, one, from_spans=from_spans), [turn], _refuse))


def _each(convert: Callable[[T], R], items: Iterable[T], on_bad: OnBad) -> Iterator[R]:
    for item in items:
        try:
            yield convert(item)
        except _UNSTORABLE as error:
            on_bad(error)

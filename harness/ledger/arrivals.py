"""Takes in numbered log lines, and knows which of them are missing.

Each writer has a row in `gaps` for each run of numbers that have not arrived. Its last gap has no end: those
lines may never be written, so they are not lost, and the gap's `until_ns` is 0.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness._text import printable
from harness.ledger import writes
from harness.ledger.database import Database, among
from harness.ledger.entry import TurnEntry, steps_of
from harness.ledger.listing import seqs_in_traces, stored_turns
from harness.ledger.query import END_OF_TIME
from harness.ledger.schema import GAPS, HOUR_NS, LINE_PARTS, Cells, cell
from harness.records import Run, Score, Turn

_LONGEST_TURN_NS = HOUR_NS  # a line is written as its turn ends, and the turn belongs to its start


@dataclass(frozen=True)
class Arrival:
    """One of a writer's numbered records. Without a `record`, it is known to exist but is not whole."""

    writer: str
    number: int  # from 1
    time_ns: int  # when it was written
    previous_ns: int  # when the writer wrote the record before it
    run: Run
    record: Turn | Score | None


class LinePart(NamedTuple):
    """One of the lines of a record that took several."""

    writer: str
    number: int
    part: int  # from 1
    parts: int
    data: str


class _Gaps:
    """Some writers' gaps, in order."""

    def __init__(self, db: Database, writers: Collection[str]) -> None:
        self.of: dict[str, list[Cells]] = defaultdict(list)
        for gap in sorted(db.select_among(GAPS.columns, "FROM gaps WHERE writer", writers), key=_first_line):
            self.of[gap["writer"]].append(gap)
        unopened = {
            "first_line": 1,
            "last_line": END_OF_TIME,
            "since_ns": 0,
            "until_ns": 0,
            "run_id": "",
            "label": "",
        }
        self.of |= {writer: [unopened | {"writer": writer}] for writer in writers if writer not in self.of}

    def place(self, writer: str, number: int) -> int | None:
        """The index of the gap that this line is in, or None if it has arrived."""
        index = bisect_right(self.of[writer], number, key=_first_line) - 1
        return index if index >= 0 and number <= self.of[writer][index]["last_line"] else None

    def split(self, arrival: Arrival) -> bool:
        """Takes a line out of its gap, and returns whether it was in one. A line that is not whole stays."""
        writer, number, whole = cell(arrival.writer), arrival.number, arrival.record is not None
        if (index := self.place(writer, number)) is None:
            return False
        gap = self.of[writer][index]
        before: Cells = gap | {
            "last_line": number - whole,
            "until_ns": ((whole and arrival.previous_ns) or arrival.time_ns)
            + 10**6,  # lines keep milliseconds
            **{"run_id": cell(arrival.run.id), "label": cell(arrival.run.label)},
        }
        after: Cells = gap | {
            "first_line": number + 1,
            "since_ns": max(arrival.time_ns - _LONGEST_TURN_NS, 0),
        }
        self.of[writer][index : index + 1] = [
            one for one in (before, after) if one["first_line"] <= one["last_line"]
        ]
        return True


def _first_line(gap: Cells) -> int:
    return int(gap["first_line"])


def check_in(db: Database, arrivals: Sequence[Arrival]) -> list[Arrival]:
    """Notes that these lines exist or have arrived, and returns those that had not arrived before."""
    gaps = _Gaps(db, writers := {cell(arrival.writer) for arrival in arrivals})
    new = [arrival for arrival in arrivals if gaps.split(arrival)]
    db.delete_among(GAPS, "writer", writers)
    db.insert(GAPS, [gap for some in gaps.of.values() for gap in some])
    waiting = db.select_among(["writer", "line"], "FROM line_parts WHERE writer", writers)
    for writer, line in {(row["writer"], row["line"]) for row in waiting}:
        if gaps.place(writer, line) is None:
            db.run("DELETE FROM line_parts WHERE writer = ? AND line = ?", [writer, line])
    return new


def add_gaps(db: Database, gaps: Sequence[Cells]) -> None:
    """Adds another ledger's gaps. A line stays missing only if both ledgers lack it."""
    ours = _Gaps(db, writers := {gap["writer"] for gap in gaps})
    both = [
        (theirs if theirs["until_ns"] else own)
        | {
            "first_line": max(own["first_line"], theirs["first_line"]),
            "last_line": min(own["last_line"], theirs["last_line"]),
        }
        for theirs in gaps
        for own in ours.of[theirs["writer"]]
    ]
    db.delete_among(GAPS, "writer", writers)
    db.insert(GAPS, [gap for gap in both if gap["first_line"] <= gap["last_line"]])


def keep_parts(db: Database, parts: Sequence[LinePart]) -> dict[tuple[str, int], list[str]]:
    """Stores the parts of records that have not arrived, and returns the data of those that are whole."""
    gaps = _Gaps(db, {cell(part.writer) for part in parts})
    parts = [part for part in parts if gaps.place(cell(part.writer), part.number) is not None]
    rows = (
        {"writer": cell(writer), "line": number, "part": part, "parts": count, "text": printable(data)}
        for writer, number, part, count, data in parts
    )
    db.insert(LINE_PARTS, rows, "ON CONFLICT DO NOTHING")
    whole = {}
    for writer, number, count in {(part.writer, part.number, part.parts) for part in parts}:
        kept, values = (
            "FROM line_parts WHERE writer = ? AND line = ? AND parts = ?",
            [cell(writer), number, count],
        )
        if db.one(f"SELECT count(*) {kept}", values) == count:
            whole[writer, number] = [text for (text,) in db.run(f"SELECT text {kept} ORDER BY part", values)]
    return whole


def remove_copies_from_spans(db: Database, entries: Iterable[TurnEntry]) -> set[str]:
    """Removes what was stored of these turns from their spans, and returns the span ids of its steps.

    Spans can be partial, and have no shapes. The scores of a removed turn wait for the turn that replaces it.
    """
    if not db.state.has_turns_from_spans:
        return set()
    turns = [entry.turn for entry in entries]
    marks = {mark: turn for turn in turns for mark in _marks(turn)}
    stored = stored_turns(db, seqs_in_traces(db, {trace_id for trace_id, _ in marks}))
    copies = {
        one: turn
        for one in stored
        if one.from_spans
        for mark in _marks(one.turn)
        if (turn := marks.get(mark))
    }
    if not copies:
        return set()
    scores = [
        row | {"turn_id": turn.span_id}
        for one, turn in copies.items()
        for row in writes.scores_of(db, [one.seq])
    ]
    writes.replace_turns(db, list(copies), {})
    db.run(f"DELETE FROM scores WHERE seq {among([one.seq for one in copies])}")
    writes.add_scores(db, scores)
    counted = {mark for one in copies for mark in _marks(one.turn)}
    return {span_id for turn in copies.values() for span_id in _counted_steps(turn, counted)}


def _marks(turn: Turn) -> set[tuple[str, str]]:
    """What shows that two turns are one: with its trace, each step's span id and each call's request id."""
    requests = {(call.trace_id, call.request_id) for call in turn.calls() if call.request_id}
    return requests | {(step.trace_id, step.span_id) for step in steps_of(turn.walk())}


def _counted_steps(turn: Turn, counted: set[tuple[str, str]]) -> set[str]:
    requests = {call.span_id for call in turn.calls() if (call.trace_id, call.request_id) in counted}
    return requests | {
        step.span_id for step in steps_of(turn.walk()) if (step.trace_id, step.span_id) in counted
    }

"""Adds to the ledger whatever some logs, traces or other ledgers hold that it does not have yet."""

import pickle
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import NamedTuple

from harness import lines
from harness._json import to_json
from harness.cost.price_file import PriceSource
from harness.cost.prices import Prices
from harness.cost.repricing import repriced, rewritten
from harness.errors import HarnessError
from harness.ledger import END_OF_TIME, Arrival, Ledger, LinePart, merge
from harness.records import ModelCall, Run, Score, Totals, Turn, Usage
from harness.traces.documents import Document, LogReader
from harness.traces.formats import SPAN_MARKS, read_span
from harness.traces.sources import LogSource
from harness.traces.spans import InputSpan
from harness.traces.tree import Node, node_of, skipped_usages, stored_nodes
from harness.traces.turns import new_turns

MAX_SPANS_IN_A_TRACE = 200_000
QUIET_SECONDS = 120  # while following, a trace counts as whole once no span of it has come for this long

_LONGEST_WAIT_SECONDS = 3600  # for a trace that never goes quiet
_BATCH_RECORDS, _BATCH_BYTES, _BATCH_SPANS = 500, 16 * 2**20, 5000


class AddedToRun(NamedTuple):
    run: Run
    turns: int
    totals: Totals


@dataclass
class Imported:
    """What an import has done so far."""

    runs: dict[str, AddedToRun] = field(default_factory=dict)  # by id
    turns: int = 0
    scores: int = 0
    found_any: bool = False  # whether the input had anything from an agent, new or not
    known_turns: int = 0
    known_spans: int = 0
    partial_turns: int = 0  # stored, though some of their spans are missing
    empty_turns: int = 0  # not stored, because the spans of all their calls are missing
    pruned_turns: int = 0  # not stored again, since the ledger has counted them
    foreign_spans: int = 0  # model spans that neither Strands nor a harness wrote
    foreign_usage: Usage = Usage()
    unpriced: set[str] = field(default_factory=set)  # a message for each model

    def add(self, run: Run, turns: int, totals: Totals) -> None:
        before = self.runs.get(run.id) or AddedToRun(run, 0, Totals())
        self.runs[run.id] = AddedToRun(before.run, before.turns + turns, before.totals + totals)
        self.turns += turns


class Importer:
    """Stores in batches, so memory stays flat. Each turn is stored once, so it is safe to stop or repeat.

    Args:
        label: Goes on each new run of lines or of a ledger, and gathers the turns of spans in one run.
        prices: Fills in the costs that are unknown.
        progress: Called often.
    """

    def __init__(
        self,
        ledger: Ledger,
        *,
        label: str | None = None,
        prices: PriceSource | None = None,
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.result = Imported()
        self.reader = LogReader((lines.MARK, *SPAN_MARKS), progress)
        self._ledger, self._label, self._progress = ledger, label, progress
        self._prices, self._has_own_prices = Prices(prices), prices is not None
        self._arrivals: list[Arrival] = []
        self._parts: defaultdict[tuple[str, int], dict[int, lines.LedgerLine]] = defaultdict(dict)
        self._held_lines = self._held_bytes = 0
        self._spans = _WaitingSpans()
        self._run_for_spans: Run | None = None

    def read(self, source: LogSource) -> None:
        """Takes what is new in the source. Call `save` after it."""
        for text in source.read():
            for document in self.reader.documents(text):
                try:
                    self._take(document, source)
                except (lines.DamagedLine, ValueError, RecursionError) as error:
                    self.reader.count_damage(error)
                if self._held_lines >= _BATCH_RECORDS or self._held_bytes >= _BATCH_BYTES:
                    self._save_lines()

    def save(self, *, only_quiet_traces: bool = False) -> None:
        """Stores what has been read. Lines go first, since they say more than the spans of the same turn."""
        self._save_lines()
        for traces in self._spans.take(only_quiet=only_quiet_traces):
            self._save_traces(traces)
            self._progress()

    def resume(self, source: LogSource) -> None:
        """Lets the source go on where `catch_up` left it, in this process or an earlier one."""
        if cursor := self._ledger.cursor(source.name):
            source.since_ns = int(cursor)

    def catch_up(self, sources: Sequence[LogSource]) -> None:
        """Reads and stores what is new, and then how far that is. A restart reads waiting spans again."""
        characters = self.reader.characters
        for source in sources:
            self.read(source)
        self.save(only_quiet_traces=True)
        if self.reader.characters > characters:
            waiting_since_ns = self._spans.read_since_ns()
            cursors = {source.name: str(min(source.since_ns, waiting_since_ns)) for source in sources}
            self._ledger.receive([], cursors=cursors)

    def merge(self, other: Ledger) -> int:
        """Adds another ledger's turns and scores, and returns how many turns that one had pruned."""
        merged = merge(self._ledger, other, lambda run, turn: (self._labelled(run), self._filled_in(turn)))
        for added in merged.runs.values():
            self.result.add(added.run, added.turns, added.totals)
        self.result.known_turns += merged.known_turns
        self.result.found_any = True
        return merged.pruned_turns

    def _take(self, document: Document, source: LogSource) -> None:
        if lines.MARK in document:
            line = lines.read_line(document)
            self.result.found_any = True
            self._held_lines += 1
            parts = self._parts[line.writer, line.number]
            parts[line.part] = line
            if len(parts) == line.parts:
                del self._parts[line.writer, line.number]
                self._arrive(line, [parts[part].data for part in sorted(parts)])
        elif span := read_span(document):
            self._spans.add(span, source.since_ns)
        else:
            self.reader.other_lines += 1

    def _arrive(self, line: lines.LedgerLine, data: Sequence[str] | None) -> None:
        """Adds a record to the batch. One that is damaged or not whole counts as lost until it comes."""
        time_ns = line.time_ms * 10**6
        run = Run(id=line.run, label=line.label, started_ns=time_ns)
        record: Turn | Score | None = None
        try:
            if data:
                run, found = lines.read_record(data)
                record = self._filled_in(found) if isinstance(found, Turn) else found
                self._held_bytes += len(to_json(record))
        except (lines.DamagedLine, ValueError, ArithmeticError) as error:
            self.reader.count_damage(error)
        self._arrivals.append(
            Arrival(line.writer, line.number, time_ns, line.previous_ms * 10**6, self._labelled(run), record)
        )

    def _save_lines(self) -> None:
        if self._parts:  # the ledger keeps them, since the rest may come with another import
            held = [line for parts in self._parts.values() for line in parts.values()]
            whole = self._ledger.keep_parts(
                [LinePart(line.writer, line.number, line.part, line.parts, line.data) for line in held]
            )
            for key, line in {(line.writer, line.number): line for line in held}.items():
                self._arrive(line, whole.get(key))
            self._parts.clear()
        if self._arrivals:
            damaged_before = self.reader.damaged_lines
            added = self._ledger.receive(self._arrivals, on_bad=self._cannot_store)
            turns = sum(isinstance(arrival.record, Turn) for arrival in self._arrivals)
            self.result.known_turns += max(
                0, turns - len(added) - (self.reader.damaged_lines - damaged_before)
            )
            self.result.scores += sum(isinstance(arrival.record, Score) for arrival in self._arrivals)
            self._count(added)
        self._arrivals, self._held_lines, self._held_bytes = [], 0, 0
        self._progress()

    def _save_traces(self, spans: dict[str, list[InputSpan]]) -> None:
        stored: defaultdict[str, list[Node]] = defaultdict(list)
        for run, turn in self._ledger.in_traces(spans):
            for node in stored_nodes(run, turn, spans):
                stored[node.span.trace_id].append(node)
        new = [entry for trace_id in spans for entry in self._turns_of(spans[trace_id], stored[trace_id])]
        if not new:
            return
        new.sort(key=lambda entry: entry[1].start_ns)
        if not self._run_for_spans:
            # The same input gives the same run on any machine, and imports under one label add up.
            first_ids = min(turn.trace_id + turn.span_id for _, turn in new)
            seed = f"label {self._label}" if self._label else first_ids
            run_id = blake2b(seed.encode(), digest_size=8).hexdigest()
            self._run_for_spans = Run(id=run_id, label=self._label, started_ns=0)
        runs: dict[str, Run] = {}
        turns = []
        for named_run, turn in new:
            run = named_run if named_run and not self._label else self._run_for_spans
            turns.append((runs.setdefault(run.id, replace(run, started_ns=turn.start_ns)), turn))
        damaged_before = self.reader.damaged_lines
        added = self._ledger.write(turns, from_spans=True, on_bad=self._cannot_store)
        self.result.pruned_turns += len(new) - len(added) - (self.reader.damaged_lines - damaged_before)
        self._count(added)

    def _turns_of(self, spans: list[InputSpan], stored: list[Node]) -> list[tuple[Run | None, Turn]]:
        """The new turns of one trace. An impossible span costs its whole trace, and nothing else."""
        result = self.result
        try:
            if len(spans) > MAX_SPANS_IN_A_TRACE:
                raise HarnessError(f"It has more than the limit of {MAX_SPANS_IN_A_TRACE:,} spans")
            trace = {span.span_id: node_of(span) for span in spans}
            is_an_agents = any(node.role not in (None, "request") for node in trace.values())
            known_spans = sum(node.span.span_id in trace for node in stored)
            trace |= {node.span.span_id: node for node in stored}
            found = new_turns(trace, self._prices.priced)
        except HarnessError as error:
            self.reader.count_damage(error, lines=len(spans), place=f"trace {spans[0].trace_id}")
            return []
        result.found_any |= is_an_agents or bool(stored)
        result.known_spans += known_spans
        result.partial_turns += found.partial
        result.empty_turns += found.empty
        for usage in skipped_usages(trace):
            result.foreign_spans += 1
            result.foreign_usage += usage
        return [(run, self._filled_in(turn)) for run, turn in found.turns]

    def _count(self, added: Iterable[tuple[Run, Turn]]) -> None:
        for run, turn in added:
            self.result.add(run, 1, turn.totals)

    def _cannot_store(self, error: Exception) -> None:
        self.reader.count_damage(error, place="a turn or score that the ledger cannot hold")

    def _labelled(self, run: Run) -> Run:
        return replace(run, label=self._label) if self._label else run

    def _filled_in(self, turn: Turn) -> Turn:
        """The turn with the user's prices in place of its unknown costs. A recorded cost stays."""
        if self._has_own_prices and any(map(_lacks_price, turn.calls())):
            priced = {call.span_id: call for call in repriced(turn, self._prices).calls()}
            turn = rewritten(turn, on_call=lambda call: priced[call.span_id] if _lacks_price(call) else call)
        for call in filter(_lacks_price, turn.calls()):
            unknown = f"The cost of {call.provider}:{call.billed_model} was recorded as unknown."
            self.result.unpriced.add(call.unpriced or f"{unknown} Give its price with --prices FILE.")
        return turn


def _lacks_price(call: ModelCall) -> bool:
    return call.usage is not None and call.cost_usd is None


class _WaitingSpans:
    """Sorts spans into their traces on disk, since those of one trace can lie anywhere in the input."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # a nameless file, which goes with the process
        self._db.execute(
            "CREATE TABLE spans (trace_id, span_id, start_ns, arrived, read_since_ns, span,"
            " UNIQUE (trace_id, span_id))"
        )

    def add(self, span: InputSpan, read_since_ns: int) -> None:
        row = span.trace_id, span.span_id, span.start_ns, time.monotonic(), read_since_ns, pickle.dumps(span)
        self._db.execute("INSERT OR IGNORE INTO spans VALUES (?, ?, ?, ?, ?, ?)", row)

    def read_since_ns(self) -> int:
        """From where the sources would have to be read to get all these spans again."""
        (earliest,) = self._db.execute("SELECT min(read_since_ns) FROM spans").fetchone()
        return END_OF_TIME if earliest is None else int(earliest)

    def take(self, *, only_quiet: bool) -> Iterator[dict[str, list[InputSpan]]]:
        """Batches of spans by trace id, the oldest trace first. A batch is removed once it has been used."""
        now = time.monotonic()
        ready = self._db.execute(
            "SELECT trace_id FROM spans GROUP BY 1 HAVING max(arrived) <= ? OR min(arrived) <= ?"
            " ORDER BY min(start_ns), 1",
            (now - QUIET_SECONDS * only_quiet, now - _LONGEST_WAIT_SECONDS),
        )
        while traces := self._next_batch(ready):
            yield traces
            self._db.executemany("DELETE FROM spans WHERE trace_id = ?", zip(traces))

    def _next_batch(self, trace_ids: Iterable[tuple[str]]) -> dict[str, list[InputSpan]]:
        traces, size = {}, 0
        query = f"SELECT span FROM spans WHERE trace_id = ? ORDER BY rowid LIMIT {MAX_SPANS_IN_A_TRACE + 1}"
        for (trace_id,) in trace_ids:
            traces[trace_id] = [pickle.loads(span) for (span,) in self._db.execute(query, [trace_id])]
            if (size := size + len(traces[trace_id])) >= _BATCH_SPANS:
                break
        return traces

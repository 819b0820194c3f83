"""A run as a file that can be committed, for a cost gate to compare against."""

from pathlib import Path

import msgspec

from harness._files import read_text
from harness.errors import HarnessError
from harness.records import Run, Turn
from harness.reports.rewriting import anonymous
from harness.reports.selection import Selection

FORMAT_VERSION = 1


class _Header(msgspec.Struct):
    harness_baseline: int


class _Baseline(_Header):
    run: Run
    turns: list[Turn]


def baseline_text(selection: Selection) -> str:
    baseline = _Baseline(FORMAT_VERSION, selection.run, [anonymous(turn) for turn in selection.turns])
    return msgspec.json.format(msgspec.json.encode(baseline), indent=1).decode() + "\n"


def read_baseline(path: Path) -> Selection:
    text = read_text(path, max_megabytes=100)
    try:
        if (version := msgspec.json.decode(text, type=_Header).harness_baseline) > FORMAT_VERSION:
            raise HarnessError(f"{path} has format {version}, from a newer harness. Upgrade the harness.")
        baseline = msgspec.json.decode(text, type=_Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HarnessError(
            f"{path} is not a baseline ({error}). Write one with `harness compare RUN --save-baseline FILE`."
        ) from None
    return Selection(
        Run(id=baseline.run.id, label=path.name, started_ns=baseline.run.started_ns),
        baseline.turns,
        from_file=True,
    )

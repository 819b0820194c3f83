"""Times `harness import` on ledger lines and `harness reconcile` on Bedrock's logs, with their peak memory.

    python -m benchmarks.importing [--turns 10000 100000] [--records 100000 1000000]

The turns have three cycles, and come from processes of ten turns each. Times include start-up. CPU is that
of all the command's processes, and memory that of the largest.
The logs have each call of the largest ledger, and the rest are from a role that nobody watches.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from itertools import chain, count, islice
from pathlib import Path

from benchmarks.traffic import DAY_NS, turns_of_a_day
from harness.lines import LineWriter
from harness.records import Run

START_NS = time.time_ns() - DAY_NS


def measure(home, *arguments):
    """The command's seconds, CPU seconds and peak megabytes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "harness.cli", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | {"HARNESS_HOME": str(home)}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, arguments[0] == "reconcile"), arguments
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def report(what, count, figures):
    seconds, cpu_seconds, megabytes = figures
    rates = f"{count / seconds:,.0f} a second, {count / cpu_seconds:,.0f} a CPU second"
    print(f"{count:>9,} {what}: {rates}, {megabytes:.0f} MB", flush=True)


def write_lines(path, turns):
    run = Run(id="1" * 16, label="prod", started_ns=START_NS)
    with path.open("wb") as file:
        for number, turn in enumerate(turns_of_a_day(turns, START_NS)):
            if number % 10 == 0:
                writer = LineWriter()
            file.writelines(writer.lines(run, turn))


def write_logs(path, turns, records):
    calls = (call for turn in turns_of_a_day(turns, START_NS) for call in turn.calls())
    other = next(next(turns_of_a_day(1, START_NS)).calls())
    entries = chain(
        ((call.request_id, call, "desk") for call in calls), ((n, other, "batch") for n in count())
    )
    with gzip.open(path, "wt", compresslevel=1) as file:
        for request_id, call, role in islice(entries, records):
            usage = call.usage
            record = {
                "schemaType": "ModelInvocationLog",
                "timestamp": datetime.fromtimestamp(call.start_ns // 10**9, UTC).isoformat(),
                "region": "us-east-1",
                "requestId": str(request_id),
                "modelId": call.model,
                "identity": {"arn": f"arn:aws:sts::111122223333:assumed-role/{role}/session"},
                "input": {
                    "inputBodyJson": {"messages": [{"role": "user", "content": [{"text": "word " * 100}]}]},
                    "inputTokenCount": usage.uncached_tokens,
                    "cacheReadInputTokenCount": usage.cache_read_tokens,
                    "cacheWriteInputTokenCount": usage.cache_write_tokens,
                },
                "output": {"outputTokenCount": usage.output_tokens},
            }
            print(json.dumps(record), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--records", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "input"
        for turns in sorted(arguments.turns):
            write_lines(path, turns)
            report("turns imported", turns, measure(home := Path(folder) / str(turns), "import", path))
        for records in arguments.records:
            write_logs(path, turns, records)
            report("records reconciled", records, measure(home, "reconcile", path))


if __name__ == "__main__":
    main()

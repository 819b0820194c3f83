"""CPU and bytes that each observer adds to a cycle. Run: make bench, or python -m benchmarks.overhead --quick

Each observer has its own process, and they take turns in a shuffled order, so that a busy moment hits all
alike. CPU covers every thread up to a full flush. "Agent's thread" is the part of it on that thread, and
"delay" is the added time on the clock, with the waits for the interpreter's lock that other threads cause.

With --against, a checkout of an earlier release takes its turns in the same rounds.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

OURS = (
    "unobserved",
    "strands",
    "strands_redacted",
    "harness",
    "harness_with_content",
    "harness_on_global_provider",
    "harness_without_ledger_or_log",
    "harness_flushing_each_turn",
    "harness_as_on_lambda",
)
COMPARED = ("harness", "harness_on_global_provider")  # with an earlier release
PEERS = ("openinference", "agento11y")
SHORT, LONG, STREAM = (3, 100, 20), (40, 5, 20), (1, 10, 2000)  # cycles, turns a round, words in the answer
QUICK = ((SHORT, 11), (LONG, 5), ((1, 3, 2000), 5))  # each load, and its rounds
ROOT = Path(__file__).parent.parent
EARLIER = "earlier_"  # before an observer's name
# Seconds of CPU after Strands' own import: until the harness is made, and with its first turn stored too.
COLD_START = """
import time, strands.models
agent = lambda **options: strands.Agent(model=ScriptedModel(["Hi"]), callback_handler=None, **options)
began = time.process_time()
from harness import Harness
harness = Harness(log="off")
made = time.process_time()
from harness.testing import ScriptedModel
agent(hooks=[harness])("Hello")
harness.flush(60)
print(made - began, time.process_time() - began)
"""

received = Counter()


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        received[self.path] += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *args):
        pass


def environment(stack, checkout):
    kept = {key: value for key, value in os.environ.items() if not key.startswith(("OTEL_", "HARNESS_"))}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)
    home = stack.enter_context(tempfile.TemporaryDirectory())
    return kept | {"HARNESS_HOME": home, "PYTHONPATH": str(checkout)}


def start(stack, python, name, port, against):
    checkout = against if name.startswith(EARLIER) else ROOT
    variables = environment(stack, checkout)
    variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}/{name}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [python, "-m", "benchmarks.observer", name.removeprefix(EARLIER)]
    return stack.enter_context(subprocess.Popen(command, env=variables, cwd=checkout, **pipes))


def print_cold_starts(checkouts, count=7):
    def once(checkout):
        with ExitStack() as stack:
            where = {"env": environment(stack, checkout), "cwd": checkout}
            return list(
                map(float, subprocess.check_output([sys.executable, "-c", COLD_START], **where).split())
            )

    rounds = [{name: once(checkout) for name, checkout in checkouts.items()} for _ in range(count)]
    print(f"\n{'Cold start':36}{'made':>8}{'first turn':>12}")
    for name in checkouts:
        made, used = (statistics.median(one[name][at] for one in rounds) for at in (0, 1))
        print(f"{name:36}{made:6.3f} s{used:10.3f} s")


def one_round(name, process, load):
    """Milliseconds and bytes for each cycle."""
    received.clear()
    print(*load, file=process.stdin, flush=True)
    seconds, cycles = json.loads(process.stdout.readline()), load[0] * load[1]
    sent = sum(size for path, size in received.items() if path.startswith(f"/{name}/"))
    return {key: value * 1000 / cycles for key, value in seconds.items()} | {"bytes": sent / cycles}


def play(processes, load, count):
    """The figures of each round, by observer."""
    for name, process in processes.items():
        one_round(name, process, (load[0], max(1, load[1] // 10), load[2]))  # the warm-up
    orders = (random.sample(list(processes), len(processes)) for _ in range(count))
    return [{name: one_round(name, processes[name], load) for name in order} for order in orders]


def added(rounds, name, key):
    return [one[name][key] - one["unobserved"][key] for one in rounds]


def print_table(rounds, names, cycles):
    alone = statistics.median(one["unobserved"]["cpu"] for one in rounds)
    print(f"\n{cycles} cycles a turn; unobserved, a cycle takes {alone:.2f} ms")
    print(f"{'':36}{'CPU':>8}{'ratio':>7}{'quartiles':>14}  agent's thread{'delay':>10}{'sent':>11}")
    strands = statistics.median(added(rounds, "strands", "cpu"))
    for name in names:
        low, cpu, high = statistics.quantiles(added(rounds, name, "cpu"))
        own, wall, size = (statistics.median(added(rounds, name, key)) for key in ("own", "wall", "bytes"))
        ratios = f"{cpu / strands:7.2f}{low / strands:6.2f} to {high / strands:4.2f}"
        print(f"{name:36}{cpu:5.2f} ms{ratios}{own:13.2f} ms{wall:7.2f} ms{size / 1000:8.2f} KB", flush=True)
    for name in (name for name in names if EARLIER + name in names):
        pairs = zip(added(rounds, name, "cpu"), added(rounds, EARLIER + name, "cpu"), strict=True)
        low, middle, high = statistics.quantiles(now / earlier for now, earlier in pairs)
        print(f"{name} adds {middle:.2f} of the earlier release's CPU ({low:.2f} to {high:.2f})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="the Python of an environment with the peers in it")
    parser.add_argument("--quick", action="store_true", help="fewer and shorter rounds: about three minutes")
    parser.add_argument("--rounds", type=int, default=31, help="without --quick; at least 2")
    parser.add_argument("--only", nargs="+", default=OURS, help="beside the first two, and the harness")
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="a checkout of an earlier release")
    parser.add_argument("--cold-start", action="store_true", help="measure only the cold start")
    arguments = parser.parse_args()
    against = arguments.against and arguments.against.absolute()
    if arguments.cold_start:
        print_cold_starts({"harness": ROOT} | ({EARLIER + "harness": against} if against else {}))
        return
    pythons = dict.fromkeys(("unobserved", "strands", "harness", *arguments.only), sys.executable)
    pythons |= {EARLIER + name: sys.executable for name in COMPARED if against and name in pythons}
    pythons |= dict.fromkeys(PEERS if arguments.peers else (), arguments.peers)
    plan = QUICK if arguments.quick else [(load, arguments.rounds) for load in (SHORT, LONG, STREAM)]
    *turns, (stream, stream_rounds) = plan
    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Collector))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        processes = {
            name: start(stack, python, name, server.server_port, against) for name, python in pythons.items()
        }
        results = []
        for load, count in turns:
            results.append(play(processes, load, count))
            print_table(results[-1], list(pythons)[1:], load[0])
        streamed = play({name: processes[name] for name in ("unobserved", "harness")}, stream, stream_rounds)

    short, long_answer = (statistics.median(added(one, "harness", "own")) for one in (results[0], streamed))
    per_chunk = (long_answer - short) / stream[2] * 1000
    print(f"\nThe harness adds {per_chunk:.1f} microseconds to each streamed chunk")


if __name__ == "__main__":
    main()

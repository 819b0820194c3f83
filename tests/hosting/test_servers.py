"""Real servers are stopped as a container is, with requests in flight."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from tests.collector import http_collector
from tests.command_line import harness_json
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

UVICORN = "-m uvicorn --port {port} --log-level warning tests.hosting.apps:"
GUNICORN = "-m gunicorn --bind 127.0.0.1:{port} --no-control-socket tests.hosting.apps:"
# Each with the exit status that it has without the harness.
SERVERS = {
    "uvicorn": (UVICORN + "asgi", -signal.SIGTERM),
    "uvicorn's workers": (UVICORN + "asgi --workers 2 --timeout-worker-healthcheck 120", 0),
    "gunicorn": (GUNICORN + "wsgi --preload --workers 2 --threads 8", 0),
    "AgentCore": ("-m tests.hosting.apps", -signal.SIGTERM),
}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(arguments, **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, *arguments.format(port=port).split()]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PORT": str(port), **environment}
    server = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    try:
        wait_until(lambda: server.poll() is not None or is_listening(port))
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client:
            yield server, client
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.mark.parametrize("name", SERVERS)
def test_every_turn_that_was_answered_is_stored_and_exported(name, tmp_path):
    arguments, status = SERVERS[name]
    with (
        http_collector() as collector,
        serving(arguments, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url) as (server, client),
        ThreadPoolExecutor(8) as pool,
    ):
        sessions = [{"X-Amzn-Bedrock-AgentCore-Runtime-Session-Id": f"s-{number % 2}"} for number in range(8)]
        replies = [pool.submit(client.post, "/invocations", json={}, headers=one) for one in sessions]
        wait_until(lambda: len(list(tmp_path.glob("called-*"))) == 8)
        server.terminate()
        (tmp_path / "go").touch()

        assert all("Answered" in reply.result().text for reply in replies)
        assert server.wait(120) == status

    turns = harness_json("turns")
    assert [turn["stop_reason"] for turn in turns] == ["end_turn"] * 8
    assert sum(span.name.startswith("invoke_agent") for span in collector.spans) == 8
    if name == "AgentCore":
        assert {turn["conversation"] for turn in turns} == {"s-0", "s-1"}


def test_the_examples_metrics_cover_every_worker():
    def turns_counted():
        lines = client.get("/metrics", headers={"Connection": "close"}).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("harness_turns_total"))

    with (
        serving(UVICORN + "example --workers 2 --timeout-worker-healthcheck 120") as (_, client),
        ThreadPoolExecutor(6) as pool,
    ):
        list(
            pool.map(lambda _: client.post("/chat", content="Hi", headers={"Connection": "close"}), range(60))
        )
        wait_until(lambda: turns_counted() == 60)

        assert [turns_counted() for _ in range(10)] == [60] * 10

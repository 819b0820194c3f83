"""The shop's spans, through the Collector into Jaeger."""

import os
import shutil
import sys

import pytest

from harness.ledger import Ledger
from tests.stack.servers import HARNESS, free_addresses, get, missing, program, run, serving

pytestmark = pytest.mark.slow

CHAT = "chat global.anthropic.claude-sonnet-5"


def tags(span):
    return {tag["key"]: tag["value"] for tag in span["tags"]}


def tree(spans, parent=None):
    below = [span for span in spans if next((ref["spanID"] for ref in span["references"]), None) == parent]
    return [(span["operationName"], tree(spans, span["spanID"])) for span in below]


def last_turns(home):
    ledger = Ledger(home / "ledger.db")
    return ledger.turns(ledger.find("last").run.id)


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_jaeger_gives_back_the_tree_events_tokens_and_stop_reason(jaeger, collector, tmp_path, protocol):
    otlp = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.endpoints[protocol],
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }
    done = run(sys.executable, "-m", "tests.stack.traffic", "one", HARNESS_HOME=tmp_path, **otlp)
    (turn,) = last_turns(tmp_path)
    spans = jaeger.wait_for(turn)

    assert "not delivered" not in done.stderr  # the metrics were taken too
    assert tree(spans) == [
        (
            "invoke_agent shop-support",
            [
                ("cycle", [(CHAT, []), ("execute_tool lookup_customer", [])]),
                ("cycle", [(CHAT, []), ("execute_tool get_order_history", [])]),
                ("cycle", [(CHAT, [])]),
            ],
        )
    ]
    cycles = [span for span in spans if span["operationName"] == "cycle"]
    with_tool = ["before_model", "after_model", "before_tool", "after_tool"]
    events = [[log["fields"][0]["value"] for log in cycle["logs"]] for cycle in cycles]
    assert events == [with_tool, with_tool, with_tool[:2]]
    assert [tags(cycle)["harness.stop_reason"] for cycle in cycles] == ["tool_use", "tool_use", "end_turn"]

    def total(key):
        return sum(tags(span).get(key, 0) for span in spans)

    assert total("gen_ai.usage.input_tokens") == 3400
    assert total("gen_ai.usage.output_tokens") == 90
    assert total("gen_ai.usage.cache_read.input_tokens") == 1600
    (root,) = (tags(span) for span in spans if not span["references"])
    assert root["harness.stop_reason"] == "end_turn"
    assert root["harness.cost_usd"] == float(turn.totals.cost_usd)
    failed = [span["operationName"] for span in spans if tags(span).get("error")]
    assert failed == ["execute_tool lookup_customer"]


@pytest.fixture
def old_jaeger(tmp_path):
    """Only for its web page, which Jaeger 2's Go module lacks."""
    listeners = (  # each of these is on every interface unless it is told otherwise
        "query.http-server.host-port",
        "collector.grpc-server.host-port",
        "collector.http-server.host-port",
        "admin.http.host-port",
        "query.grpc-server.host-port",
        "http-server.host-port",
        "processor.jaeger-binary.server-host-port",
        "processor.jaeger-compact.server-host-port",
        "processor.zipkin-compact.server-host-port",
    )
    query, grpc, *_ = addresses = free_addresses(len(listeners))
    flags = [f"--{name}={address}" for name, address in zip(listeners, addresses, strict=True)]
    command = [program("jaeger-all-in-one"), *flags, f"--reporter.grpc.host-port={grpc}"]
    url = f"http://{query}"
    with serving(command, tmp_path / "log", lambda: get(url).is_success, JAEGER_DISABLED="true"):
        yield url


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=browser, args=["--disable-quic"])
        page = chromium.new_page(viewport={"width": 1600, "height": 990})
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        yield page
        chromium.close()


def test_jaegers_page_shows_the_demos_turn_with_its_cost(jaeger, old_jaeger, collector, tmp_path, page):
    """SCREENSHOT=docs/images/jaeger.png renews the picture in the docs."""
    run(*HARNESS, "demo", HARNESS_HOME=tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    turn = max(last_turns(tmp_path), key=lambda turn: len(turn.cycles))
    jaeger.wait_for(turn)

    trace = get(f"{jaeger.url}/api/traces/{turn.trace_id}").json()
    spans = trace["data"][0]["spans"]
    page.route(f"{old_jaeger}/api/traces/{turn.trace_id}", lambda route: route.fulfill(json=trace))
    page.goto(f"{old_jaeger}/trace/{turn.trace_id}")
    rows = page.locator(".span-name .endpoint-name")
    rows.first.wait_for()
    assert sorted(rows.all_inner_texts()) == sorted(span["operationName"] for span in spans)
    assert [span["warnings"] for span in spans if span["warnings"]] == []
    rows.filter(has_text="cycle").last.click()
    page.get_by_text("Tags:").click()
    page.get_by_text("Logs").click()
    details = page.locator(".detail-row").inner_text()
    for shown in ("harness.cost_usd", "harness.input_tokens", "end_turn", "before_model", "after_model"):
        assert shown in details
    if path := os.environ.get("SCREENSHOT"):
        page.screenshot(path=path, style=".anticon { visibility: hidden }")  # their font is on a CDN

"""The shop's techniques, as a user of the command sees them. Only the model is scripted."""

import os
import select
import subprocess
import sys
import time
from datetime import datetime

import pytest

from harness.models import record
from harness.testing import Reply, ScriptedModel
from shop_tools import create_agent
from tests.command_line import harness, harness_json

pytestmark = pytest.mark.slow

REFUND_PLEASE = "Please refund $20 for order O-5001."
ORDERS_PLEASE = "I'm C-1001. What are my orders?"
APPROVAL = "This cannot be undone. Refund $20.00 for order O-5001, whose total is $58.00?"
REFUNDED = "$20.00 has been refunded."

REFUND = Reply(tools=[("process_refund", {"order_id": "O-5001", "amount": 20})])
ORDERS = Reply(tools=[("get_order_history", {"customer_id": "C-1001"})])
NOBODY = Reply(tools=[("lookup_customer", {"customer_id": "C-9999"})])
REFUND_THEN_ORDERS = (REFUND, "That is dealt with.", ORDERS, "Those are your orders.")


@pytest.fixture
def script(monkeypatch):
    """Puts these replies in place of the default model."""

    def use(*replies):
        monkeypatch.setattr("harness.models.open_model", lambda name: ScriptedModel(replies))

    return use


@pytest.fixture
def recording(tmp_path):
    """A model for another process. It replays only if the tools give what they gave with this response."""

    def make(response):
        path = tmp_path / "refund.jsonl"
        agent = create_agent(record(ScriptedModel(REFUND_THEN_ORDERS), path), callback_handler=None)
        (pause,) = agent(REFUND_PLEASE).interrupts
        agent([{"interruptResponse": {"interruptId": pause.id, "response": response}}])
        agent(ORDERS_PLEASE)
        return f"replay:{path}"

    return make


class Terminal:
    """The command in a process of its own, on a pseudo-terminal."""

    def __init__(self, arguments):
        self._ours, theirs = os.openpty()
        command = [sys.executable, "-m", "harness.cli", *arguments]
        environment = {**os.environ, "TERM": "dumb"}
        self._process = subprocess.Popen(
            command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment, start_new_session=True
        )
        os.close(theirs)
        self._unread = b""

    def wait_for(self, text):
        while text.encode() not in self._unread:
            assert self._read(), f"It ended without {text!r}: {self._unread.decode()}"
        self._unread = self._unread.partition(text.encode())[2]

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def exit_code(self):
        while self._read():
            pass
        return self._process.wait(60)

    def close(self):
        self._process.kill()
        self._process.wait()
        os.close(self._ours)

    def _read(self):
        assert select.select([self._ours], [], [], 120)[0], f"It hangs after: {self._unread.decode()}"
        try:
            chunk = os.read(self._ours, 4096)
        except OSError:  # Linux's way to say that the other side has closed
            chunk = b""
        self._unread += chunk
        return bool(chunk)


@pytest.fixture
def terminal():
    if not hasattr(os, "openpty"):
        pytest.skip("This system has no pseudo-terminals.")
    opened = []

    def start(*arguments):
        opened.append(Terminal([*arguments, "--capture-content"]))
        return opened[-1]

    yield start
    for one in opened:
        one.close()


def stop_reasons(run):
    return [turn["stop_reason"] for turn in run["turns"]]


def tool_calls(run, name):
    cycles = [cycle for turn in run["turns"] for cycle in turn["cycles"]]
    return [call for cycle in cycles for call in cycle["tool_calls"] if call["name"] == name]


def statuses(run, name):
    return [call["status"] for call in tool_calls(run, name)]


def result(run, name):
    return tool_calls(run, name)[-1]["content"]["result"][0]["text"]


def assert_refund(*, made):
    run = harness_json("show")
    assert stop_reasons(run) == ["interrupt", "end_turn", "end_turn"]
    assert statuses(run, "process_refund") == ["interrupted", "success" if made else "cancelled"]
    assert (REFUNDED in result(run, "get_order_history")) == made


@pytest.mark.parametrize(("keys", "response"), [("y\n", "yes"), ("n\n", "no"), ("\n", "no")])
def test_run_on_a_terminal_asks_and_refunds_only_on_a_yes(terminal, recording, keys, response):
    user = terminal("run", REFUND_PLEASE, ORDERS_PLEASE, "--model", recording(response))
    user.wait_for(f"{APPROVAL} [y/N]")
    user.type(keys)
    user.wait_for("Those are your orders.")
    assert user.exit_code() == 0
    assert_refund(made=response == "yes")


@pytest.mark.parametrize("response", ["yes", "no"])
def test_chat_on_a_terminal_asks_and_goes_on_with_the_conversation(terminal, recording, response):
    user = terminal("chat", "--model", recording(response))
    for prompt, line in [
        ("> ", REFUND_PLEASE),
        ("[y/N]", response),
        ("\n> ", ORDERS_PLEASE),
        ("\n> ", "exit"),
    ]:
        user.wait_for(prompt)
        user.type(f"{line}\n")
    assert user.exit_code() == 0
    assert_refund(made=response == "yes")


def test_leaving_chat_at_the_question_makes_no_refund(terminal, recording):
    user = terminal("chat", "--model", recording("yes"))
    user.wait_for("> ")
    user.type(f"{REFUND_PLEASE}\n")
    user.wait_for("[y/N]")
    time.sleep(1)  # Older click prompts before readline takes over, and a Ctrl-D in between is lost.
    user.type("\x04")
    user.wait_for("Details: harness show")
    assert user.exit_code() == 0
    assert statuses(harness_json("show"), "process_refund") == ["interrupted"]


def test_the_wait_for_a_person_is_in_no_tool_call_and_no_turn(terminal, recording):
    user = terminal("run", REFUND_PLEASE, "--model", recording("yes"))
    user.wait_for("[y/N]")
    asked = time.time()
    time.sleep(0.1)
    answered = time.time()
    user.type("y\n")
    assert user.exit_code() == 0

    run = harness_json("show")
    for before, after in (run["turns"], tool_calls(run, "process_refund")):
        assert datetime.fromisoformat(before["started"]).timestamp() + before["seconds"] <= asked
        assert datetime.fromisoformat(after["started"]).timestamp() >= answered


def test_without_a_terminal_the_turn_ends_as_interrupt_even_if_a_yes_is_piped_in(script):
    script(*REFUND_THEN_ORDERS)
    done = harness("run", REFUND_PLEASE, ORDERS_PLEASE, input="y\n")
    assert APPROVAL in done.stderr
    assert "--yes" in done.stderr
    run = harness_json("show")
    assert stop_reasons(run) == ["interrupt"]
    assert statuses(run, "process_refund") == ["interrupted"]


def test_yes_approves_without_a_terminal_and_says_so(script):
    script(*REFUND_THEN_ORDERS)
    done = harness("run", REFUND_PLEASE, ORDERS_PLEASE, "--yes", "--capture-content")
    assert f"{APPROVAL} Yes, by --yes." in done.stdout
    assert_refund(made=True)


def test_an_approved_refund_is_one_call(script):
    script(*REFUND_THEN_ORDERS)
    (use,) = harness_json("run", REFUND_PLEASE, "--yes")["tools"]
    assert (use["calls"], use["successes"], use["errors"]) == (1, 1, 0)


def test_a_denied_refund_leaves_the_orders_as_they_were(script):
    script(ORDERS, "Here.", *REFUND_THEN_ORDERS)
    harness("chat", "--capture-content", input=f"{ORDERS_PLEASE}\n{REFUND_PLEASE}\nn\n{ORDERS_PLEASE}\n")
    run = harness_json("show")
    before, after = (call["content"]["result"] for call in tool_calls(run, "get_order_history"))
    assert after == before
    assert "declined" in result(run, "process_refund")


def test_repeated_failures_hand_back_to_a_person(script):
    script(*[NOBODY] * 10)
    assert "lookup_customer has failed 3 times" in harness("run", "Who am I?").stderr
    run = harness_json("show")
    assert stop_reasons(run) == ["interrupt"]
    assert statuses(run, "lookup_customer") == ["error"] * 3


def test_a_person_can_let_a_failing_agent_try_again(script):
    script(NOBODY, NOBODY, NOBODY, ORDERS, "Found you.")
    assert "Found you." in harness("chat", input="Who am I?\ny\n").stdout
    assert stop_reasons(harness_json("show")) == ["interrupt", "end_turn"]


def test_a_person_can_stop_a_failing_agent(script):
    script(*[NOBODY] * 10)
    harness("chat", input="Who am I?\nn\n")
    run = harness_json("show")
    assert stop_reasons(run) == ["interrupt", "end_turn"]
    assert statuses(run, "lookup_customer") == ["error"] * 3


def test_the_apology_of_a_stopped_agent_is_shown(script):
    script(*[NOBODY] * 10)
    assert "Please ask a member of our staff." in harness("chat", input="Who am I?\nn\n").stdout


def test_yes_cannot_keep_a_failing_agent_going_for_ever(script):
    script(*[NOBODY] * 10)
    assert statuses(harness_json("run", "Who am I?", "--yes"), "lookup_customer") == ["error"] * 6


def tools_by_cycle(run):
    (turn,) = run["turns"]
    return [sorted(call["name"] for call in cycle["tool_calls"]) for cycle in turn["cycles"]]


def test_a_chain_takes_three_cycles(script):
    script(
        Reply(tools=[("get_exchange_rate", {"base": "USD", "target": "JPY"})]),
        Reply(tools=[("convert_currency", {"amount": 250, "rate": 149.5})]),
        "That is 37,375 JPY.",
    )
    run = harness_json(
        "run", "How much is 250 USD in JPY?", "--option", "scene=currency", "--capture-content"
    )
    assert tools_by_cycle(run) == [["get_exchange_rate"], ["convert_currency"], []]
    assert "149.5" in result(run, "get_exchange_rate")
    assert "37,375" in result(run, "convert_currency")


def test_parallel_calls_take_two_cycles(script):
    script(Reply(tools=[("lookup_customer", {"customer_id": "C-1001"}), *ORDERS.tools]), "Here are both.")
    run = harness_json("run", "I'm C-1001. What are my tier and my orders?")
    assert tools_by_cycle(run) == [["get_order_history", "lookup_customer"], []]


def test_a_good_and_a_failing_call_read_2_1_1_and_the_turn_goes_on(script):
    script(NOBODY, Reply(tools=[("lookup_customer", {"customer_id": "C-1001"})]), "You are a gold member.")
    assert stop_reasons(harness_json("run", "What is my tier?")) == ["end_turn"]
    (use,) = harness_json("show")["tools"]
    assert (use["calls"], use["successes"], use["errors"]) == (2, 1, 1)
    rows = [line.split()[:4] for line in harness("show").stdout.splitlines()]
    assert ["lookup_customer", "2", "1", "1"] in rows

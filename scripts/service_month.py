"""A month of a made-up support desk, through the real Strands loop and the tests' loopback Bedrock.

    HARNESS_HOME=FOLDER python -m scripts.service_month

It has three agents on two models, a sub-agent, a paid tool, users, tags, scores and failures. Six days before
the end, a deployment puts the time into one system prompt, which breaks that agent's cache.
"""

import random
import time
from datetime import datetime
from unittest.mock import patch

import boto3
from pydantic import BaseModel
from strands import Agent, tool
from strands.models import BedrockModel, CacheConfig

from harness import Harness
from tests.cache.bedrock import Bedrock, count
from tests.providers import bedrock_stream, provider_server

SONNET, HAIKU = "global.anthropic.claude-sonnet-5", "global.anthropic.claude-haiku-4-5-20251001-v1:0"
DAY, DAYS, RESTARTS = 86_400, 30, (0, 9, 17, 24)
POLICY = "Answer from the customer's own records, and never promise a date that the carrier has not given. "

# Each question, the tools that the model calls for it, and its answer.
DESK = {
    "Where is my order? It should have come on Tuesday.": (
        ["get_orders", "track_parcel"],
        "Your headphones, order O-5002, are held by snow at the Denver hub. The carrier now expects Friday.",
    ),
    "Can I get the postage back, since it is late?": (
        ["policy"],
        "Yes. It is over two days late, so you will get the $8.50 back within a week.",
    ),
    "How do I pair them with my laptop?": (
        ["search_help"],
        "Hold the power button for five seconds, until the light blinks blue. Then choose Aria in Bluetooth.",
    ),
    "Can you send it to my office instead?": (
        ["track_parcel"],
        "It has shipped, so I asked the carrier to hold it.",
    ),
    "Thanks, that is all.": ([], "You are welcome. I hope that you enjoy them!"),
}
BILLING = {
    "Why was I charged twice this month?": (
        ["get_invoices"],
        "One of the two is a hold, which lapses tomorrow.",
    ),
    "Please send me last month's invoice.": (["get_invoices"], "Invoice 2291 is on its way to your address."),
}
TRIAGE = {"The app crashes when I open my basket.": (["Ticket"], "")}
SCRIPT = DESK | BILLING | TRIAGE | {"Is postage refunded?": ([], "It is, from two days late.")}
ARGUMENTS = {"policy": {"input": "Is postage refunded?"}, "Ticket": {"team": "mobile", "urgent": True}}

SETTINGS = {"max_cost_usd": "0.04", "prices": {"tools": {"search_help": 0.004}}}

dice = random.Random(7)


class Clock:
    """The real time, moved by an offset that the month sets."""

    def __init__(self):
        self._real, self._offset_ns = time.time_ns, 0

    def __call__(self):
        return self._real() + self._offset_ns

    def wait(self, seconds):
        self._offset_ns += int(seconds * dice.lognormvariate(0, 0.4) * 1e9)

    def set(self, second):
        self._offset_ns = int(second * 1e9) - self._real()


clock = Clock()


class Ticket(BaseModel):
    team: str
    urgent: bool


@tool
def get_orders() -> str:
    """Lists the customer's orders."""
    clock.wait(0.3)
    return "O-5002: Aria headphones, $149.00, shipped on the 3rd by ground. " * dice.randint(10, 120)


@tool
def track_parcel() -> dict:
    """Says where a parcel is."""
    clock.wait(0.5)
    if dice.random() < 0.04:
        raise TimeoutError("The carrier did not answer.")
    return {"status": "success", "content": [{"json": {"order": "O-5002", "hub": "Denver", "late_days": 3}}]}


@tool
def search_help() -> str:
    """Searches the help pages."""
    clock.wait(0.2)
    return "To pair Aria, hold its power button for five seconds. " * 60


@tool
def get_invoices() -> str:
    """Lists the customer's invoices."""
    clock.wait(0.4)
    return "Invoice 2291: $49.00, paid by card on the 1st. " * 80


class ScriptedBedrock(Bedrock):
    def __next__(self):
        request = self.server.requests.pop()
        messages = request.json["messages"]
        asked = [
            b["text"] for one in messages if one["role"] == "user" for b in one["content"] if "text" in b
        ]
        names, answer = SCRIPT[asked[-1]]
        calling = names and "text" in messages[-1]["content"][0]
        clock.wait(0.9 if calling else 1.8)
        usage = self.input_usage(request.path.split("/")[2].replace("%3A", ":"), request.json)
        return bedrock_stream(
            text="Let me look that up." * ("Ticket" not in names) if calling else answer,
            tools=[(name, ARGUMENTS.get(name, {})) for name in names] if calling else [],
            usage=usage | {"outputTokens": 60 * len(names) if calling else 4 * count(answer)},
            stop_reason="content_filtered" if not calling and dice.random() < 0.015 else None,
        )


def converse(harness, models, *, deployed):
    user = min(dice.randint(1, 60), dice.randint(1, 60))
    tags = {"user.id": f"u-{1000 + user}", "session.id": f"ticket-{dice.randint(10**4, 10**5)}"}
    shared = {"hooks": [harness], "callback_handler": None}
    shared["trace_attributes"] = tags | {"plan": ("free", "pro", "team")[user % 3]}
    (name,) = dice.choices(["desk", "billing", "triage"], (5, 3, 2))
    if name == "desk":
        policy = Agent(name="policy", model=models[HAIKU], system_prompt=POLICY * 120, callback_handler=None)
        options = {
            "tools": [get_orders, track_parcel, search_help, policy.as_tool()],
            "model": models[SONNET],
        }
        first, *others, last = DESK
        questions = [first, *dice.sample(others, dice.randint(0, 2)), *[last] * dice.randint(0, 1)]
    elif name == "billing":
        options, questions = (
            {"tools": [get_invoices], "model": models[SONNET]},
            list(BILLING)[: dice.randint(1, 2)],
        )
    else:
        options, questions = {"structured_output_model": Ticket, "model": models[HAIKU]}, TRIAGE
    agent = Agent(name=name, system_prompt=f"You are the {name}. {POLICY * 150}", **options, **shared)
    for question in questions:
        if deployed and name == "desk":
            agent.system_prompt = f"It is {datetime.fromtimestamp(clock() / 1e9):%H:%M}. {POLICY * 150}"
        result = agent(question)
        if dice.random() < 0.4:
            harness.score("helpful", dice.random() < 0.86, turn=result)
        clock.wait(45)


def main(conversations_a_day=20):
    now = time.time()
    first_day = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0).timestamp() - (DAYS - 1) * DAY
    session = boto3.Session(aws_access_key_id="none", aws_secret_access_key="none", region_name="us-east-1")
    bedrock = ScriptedBedrock()
    with provider_server(bedrock) as bedrock.server, patch("time.time_ns", clock):
        options = {"boto_session": session, "endpoint_url": bedrock.server.url, "cache_config": CacheConfig()}
        models = {name: BedrockModel(model_id=name, **options) for name in (SONNET, HAIKU)}
        for start, end in zip(RESTARTS, (*RESTARTS[1:], DAYS), strict=True):
            clock.set(first_day + start * DAY)
            with Harness(label="prod", capture_content=True, log="off", **SETTINGS) as harness:
                for day in range(start, end):
                    clock.set(opens := first_day + (day + 0.37) * DAY)
                    busy = (0.55 if datetime.fromtimestamp(opens).weekday() > 4 else 1) * dice.uniform(
                        0.9, 1.1
                    )
                    for _ in range(round(conversations_a_day * busy * (0.8 + day / 75))):
                        if clock() / 1e9 < now - 600:
                            converse(harness, models, deployed=start == RESTARTS[-1])
                            clock.wait(40)
                harness.flush(60)


if __name__ == "__main__":
    main()

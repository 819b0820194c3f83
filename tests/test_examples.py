import socket
import threading

import httpx
import pytest
import uvicorn

from examples import existing_agent, graph, web_service
from harness import Harness
from harness.testing import ScriptedModel
from tests.command_line import harness_json
from tests.observed import use

pytestmark = pytest.mark.slow


def test_an_existing_agent():
    existing_agent.main(ScriptedModel([use("stock_level", product="headphones"), "Four"]))

    shown = harness_json("show", "existing-agent", "--where", "user=u-42")
    assert (shown["usage"]["input_tokens"], shown["tools"][0]["successes"]) == (200, 1)


def test_a_graph():
    graph.main(ScriptedModel(["Long", "Short"]))

    groups = harness_json("show", "graph", "--by", "agent")["groups"]
    assert {group["name"]: group["cost_usd"] for group in groups} == {"writer": "0.0003", "editor": "0.0003"}


def test_a_streaming_web_service():
    with Harness(label="web") as harness, socket.create_server(("127.0.0.1", 0)) as listener:
        app = web_service.create_app(ScriptedModel(["It is on its way"]), harness)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        serving = threading.Thread(target=server.run, args=([listener],))
        serving.start()
        try:
            with httpx.Client(
                base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
            ) as client:
                assert client.post("/chat?user=u-42", content="Where is it?").text == "It is on its way"
                harness.flush(60)
                assert 'harness_turns_total{agent="shop-support",label="web"' in client.get("/metrics/").text
        finally:
            server.should_exit = True
            serving.join()

    assert harness_json("show", "web")["turns"][0]["user"] == "u-42"


def test_a_judges_verdicts_become_scores_and_its_spend_stays_apart(python):
    done = python(
        """
        from examples import evaluation
        from harness.testing import Reply, ScriptedModel, Usage

        def verdict(score):
            rating = {"reasoning": "So", "score": score}
            return Reply(tools=[("HelpfulnessRating", rating)], usage=Usage(1000, 10))

        class Judge(ScriptedModel):
            def stream(self, messages, *args, **kwargs):
                print(messages[0]["content"][0]["text"])
                return super().stream()

        judge = Judge([verdict("Very helpful"), verdict("Very unhelpful")])
        evaluation.main(ScriptedModel(["It is in Denver.", "No idea."]), judge)
        """
    )

    assert all(text in done.stdout for text in ("Where is my order?", "It is in Denver."))
    turns = harness_json("turns", "--label", "candidate")
    assert [turn["scores"] for turn in reversed(turns)] == [
        {"helpful": True, "helpfulness": 0.833},
        {"helpful": False, "helpfulness": 0.167},
    ]
    groups = harness_json("spend", "--by", "label")["groups"]
    assert {group["key"]["label"]: group["cost_usd"] for group in groups} == {
        "candidate": "0.0006",
        "judge": "0.0042",
    }

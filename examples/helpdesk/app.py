"""The help desk of a made-up hosting company: an Agent for each request, sessions, and a sub-agent."""

import manual
import stand_in
from strands import Agent, tool
from strands.models import BedrockModel
from strands.session import FileSessionManager

from harness import Harness

harness = Harness(log="off")
model = BedrockModel(model_id="global.anthropic.claude-sonnet-5", **stand_in.connection())


@tool
def service_status() -> str:
    """Says whether the hosting platform has an outage at the moment."""
    return "All regions are up."


@tool
def search_manual(query: str) -> str:
    """Finds the manual's pages on backups, domains and invoices."""
    return manual.search(query)


@tool
def research(question: str) -> str:
    """Has a researcher answer a how-to question from the manual."""
    researcher = Agent(model=model, tools=[search_manual], callback_handler=None)
    return str(researcher(question))


def make_agent(session_id: str | None = None) -> Agent:
    agent = Agent(
        name="helpdesk",
        model=model,
        system_prompt=manual.POLICY,
        tools=[service_status, research],
        session_manager=FileSessionManager(session_id, ".sessions") if session_id else None,
        callback_handler=None,
        hooks=[harness],
    )
    # The guide's change goes here.
    return agent  # noqa: RET504


def answer(tenant: str, session_id: str, question: str) -> str:
    with harness.tag(tenant=tenant):
        result = make_agent(session_id)(question)
    return f"[{result.stop_reason}] {str(result).strip()}"

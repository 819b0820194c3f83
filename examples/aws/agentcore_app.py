"""An agent on AgentCore Runtime. It needs the package bedrock-agentcore.

Give the runtime agentcore-role.json and HARNESS_FINGERPRINT_KEY. Its turns go to its log group. With
import-role.json, gather them: harness import cloudwatch:/aws/bedrock-agentcore/runtimes/ID-DEFAULT --since 1d
"""

from typing import Any

from bedrock_agentcore import BedrockAgentCoreApp
from strands import Agent, tool
from strands.models import BedrockModel

from harness import Harness

# These two are the default only where AgentCore's observability is on, as nothing else tells of AgentCore.
harness = Harness(label="prod", log="off", ledger="stdout", flush_each_turn=True)
model = BedrockModel(model_id="global.anthropic.claude-sonnet-4-6")
app = BedrockAgentCoreApp()


@tool
def order_status(order: str = "") -> str:
    """Tells where an order is."""
    return f"Order {order} left the depot this morning."


@app.entrypoint
async def invoke(payload: dict[str, Any]) -> dict[str, str]:
    agent = Agent(model=model, name="support", tools=[order_status], hooks=[harness], callback_handler=None)
    with harness.tag(user=payload.get("user")):  # AgentCore's session is the conversation
        return {"answer": str(await agent.invoke_async(payload["question"]))}


if __name__ == "__main__":
    app.run()

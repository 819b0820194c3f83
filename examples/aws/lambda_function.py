"""An agent as a Lambda function, with the handler `lambda_function.handler`.

Give the function lambda-role.json, a timeout of 30 s or more, and HARNESS_FINGERPRINT_KEY. Its turns go to
its log group. With import-role.json, gather them: harness import cloudwatch:/aws/lambda/support --since 1d
"""

from typing import Any

from strands import Agent, tool
from strands.models import BedrockModel

from harness import Harness

harness = Harness(label="prod", log="off")
model = BedrockModel(model_id="global.anthropic.claude-sonnet-4-6")


@tool
def order_status(order: str = "") -> str:
    """Tells where an order is."""
    return f"Order {order} left the depot this morning."


def handler(event: dict[str, Any], context: object) -> dict[str, str]:
    agent = Agent(model=model, name="support", tools=[order_status], hooks=[harness], callback_handler=None)
    with harness.tag(conversation=event.get("conversation"), user=event.get("user")):
        return {"answer": str(agent(event["question"]))}

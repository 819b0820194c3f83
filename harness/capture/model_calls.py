"""Sees each request that really goes to a provider, from the innermost model middleware."""

import hashlib
import json
from collections.abc import AsyncGenerator
from typing import Any

from strands.middleware import InvokeModelContext, ModelStopReason

from harness.capture.content import Content, parts
from harness.capture.invocations import Invocations
from harness.capture.outcomes import outcome_of
from harness.capture.providers.points import cache_points
from harness.capture.reply import Reply
from harness.capture.scope import Inside, Scope
from harness.capture.steps import OpenCall
from harness.capture.turn import OpenTurn
from harness.cost.attribution import InputSources, Request
from harness.records import Usage


class ModelCalls:
    def __init__(self, invocations: Invocations) -> None:
        self._invocations = invocations
        self._sources: InputSources | None = None
        self._recorded_system: object = None
        self._recorded_message: object = None
        self._set_up: object = None
        self._version = ""

    async def middleware(self, context: InvokeModelContext, send: Any) -> AsyncGenerator[Any, None]:
        invocation = self._invocations.of(context)
        turn = invocation.turn if invocation else None
        if turn and turn.limit_reached:
            yield _budget_stop(turn.limit_reached.reason, turn.limit_reached.sentence)
            return
        started = turn.recorder.safely(self._start, turn, context) if turn else None
        if not (turn and started):
            async for event in send(context):
                yield event
            return
        (call, reply), safely = started, turn.recorder.safely
        events = Inside(Scope(turn, reply=reply), call.span).stream(send(context))
        try:
            async for event in events:
                if isinstance(event, ModelStopReason):
                    safely(self._end, turn, call, reply, context, event)
                elif isinstance(event, dict) and "event" in event:
                    reply.see(event["event"])
                yield event
        except BaseException as error:
            reply.end(error)
            safely(self._end, turn, call, reply, context, None)
            raise
        finally:
            await events.aclose()

    def _start(self, turn: OpenTurn, context: InvokeModelContext) -> tuple[OpenCall, Reply] | None:
        if context.agent.cancel_signal.is_set():  # Strands will make up the reply, and send nothing
            return None
        safely, reply = turn.recorder.safely, Reply(context.model, turn.recorder.health.warn)
        call = turn.start_call(reply)
        turn.version = turn.version or safely(self._version_of, reply.identity.model, context) or ""
        if content := turn.recorder.content:
            call.content |= safely(self._new_input, content, context) or {}
        return call, reply

    def _end(
        self,
        turn: OpenTurn,
        call: OpenCall,
        reply: Reply,
        context: InvokeModelContext,
        stop: ModelStopReason | None,
    ) -> None:
        reply.end()
        if not call.is_open:  # its turn was abandoned, and closed it
            return
        safely, bills, error = turn.recorder.safely, reply.bills(), reply.error
        if (usage := bills[-1].usage) and usage.input_tokens:
            safely(self._measure, turn, call, reply, context, usage)
        if content := turn.recorder.content:
            call.content |= safely(_output, content, stop, error) or {}
        turn.end_call(bills, *(outcome_of(error) if error else (stop["stop"][0] if stop else "error", None)))

    def _measure(
        self, turn: OpenTurn, call: OpenCall, reply: Reply, context: InvokeModelContext, usage: Usage
    ) -> None:
        known = turn.recorder.prompts.known
        if not (self._sources and self._sources.known is known):
            self._sources = InputSources(known)
        request = Request(reply.identity.model, context.system_prompt, context.tool_specs, context.messages)
        call.split, turn.tool_specs = self._sources.split(request, usage), self._sources.tool_specs
        if sent := reply.reader.request:
            call.cache_points = cache_points(sent, in_any_message=self._sources.has_cache_points)

    def _version_of(self, model: str, context: InvokeModelContext) -> str:
        """The same in every process for one system prompt, set of tools and model."""
        set_up = model, context.system_prompt, context.tool_specs
        if set_up != self._set_up:
            system = context.system_prompt or ""
            texts = [system] if isinstance(system, str) else [b["text"] for b in system if "text" in b]
            specs = sorted(context.tool_specs, key=lambda spec: spec["name"])
            described = json.dumps([model, texts, specs], sort_keys=True, default=str)
            self._set_up, self._version = (
                set_up,
                hashlib.blake2b(described.encode(), digest_size=4).hexdigest(),
            )
        return self._version

    def _new_input(self, content: Content, context: InvokeModelContext) -> dict[str, str]:
        """Each piece of text is recorded once, not again with every cycle that sends it."""
        found = {}
        if (system := context.system_prompt) and system != self._recorded_system:
            self._recorded_system = system
            found["system"] = content.json(parts([{"text": system}] if isinstance(system, str) else system))
        messages: list[dict[str, Any]] = []
        for message in reversed(context.messages):
            if message["role"] == "assistant" or message.get("tracking_id", "") == self._recorded_message:
                break
            if new_parts := parts(message["content"]):
                messages.insert(0, {"role": message["role"], "parts": new_parts})
        if messages:
            self._recorded_message = context.messages[-1].get("tracking_id")
            found["input"] = content.json(messages)
        return found


def _output(content: Content, stop: ModelStopReason | None, error: BaseException | None) -> dict[str, str]:
    if stop is None:
        return {"error": content.json(str(error))} if isinstance(error, Exception) else {}
    reason, message, *_ = stop["stop"]
    reply = {"role": "assistant", "finish_reason": reason, "parts": parts(message["content"])}
    return {"output": content.json([reply])}


def _budget_stop(reason: Any, sentence: str) -> ModelStopReason:
    """Stands in for the model's reply, so that the history stays valid and the caller gets the reason."""
    return ModelStopReason(
        stop_reason=reason,
        message={"role": "assistant", "content": [{"text": sentence}]},
        usage={"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
        metrics={"latencyMs": 0},
    )

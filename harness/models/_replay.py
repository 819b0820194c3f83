"""The two models that record replies and play them again."""

import asyncio
import copy
import itertools
import threading
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any, cast

from strands.models import Model, ModelCapabilities, ModelInfo, ModelLimits
from strands.types.content import Messages
from strands.types.exceptions import (
    ContextWindowOverflowException,
    ModelNetworkException,
    ModelThrottledException,
)
from strands.types.streaming import StreamEvent
from strands.types.tools import ToolSpec

from harness._text import one_line
from harness.errors import HarnessError
from harness.models._recording import (
    Failure,
    RecordedReply,
    RecordingFile,
    RecordingHeader,
    Traits,
    read_recording,
)
from harness.models._requests import ReplayKey, first_difference
from harness.models.identity import identify

# Strands retries or trims the history on these, so they must come back as what they were.
_HANDLED_BY_STRANDS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (ContextWindowOverflowException, ModelNetworkException, ModelThrottledException)
}


class RecordingModel(Model):
    """Passes requests on to a model, and saves its replies."""

    def __init__(self, wrapped: Model, file: RecordingFile) -> None:
        self.wrapped = wrapped
        # Strands has no public name for this, and it decides which tool specs a retry is sent.
        self._supports_structured_output = getattr(wrapped, "_supports_structured_output", False)
        self._file = file

    def get_config(self) -> Any:
        return self.wrapped.get_config()

    def update_config(self, **model_config: Any) -> None:
        self.wrapped.update_config(**model_config)

    @property
    def model_info(self) -> ModelInfo:
        # A summary made by the server would bypass `stream`, and so be missing from the recording.
        through_stream = ModelInfo(capabilities=ModelCapabilities(server_side_summary=False))
        return ModelInfo.merge(self.wrapped.model_info, through_stream)

    async def count_tokens(self, *args: Any, **kwargs: Any) -> int:
        return await self.wrapped.count_tokens(*args, **kwargs)

    def structured_output(self, *args: Any, **kwargs: Any) -> AsyncGenerator[dict[str, Any], None]:
        return self.wrapped.structured_output(*args, **kwargs)

    async def stream(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec] | None = None,
        system_prompt: str | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        request = ReplayKey.of(messages, tool_specs, system_prompt)
        chunks: list[tuple[int, Any]] = []
        start = time.perf_counter()

        def elapsed_ms() -> int:
            return round((time.perf_counter() - start) * 1000)

        stream = self.wrapped.stream(messages, tool_specs, system_prompt, **kwargs)
        try:
            async for chunk in stream:
                chunks.append((elapsed_ms(), copy.deepcopy(chunk)))
                yield chunk
        except Exception as error:
            self._file.add(self._header(), RecordedReply(request, chunks, elapsed_ms(), _failure(error)))
            raise
        finally:
            if isinstance(stream, AsyncGenerator):
                await stream.aclose()
        cancel_signal = kwargs.get("cancel_signal")
        if not (cancel_signal and cancel_signal.is_set()):
            self._file.add(self._header(), RecordedReply(request, chunks, elapsed_ms()))

    def _header(self) -> RecordingHeader:
        identity, can = identify(self.wrapped), self.model_info.capabilities
        traits = Traits(
            context_window=self.context_window_limit,
            stateful=can.stateful,
            temporary_messages=can.temporary_messages,
            reasoning_provider=can.reasoning_provider,
            accepted_mime_types=can.accepted_mime_types,
            enforces_structured_output=self._supports_structured_output,
        )
        return RecordingHeader(identity.provider, identity.model, identity.service_tier, traits)


def _failure(error: Exception) -> Failure:
    for kind in _HANDLED_BY_STRANDS.values():
        if isinstance(error, kind):
            return Failure(kind.__name__, str(error))
    return Failure(type(error).__name__)  # Its message might quote a key.


class ReplayModel(Model):
    """Answers from a recording, while the agent's loop, tools and hooks run live."""

    def __init__(self, path: Path, speed: float) -> None:
        if not speed > 0:
            raise HarnessError(f"The replay speed is {speed}. Give a number above 0.")
        header, replies = read_recording(path)
        self._path = path
        self._speed = speed
        self._traits = header.traits
        self._supports_structured_output = header.traits.enforces_structured_output
        self.config: dict[str, Any] = {
            "provider": header.provider,
            "model_id": header.model_id,
            "service_tier": header.service_tier,
            "replay": True,
        }
        by_request: dict[ReplayKey, list[RecordedReply]] = {}
        for reply in replies:
            by_request.setdefault(reply.request, []).append(reply)
        # A request that was sent twice (throttled, then answered) gets its replies in turn, over and over.
        self._replies = {request: itertools.cycle(group) for request, group in by_request.items()}

    def get_config(self) -> dict[str, Any]:
        return self.config

    def update_config(self, **model_config: Any) -> None:
        self.config.update(model_config)

    @property
    def model_info(self) -> ModelInfo:
        capabilities = ModelCapabilities(
            stateful=self._traits.stateful,
            temporary_messages=self._traits.temporary_messages,
            reasoning_provider=self._traits.reasoning_provider,
            accepted_mime_types=self._traits.accepted_mime_types,
            server_side_summary=False,
        )
        limits = ModelLimits(context_window=self._traits.context_window)
        return ModelInfo(capabilities=capabilities, limits=limits)

    def structured_output(self, *args: Any, **kwargs: Any) -> AsyncGenerator[dict[str, Any], None]:
        raise HarnessError(
            "agent.structured_output() is not recorded. Pass structured_output_model= instead."
        )

    async def stream(
        self,
        messages: Messages,
        tool_specs: list[ToolSpec] | None = None,
        system_prompt: str | None = None,
        *,
        cancel_signal: threading.Event | None = None,
        **kwargs: Any,
    ) -> AsyncGenerator[StreamEvent, None]:
        start = time.perf_counter()
        request = ReplayKey.of(messages, tool_specs, system_prompt)
        if request not in self._replies:
            raise HarnessError(
                f"The request does not match {self._path}: {first_difference(request, self._replies)}. "
                "Send what was recorded, or record it again."
            )
        reply = next(self._replies[request])
        for at_ms, chunk in reply.chunks:
            await self._wait(start, at_ms, cancel_signal)
            yield cast(StreamEvent, copy.deepcopy(chunk))
        if reply.failure:
            await self._wait(start, reply.duration_ms, cancel_signal)
            raise _exception(reply.failure)

    async def _wait(self, start: float, at_ms: int, cancel_signal: threading.Event | None) -> None:
        due = start + at_ms / 1000 / self._speed
        while (left := due - time.perf_counter()) > 0 and not (cancel_signal and cancel_signal.is_set()):
            await asyncio.sleep(min(left, 0.05))


def _exception(failure: Failure) -> Exception:
    if failure.type in _HANDLED_BY_STRANDS:
        return _HANDLED_BY_STRANDS[failure.type](failure.message)
    return HarnessError(f"The recorded model failed here, with {one_line(failure.type)}. Record it again.")

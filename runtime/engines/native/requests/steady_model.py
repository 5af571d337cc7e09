"""A model that outlasts passing faults, and learns what its server will not take.

It reads the stream itself and hands the agent whole replies, so a broken attempt leaves no trace in the conversation.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

import msgspec
from pydantic_ai import RunContext
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, UnexpectedModelBehavior
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from .....actors.errors import describe
from .....actors.messages import Usage
from ...meter import Meter
from ...silence import Silence
from .faults import BrokenStreamError, StalledError, fault_of, is_refusal, is_too_long
from .mending import Mends, Outgoing
from .retries import Retries

_MENDS = "callboard_mends"


class SteadyModel(WrapperModel):
    def __init__(self, wrapped: Model, meter: Meter, stall_timeout_s: float) -> None:
        super().__init__(wrapped)
        self._meter, self._stall_timeout_s = meter, stall_timeout_s
        self._mends = Mends()

    def recall(self, messages: list[ModelMessage]) -> None:
        """Go on with what earlier executions learned of this model, so that what is sent starts as it did then."""
        for message in reversed(messages):
            if (learned := (message.metadata or {}).get(_MENDS)) and learned.get("model") == self.model_id:
                with suppress(msgspec.ValidationError):
                    mends = msgspec.convert(learned, Mends)
                    self._mends = Mends(mends.habits - {"no thinking level"}, mends.media)  # the level may be another
                return

    def change_to(self, model: Model) -> None:
        self.wrapped, self._mends = model, Mends()

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = Outgoing(messages, model_settings or {}, model_request_parameters)
        response = await self.send(request, shown=True)
        if self._mends != Mends():
            learned = {"model": self.model_id, **msgspec.to_builtins(self._mends)}
            response.metadata = (response.metadata or {}) | {_MENDS: learned}
        return _with_distinct_ids(response)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        """For an extension that listens to the stream."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)

    async def send(self, request: Outgoing, *, shown: bool) -> ModelResponse:
        """A remedy is kept only if the request then gets through. With `shown`, the text is passed on as it comes."""
        retries, may_pass = Retries(), True
        trial = before_last = self._mends
        while True:
            try:
                response = await self._attempt(trial.applied_to(request), shown=shown)
            except Exception as error:
                fault = fault_of(error)
                if (wait_s := retries.wait_after(fault, getattr(error, "retry_after", None))) is not None:
                    cause = f"HTTP {error.status_code}" if isinstance(error, ModelHTTPError) else describe(error)
                    self._meter.doing(f"retrying after {cause}")
                    await asyncio.sleep(wait_s)
                    continue
                mendable = fault == "media" or (is_refusal(error) and fault != "overflow")
                wider = trial.widened(fault, request) if mendable else None
                if fault == "unexplained" and may_pass and (wider or len(request.messages) > 1):
                    may_pass = False  # nothing is left out for a refusal that does not even repeat
                    continue
                if wider is None or (is_too_long(error) and wider.media == trial.media):
                    raise
                before_last, trial = trial, wider
            else:
                trial = trial.needed(self._mends, before_last)
                for what in trial.left_out_since(self._mends):
                    self._meter.notify(f"{self.model_name} refused {what}.")
                self._mends = trial
                return response

    async def _attempt(self, request: Outgoing, *, shown: bool) -> ModelResponse:
        stream, began = None, False
        if shown:
            self._meter.reply.begin_attempt()
        try:
            async with (
                Silence(self._stall_timeout_s, StalledError) as silence,
                self.wrapped.request_stream(request.messages, request.settings, request.parameters) as stream,
            ):
                async for event in stream:
                    began = True
                    silence.broken()
                    match event:
                        case PartStartEvent(part=TextPart(content=text)) if shown:
                            self._meter.wrote(text)
                        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if shown:
                            self._meter.wrote(text)
                response = stream.get()
            if response.state not in ("complete", "suspended"):
                raise BrokenStreamError("The model's stream broke off before its end.")
        except Exception as error:
            if stream is not None:
                self._meter.add(usage_of(stream.get(), requests=0))
            cut_off = isinstance(error, ModelAPIError) and stream is not None and (began or not error.in_stream)
            if type(error) is UnexpectedModelBehavior or (cut_off and fault_of(error) == "passing"):
                raise BrokenStreamError(f"The model's stream broke off: {error}") from error
            raise
        return response


def usage_of(response: ModelResponse, *, requests: int) -> Usage:
    """For a summary or a broken attempt, which the agent's run does not count."""
    cost = response.usage.cost
    if cost is None and response.usage.total_tokens:
        with suppress(LookupError, ValueError, AssertionError):  # the model has no price
            cost = response.cost().total_price
    return Usage(
        requests, response.usage.input_tokens, response.usage.output_tokens, None if cost is None else float(cost)
    )


def _with_distinct_ids(response: ModelResponse) -> ModelResponse:
    """Each result must find its own call."""
    seen = {""}
    parts = []
    for part in response.parts:
        if isinstance(part, ToolCallPart):
            if part.tool_call_id in seen:
                part = replace(part, tool_call_id=secrets.token_hex(5)[:9])
            seen.add(part.tool_call_id)
        parts.append(part)
    return replace(response, parts=parts)

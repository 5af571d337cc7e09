"""Makes each request fit its model: by compaction near the window's end or after a refusal, or with another model."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import RetryModelRequest
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserPromptPart
from pydantic_ai.models import ModelRequestContext, ModelRequestParameters
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from .....actors.model_text import shortened
from ...meter import Meter
from ..conversation import Conversation
from .compaction import CHARS_PER_TOKEN, SUMMARY_INSTRUCTIONS, Compaction, Draft, size_of, tokens_in, transcript
from .faults import fault_of, is_refusal, is_too_long
from .mending import Outgoing
from .steady_model import SteadyModel, usage_of

_ASSUMED_WINDOW = 128_000
"""For a model that the library does not know. If it is smaller, the provider's refusal starts the compaction."""
_FULL = 0.8
_MAY_BE_TOO_LONG_CHARS = 20_000
_NO_SUMMARY = "No summary could be made. Look again at whatever you need."


@dataclass
class Fitting(AbstractCapability[Any]):
    """A smaller conversation is only a draft until the model has answered it. A failure then loses nothing."""

    model: SteadyModel
    conversation: Conversation
    meter: Meter
    stated_window: Callable[[], int | None]
    fall_back: Callable[[Exception], bool]
    """Changes to the window's default model, if there is another."""
    _draft: Draft | None = field(default=None, init=False)
    _drafts: AsyncIterator[Draft] | None = field(default=None, init=False)
    _guessed: AsyncIterator[Draft] | None = field(default=None, init=False)
    _cannot_fit: bool = field(default=False, init=False)
    _summary_settings: Any = field(default=None, init=False)
    _tokens_after_compaction: int = field(default=0, init=False)

    @property
    def _window(self) -> int:
        return self.stated_window() or self.model.context_window or _ASSUMED_WINDOW

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if request_context.attempt == 1:
            self._draft = self._drafts = self._guessed = None
            self._take_settings(request_context.model_settings or {})
            await self._compact_if_nearly_full(ctx.messages, request_context.model_request_parameters)
        if self._draft:
            request_context.messages = self._draft.messages
        return request_context

    def _take_settings(self, settings: ModelSettings) -> None:
        self._summary_settings = {key: value for key, value in settings.items() if key in ("timeout", "max_retries")}

    async def compact_now(self, settings: ModelSettings) -> str:
        """On the user's request. Returns what to tell them."""
        conversation, before = self.conversation, size_of(self.conversation.messages)
        self._take_settings(settings)
        if not (compaction := Compaction(conversation.messages, conversation.task)).older:
            return "There is nothing to compact yet."
        await self.meter.money_left()
        summary = await self._summary(compaction.older)
        messages = next(compaction.drafts(summary, self._window * CHARS_PER_TOKEN // 3)).messages
        if summary == _NO_SUMMARY or size_of(messages) >= before:
            return "The conversation is left as it was, because no shorter summary could be made."
        # The latest reply's count is of the longer conversation, and would start another compaction.
        messages = [
            replace(each, usage=RequestUsage()) if isinstance(each, ModelResponse) else each for each in messages
        ]
        conversation.save_compaction(messages)
        conversation.messages = messages
        self.meter.context = size_of(messages) / CHARS_PER_TOKEN / self._window
        return f"Compacted from {before:,} characters to {size_of(messages):,}. The history still has it all."

    async def _compact_if_nearly_full(self, messages: list[ModelMessage], parameters: ModelRequestParameters) -> None:
        window, tokens, fixed_chars = self._window, tokens_in(messages), 0
        if self._cannot_fit:
            return
        if self.stated_window():  # a server that cuts silently also counts only what it kept
            fixed_chars = _fixed_chars(parameters)
            tokens = max(tokens, (size_of(messages) + fixed_chars) // CHARS_PER_TOKEN)
        # When the task alone nearly fills the window, a compaction before every request would gain nothing.
        if tokens <= max(_FULL * window, min(window, (self._tokens_after_compaction + window) / 2)):
            return
        self._drafts = self._smaller(messages, window * CHARS_PER_TOKEN // 3)
        async for self._draft in self._drafts:  # noqa: B020
            if not fixed_chars or size_of(self._draft.messages) + fixed_chars < 0.9 * window * CHARS_PER_TOKEN:
                return
        self._draft, self._drafts, self._cannot_fit = None, None, True
        self.meter.notify(f"The instructions and tools alone overfill a context_window of {window:,} tokens.")

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if fault_of(error) == "retired" and self.fall_back(error):
            raise RetryModelRequest
        if not is_refusal(error):
            raise error
        self._drafts = self._drafts or self._smaller(ctx.messages, None)
        self._guessed = self._guessed or self._guesses(ctx.messages)
        refused = size_of(self._draft.messages if self._draft else ctx.messages)
        async for draft in self._drafts if is_too_long(error) else self._guessed:
            if not is_too_long(error) or size_of(draft.messages) < refused:
                self._draft = draft
                raise RetryModelRequest
        raise error

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self.meter.context = response.usage.total_tokens / self._window
        if draft := self._draft:
            ctx.messages[:] = draft.messages
            self.conversation.save_compaction(draft.messages)
            self._draft, self._tokens_after_compaction = None, response.usage.input_tokens
            if draft.left_out:
                self.meter.notify(f"The model was not sent {draft.left_out}. The history has it all.")
        return response

    async def _smaller(self, messages: list[ModelMessage], room: int | None) -> AsyncIterator[Draft]:
        compaction = Compaction(messages, self.conversation.task)
        summary = await self._summary(compaction.older) if compaction.older else ""
        for draft in compaction.drafts(summary, room or compaction.room_in_use // 2):
            yield draft

    async def _guesses(self, messages: list[ModelMessage]) -> AsyncIterator[Draft]:
        """The server did not say why. It may have its own words for an overflow, or dislike the latest input."""
        compaction = Compaction(messages, self.conversation.task)
        if compaction.room_in_use > _MAY_BE_TOO_LONG_CHARS:
            summary = await self._summary(compaction.older) if compaction.older else ""
            for draft in islice(compaction.drafts(summary, compaction.room_in_use // 2), 2):
                yield draft
        if (draft := compaction.without_latest()).messages != messages:
            yield draft
        if self.meter.turns == 1 and compaction.older:  # later on, the agent would only walk into it again
            yield compaction.task_alone()

    async def _summary(self, messages: list[ModelMessage]) -> str:
        self.meter.doing("compacting")
        whole = transcript(messages)
        room = min(len(whole), int(self._window * CHARS_PER_TOKEN * 0.6))
        while True:
            prompt = UserPromptPart(f"<transcript>\n{shortened(whole, room)}\n</transcript>\nWrite the notes now.")
            asking: list[ModelMessage] = [ModelRequest([prompt], instructions=SUMMARY_INSTRUCTIONS)]
            try:
                response = await self.model.send(
                    Outgoing(asking, self._summary_settings, ModelRequestParameters()), shown=False
                )
            except Exception as error:
                if not is_refusal(error):
                    raise
                if (room := room // 2) < 1000 or not is_too_long(error):
                    self.meter.notify(f"The earlier conversation could not be summarised: {str(error)[:300]}")
                    return _NO_SUMMARY
            else:
                self.meter.add(usage_of(response, requests=1))
                return response.text or _NO_SUMMARY


def _fixed_chars(parameters: ModelRequestParameters) -> int:
    tools = (tool for tool in parameters.function_tools if not tool.defer_loading)
    instructions = sum(len(part.content) for part in parameters.instruction_parts or ())
    return instructions + sum(len(f"{tool.description}{tool.parameters_json_schema}") for tool in tools)

"""Keeping a long conversation inside the model's context window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CompactionRequest, CompactionResult, CompactionThreshold
from pydantic_ai.messages import CompactionPart, ModelMessage, ModelRequest, ToolReturnPart
from pydantic_ai.models import Model
from pydantic_ai_harness.compaction import SummarizingCompaction
from pydantic_ai_harness.tool_output_limits import Band, ToolOutputLimits, Truncate

MAX_TOOL_OUTPUT_CHARS = 60_000
"""Above what `read` gives at once, so that its hint on how to go on is never cut off."""
_SHORT_RESULT_CHARS = 2000
_ASSUMED_WINDOW = 128_000
"""For a model that the library does not know. If it is smaller, the provider's refusal triggers the compaction."""


@dataclass
class _SavedCompaction(SummarizingCompaction[Any]):
    save: Callable[[Sequence[ModelMessage]], None] = field(kw_only=True)

    async def compact_history(self, ctx: RunContext[Any], request: CompactionRequest) -> CompactionResult | None:
        shortened = [_shorten(message) for message in request.messages]
        overflowed = request.reason == "context_overflow" and shortened != request.messages
        result = await super().compact_history(ctx, replace(request, messages=shortened) if overflowed else request)
        if overflowed:  # with no summary, the latest results are the whole trouble
            result = replace(result, kept_from=None) if result else _without_summary(shortened)
        if result:
            self.save(result.messages)
        return result


def _without_summary(messages: list[ModelMessage]) -> CompactionResult:
    marks = [part for message in messages for part in message.parts if isinstance(part, CompactionPart)]
    if not marks:
        marks = [CompactionPart(content="Long tool results were shortened to fit the context window.")]
        messages = [ModelRequest([marks[0]]), *messages]
    return CompactionResult(messages=messages, part=marks[-1], handler="shortening")


def _shorten(message: ModelMessage) -> ModelMessage:
    def shorten(part: Any) -> Any:
        has_text = isinstance(part, ToolReturnPart) and isinstance(part.content, str | list)
        if has_text and len(text := part.model_response_str()) > _SHORT_RESULT_CHARS:
            return replace(part, content=f"{text[:_SHORT_RESULT_CHARS]}\n[Cut to fit. Ask for less at a time.]")
        return part

    return replace(message, parts=list(map(shorten, message.parts))) if isinstance(message, ModelRequest) else message


@dataclass
class _Truncation(ToolOutputLimits[Any]):
    def get_toolset(self) -> None:
        """Nothing is spilled, so the tools that read a spill back would only cost time to build."""


def capabilities(model: Model, save: Callable[[Sequence[ModelMessage]], None]) -> list[AbstractCapability[Any]]:
    window = model.context_window or _ASSUMED_WINDOW
    return [
        CompactionThreshold(fraction=0.8, context_window=window),
        # Keeping more messages could be too much for a small window. A subagent's prompt is its only instruction.
        _SavedCompaction(
            keep_messages=2, keep_user_messages=True, tool_return_max_chars=_SHORT_RESULT_CHARS, save=save
        ),
        _Truncation(bands=[Band(MAX_TOOL_OUTPUT_CHARS, Truncate(max_chars=MAX_TOOL_OUTPUT_CHARS // 2))]),
    ]

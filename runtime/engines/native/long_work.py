"""Keeping a long conversation inside the model's context window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CompactionRequest, CompactionResult, CompactionThreshold
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model
from pydantic_ai_harness.compaction import SummarizingCompaction
from pydantic_ai_harness.tool_output_limits import Band, ToolOutputLimits, Truncate

MAX_TOOL_OUTPUT_CHARS = 60_000
"""Above what `read` gives at once, so that its hint on how to go on is never cut off."""
_ASSUMED_WINDOW = 128_000
"""For a model that the library does not know. If it is smaller, the provider's refusal triggers the compaction."""


@dataclass
class _SavedCompaction(SummarizingCompaction[Any]):
    save: Callable[[Sequence[ModelMessage]], None] = field(kw_only=True)

    async def compact_history(self, ctx: RunContext[Any], request: CompactionRequest) -> CompactionResult | None:
        if result := await super().compact_history(ctx, request):
            self.save(result.messages)
        return result


def capabilities(model: Model, save: Callable[[Sequence[ModelMessage]], None]) -> list[AbstractCapability[Any]]:
    window = model.context_window or _ASSUMED_WINDOW
    return [
        CompactionThreshold(fraction=0.8, context_window=window),
        _SavedCompaction(keep_messages=2, save=save),  # more could be too much for a small window by itself
        ToolOutputLimits(bands=[Band(MAX_TOOL_OUTPUT_CHARS, Truncate(max_chars=MAX_TOOL_OUTPUT_CHARS // 2))]),
    ]

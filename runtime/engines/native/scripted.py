"""The model whose replies come from the host, for users' tests and the demo."""

import json
from collections.abc import AsyncIterator
from typing import Any

from pydantic_ai.messages import ModelMessage, RetryPromptPart, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from ....actors.errors import RefusedError
from ....actors.messages import SCRIPTED_MODEL
from ....actors.model_text import NOTE_TAG
from ..engine import Link
from .requests.compaction import text_of


def scripted_model(link: Link) -> FunctionModel:
    async def stream(messages: list[ModelMessage], info: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
        result = await link.call_function(SCRIPTED_MODEL, _seen(messages, info))
        if result.failed:
            raise RefusedError("MODEL_ERROR", f"The scripted model failed: {result.text}")
        if isinstance(reply := json.loads(result.text), str):
            yield reply
        else:
            yield {n: DeltaToolCall(call["tool"], json.dumps(call["arguments"])) for n, call in enumerate(reply)}

    return FunctionModel(stream_function=stream, model_name="scripted")


def _seen(messages: list[ModelMessage], info: AgentInfo) -> dict[str, Any]:
    parts = [part for message in messages for part in message.parts]
    said = [text_of(part) for part in parts if isinstance(part, UserPromptPart)]
    return {
        "turn": sum(message.kind == "response" for message in messages),
        "instructions": info.instructions or "",
        "tools": [tool.name for tool in info.function_tools],
        "said": [text for text in said if not text.startswith(NOTE_TAG)],
        "results": [str(part.content) for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart)],
    }

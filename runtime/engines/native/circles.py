"""Notices a model that makes the same calls with the same results, again and again."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, ModelResponse, RetryPromptPart, ToolReturnPart

from .requests.compaction import text_of

_ROUNDS = 3
_LONGEST_CIRCLE = 4


class Circles:
    def __init__(self) -> None:
        self._steps: list[int] = []

    def is_closed_by(self, messages: Sequence[ModelMessage]) -> bool:
        """Call before each request. After a warning the count starts again."""
        latest = next((at for at in reversed(range(len(messages))) if messages[at].kind == "response"), None)
        if latest is None or not isinstance(reply := messages[latest], ModelResponse) or not reply.tool_calls:
            self._steps.clear()
            return False
        parts = (part for message in messages[latest + 1 :] for part in message.parts)
        results = tuple(text_of(part) for part in parts if isinstance(part, ToolReturnPart | RetryPromptPart))
        self._steps.append(hash((tuple((call.tool_name, text_of(call)) for call in reply.tool_calls), results)))
        for length in range(1, _LONGEST_CIRCLE + 1):
            if self._steps[-length * _ROUNDS :] == self._steps[-length:] * _ROUNDS:
                self._steps.clear()
                return True
        return False

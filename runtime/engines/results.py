"""What engines share about structured results. The model may give one through a tool call, or as JSON text."""

from typing import Any

from ...actors.messages import JUDGE_OUTPUT, ToolDefinition
from ...actors.worker_messages import Mount
from ..store.history import OBJECT_TOOL, VALUE_TOOL
from .engine import Link

TRIES = 4


class ResultTool:
    def __init__(self, schema: dict[str, Any], mount: Mount, link: Link) -> None:
        self._link, self._asks_host = link, mount.judge_output
        self._is_wrapped = schema.get("type", "object") != "object" or not schema.keys() & {"type", "properties"}
        self.definition = ToolDefinition(
            VALUE_TOOL if self._is_wrapped else OBJECT_TOOL,
            "Give your final result. This ends your task.",
            _wrap(schema) if self._is_wrapped else {"type": "object"} | schema,
        )
        self.reminder = f"Give your result by calling {self.definition.name}."

    def arguments_in(self, text: str) -> str:
        """As JSON, if the text is."""
        bare = text.strip().removeprefix("```json").strip("`")
        return f'{{"value": {bare}}}' if self._is_wrapped else bare

    def value_of(self, arguments: Any) -> Any:
        return arguments["value"] if self._is_wrapped else arguments

    async def objection_to(self, value: Any) -> str | None:
        """A host's type may ask for more than its schema can say."""
        if not self._asks_host:
            return None
        verdict = await self._link.call_function(JUDGE_OUTPUT, {"value": value})
        return verdict.text if verdict.failed else None


def _wrap(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's arguments must be an object."""
    top = {key: value for key, value in schema.items() if key in ("$schema", "$defs", "definitions")}
    inner = {key: value for key, value in schema.items() if key not in top}
    return top | {"type": "object", "properties": {"value": inner}, "required": ["value"]}

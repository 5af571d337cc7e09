"""Structured results. The model may give one through a tool call, or as JSON text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import ModelRetry, StructuredDict, TextOutput, ToolOutput
from pydantic_ai.exceptions import UserError

from ....actors.errors import RefusedError, describe
from ...store.history import OBJECT_TOOL, VALUE_TOOL


@dataclass(frozen=True)
class Structured:
    value: Any


def output_type(schema: dict[str, Any] | None, may_answer_in_words: Callable[[], bool]) -> Any:
    if schema is None:
        return [str, None]  # without `None`, an empty reply is asked for again, and is not reported as one
    wrapped = schema.get("type", "object") != "object" or not schema.keys() & {"type", "properties"}
    try:
        shape: Any = StructuredDict(_wrap(schema) if wrapped else {"type": "object"} | schema, validate=True)
        adapter = TypeAdapter(shape)
        adapter.json_schema()
    except (UserError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise RefusedError("INVALID_ARGUMENT", f"The output_schema cannot be used: {describe(error)}") from None

    tool = VALUE_TOOL if wrapped else OBJECT_TOOL

    def from_call(result: shape) -> Structured:
        return Structured(result["value"] if wrapped else result)

    def from_text(text: str) -> Structured | str:
        bare = text.strip().removeprefix("```json").strip("`")
        try:
            return from_call(adapter.validate_json(f'{{"value": {bare}}}' if wrapped else bare))
        except ValidationError as error:
            if may_answer_in_words():
                return text
            raise ModelRetry(f"Give your result by calling {tool}. {error.errors()[0]['msg']}") from None

    description = "Give your final result. This ends your task."
    return [ToolOutput(from_call, name=tool, description=description), TextOutput(from_text)]


def _wrap(schema: dict[str, Any]) -> dict[str, Any]:
    """A tool's arguments must be an object."""
    top = {key: value for key, value in schema.items() if key in ("$schema", "$defs", "definitions")}
    inner = {key: value for key, value in schema.items() if key not in top}
    return top | {"type": "object", "properties": {"value": inner}, "required": ["value"]}

"""Structured results, as Pydantic AI's output types."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import ModelRetry, StructuredDict, TextOutput, ToolOutput
from pydantic_ai.exceptions import UserError

from ....actors.errors import RefusedError, describe
from ....actors.worker_messages import Mount
from ..engine import Link
from ..results import ResultTool


@dataclass(frozen=True)
class Structured:
    value: Any


def output_type(mount: Mount, link: Link, may_answer_in_words: Callable[[], bool]) -> Any:
    is_only_shown = mount.output_schema is None
    schema = mount.forked.output_schema if mount.forked and is_only_shown else mount.output_schema
    if schema is None:
        return [str, None]  # without `None`, an empty reply is asked for again, and is not reported as one
    try:
        tool = ResultTool(schema, mount, link)
        shape: Any = StructuredDict(tool.definition.parameters, validate=True)
        adapter = TypeAdapter(shape)
        adapter.json_schema()
    except (UserError, LookupError, TypeError, ValueError, RecursionError) as error:
        raise RefusedError("INVALID_ARGUMENT", f"The output_schema cannot be used: {describe(error)}") from None

    async def from_call(result: shape) -> Structured:
        if objection := await tool.objection_to(value := tool.value_of(result)):
            raise ModelRetry(objection)
        return Structured(value)

    async def from_text(text: str) -> Structured | str:
        try:
            return await from_call(adapter.validate_json(tool.arguments_in(text)))
        except ValidationError as error:
            if is_only_shown or may_answer_in_words():
                return text
            raise ModelRetry(f"{tool.reminder} {error.errors()[0]['msg']}") from None

    return [
        ToolOutput(from_call, name=tool.definition.name, description=tool.definition.description),
        TextOutput(from_text),
    ]

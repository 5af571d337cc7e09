"""Structured results in Pi, which has none of its own."""

from typing import Any

import msgspec

from ....actors.codec import UNREADABLE
from ....actors.errors import Error, RefusedError, describe
from ..results import TRIES, ResultTool


class PiResult:
    def __init__(self, tool: ResultTool) -> None:
        import jsonschema  # slow to import
        import referencing

        self.tool = tool
        self.value: Any = None
        self._misses = 0
        schema = tool.definition.parameters
        kind = jsonschema.validators.validator_for(schema)
        try:
            kind.check_schema(schema)
        except (jsonschema.SchemaError, RecursionError) as error:
            raise RefusedError(
                "INVALID_ARGUMENT", f"The output_schema cannot be used: {describe(error)[:500]}"
            ) from None
        self._validator = kind(schema, registry=referencing.Registry())  # by default it would fetch references

    async def take(self, arguments: Any) -> str | None:
        """Returns what is wrong with it, if anything."""
        import jsonschema
        from referencing.exceptions import Unresolvable

        try:
            self._validator.validate(arguments)
        except (jsonschema.ValidationError, Unresolvable, RecursionError) as error:
            return getattr(error, "message", None) or describe(error)
        if objection := await self.tool.objection_to(value := self.tool.value_of(arguments)):
            return objection
        self.value = value
        return None

    async def take_text(self, text: str) -> str | None:
        try:
            return await self.take(msgspec.json.decode(self.tool.arguments_in(text)))
        except UNREADABLE:
            return "Your reply was not JSON."

    def missed(self) -> Error | None:
        """An error once the tries are used up."""
        self._misses += 1
        message = f"The model gave no result that fits the output_schema in {TRIES} tries."
        return Error("MODEL_ERROR", message) if self._misses >= TRIES else None

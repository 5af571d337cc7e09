"""A user's Python type as a JSON Schema, and JSON values as that type."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_origin

import msgspec
from msgspec.structs import replace

from ...actors.errors import Error, RefusedError
from ...actors.messages import Report

T = TypeVar("T")

_TYPES = "a Pydantic model, a dataclass, a msgspec struct, a TypedDict or a list of them"


class Shape(Generic[T]):
    def __init__(self, kind: Any, what: str = "output_type") -> None:
        from pydantic import PydanticUserError, TypeAdapter  # slow to import

        if not (isinstance(kind, type) or get_origin(kind)):
            raise RefusedError(
                "INVALID_ARGUMENT", f"{what} takes a class: {_TYPES}. A JSON Schema is an output_schema."
            )
        self._decode: Callable[[bytes], T]
        try:
            adapter = TypeAdapter(kind)
            schema, self._decode = adapter.json_schema(), adapter.validate_json
        except PydanticUserError as first:  # it knows no struct, and before Python 3.12 no `typing.TypedDict`
            try:
                schema, self._decode = msgspec.json.schema(kind), msgspec.json.Decoder(kind).decode
            except (TypeError, NameError):
                cause = str(first).partition(". ")[0]
                raise RefusedError("INVALID_ARGUMENT", f"{what} has no JSON form ({cause}). Use {_TYPES}.") from None
        if reference := schema.pop("$ref", None):
            schema |= schema["$defs"][reference.rpartition("/")[2]]
        self.schema: dict[str, Any] = schema

    def read(self, value: Any) -> T:
        """Raises `ValueError`."""
        return self._decode(msgspec.json.encode(value))

    def typed(self, report: Report[Any]) -> Report[T]:
        if report.output is None:
            return report
        try:
            return replace(report, output=self.read(report.output))
        except Exception as problem:  # a validator of the user's has changed its mind
            error = Error(
                "MODEL_ERROR",
                f"The saved result no longer fits the output_type; Remove its subagent to redo it. {problem}",
            )
            return replace(report, outcome="failed", error=error, output=None)


def as_json(value: Any) -> str:
    from pydantic_core import to_json

    def otherwise(unknown: Any) -> Any:
        return msgspec.to_builtins(unknown) if isinstance(unknown, msgspec.Struct) else str(unknown)

    return to_json(value, fallback=otherwise).decode()

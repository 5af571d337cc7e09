"""Work that the libraries would repeat for every request, spared through their public parameters."""

from functools import cache
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters

_LONG = ("messages", "input", "tools")


class _Client:
    """OpenAI's SDK checks each parameter against its type, message by message, but takes `extra_body` as it is."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._real, name)
        return _Client(found) if name in ("chat", "completions", "responses") else found

    async def create(self, *, extra_body: Any = None, **parameters: Any) -> Any:
        long = {name: parameters[name] for name in _LONG if isinstance(parameters.get(name), list)}
        empty: dict[str, Any] = {name: [] for name in long}
        return await self._real.create(**parameters | empty, extra_body=long | (extra_body or {}))


@cache
def with_shortcuts(model_class: Any, *, uses_openais_sdk: bool) -> Any:
    class Quick(model_class):  # type: ignore[misc]
        _customized: tuple[ModelRequestParameters, ModelRequestParameters] | None = None

        @property
        def client(self) -> Any:
            return _Client(super().client) if uses_openais_sdk else super().client

        def customize_request_parameters(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
            """It rewrites every tool's schema, and those seldom change."""
            if self._customized is None or self._customized[0] != parameters:
                self._customized = parameters, super().customize_request_parameters(parameters)
            return self._customized[1]

    assert issubclass(Quick, Model)
    return Quick

"""A model for tests, which needs no server or key. Everything else about the window is real."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from ...actors.messages import AgentPath, FunctionCall
from .shapes import as_json


class Seen(msgspec.Struct, frozen=True):
    """One request to the model."""

    path: AgentPath
    turn: int
    """How many replies the conversation has so far."""
    instructions: str
    tools: list[str]
    said: list[str]
    """Its prompts, steers and children's reports."""
    results: list[str]


class Use:
    """A step that calls a tool. A list of them makes several calls at once."""

    def __init__(self, tool: str, /, **arguments: Any) -> None:
        self.tool, self.arguments = tool, arguments


class ScriptedModel:
    """Each conversation goes through the steps from the first, and the last is repeated if it is not a tool call.

    A step is text, a `Use`, a value to give as the structured result, or a function from `Seen` to one of those.
    """

    def __init__(self, *steps: object | Callable[[Seen], object]) -> None:
        self._steps = steps
        self.requests: list[Seen] = []

    def __call__(self, call: FunctionCall) -> str:
        seen = msgspec.convert(call.arguments | {"path": call.path}, Seen)
        self.requests.append(seen)
        if not self._steps or (seen.turn >= len(self._steps) and _calls(self._steps[-1])):
            raise LookupError(f"Its script has no step {seen.turn + 1}.")
        step = self._steps[min(seen.turn, len(self._steps) - 1)]
        if inspect.iscoroutinefunction(step):
            raise TypeError("A step cannot be async.")
        step = step(seen) if callable(step) else step
        return as_json([vars(each) for each in _calls(step)] or (step if isinstance(step, str) else as_json(step)))


def _calls(step: object) -> list[Use]:
    return [each for each in (step if isinstance(step, list) else [step]) if isinstance(each, Use)]

"""Python files that add to an agent. Each defines `setup(callboard)`, which is handed an `Extensions`."""

import importlib.util
import inspect
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final, Literal

from pydantic_ai.capabilities import AbstractCapability

from ....actors.errors import RefusedError, describe
from ....actors.messages import AgentPath, Dialog, Notice, Outcome
from ..engine import Link

InputHook = Callable[[str, Literal["prompt", "steer"]], object | Awaitable[object]]
EndHook = Callable[[Outcome], object | Awaitable[object]]


class Extensions:
    HANDLED: Final = object()
    """What an input hook returns to consume the input."""

    def __init__(self, link: Link, path: AgentPath, send: Callable[[str], None]) -> None:
        self.path = path
        self._end_hooks: list[EndHook] = []
        self._link, self._send = link, send
        self.capabilities: list[AbstractCapability[Any]] = []
        self._hooks: list[InputHook] = []

    def add(self, capability: AbstractCapability[Any]) -> None:
        """Give the agent a Pydantic AI capability. The role's tool policy holds for its tools."""
        self.capabilities.append(capability)

    def on_input(self, hook: InputHook) -> InputHook:
        """`hook(text, kind)` returns other text, `HANDLED`, or `None` to leave the input as it is."""
        self._hooks.append(hook)
        return hook

    def on_end(self, hook: EndHook) -> EndHook:
        """`hook(outcome)` runs as the execution ends, and has a few seconds."""
        self._end_hooks.append(hook)
        return hook

    def send(self, text: str) -> None:
        """From a hook or a tool: give the model this text to work on."""
        self._send(text)

    async def confirm(self, title: str) -> bool:
        return (await self._link.open_dialog(Dialog(0, (), "confirm", title, ()))).value is True

    async def select(self, title: str, options: Sequence[str]) -> str | None:
        value = (await self._link.open_dialog(Dialog(0, (), "select", title, tuple(options)))).value
        return value if isinstance(value, str) else None

    async def input(self, title: str) -> str | None:
        value = (await self._link.open_dialog(Dialog(0, (), "input", title, ()))).value
        return value if isinstance(value, str) else None


async def load(extensions: Extensions, paths: Sequence[str]) -> None:
    sys.dont_write_bytecode = True  # nothing is written into the user's project
    for number, path in enumerate(paths):
        try:
            spec = importlib.util.spec_from_file_location(f"callboard_extension_{number}", path)
            assert spec and spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            if hasattr(module, "setup"):
                await _awaited(module.setup(extensions))
        except (Exception, SystemExit) as error:
            raise RefusedError("MOUNT_FAILED", f"The extension {path} failed: {describe(error)}") from None


async def run_hooks(extensions: Extensions, text: str, kind: Literal["prompt", "steer"]) -> str | None:
    """The text for the model, or `None` if a hook consumed it."""
    for hook in extensions._hooks:
        try:
            result = await _awaited(hook(text, kind))
        except Exception as error:
            raise RefusedError("INTERNAL_ERROR", f"An extension's input hook failed: {describe(error)}") from None
        if result is Extensions.HANDLED:
            return None
        if isinstance(result, str):
            text = result
    return text


async def run_end_hooks(extensions: Extensions, outcome: Outcome) -> None:
    for hook in extensions._end_hooks:
        try:
            await _awaited(hook(outcome))
        except Exception as error:
            extensions._link.send(Notice(f"An extension's end hook failed: {describe(error)}"))


async def _awaited(result: object) -> object:
    return await result if inspect.isawaitable(result) else result

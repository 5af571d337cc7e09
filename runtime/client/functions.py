"""The caller's own functions as tools. They run in the caller's process, side by side."""

import asyncio
import contextvars
import dataclasses
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...actors.codec import encodable
from ...actors.errors import RefusedError, describe
from ...actors.messages import FunctionCall, FunctionResult, ToolDefinition
from ...actors.model_text import shortened
from .shapes import Shape, as_json

Handler = Callable[[FunctionCall], object]

INSIDE_A_FUNCTION = contextvars.ContextVar("inside a function", default=False)
_MAX_RESULT_CHARS = 4 * 2**20


class Function:
    def __init__(self, function: Callable[..., object]) -> None:
        if not callable(function):
            raise RefusedError(
                "INVALID_ARGUMENT", f"A window's tools are functions, not {function!r}. Name tools on a create."
            )
        named = function.func if isinstance(function, partial) else function
        name = getattr(named, "__name__", type(named).__name__)
        try:
            self._function, self._signature = function, inspect.signature(function, eval_str=True)
        except (NameError, ValueError, TypeError) as error:
            raise RefusedError("INVALID_ARGUMENT", f"The annotations of {name} cannot be read: {error}.") from None
        bound = function.keywords if isinstance(function, partial) else ()  # the model must not override these
        parameters = [
            each
            for each in self._signature.parameters.values()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in bound
        ]
        self._names = [each.name for each in parameters]
        arguments = dataclasses.make_dataclass("Arguments", map(_field, parameters), kw_only=True)
        self._shape: Shape[Any] = Shape(arguments, f"A parameter of {name}")
        schema = {key: value for key, value in self._shape.schema.items() if key not in ("title", "description")}
        if definitions := schema.get("$defs"):
            definitions.pop("Arguments", None)
        self.definition = ToolDefinition(name, inspect.getdoc(named) or name, schema)

    def __call__(self, call: FunctionCall) -> object:
        if unknown := call.arguments.keys() - self._names:
            raise ValueError(f"It takes no {', '.join(sorted(unknown))}.")
        values, bound = self._shape.read(call.arguments), self._signature.bind_partial()
        bound.arguments.update((name, getattr(values, name)) for name in self._names)
        return self._function(*bound.args, **bound.kwargs)


def _field(parameter: inspect.Parameter) -> tuple[str, Any, Any]:
    kind, default = Any if parameter.annotation is parameter.empty else parameter.annotation, parameter.default
    if default is parameter.empty:
        return parameter.name, kind, dataclasses.field()
    if type(default).__hash__ is None:  # a dataclass refuses it as a default
        return parameter.name, kind, dataclasses.field(default_factory=lambda: default)
    return parameter.name, kind, default


def functions_of(tools: Iterable[Callable[..., object]]) -> list[Function]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise RefusedError("INVALID_ARGUMENT", "A window's tools are a list of functions, as in tools=[look_up].")
    return [Function(each) for each in tools]


class Calls:
    """Each call gets a thread. What is async then moves to `loop`, or without one to a loop of its own."""

    def __init__(self, answer: Callable[[FunctionResult], None], loop: asyncio.AbstractEventLoop | None) -> None:
        self._answer, self._loop, self._owns_loop = answer, loop, loop is None
        self._context = contextvars.copy_context()
        self._open: dict[int, Future[object] | None] = {}
        self._lock = threading.Lock()

    def start(self, call: FunctionCall, handler: Handler | None) -> None:
        self._open[call.call] = None
        threading.Thread(target=self._context.copy().run, args=(self._run, call, handler), daemon=True).start()

    def withdraw(self, call: int) -> None:
        """A plain function cannot be stopped. It runs on, and its result is dropped."""
        with self._lock:
            if running := self._open.pop(call, None):
                running.cancel()

    def close(self) -> None:
        for call in list(self._open):
            self.withdraw(call)
        if self._owns_loop and self._loop:
            self._loop.call_soon_threadsafe(self._loop.call_later, 1, self._loop.stop)  # after the cancellations

    def _run(self, call: FunctionCall, handler: Handler | None) -> None:
        INSIDE_A_FUNCTION.set(True)
        try:
            if handler is None:
                raise LookupError(f"This window has no function {call.function!r}.")
            if inspect.isawaitable(value := handler(call)):
                value = self._awaited(call.call, value)
            text, failed = value if isinstance(value, str) else as_json(value), False
        except BaseException as error:
            text, failed = describe(error), True
        if self._open.pop(call.call, False) is not False:
            self._answer(FunctionResult(call.call, encodable(shortened(text, _MAX_RESULT_CHARS)), failed))

    def _awaited(self, call: int, awaitable: Awaitable[object]) -> object:
        async def wait() -> object:
            try:
                return await awaitable
            except SystemExit as exit:  # it would end the loop
                raise RuntimeError(describe(exit)) from None

        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=(self._loop,), name="callboard-functions", daemon=True).start()
            running = asyncio.run_coroutine_threadsafe(wait(), self._loop)
            if call in self._open:
                self._open[call] = running
            else:
                running.cancel()
        return running.result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()

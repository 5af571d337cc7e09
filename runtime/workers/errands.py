"""Work on the user's files for the supervisor, such as git. It runs in a worker, so that a keeper can end it."""

import importlib
import queue
import threading
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, ParamSpec, TypeVar

import msgspec

from ...actors.errors import RefusedError, error_of
from ...actors.ports import Launcher, Lock, Worker
from ...actors.worker_messages import Errand, ErrandDone, Gone

P = ParamSpec("P")
T = TypeVar("T")
_types_of = cache(typing.get_type_hints)


class Errands:
    """Those of one execution or request, one at a time."""

    def __init__(self, launcher: Launcher, lock: Lock | None) -> None:
        self._launcher, self._lock = launcher, lock
        self._changing = threading.Lock()
        self._worker: Worker | None = None
        self._stopped = False

    def run(self, function: Callable[P, T], *arguments: P.args, **_: P.kwargs) -> T:
        """Blocks until the errand's processes are gone. Its arguments and result are plain data."""
        heard: queue.SimpleQueue[object] = queue.SimpleQueue()
        with self._changing:
            if self._stopped:
                raise RefusedError("ABORTED", "it was stopped")
            worker = self._worker = self._launcher.launch(self._lock, heard.put)
        worker.send(errand_for(function, arguments))
        done = None
        while not isinstance(message := heard.get(), Gone):
            done = message if isinstance(message, ErrandDone) else done
        if done is None:
            raise RefusedError("ABORTED", f"its process {message.cause}")
        if done.error:
            raise RefusedError(done.error.code, done.error.message)
        result: T = result_of(function, done.result)
        return result

    def stop(self, *, for_good: bool) -> None:
        with self._changing:
            self._stopped |= for_good
            if self._worker:
                self._worker.kill()


def perform(errand: Errand) -> ErrandDone:
    """In the worker."""
    try:
        function = getattr(importlib.import_module(errand.module), errand.function)
        return ErrandDone(msgspec.to_builtins(function(*arguments_for(function, errand.arguments))))
    except Exception as failure:
        return ErrandDone(None, error_of(failure))


def errand_for(function: Callable[..., object], arguments: tuple[object, ...]) -> Errand:
    return Errand(function.__module__, function.__name__, msgspec.to_builtins(arguments, enc_hook=str))


def arguments_for(function: Callable[..., object], values: list[Any], *, after: int = 0) -> list[Any]:
    """As the types of its parameters, `after` the first few."""
    kinds = [kind for name, kind in _types_of(function).items() if name != "return"][after:]
    return [
        msgspec.convert(value, kind, dec_hook=lambda kind, value: kind(value))
        for value, kind in zip(values, kinds, strict=False)
    ]


def result_of(function: Callable[..., object], value: object) -> Any:
    return msgspec.convert(value, _types_of(function)["return"])

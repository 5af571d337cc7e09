"""The supervisor's list of calls that the host is running."""

import itertools
from collections.abc import Callable

from .errors import Error, RefusedError
from .messages import Event, FunctionCall, FunctionResult, FunctionWithdrawn, RequestId
from .signals import Envelope
from .worker_messages import CallFunction


class FunctionCalls:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._open: dict[int, Envelope] = {}
        self._numbers = itertools.count(1)

    def add(self, envelope: Envelope, call: CallFunction, request: RequestId | None) -> None:
        self._open[number := next(self._numbers)] = envelope
        path = envelope.caller.path if envelope.caller else ()
        self._emit(FunctionCall(number, path, call.function, call.arguments, request))

    def answer(self, result: FunctionResult) -> None:
        if result.call not in self._open:
            raise RefusedError("INVALID_ARGUMENT", f"Call {result.call} is not open.")
        self._open.pop(result.call).reply(result)

    def withdraw(self, which: Callable[[Envelope], bool]) -> None:
        for number in [number for number, envelope in self._open.items() if which(envelope)]:
            self._emit(FunctionWithdrawn(number))
            self._open.pop(number).refuse(Error("ABORTED", "This agent is ending."))

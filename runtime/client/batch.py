"""Work that one caller waits for: a run, a stream or a batch of any length. It takes requests one by one."""

import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Literal

from msgspec.structs import replace

from ...actors.errors import Code, RefusedError
from ...actors.messages import Ask, Create, Refused, Report, Streamed
from .connection import Connection
from .functions import INSIDE_A_FUNCTION
from .shapes import Shape
from .tickets import Ticket
from .waits import Wait

Kind = Literal["run", "stream", "map", "as_completed"]
_SLOW_SOURCE_S = 0.05
NOT_YET: Any = object()
"""What a source gives while its next request is not ready. It then calls `wake`."""


class Batch:
    def __init__(
        self,
        connection: Connection,
        kind: Kind,
        requests: Iterator[Create | Ask],
        output_type: object,
        *,
        resume: bool,
    ) -> None:
        self._connection, self._kind, self._resume = connection, kind, resume
        self._requests: Iterator[Create | Ask] | None = requests
        self._shape: Shape[Any] | None = None if output_type is None else Shape(output_type)
        self._held: dict[Ticket, None] = {}
        """In the order of the requests, until the caller has the report."""
        self._arrived: deque[tuple[Ticket, Report | Streamed]] = deque()
        self._opening: Ticket | None = None
        self._failure: Exception | None = None
        self._changed: Future[None] = Future()
        self._reports_due = 0
        self._source_is_slow = False

    def wake(self, *_: object) -> None:
        with suppress(InvalidStateError):
            self._changed.set_result(None)

    def next(self) -> Wait[Any]:
        """The next event or report, or `None` at the end."""
        if (arrival := (yield from self._next_arrival())) is None:
            return None
        if not isinstance(arrival[1], Report):
            return arrival[1]
        del self._held[arrival[0]]
        return self._typed(arrival[1])

    def all(self) -> Wait[list[Report]]:
        while (yield from self._next_arrival()):
            pass
        reports = [self._typed(ticket.report) for ticket in self._held if ticket.report]
        self._held.clear()
        return reports

    def close(self, *, stop: bool = False) -> None:
        """Reports that the caller has not had go with the rest. With `stop`, what is running is stopped."""
        held, self._held, self._requests = self._held, {}, None
        for ticket in held:
            self._connection.abandon(ticket, stop=stop)

    def _typed(self, report: Report) -> Report:
        return self._shape.typed(report) if self._shape else report

    def _next_arrival(self) -> Wait[tuple[Ticket, Report | Streamed] | None]:
        while True:
            self._changed = changed = Future[None]()
            try:
                self._feed()
            except Exception as failure:
                if self._kind != "as_completed":
                    raise
                self._failure, self._requests = failure, None  # what is running is paid for, so it is given first
            if self._arrived:
                self._reports_due -= isinstance(self._arrived[0][1], Report)
                return self._arrived.popleft()
            if self._requests is None and not self._reports_due:
                if self._failure:
                    raise self._failure
                return None
            self._connection.raise_if_gone()
            yield changed

    def _feed(self) -> None:
        if ticket := self._opening:
            if not ticket.reply.done():
                return
            self._opening = None
            if isinstance(reply := ticket.reply.exception() or ticket.reply.result(), Refused | BaseException):
                del self._held[ticket]
                self._reports_due -= 1
                raise RefusedError(reply.code, reply.message) if isinstance(reply, Refused) else reply
        if self._requests is None or (self._arrived and self._source_is_slow):
            return
        began = time.monotonic()
        try:
            request = next(self._requests)
        except StopIteration:
            self._requests = None
        else:
            self._source_is_slow |= time.monotonic() - began > _SLOW_SOURCE_S
            if request is not NOT_YET:
                self._send(request)

    def _send(self, request: Create | Ask) -> None:
        if not isinstance(request, Create | Ask):
            advice = "Pass Create(name=..., prompt=...) or Ask(...); other messages go to ask()"
            raise RefusedError("INVALID_ARGUMENT", f"{type(request).__name__} makes no report. {advice}.")
        is_one = self._kind in ("run", "stream")
        may_wait = not INSIDE_A_FUNCTION.get()  # or it could wait for the very slot that its own subagent holds
        request = replace(
            request,
            resume=request.resume or self._resume,
            stream=request.stream or self._kind == "stream",
            leave_room=request.leave_room or (may_wait and (not is_one or self._connection.has_listeners())),
            traceparent=request.traceparent or _current_traceparent(),
        )
        busy: tuple[Code, ...] = () if is_one and not request.resume else ("SUBAGENT_BUSY",)
        ticket = Ticket(listener=self._hear, waits_out=("LIVE_AGENT_LIMIT", *busy) if may_wait else ())
        if shape := self._shape:
            if request.output_schema is not None:
                raise RefusedError("INVALID_ARGUMENT", "Give an output_type or an output_schema, not both.")
            request = replace(request, output_schema=shape.schema, judge_output=True)
            ticket.judge_output = lambda call: shape.read(call.arguments["value"])
        self._connection.send(request, ticket)
        self._held[ticket], self._opening = None, ticket
        self._reports_due += 1
        ticket.reply.add_done_callback(self.wake)

    def _hear(self, ticket: Ticket, event: Report | Streamed | None) -> None:
        if isinstance(event, Report) or (event and self._kind == "stream"):
            self._arrived.append((ticket, event))
        self.wake()


def _current_traceparent() -> str | None:
    if "opentelemetry.trace" not in sys.modules:  # then the caller has no span
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    TraceContextTextMapPropagator().inject(carrier := dict[str, str]())
    return carrier.get("traceparent")

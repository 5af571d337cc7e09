"""Requests in flight, and the line of those that wait for a slot. The supervisor itself queues nothing."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from ...actors.errors import Code
from ...actors.messages import Refused, Reply, Report, RequestId, Streamed
from .functions import Handler

_RETRY_EVERY_S = 0.1


@dataclass(eq=False)
class Ticket:
    id: RequestId = 0
    line: bytes = b""
    listener: "Callable[[Ticket, Report | Streamed | None], None] | None" = None
    """Takes its events and its report, which is then not put with the rest. `None` says that the window has gone."""
    waits_out: tuple[Code, ...] = ()
    judge_output: Handler | None = None
    reply: Future[Reply] = field(default_factory=Future)
    report: Report | None = None


class Line:
    """Only the first in line is tried when something ends, so a thousand waiters cost no more than one."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._for_a_slot: deque[Ticket] = deque()
        self._for_a_subagent: list[Ticket] = []
        self._tried: Ticket | None = None
        self._tried_at = 0.0

    def send(self, ticket: Ticket) -> None:
        if ticket.waits_out and self._for_a_slot:
            self._for_a_slot.append(ticket)
        else:
            self._write(ticket.line)

    def keeps(self, ticket: Ticket, reply: Reply) -> bool:
        """Whether this reply only means that the request must wait."""
        if was_tried := ticket is self._tried:
            self._tried = None
        if not (isinstance(reply, Refused) and reply.code in ticket.waits_out):
            return False
        if reply.code == "SUBAGENT_BUSY":
            self._for_a_subagent.append(ticket)
            self._try_next()
        else:
            (self._for_a_slot.appendleft if was_tried else self._for_a_slot.append)(ticket)
        return True

    def advance(self) -> None:
        """Something has ended or begun, so there may be room."""
        while self._for_a_subagent:
            self._write(self._for_a_subagent.pop(0).line)
        self._try_next()

    def advance_now_and_then(self) -> None:
        if time.monotonic() > self._tried_at + _RETRY_EVERY_S:
            self._try_next()

    def _try_next(self) -> None:
        if self._for_a_slot and self._tried is None:
            self._tried, self._tried_at = self._for_a_slot.popleft(), time.monotonic()
            self._write(self._tried.line)

    def leave(self, ticket: Ticket) -> bool:
        """True if it was waiting here, so that the supervisor does not have it."""
        ticket.waits_out = ()
        for waiting in (self._for_a_slot, self._for_a_subagent):
            if ticket in waiting:
                waiting.remove(ticket)
                return True
        return False

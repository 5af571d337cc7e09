"""A supervisor process of one's own, and the bookkeeping of what has been sent to it."""

import asyncio
import itertools
import logging
import os
import queue
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import msgspec
from msgspec.structs import replace

from ...actors.codec import LINE_TOO_LONG, checked, decode_request
from ...actors.errors import RefusedError
from ...actors.messages import (
    JUDGE_OUTPUT,
    MAX_LINE_BYTES,
    Cancel,
    Close,
    Closed,
    Dialog,
    Event,
    Finished,
    FunctionCall,
    FunctionWithdrawn,
    Notice,
    Numbered,
    Ok,
    Progress,
    Ready,
    Refused,
    Reply,
    Report,
    Request,
    RequestId,
    Respond,
    Submitted,
    Text,
    ToolCalled,
    ToolDefinition,
    ToolResult,
    ToolReturned,
    Usage,
)
from .. import NOT_ON_WINDOWS
from ..options import Options
from ..store.files import write_all
from .functions import Calls, Handler
from .tickets import Line, Ticket

logger = logging.getLogger("callboard")
_lines: msgspec.json.Decoder[Reply | Event] = msgspec.json.Decoder(Reply | Event)
_open: "weakref.WeakSet[Connection]" = weakref.WeakSet()


@dataclass(frozen=True)
class Launch:
    options: Options
    variables: Mapping[str, str]
    """Added to this process's."""
    log: IO[Any] | None
    definitions: tuple[ToolDefinition, ...]
    handlers: Mapping[str, Handler]


class Connection:
    def __init__(
        self, launch: Launch, on_event: Callable[[Event], None], loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        if sys.platform == "win32":
            raise RefusedError("INVALID_CONFIG", NOT_ON_WINDOWS)
        self.ready: Future[Ready] = Future()
        self.exited: Future[None] = Future()
        self.usage = Usage()
        """Known once it has closed."""
        self.definitions, self._handlers = launch.definitions, launch.handlers
        self._calls = Calls(self._send_unless_gone, loop)
        self._on_event = on_event
        self._state = threading.RLock()
        self._ids = itertools.count(1)
        self._unanswered: dict[RequestId | None, Ticket] = {}
        self._running: dict[tuple[RequestId | None, str], Ticket] = {}
        self._listened: dict[RequestId | None, Ticket] = {}
        self._reports: deque[Report] = deque()
        self._working = False
        """From a submission until the supervisor says that it has finished."""
        self._changed: Future[None] = Future()
        self._gone: RefusedError | None = None
        self._closing = False
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._line = Line(self._outbox.put)
        self._owner = os.getpid()
        # In a session of its own, so that Ctrl-C reaches only the program, which then decides.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "callboard.runtime", "serve", *launch.options.flags()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=launch.log,
            env={**os.environ, **launch.variables},
            start_new_session=True,
        )
        _open.add(self)
        for work in (self._read, self._write):
            threading.Thread(target=work, name="callboard-window", daemon=True).start()

    @property
    def inherited(self) -> bool:
        return os.getpid() != self._owner

    def send(self, request: Request, ticket: Ticket | None = None) -> Ticket:
        if self.inherited:
            raise RefusedError("INVALID_ARGUMENT", "This window belongs to the process that opened it. Open another.")
        if not isinstance(request, Request):
            raise RefusedError(
                "INVALID_ARGUMENT", f"{type(request).__name__} is not a request. Pass a message, such as Status()."
            )
        ticket = ticket or Ticket()
        ticket.id = f"#{next(self._ids)}" if request.id is None else request.id
        ticket.line = _encode(replace(request, id=ticket.id))
        with self._state:
            if self._gone:
                raise self._gone
            if ticket.id in self._unanswered or (ticket.listener and ticket.id in self._listened):
                raise RefusedError("INVALID_ARGUMENT", f"The id {ticket.id!r} belongs to a request in flight.")
            self._unanswered[ticket.id] = ticket
            self._closing |= isinstance(request, Close)
            if ticket.listener:
                self._listened[ticket.id] = ticket
            self._line.send(ticket)
        return ticket

    def _send_unless_gone(self, request: Request) -> None:
        with suppress(RefusedError):
            self.send(request)

    def respond(self, dialog: Dialog, value: bool | str | Respond | None) -> None:
        """A value that does not fit the dialog counts as no, so that its asker does not wait for the timeout."""
        no = Respond(dialog.dialog, None)

        def unless_taken(reply: Future[Reply]) -> None:
            if not reply.exception() and isinstance(reply.result(), Refused):
                self.send(no)

        if not isinstance(value, Respond):
            value = Respond(dialog.dialog, value) if isinstance(value, bool | str) else no
        with suppress(RefusedError):  # the window has closed meanwhile
            self.send(value).reply.add_done_callback(unless_taken)

    def close(self) -> None:
        if not self.inherited:
            self._send_unless_gone(Close())
            self._outbox.put(None)

    def changed(self) -> Future[None]:
        """Done at the next submission, refusal, report or end. Take it before looking at the state."""
        return self._changed

    def take_report(self) -> Report | None:
        with self._state:
            return self._reports.popleft() if self._reports else None

    def abandon(self, ticket: Ticket, *, stop: bool = False) -> None:
        """Its holder has given up, so it is cancelled if it still can be, and any report goes with the rest."""
        if self.inherited:
            return
        with self._state:
            if ticket.listener and self._listened.get(ticket.id) is ticket:
                del self._listened[ticket.id]
            ticket.listener = None
            if ticket.report:
                self._reports.append(ticket.report)
            elif self._line.leave(ticket):
                del self._unanswered[ticket.id]
            elif stop or not ticket.reply.done():
                self._send_unless_gone(Cancel(ticket.id, stop))
            self._announce_change()

    def has_listeners(self) -> bool:
        return bool(self._listened)

    def has_more(self) -> bool:
        """Whether any report is waiting or may come. Raises if the supervisor ended unasked, with work in hand."""
        with self._state:
            if self._reports:
                return True
            if self._gone and self._running and not self._closing:
                raise self._gone
            return self.is_busy()

    def running(self) -> set[str]:
        with self._state:
            return {name for _, name in self._running}

    def is_busy(self) -> bool:
        with self._state:
            return bool(self._working or self._unanswered) and not self._gone

    def raise_if_gone(self) -> None:
        if self._gone:
            raise self._gone

    def _write(self) -> None:
        assert self._process.stdin
        with suppress(OSError), self._process.stdin as pipe:
            while (line := self._outbox.get()) is not None:
                write_all(pipe.fileno(), line)

    def _read(self) -> None:
        assert self._process.stdout
        try:
            for line in self._process.stdout:
                if line.endswith(b"\n"):
                    self._receive(_lines.decode(line))
        finally:
            self._outbox.put(None)
            self._process.stdout.close()
            self._ended(self._process.wait())

    def _receive(self, message: Reply | Event) -> None:
        with self._state:
            match message:
                case Ready():
                    self.ready.set_result(message)
                case Refused(code, text) if not self.ready.done():
                    self.ready.set_exception(RefusedError(code, text))
                case Numbered():
                    self._answered(message)
                case Report():
                    self._reported(message)
                case Finished():
                    self._working = False
                    self._line.advance()
                case Text() | ToolCalled() | ToolReturned():
                    if (ticket := self._listened.get(message.request)) and ticket.listener:
                        ticket.listener(ticket, message)
                case Progress():  # which is the only sign that a nested subagent has freed its slot
                    self._line.advance_now_and_then()
                case FunctionCall():
                    self._calls.start(message, self._handler_of(message))
                case FunctionWithdrawn(call):
                    self._calls.withdraw(call)
            if isinstance(message, Numbered | Report | Finished):
                self._announce_change()
            if not isinstance(message, Numbered):  # under the lock, so that no state is seen ahead of its event
                try:
                    self._on_event(message)
                except Exception:
                    logger.exception("An event handler failed")

    def _handler_of(self, call: FunctionCall) -> Handler | None:
        if call.function == JUDGE_OUTPUT and (ticket := self._running.get((call.request, call.path[0]))):
            return ticket.judge_output or (lambda _: None)
        return self._handlers.get(call.function)

    def _answered(self, reply: Reply) -> None:
        if self._line.keeps(ticket := self._unanswered[reply.id], reply):
            return
        del self._unanswered[reply.id]
        if not isinstance(reply, Ok):
            self._line.advance()
        if isinstance(reply, Closed):
            self.usage = reply.usage
        elif isinstance(reply, Refused) and ticket.listener:
            del self._listened[ticket.id]
        name = reply.name if isinstance(reply, Submitted) else isinstance(reply, ToolResult) and reply.submitted
        self._working |= isinstance(name, str)
        if name:
            self._running[reply.id, name] = ticket
        with suppress(InvalidStateError):
            ticket.reply.set_result(reply)

    def _reported(self, report: Report) -> None:
        self._line.advance()
        ticket = self._running.pop((report.request, report.name), None)
        if ticket and ticket.listener:
            del self._listened[ticket.id]
            ticket.report = report
            ticket.listener(ticket, report)
        else:
            self._reports.append(report)

    def _announce_change(self) -> None:
        changed, self._changed = self._changed, Future()
        changed.set_result(None)

    def _ended(self, status: int) -> None:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        with self._state:
            orderly = self._closing or status == 0
            self._gone = (
                RefusedError("ROOT_CLOSING", "The window is closed.")
                if orderly
                else RefusedError("INTERNAL_ERROR", f"The window's supervisor {how}.")
            )
            unanswered: list[Future[Any]] = [self.ready, *(ticket.reply for ticket in self._unanswered.values())]
            for waiting in unanswered:
                with suppress(InvalidStateError):
                    waiting.set_exception(self._gone)
            for ticket in list(self._listened.values()):
                if ticket.listener:
                    ticket.listener(ticket, None)
            self._announce_change()
        self._calls.close()
        self.exited.set_result(None)

    def _disown(self) -> None:
        """In a forked child, let go of the pipe, or the supervisor would outlive its program."""
        assert self._process.stdin
        if not self._process.stdin.closed:
            with open(os.devnull, "wb") as nothing:
                os.dup2(nothing.fileno(), self._process.stdin.fileno(), inheritable=False)


def _encode(request: Request) -> bytes:
    """Constructors check nothing, so the message goes through the wire's own checks here."""
    try:
        line = msgspec.json.encode(request, enc_hook=_as_text)
    except (TypeError, ValueError, RecursionError) as error:
        raise RefusedError("INVALID_ARGUMENT", f"The request cannot be sent: {error}") from None
    checked(decode_request(line))
    if len(line) > MAX_LINE_BYTES:
        raise RefusedError("INVALID_ARGUMENT", LINE_TOO_LONG)
    return line + b"\n"


def _as_text(value: Any) -> str:
    """Paths and subclasses of `str`, which msgspec does not take for text."""
    if isinstance(value, type):
        raise TypeError(f"{value.__name__} is a class. Pass it as the output_type of run, map or as_completed.")
    if callable(value):
        raise TypeError("A message cannot hold a function. Pass it in Window(tools=[...]), and give its name here.")
    return "".join(os.fsdecode(value))


def log_notice(event: Event) -> None:
    if isinstance(event, Notice):
        logger.warning("%s", event.message)


def _disown_all() -> None:
    for connection in _open:
        connection._disown()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_all)

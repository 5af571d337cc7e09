"""One `pi --mode rpc`: its commands and events, and a channel to Callboard's extension inside it."""

import asyncio
import fcntl
import itertools
import os
import signal
import socket
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from ....actors.codec import UNREADABLE, encode
from ....actors.errors import RefusedError, describe
from ...exits import describe_exit
from .history import parse

Record = dict[str, Any]

_LONGEST_LINE = 2**30
_LAST_OUTPUT_PATIENCE_S = 0.5


class Listener(Protocol):
    def event(self, event: Record) -> None: ...

    def request(self, request: Record) -> None:
        """From the extension. These are in no particular order with the events."""

    def warning(self, text: str) -> None: ...


class PiProcess:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._ids = map(str, itertools.count(1))
        self._waiting: dict[str, asyncio.Future[Record]] = {}
        self._complaints: deque[str] = deque(maxlen=8)
        self._killed_for: str | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self.cause: str | None = None
        """How Pi ended, once it has."""

    async def start(self, command: list[str], environment: dict[str, str], lock: int) -> None:
        ours, theirs = zip(*(socket.socketpair() for _ in range(4)), strict=True)
        # Pi writes the history, so it holds a share of the lock. Node keeps only low descriptors from its children,
        # so these become 0 to 4, by way of copies that none of those can overwrite.
        copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 5) for each in (*theirs, lock)]
        moves = [(os.POSIX_SPAWN_DUP2, copy, number) for number, copy in enumerate(copies)]
        try:
            self._pid = os.posix_spawn(command[0], command, environment, file_actions=moves, setsigdef=[signal.SIGPIPE])
        finally:
            for copy in copies:
                os.close(copy)
            for end in theirs:
                end.close()
        # Kept whole, because a writer that is collected closes its socket.
        self._streams = [await asyncio.open_connection(sock=end, limit=_LONGEST_LINE) for end in ours]
        (_, self._input), (output, _), (errors, _), (requests, self._extension) = self._streams
        readers = [self.run(self._read(output, self._heard)), self.run(self._read_errors(errors))]
        self.run(self._read(requests, self._listener.request))
        self._exit = self.run(self._await_exit(readers))

    def run(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Do something beside Pi. If that fails, Pi might wait for it for ever, so it is ended."""

        def done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (failure := task.exception()):
                self.kill(f"could not be followed ({describe(failure)})")

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(done)
        return task

    async def command(self, kind: str, **fields: object) -> Record:
        """Pi's response, successful or not."""
        if self.cause is None:
            number = next(self._ids)
            self._waiting[number] = asyncio.get_running_loop().create_future()
            self.send({"type": kind, "id": number, **fields})
            with suppress(EOFError):
                return await self._waiting[number]
        raise RefusedError("WORKER_DIED", f"Pi {self.cause}")

    def send(self, record: Record) -> None:
        _write(self._input, record)

    def tell_extension(self, record: Record) -> None:
        _write(self._extension, record)

    def kill(self, why: str) -> None:
        if self._killed_for is None and not self._exit.done():
            self._killed_for = why
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    async def exited(self) -> str:
        await asyncio.shield(self._exit)
        return f"Pi {self.cause}"

    async def close(self) -> None:
        """The end of its input has Pi shut its extensions down, and exit."""
        self._input.close()
        await self._exit

    async def _read(self, lines: asyncio.StreamReader, take: Callable[[Record], None]) -> None:
        with suppress(ConnectionError):
            while (line := await lines.readline()).endswith(b"\n") and self._killed_for is None:
                try:
                    record = parse(line)
                except UNREADABLE:
                    noise = line[:200].decode(errors="replace").strip()
                    self.kill(f"wrote noise on its output, perhaps from an extension, and was ended: {noise!r}")
                else:
                    take(record)

    def _heard(self, record: Record) -> None:
        if record["type"] != "response":
            self._listener.event(record)
        elif (waiting := self._waiting.pop(record.get("id", ""), None)) and not waiting.done():
            waiting.set_result(record)

    async def _read_errors(self, lines: asyncio.StreamReader) -> None:
        with suppress(ConnectionError):
            while line := await lines.readline():
                text = line[:1000].decode(errors="replace").strip()
                if text.startswith("Warning: "):
                    self._listener.warning(text.removeprefix("Warning: "))
                elif text:
                    self._complaints.append(text)

    async def _await_exit(self, readers: list[asyncio.Task[None]]) -> None:
        _, status = await asyncio.to_thread(os.waitpid, self._pid, 0)
        await asyncio.wait(readers, timeout=_LAST_OUTPUT_PATIENCE_S)  # what Pi started may hold its output open
        self.cause = " ".join([f"{self._killed_for or describe_exit(status)}.", *self._complaints])
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(EOFError())


def _write(stream: asyncio.StreamWriter, record: Record) -> None:
    if not stream.is_closing():
        stream.write(encode(record) + b"\n")

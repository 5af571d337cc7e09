"""Messages on their way to a host that may be slow, or not reading at all."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable

from ...actors.codec import encode
from ...actors.messages import CommandOutput, Message, Notice, Progress, Streamed

BACKLOG_BYTES = 32 * 2**20
_STREAM_BACKLOG_BYTES = 8 * 2**20
_FALLEN_BEHIND = Notice("The host has fallen behind, so streamed events were left out. Reports are whole.")
_CHUNK_BYTES = 2**16


class Outbox:
    """`put` never blocks. Progress is merged, and a host with a backlog is not listened to until it has read some."""

    def __init__(self, descriptor: int, host_gone: Callable[[], None]) -> None:
        self._descriptor, self._host_gone = descriptor, host_gone
        self._lines: OrderedDict[Hashable, bytes] = OrderedDict()
        self._unwritten = 0
        self._broken = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write, name="outbox", daemon=True).start()

    def put(self, message: Message) -> None:
        line = encode(message) + b"\n"
        with self._changed:
            if self._broken:
                return
            key = (type(message), message.path) if isinstance(message, Progress | CommandOutput) else object()
            if isinstance(message, Streamed) and self._unwritten > _STREAM_BACKLOG_BYTES:
                key, line = _FALLEN_BEHIND, encode(_FALLEN_BEHIND) + b"\n"
            self._unwritten += len(line) - len(self._lines.pop(key, b""))
            self._lines[key] = line
            self._changed.notify_all()

    def has_room(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._broken or self._unwritten <= BACKLOG_BYTES, timeout)

    def flush(self, patience_s: float) -> None:
        """Wait for as long as the host keeps reading."""
        with self._changed:
            while self._unwritten and not self._broken and self._changed.wait(patience_s):
                pass

    def _write(self) -> None:
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._lines)
                    rest = memoryview(self._lines.popitem(last=False)[1])
                while rest:
                    written = os.write(self._descriptor, rest[:_CHUNK_BYTES])
                    rest = rest[written:]
                    with self._changed:
                        self._unwritten -= written
                        self._changed.notify_all()
        except OSError:
            with self._changed:
                self._broken = True
                self._lines.clear()
                self._changed.notify_all()
            self._host_gone()

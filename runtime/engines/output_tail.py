"""The end of a running command's output, sent a few times a second to a host that is watching."""

import asyncio

from ...actors.messages import CommandOutput
from .engine import Link

_EVERY_S = 0.1
_TAIL_BYTES = 2000


def extended(tail: bytes, data: bytes | None) -> bytes:
    """`None` says that the command has ended."""
    return b"" if data is None else (tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]


class OutputTail:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._tail = b""
        self._due: asyncio.TimerHandle | None = None
        link.on_watched.append(self._send)

    def __call__(self, data: bytes | None) -> None:
        self._tail = extended(self._tail, data)
        if self._link.is_watched and not self._due:
            self._due = asyncio.get_running_loop().call_later(_EVERY_S, self._send)

    def _send(self) -> None:
        self._due = None
        if self._tail:
            self._link.send(CommandOutput(self._tail.decode(errors="replace")))

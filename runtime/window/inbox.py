"""Requests on their way in from the host. A flood of them stays in the pipe, and out of memory."""

import os
import select
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader

from ...actors.codec import LINE_TOO_LONG, decode_request, salvage_id
from ...actors.errors import RefusedError
from ...actors.mailbox import Ref
from ...actors.messages import MAX_LINE_BYTES, CallTool, Diff, ListTools, ReadNews, Refused, Request, Result, Status
from ...actors.signals import Envelope
from ...actors.worker_messages import CallReply
from .outbox import Outbox

_READS_AT_ONCE = 8


def take_standard_streams() -> tuple[BufferedReader, int]:
    """Move the wire to private descriptors, where no child can eat the input or write into the output."""
    requests, output = os.dup(0), os.dup(1)
    os.set_blocking(requests, True)
    os.set_blocking(output, True)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return open(requests, "rb"), output


def listen(requests: BufferedReader, supervisor: Ref, outbox: Outbox, ended: Callable[[], None]) -> None:
    hung_up = select.poll()
    hung_up.register(requests, getattr(select, "POLLRDHUP", 0))
    reads = threading.Semaphore(_READS_AT_ONCE)

    def after_a_read(reply: CallReply) -> None:
        outbox.put(reply)
        reads.release()

    try:
        for line in _lines(requests, outbox):
            try:
                request = decode_request(line)
            except RefusedError as refusal:
                outbox.put(Refused(refusal.code, refusal.message, id=salvage_id(line)))
            else:
                limited = _is_a_read(request) and reads.acquire()
                supervisor.ask(Envelope(request, after_a_read if limited else outbox.put))  # returns once it is taken
            while not outbox.has_room(timeout=1):
                if hung_up.poll(0):
                    return
    finally:
        ended()


def _is_a_read(request: Request) -> bool:
    """Nothing else limits these, and their replies can be large."""
    if isinstance(request, CallTool):
        return request.tool == "subagent_result"
    return isinstance(request, Status | Result | ListTools | ReadNews | Diff)


def _lines(requests: BufferedReader, outbox: Outbox) -> Iterator[bytes]:
    with suppress(OSError):
        while line := requests.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
                outbox.put(Refused("INVALID_ARGUMENT", LINE_TOO_LONG))
                while line and not line.endswith(b"\n"):
                    line = requests.readline(2**20)
            elif line.strip():
                yield line

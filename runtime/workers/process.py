"""The supervisor's handle on one keeper and worker. Threads of its own absorb a full pipe or a frozen process."""

import logging
import os
import queue
import selectors
import signal
import socket
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import Any

from ...actors.codec import UNREADABLE, encode
from ...actors.errors import describe
from ...actors.worker_messages import FromWorker, Gone, Launched, ToWorker
from .channel import Connection, from_worker, send_share
from .fork_server import Forked, ForkServer
from .keeper import TIDYING

Tell = Callable[[FromWorker | Launched | Gone], None]

_KEEPER_PATIENCE_S = 3.0
_TIDYING_PATIENCE_S = 20.0
logger = logging.getLogger(__name__)


def hang_up(connection: Connection, how: int = socket.SHUT_WR) -> None:
    with suppress(OSError), socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as end:
        end.shutdown(how)


def end_processes(server: ForkServer, forked: Forked) -> str:
    """Have the keeper end everything, wait until it has, and say how the worker ended."""
    hang_up(forked.lifeline)
    server.signal_keeper(forked.keeper, signal.SIGCONT)
    cause = None
    with suppress(EOFError, OSError), forked.lifeline as lifeline:
        patience_s = _KEEPER_PATIENCE_S
        while True:
            if not lifeline.poll(patience_s):
                server.signal_keeper(forked.keeper, signal.SIGKILL)
            if (said := lifeline.recv_bytes()) == TIDYING:
                patience_s = _TIDYING_PATIENCE_S
            else:
                cause = said.decode()
    server.forget(forked.keeper, swept=cause is not None)
    return cause or "was killed by SIGKILL (signal 9) when its keeper died"


class WorkerProcess:
    def __init__(self, server: ForkServer, forking: Future[Forked], lock: int, tell: Tell) -> None:
        self._server, self._tell = server, tell
        self._outbox: queue.SimpleQueue[ToWorker | None] = queue.SimpleQueue()
        self._killed: Future[None] = Future()
        self._forked: Forked | None = None
        self._connections_lock = threading.Lock()
        threading.Thread(target=self._run, args=(forking, lock), name="worker-reader", daemon=True).start()

    def send(self, message: ToWorker) -> None:
        self._outbox.put(message)

    def kill(self) -> None:
        with self._connections_lock:
            if not self._killed.done():
                self._killed.set_result(None)
            if self._forked:
                hang_up(self._forked.channel, socket.SHUT_RDWR)  # wakes the reader, even in the middle of a frame

    def _run(self, forking: Future[Forked], lock: int) -> None:
        try:
            cause = self._live(forking, lock)
        except Exception as failure:
            cause = f"could not be started ({describe(failure)})"
        self._tell(Gone(cause))

    def _live(self, forking: Future[Forked], lock: int) -> str:
        either: list[Future[Any]] = [forking, self._killed]
        while not wait(either, timeout=2, return_when=FIRST_COMPLETED).done:
            self._server.wake()
        with self._connections_lock:
            if self._killed.done():
                discard(self._server, forking)
                return "was not needed any more"
            forked = self._forked = forking.result()
        writer = threading.Thread(target=self._write, args=(forked.channel,), name="worker-writer", daemon=True)
        try:
            with suppress(EOFError, OSError):
                send_share(forked.lifeline, lock)
                send_share(forked.channel, lock)
                writer.start()
                self._tell(Launched(forked.worker))
                self._read(forked)
        finally:
            self.kill()
            cause = end_processes(self._server, forked)
            self._outbox.put(None)
            if writer.ident:
                writer.join()
            with self._connections_lock:
                self._forked = None
                forked.channel.close()
        return cause

    def _read(self, forked: Forked) -> None:
        # The lifeline is watched too, because a process that the worker forked can hold the channel open.
        with selectors.PollSelector() as selector:
            selector.register(forked.channel, selectors.EVENT_READ)
            selector.register(forked.lifeline, selectors.EVENT_READ)
            while any(key.fileobj is forked.channel for key, _ in selector.select()):
                try:
                    self._tell(from_worker.decode(forked.channel.recv_bytes()))
                except UNREADABLE as error:
                    logger.error("Worker %d sent an unreadable message: %s", forked.worker, error)
                    return

    def _write(self, channel: Connection) -> None:
        with suppress(OSError):
            while (message := self._outbox.get()) is not None:
                channel.send_bytes(encode(message))


def discard(server: ForkServer, forking: Future[Forked]) -> None:
    """End a pair that was never given a share of the lock, without waiting for it."""

    def end() -> None:
        with suppress(Exception):  # if the fork failed, there is nothing to end
            forked = forking.result()
            forked.channel.close()
            end_processes(server, forked)

    if not forking.cancel():
        with suppress(RuntimeError):  # without a thread for it, the pair lasts until the window closes
            threading.Thread(target=end, name="discard", daemon=True).start()


def is_usable(forked: Forked) -> bool:
    """A waiting pair says nothing, so anything to read means that it has died."""
    try:
        os.kill(forked.worker, 0)
        return not (forked.lifeline.poll() or forked.channel.poll())
    except OSError:
        return False

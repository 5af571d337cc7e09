"""The supervisor's side of the preloaded fork server, and its duty to the orphans of a killed keeper."""

import os
import shutil
import signal
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...actors.codec import encode
from . import system
from .channel import Connection, multiprocess
from .keeper import keep

if TYPE_CHECKING:
    from multiprocessing import forkserver
else:
    from multiprocess import forkserver

_LONGEST_TMPDIR = 50
"""The server's socket goes below it, and a socket's path must fit in about 100 bytes."""


@dataclass(frozen=True)
class Forked:
    keeper: int
    worker: int
    lifeline: Connection
    channel: Connection


class ForkServer:
    """One per process, made on the main thread before anything else is started."""

    def __init__(self, model: str | None, *, mcp: bool) -> None:
        self._environment = dict(os.environ)
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
        self._scratch = tempfile.tempdir = tempfile.mkdtemp(prefix="callboard-", dir=None if short else "/tmp")
        preload = {"window": os.getpid(), "scratch": self._scratch, "model": model, "mcp": mcp}
        # Python would otherwise import from the current directory, which may be an untrusted project.
        os.environ.update(PYTHONSAFEPATH="1", CALLBOARD_PRELOAD=encode(preload).decode())
        os.chdir("/")
        system.adopt_orphans()
        self._context = multiprocess.get_context("forkserver")
        self._context.set_forkserver_preload(["callboard.runtime.__main__", f"{__package__}.preload"])
        forkserver.ensure_running()
        # multiprocess misreports exits when threads start processes at once, and a replaced server dies with the
        # thread that started it. So one lasting thread does all forking.
        self._forker = ThreadPoolExecutor(1, "forker")
        self._keepers: set[int] = set()
        self._keepers_lock = threading.Lock()
        self._closed = False

    def fork(self, *, ahead_of_time: bool) -> Future[Forked]:
        return self._forker.submit(self._fork_with_retry, ahead_of_time)

    def _fork_with_retry(self, ahead_of_time: bool) -> Forked:
        for _ in range(3):
            with suppress(OSError, EOFError):  # the server died under this request; the next one replaces it
                return self._fork(ahead_of_time)
            self._await_dying_server()
        return self._fork(ahead_of_time)

    def _await_dying_server(self) -> None:
        """Its socket closes a moment before multiprocess can tell that it is dead."""
        threading.Event().wait(0.05)

    def _fork(self, ahead_of_time: bool) -> Forked:
        if self._closed:
            raise OSError("the window is closing")
        (lifeline, their_lifeline), (channel, their_channel) = self._context.Pipe(), self._context.Pipe()
        with their_lifeline, their_channel:
            arguments = (their_lifeline, their_channel, self._environment, ahead_of_time)
            keeper = self._context.Process(target=keep, args=arguments)
            keeper.start()
        assert keeper.pid
        with self._keepers_lock:
            self._keepers.add(keeper.pid)
        try:
            return Forked(keeper.pid, int(lifeline.recv_bytes()), lifeline, channel)
        except (OSError, EOFError):
            self.forget(keeper.pid, swept=False)
            raise

    def wake(self) -> None:
        """A suspended server would keep every execution from starting."""
        for child in system.children():
            with suppress(OSError):
                if os.getsid(child.pid) == os.getsid(0):
                    os.kill(child.pid, signal.SIGCONT)

    def signal_keeper(self, keeper: int, number: signal.Signals) -> None:
        with self._keepers_lock, suppress(OSError):
            if keeper in self._keepers:
                os.killpg(keeper, number)

    def forget(self, keeper: int, *, swept: bool) -> None:
        """Call when a keeper's lifeline has closed. If it had not `swept`, its orphans end up here, and are ended."""
        with self._keepers_lock:
            self._keepers.discard(keeper)
        with suppress(ChildProcessError):
            os.waitpid(keeper, 0)  # it is this process's child only if the server that forked it has died
        if not swept:
            self._await_exit(keeper)
            while system.kill_and_reap(child for child in system.children() if self._is_stray(child.pid)):
                pass

    def _await_exit(self, keeper: int) -> None:
        """A dying process closes its descriptors before it hands over its children."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(keeper)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                threading.Event().wait(0.001)

    def _is_stray(self, pid: int) -> bool:
        """Keepers start sessions of their own, so this window's session holds only its own helpers."""
        try:
            return os.getsid(pid) != os.getsid(0) and pid not in self._keepers
        except OSError:
            return False

    def close(self) -> None:
        """End the server, the spares and anything else below this process."""
        self._closed = True
        system.sweep()
        shutil.rmtree(self._scratch, ignore_errors=True)

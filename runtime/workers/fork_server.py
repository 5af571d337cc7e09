"""The supervisor's side of the preloaded fork server, and its duty to the orphans of a killed keeper."""

import os
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...actors.codec import encode
from ...actors.messages import SCRIPTED_MODEL
from ...actors.worker_messages import Forecast
from . import system
from .channel import Connection, multiprocess
from .keeper import keep
from .scratch import LATER_MODELS, Scratch

if TYPE_CHECKING:
    from multiprocessing import forkserver
else:
    from multiprocess import forkserver


@dataclass(frozen=True)
class Forked:
    keeper: int
    worker: int
    lifeline: Connection
    channel: Connection


class ForkServer:
    """One per process, made on the main thread before anything else is started."""

    def __init__(self, forecast: Forecast) -> None:
        self._rehearses = forecast.native
        self._models = {forecast.default_model, *forecast.other_models, SCRIPTED_MODEL} if forecast.native else set()
        self._environment = dict(os.environ)
        self._scratch = Scratch()
        tempfile.tempdir = str(self._scratch.path)
        preload = {"window": os.getpid(), "scratch": tempfile.tempdir, "forecast": forecast}
        # Python would otherwise import from the current directory, which may be an untrusted project.
        os.environ.update(PYTHONSAFEPATH="1", CALLBOARD_PRELOAD=encode(preload).decode())
        os.chdir("/")
        sys.modules["__main__"].__file__ = None  # or multiprocess would run the launch script again in every keeper
        system.adopt_orphans()
        self._context = multiprocess.get_context("forkserver")
        self._context.set_forkserver_preload([f"{__package__}.preload"])
        forkserver.ensure_running()
        self._scratch.remember_contents()
        # multiprocess misreports exits when threads start processes at once, and a replaced server dies with the
        # thread that started it. So one lasting thread does all forking.
        self._forker = ThreadPoolExecutor(1, "forker")
        self._keepers: set[int] = set()
        self._keepers_lock = threading.Lock()
        self._closed = False

    @property
    def scratch(self) -> str:
        return str(self._scratch.path)

    def fork(self, *, ahead_of_time: bool) -> Future[Forked]:
        return self._forker.submit(self._fork_with_retry, ahead_of_time and self._rehearses)

    def _fork_with_retry(self, rehearses: bool) -> Forked:
        for _ in range(3):
            with suppress(OSError, EOFError):
                return self._fork(rehearses)
            self._give_up_server()
        return self._fork(rehearses)

    def _give_up_server(self) -> None:
        """It is dying, or its socket has been deleted. Once it is dead, multiprocess starts another."""
        if self._closed:
            return
        self._scratch.restore()
        for pid in self._servers():
            os.kill(pid, signal.SIGKILL)
            self._await_exit(pid)

    def _servers(self) -> list[int]:
        import psutil

        found = []
        for child in system.children():
            with suppress(OSError, psutil.Error):
                if os.getsid(child.pid) == os.getsid(0) and "multiprocess.forkserver" in " ".join(child.cmdline()):
                    found.append(child.pid)
        if not found:  # a dying process has no command line, and cannot be reaped just yet
            time.sleep(0.05)
        return found

    def _fork(self, rehearses: bool) -> Forked:
        if self._closed:
            raise OSError("the window is closing")
        (lifeline, their_lifeline), (channel, their_channel) = self._context.Pipe(), self._context.Pipe()
        with their_lifeline, their_channel:
            arguments = (their_lifeline, their_channel, self._environment, rehearses)
            keeper = self._context.Process(target=keep, args=arguments)
            keeper.start()
        assert keeper.pid
        with self._keepers_lock:
            self._keepers.add(keeper.pid)
        try:
            while not lifeline.poll(1):  # a suspended keeper would hold up every later fork
                os.kill(keeper.pid, signal.SIGCONT)
            return Forked(keeper.pid, int(lifeline.recv_bytes()), lifeline, channel)
        except (OSError, EOFError):
            self.forget(keeper.pid, swept=False)
            raise

    def load_provider_of(self, model: str) -> bool:
        """Once for the window, and not in each execution. True if it was not loaded yet."""
        provider = model.partition(":")[0]
        if any(known and known.partition(":")[0] == provider for known in self._models) or "\n" in model:
            return False
        self._models.add(model)
        with suppress(OSError), open(self._scratch.path / LATER_MODELS, "ab") as file:
            file.write(f"{model}\n".encode())
        return True

    def wake(self) -> None:
        """A suspended server would keep every execution from starting."""
        for pid in self._servers():
            with suppress(OSError):
                os.kill(pid, signal.SIGCONT)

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

    def _await_exit(self, pid: int) -> None:
        """A dying process closes its descriptors before it hands over its children."""
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.001)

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
        self._scratch.remove()

"""Hands each execution a process that no other has used, from a few spares where it can."""

import os
import signal
import threading
import time
from concurrent.futures import Future

from ...actors.messages import DEFAULT_ENGINE
from ...actors.ports import Lock
from ...actors.worker_messages import ModelChoice
from .errands import Errands
from .fork_server import Forked, ForkServer
from .process import Tell, WorkerProcess, discard, is_usable

SPARES = 2
SPARES_KEPT_S = 600.0
_QUIET_BEFORE_REFILL_S = 0.1
"""Making a spare takes processor time from the executions that have just started."""


class ProcessLauncher:
    """A spare has loaded nothing of any project and holds no lock."""

    def __init__(self, server: ForkServer) -> None:
        self._server = server
        self._spares: list[Future[Forked]] = []
        self._no_lock = os.open(os.devnull, os.O_RDONLY)
        self._changed = threading.Condition()
        self._last_launch = time.monotonic()
        threading.Thread(target=self._tend_spares, name="spares", daemon=True).start()

    def launch(self, lock: Lock | None, tell: Tell) -> WorkerProcess:
        with self._changed:
            self._last_launch = time.monotonic()
            self._changed.notify()
            forking = self._take_spare() or self._server.fork(ahead_of_time=False)
        return WorkerProcess(self._server, forking, lock.fileno() if lock else self._no_lock, tell)

    def expect(self, choice: ModelChoice) -> None:
        with self._changed:
            if choice.engine == DEFAULT_ENGINE and choice.model and self._server.load_provider_of(choice.model):
                while self._spares:
                    discard(self._server, self._spares.pop())

    def errands(self, lock: Lock | None) -> Errands:
        return Errands(self, lock)

    def _take_spare(self) -> Future[Forked] | None:
        while self._spares:
            spare = self._spares.pop(0)
            if not spare.done():
                if not spare.cancel():
                    return spare
            elif not spare.exception() and is_usable(spare.result()):
                self._server.signal_keeper(spare.result().keeper, signal.SIGCONT)
                return spare
            else:
                discard(self._server, spare)
        return None

    def _tend_spares(self) -> None:
        with self._changed:
            while True:
                quiet_s = time.monotonic() - self._last_launch
                if quiet_s < _QUIET_BEFORE_REFILL_S:
                    self._changed.wait(_QUIET_BEFORE_REFILL_S - quiet_s)
                elif quiet_s < SPARES_KEPT_S:
                    self._spares += [self._server.fork(ahead_of_time=True) for _ in range(SPARES - len(self._spares))]
                    self._changed.wait(SPARES_KEPT_S - quiet_s)
                else:
                    while self._spares:
                        discard(self._server, self._spares.pop())
                    self._changed.wait()

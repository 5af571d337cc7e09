"""One thread for every timer, so that ending work needs no new thread when the system has none to give."""

import sched
import threading
import time
from collections.abc import Callable
from contextlib import suppress


class Clock:
    def __init__(self) -> None:
        self._changed = threading.Event()
        self._schedule = sched.scheduler(time.monotonic, lambda _: None)
        threading.Thread(target=self._run, name="clock", daemon=True).start()

    def call_at(self, due: float, action: Callable[[], None]) -> sched.Event:
        event = self._schedule.enterabs(due, 0, action)
        self._changed.set()
        return event

    def cancel(self, event: sched.Event) -> None:
        with suppress(ValueError):  # it has just fired
            self._schedule.cancel(event)

    def _run(self) -> None:
        while True:
            self._changed.wait(self._schedule.run(blocking=False))
            self._changed.clear()

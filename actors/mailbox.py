"""The base of every actor: slow work and delays come back through the mailbox, so that a stop can get in."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import pykka

T = TypeVar("T")
Ref = pykka.ActorRef[Any]

# Threads are made on demand and reused. The bound is out of reach, so one blocked job never delays another.
_jobs = ThreadPoolExecutor(max_workers=4096, thread_name_prefix="job")
_SUSPENDED_S = 0.5
_timer_numbers = itertools.count()


@dataclass(frozen=True)
class _Resume:
    step: Callable[[], None]


def tell(actor: Ref, message: object) -> None:
    """A message to an actor that has ended is late, and has nowhere to land."""
    with suppress(pykka.ActorDeadError):
        actor.tell(message)


class Actor(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(self) -> None:
        super().__init__()
        self._timers: dict[str, threading.Timer] = {}
        self.jobs_running = 0

    def handle(self, message: object) -> None:
        raise NotImplementedError

    def settle(self) -> None:
        """Called after every message, to act on the state that it left."""
        raise NotImplementedError

    def crashed(self, exception: BaseException) -> None:
        raise NotImplementedError

    def on_receive(self, message: object) -> None:
        # Left to pykka, an exception would drop the queued messages, and a BaseException stop every actor.
        try:
            if isinstance(message, _Resume):
                message.step()
            else:
                self.handle(message)
            self.settle()
        except BaseException as exception:
            self.crashed(exception)

    def on_stop(self) -> None:
        self.cancel_timers()

    def soon(self, step: Callable[[], None]) -> None:
        tell(self.actor_ref, _Resume(step))

    def in_background(self, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        def resume(done: Future[T]) -> None:
            self.jobs_running -= 1
            then(done)

        _jobs.submit(work).add_done_callback(lambda done: self.soon(lambda: resume(done)))
        self.jobs_running += 1

    def set_timer(self, name: str, seconds: float, step: Callable[[], None]) -> None:
        """Replace the timer of this name. A cancelled timer never fires, even if it is already in the mailbox."""

        def fire() -> None:
            if name in self._timers and self._timers[name].name == identity:
                del self._timers[name]
                if time.monotonic() > due + _SUSPENDED_S:  # first hear what happened while this window was suspended
                    self.set_timer(name, _SUSPENDED_S, step)
                else:
                    step()

        self.cancel_timer(name)
        due = time.monotonic() + seconds
        # Known by name, since a reference to the timer would be a cycle that keeps a finished actor in memory.
        identity = f"timer-{next(_timer_numbers)}"
        timer = self._timers[name] = threading.Timer(seconds, self.soon, [fire])
        timer.name, timer.daemon = identity, True
        timer.start()

    def cancel_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()

    def cancel_timers(self) -> None:
        for name in list(self._timers):
            self.cancel_timer(name)

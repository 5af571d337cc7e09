"""The base of every actor: slow work and delays come back through the mailbox, so that a stop can get in."""

import sched
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import pykka

from .clock import Clock

T = TypeVar("T")
Ref = pykka.ActorRef[Any]

_SUSPENDED_S = 0.5


@cache
def _helpers() -> tuple[ThreadPoolExecutor, Clock]:
    """The pool's threads are made on demand. Its bound is out of reach, so one blocked job never delays another."""
    jobs = ThreadPoolExecutor(max_workers=4096, thread_name_prefix="job")
    jobs.submit(int)  # so that there is one when no more can be made
    return jobs, Clock()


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
        self._jobs, self._clock = _helpers()
        self._timers: dict[str, sched.Event] = {}
        self.jobs_running = 0

    @classmethod
    def start(cls, *arguments: Any, **options: Any) -> Ref:
        try:
            return super().start(*arguments, **options)
        except RuntimeError:  # the system gives no more threads, and pykka has already listed the actor
            pykka.ActorRegistry.unregister(pykka.ActorRegistry.get_by_class(cls)[-1])
            raise

    def handle(self, message: object) -> None:
        raise NotImplementedError

    def after_message(self) -> None:
        """Act on the state that it left."""

    def crashed(self, exception: BaseException) -> None:
        raise NotImplementedError

    def on_receive(self, message: object) -> None:
        # Left to pykka, an exception would drop the queued messages, and a BaseException stop every actor.
        try:
            if isinstance(message, _Resume):
                message.step()
            else:
                self.handle(message)
            self.after_message()
        except BaseException as exception:
            self.crashed(exception)

    def on_stop(self) -> None:
        self.cancel_timers()

    def soon(self, step: Callable[[], None]) -> None:
        tell(self.actor_ref, _Resume(step))

    def in_background(self, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        done: Future[T] = Future()

        def run() -> None:
            try:
                done.set_result(work())
            except BaseException as exception:
                done.set_exception(exception)
            self.soon(resume)

        def resume() -> None:
            self.jobs_running -= 1
            then(done)

        self.jobs_running += 1
        with suppress(RuntimeError):  # no thread could be made, and the job waits in the queue for one that exists
            self._jobs.submit(run)

    def set_timer(self, name: str, seconds: float, step: Callable[[], None]) -> None:
        """Replace the timer of this name. A cancelled timer never fires, even if it is already in the mailbox."""

        def fire() -> None:
            if name in self._timers and self._timers[name].time == due:
                del self._timers[name]
                if time.monotonic() > due + _SUSPENDED_S:  # first hear what happened while this window was suspended
                    self.set_timer(name, _SUSPENDED_S, step)
                else:
                    step()

        self.cancel_timer(name)
        due = time.monotonic() + seconds
        self._timers[name] = self._clock.call_at(due, lambda: self.soon(fire))

    def has_timer(self, name: str) -> bool:
        return name in self._timers

    def cancel_timer(self, name: str) -> None:
        if timer := self._timers.pop(name, None):
            self._clock.cancel(timer)

    def cancel_timers(self) -> None:
        for name in list(self._timers):
            self.cancel_timer(name)

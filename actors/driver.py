"""The actor that takes one worker process from mount to disposal. Executions and root turns are both built on it."""

import itertools
import logging
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from msgspec.structs import replace

from .errors import Error, error_of, log_fault
from .mailbox import Actor, Ref, tell
from .messages import (
    AgentPath,
    Notice,
    Numbered,
    Progress,
    Refused,
    RequestId,
    Say,
    Steer,
    Steered,
    Text,
    Usage,
)
from .phases import NOT_STEERABLE_WHILE, Phase, move
from .ports import Launcher, Lock, Worker
from .signals import Asked, Broken, Ending, Halt, Spent
from .worker_messages import (
    Activity,
    Call,
    CallReply,
    Dispose,
    Gone,
    Input,
    Launched,
    ModelChoice,
    Mount,
    Mounted,
    Pulse,
    Read,
    Settled,
    Source,
    SteerAnswer,
)

GRACE_S = 5.0
LAUNCH_TIMEOUT_S = 120.0
PULSES_PER_STALL = 4
MAX_UNREAD_STEER_CHARS = 32 * 2**20
MAX_UNREAD_STEERS = 1000

T = TypeVar("T")
logger = logging.getLogger(__name__)
input_numbers = itertools.count(1)


class Driver(Actor):
    mount: Mount

    def __init__(self, supervisor: Ref, launcher: Launcher, lock: Lock, path: AgentPath) -> None:
        super().__init__()
        self.supervisor, self.path = supervisor, path
        self.phase = Phase.PREPARING
        self.submitted = False
        self.choice = ModelChoice()
        self.usage = Usage()
        self.ending: Settled | None = None
        self.last_words: Settled | None = None
        """What the worker said when it last settled. `None` while it has a run going."""
        self.unread: dict[int, Input] = {}
        self.open_calls: set[RequestId | None] = set()
        self._launcher, self._lock = launcher, lock
        self._worker: Worker | None = None
        self._unanswered_steers: dict[int, Asked] = {}
        self._silent_beats = 0

    # What an execution and a root turn do differently

    def prepare(self) -> Mount:
        """Runs in the background."""
        raise NotImplementedError

    def commit(self) -> None:
        """Runs in the background, between the mount and the hand-over."""

    def hand_over(self) -> None:
        raise NotImplementedError

    def asking(self, call: Call) -> Asked:
        raise NotImplementedError

    def owed_reports(self) -> int:
        return 0

    def conclude(self, ending: Settled) -> None:
        """Called once, when the processes are gone and nothing is in flight."""
        raise NotImplementedError

    # Opening

    def on_start(self) -> None:
        self.soon(lambda: self._step(self.prepare, self.launch))

    def _step(self, work: Callable[[], T], then: Callable[[T], None]) -> None:
        def finished(job: Future[T]) -> None:
            if failure := job.exception():
                self.fail(error_of(failure))
            elif not self.ending:
                then(job.result())

        if not self.ending:
            self.in_background(work, finished)

    def launch(self, mount: Mount) -> None:
        self.phase, self.mount = move(self.phase, Phase.MOUNTING), mount
        self._worker = self._launcher.launch(self._lock, lambda message: tell(self.actor_ref, message))
        self._worker.send(mount)
        self._limit_mounting(LAUNCH_TIMEOUT_S)

    def _limit_mounting(self, seconds: float) -> None:
        stalled = Error("MOUNT_FAILED", f"The engine stalled: it was not ready after {seconds:g} s.")
        self.set_timer("watch", seconds, lambda: self.fail(stalled))

    def _begin_running(self, _: None) -> None:
        self.phase, self.submitted = move(self.phase, Phase.RUNNING), True
        self.hand_over()
        self._beat()

    # Running

    def handle(self, message: object) -> None:
        match message:
            case Halt(error, only_if_opening):
                if not (only_if_opening and self.submitted):
                    self.end(Settled("aborted", error=error))
            case Asked(Steer(prompt=text) | Say(prompt=text)):
                self._steer(message, text)
            case Launched():
                if self.phase is Phase.MOUNTING:
                    self._limit_mounting(self.mount.stall_timeout_s)
            case Gone(cause):
                self._gone(cause)
            case _ if isinstance(message, Numbered) and not isinstance(message, Call):
                assert isinstance(message, CallReply)
                self.open_calls.discard(message.id)
                if self._worker:
                    self._worker.send(message)
            case _:
                self._silent_beats = 0
                self._from_worker(message)

    def _from_worker(self, message: object) -> None:
        match message:
            case Mounted(choice):
                if not self.ending:
                    self.cancel_timer("watch")
                    self.phase, self.choice = move(self.phase, Phase.COMMITTING), choice
                    self._step(self.commit, self._begin_running)
            case Activity(turns, activity, usage, model):
                self.choice = replace(self.choice, model=model or self.choice.model)
                if usage != self.usage:
                    tell(self.supervisor, Spent(usage - self.usage))
                self.usage = usage
                tell(self.supervisor, Progress(self.path, turns, activity, self.choice.model or "", usage))
            case Read(number):
                self.unread.pop(number, None)
            case SteerAnswer(number, error):
                self._answer_steer(number, error)
            case Settled():
                self._settled(message)
            case Notice(text):
                tell(self.supervisor, Notice(f"{'/'.join(self.path)}: {text}" if self.path else text))
            case Text():
                tell(self.supervisor, message)
            case Pulse():
                pass
            case _:
                assert isinstance(message, Call), message
                self._call(message)

    def give(self, source: Source, text: str, number: int | None = None) -> int:
        assert self._worker
        number = number or next(input_numbers)
        self.unread[number] = Input(number, source, text)
        self._worker.send(self.unread[number])
        if source != "steer":
            self.last_words = None
        if self.phase is Phase.WAITING:
            self.phase = move(self.phase, Phase.RUNNING)
        return number

    def _steer(self, asked: Asked, text: str) -> None:
        obstacle = NOT_STEERABLE_WHILE.get(self.phase)
        unread = self.unread_steers()
        if len(unread) >= MAX_UNREAD_STEERS or sum(map(len, unread)) + len(text) > MAX_UNREAD_STEER_CHARS:
            obstacle = "has not read its earlier steers yet"
        if obstacle:
            asked.refuse("SUBAGENT_NOT_STEERABLE", f"{self._label} {obstacle}.")
        else:
            self._unanswered_steers[self.give("steer", text)] = asked

    def _answer_steer(self, number: int, error: Error | None) -> None:
        asked = self._unanswered_steers.pop(number)
        if error is None:
            asked.reply(Steered())
            return
        self.unread.pop(number, None)
        too_late = error.code == "SUBAGENT_NOT_STEERABLE" and NOT_STEERABLE_WHILE.get(self.phase)
        asked.refuse(error.code, f"{self._label} {too_late}." if too_late else error.message)

    def unread_steers(self) -> tuple[str, ...]:
        return tuple(each.text for each in self.unread.values() if each.source == "steer")

    def _call(self, call: Call) -> None:
        assert self._worker
        if self.ending:
            self._worker.send(Refused("ABORTED", "This agent is ending.", id=call.id))
        else:
            tell(self.supervisor, self.asking(call))
            self.open_calls.add(call.id)

    def _settled(self, settled: Settled) -> None:
        self.last_words = settled
        finished_talking = settled.error is None or settled.error.code in ("NO_ANSWER", "OUTPUT_LIMIT")
        if self.ending:
            return
        if finished_talking and any(each.source == "report" for each in self.unread.values()):
            self.last_words = None  # a report crossed this message, and starts another run
        elif finished_talking and self.owed_reports():
            self.phase = move(self.phase, Phase.WAITING)
        else:
            self.end(settled)

    def _beat(self) -> None:
        # Counting beats, not seconds, means that a suspended window does not blame its workers when it wakes.
        self._silent_beats += 1
        if self._silent_beats > PULSES_PER_STALL + 1:
            seconds = self.mount.stall_timeout_s
            self.fail(Error("WORKER_DIED", f"The worker stalled: it was frozen for {seconds:g} s and was killed."))
            self._kill()
        else:
            self.set_timer("watch", self.mount.stall_timeout_s / PULSES_PER_STALL, self._beat)

    @property
    def _label(self) -> str:
        return f"Subagent {self.path[-1]!r}" if self.path else "The root agent"

    # Ending

    def fail(self, error: Error) -> None:
        self.end(Settled("failed", error=error))

    def end(self, ending: Settled) -> None:
        """The first cause stands."""
        if self.ending:
            return
        self.phase, self.ending = move(self.phase, Phase.DISPOSING), ending
        self.cancel_timers()
        if self._worker and self.submitted:
            self._worker.send(Dispose())
            self.set_timer("grace", GRACE_S, self._kill)
        else:
            self._kill()  # it has written nothing, so there is nothing to wait for
        tell(self.supervisor, Ending(self.actor_ref))

    def _kill(self) -> None:
        if self._worker:
            self._worker.kill()

    def _gone(self, cause: str) -> None:
        self._worker = None
        self.fail(Error("WORKER_DIED" if self.submitted else "MOUNT_FAILED", f"The worker {cause}."))
        for number in list(self._unanswered_steers):
            self._answer_steer(number, Error("SUBAGENT_NOT_STEERABLE", ""))

    def settle(self) -> None:
        in_flight = self._worker or self.jobs_running or self.open_calls or self.owed_reports()
        if self.ending and self.phase is Phase.DISPOSING and not in_flight:
            self.phase = move(self.phase, Phase.SAVING)
            self.conclude(replace(self.ending, text=self.last_words.text) if self.last_words else self.ending)

    def crashed(self, exception: BaseException) -> None:
        log_fault(logger, "An actor crashed", exception)
        if self.ending:
            tell(self.supervisor, Broken(exception))
        else:
            self.soon(lambda: self.fail(error_of(exception)))

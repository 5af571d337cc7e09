"""The actor that carries out a lifecycle's effects. An execution and a root turn differ only in their three jobs."""

import logging
from concurrent.futures import Future

from .errors import describe, error_of, log_fault
from .lifecycle import Acknowledge, Act, Effect, Job, JobDone, Lifecycle, Respond, Send, SetTimer, Start, failed
from .mailbox import Actor, Ref, tell
from .ports import Caller, Lock, Plan, Ports, Worker
from .signals import Broken, Ending, Envelope, Started
from .worker_messages import Call, Gone, Launched

logger = logging.getLogger(__name__)


class Driver(Actor):
    def __init__(self, supervisor: Ref, ports: Ports, lock: Lock, life: Lifecycle) -> None:
        super().__init__()
        self.supervisor, self.ports, self.life, self._lock = supervisor, ports, life, lock
        self.errands = ports.launcher.errands(lock)
        self._worker: Worker | None = None

    # The jobs, which run in the background

    def prepare(self) -> Plan:
        raise NotImplementedError

    def commit(self) -> None:
        """Between the mount and the hand-over."""

    def conclude(self) -> None:
        """Once, when the processes are gone and nothing is in flight. It tells the supervisor that this is over."""
        raise NotImplementedError

    def as_caller(self) -> Caller | None:
        raise NotImplementedError

    def on_start(self) -> None:
        self.soon(lambda: self._perform_all(self.life.begin()))

    def handle(self, message: object) -> None:
        self._perform_all(self.life.receive(message))

    def crashed(self, exception: BaseException) -> None:
        log_fault(logger, "An actor crashed", exception)
        tell(
            *(
                (self.supervisor, Broken(exception))
                if self.life.ending
                else (self.actor_ref, failed(error_of(exception)))
            )
        )

    def _perform_all(self, effects: list[Effect]) -> None:
        for effect in effects:
            self._perform(effect)

    def _perform(self, effect: Effect) -> None:
        me = self.actor_ref
        match effect:
            case Start(job):
                self.in_background(getattr(self, job), lambda done: self._job_done(job, done))
            case Send(message):
                if self._worker:
                    self._worker.send(message)
            case Respond(envelope, reply):
                envelope.reply(reply)
            case SetTimer(name, seconds, event):
                self.set_timer(name, seconds, lambda: self.handle(event))
            case Acknowledge(receipts):
                self.ports.store.acknowledge(receipts)
            case Act.LAUNCH:
                self._launch()
            case Act.KILL:
                if self._worker:
                    self._worker.kill()
            case Act.INTERRUPT_ERRAND | Act.STOP_ERRANDS:
                self.errands.stop(for_good=effect is Act.STOP_ERRANDS)
            case Act.CANCEL_TIMERS:
                self.cancel_timers()
            case Act.ANNOUNCE_ENDING:
                tell(self.supervisor, Ending(me))
            case Launched(pid):
                tell(self.supervisor, Started(me, pid, self.life.path))
            case _ if isinstance(effect, Call):
                caller, plan = self.as_caller(), self.life.plan
                tell(
                    self.supervisor,
                    Envelope(effect, lambda reply: tell(me, reply), me, caller, by_model=True, plan=plan),
                )
            case _:
                tell(self.supervisor, effect)

    def _launch(self) -> None:
        me = self.actor_ref
        try:
            self.ports.launcher.expect(self.life.plan.mount.choice)
            self._worker = self.ports.launcher.launch(self._lock, lambda message: tell(me, message))
        except RuntimeError as error:  # the system gives no more threads
            tell(me, Gone(f"could not be started ({describe(error)})"))

    def _job_done(self, job: Job, done: Future[Plan | None]) -> None:
        if job == "conclude":
            done.result()
        else:
            self.handle(JobDone(error_of(failure) if (failure := done.exception()) else done.result()))

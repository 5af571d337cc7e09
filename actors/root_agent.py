"""The supervisor's schedule of root turns: a prompt is refused while another window has the turn; a report waits."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from .errors import RefusedError, error_of
from .mailbox import Actor, Ref, tell
from .messages import Event, TurnEnded, Usage
from .ports import Lock, Ports
from .root_turn import RootTurn
from .signals import CANCELLED, Envelope, Halt, Reported, TurnCompleted
from .worker_messages import Watched

RETRY_TURN_S = 0.1


@dataclass(frozen=True)
class _Turn:
    actor: Ref
    lock: Lock
    said: Envelope | None


class RootAgent:
    def __init__(self, supervisor: Actor, ports: Ports, emit: Callable[[Event], None]) -> None:
        self._supervisor, self._ports, self._emit = supervisor, ports, emit
        self._turn: _Turn | None = None
        self._unread: list[Reported] = []

    @property
    def busy(self) -> bool:
        """It is talking, or waits for another window's turn to end so that it can."""
        return self._turn is not None or self._supervisor.has_timer("wake")

    def say(self, envelope: Envelope) -> None:
        if self._turn:
            tell(self._turn.actor, envelope)
        else:
            self._start(envelope)

    def deliver(self, reported: Reported) -> None:
        self._unread.append(reported)
        if self._turn:
            tell(self._turn.actor, reported)
        else:
            self._wake()

    def tell(self, message: Halt | Watched) -> None:
        if self._turn:
            tell(self._turn.actor, message)

    def cancel(self, is_cancelled: Callable[[Envelope], bool], halt: Halt) -> None:
        if self._turn and self._turn.said and is_cancelled(self._turn.said):
            self.tell(halt)

    def close(self, halt: Halt) -> None:
        self._unread.clear()
        self._supervisor.cancel_timer("wake")
        self.tell(halt)

    def completed(self, completed: TurnCompleted, *, tree_is_busy: bool) -> None:
        turn, self._turn = self._turn, None
        assert turn
        turn.actor.stop(block=False)
        self._ports.store.note_root_activity(None)
        turn.lock.release()
        ended = completed.ended
        self._unread = [each for each in self._unread if each.report.receipt not in completed.acknowledged]
        # After a failure or an interrupt, unread reports wait for the next prompt or report. Waking now could loop.
        has_answered = ended.outcome in ("completed", "incomplete") and bool(ended.usage.requests)
        wake = bool(self._unread) and (has_answered or ended.error == CANCELLED)
        if turn.said and ended.error and not completed.submitted:
            turn.said.refuse(ended.error)
        else:
            self._emit(replace(ended, more=tree_is_busy or wake))
        if wake:
            self._wake()

    def _wake(self) -> None:
        if self._turn or not self._unread:
            return
        try:
            self._start(None)
        except (RefusedError, RuntimeError) as failure:
            if (error := error_of(failure)).code == "ROOT_TURN_IN_USE":
                self._supervisor.set_timer("wake", RETRY_TURN_S, self._wake)
            else:
                self._emit(TurnEnded("failed", "", error, (), Usage()))

    def _start(self, said: Envelope | None) -> None:
        lock = self._ports.store.begin_turn()
        try:
            self._turn = _Turn(RootTurn.start(self._supervisor.actor_ref, self._ports, lock, said), lock, said)
        except RuntimeError:  # the system gives no more threads
            lock.release()
            raise
        for reported in self._unread:
            tell(self._turn.actor, reported)

"""The supervisor's schedule of root turns: a prompt is refused while another window has the turn; a report waits."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from .driver import input_numbers
from .errors import Error, RefusedError
from .mailbox import Actor, Ref, tell
from .messages import Event, Report, TurnEnded, Usage
from .ports import Lock, Ports
from .root_turn import RootTurn
from .signals import Asked, Deliver, Halt, TurnCompleted

RETRY_TURN_S = 0.1


@dataclass(frozen=True)
class _Turn:
    actor: Ref
    lock: Lock
    said: Asked | None


class RootAgent:
    def __init__(self, supervisor: Actor, ports: Ports, emit: Callable[[Event], None]) -> None:
        self._supervisor, self._ports, self._emit = supervisor, ports, emit
        self._turn: _Turn | None = None
        self._unread: list[Deliver] = []

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def say(self, asked: Asked) -> None:
        if self._turn:
            tell(self._turn.actor, asked)
        else:
            self._start(asked)

    def deliver(self, report: Report) -> None:
        self._unread.append(Deliver(next(input_numbers), report.text))
        if self._turn:
            tell(self._turn.actor, self._unread[-1])
        else:
            self._wake()

    def halt(self, halt: Halt) -> None:
        if self._turn:
            tell(self._turn.actor, halt)

    def cancel(self, is_cancelled: Callable[[Asked], bool], halt: Halt) -> None:
        if self._turn and self._turn.said and is_cancelled(self._turn.said):
            self.halt(halt)

    def close(self, halt: Halt) -> None:
        self._unread.clear()
        self.halt(halt)

    def completed(self, completed: TurnCompleted, *, tree_is_busy: bool) -> None:
        turn, self._turn = self._turn, None
        assert turn
        turn.actor.stop(block=False)
        turn.lock.release()
        ended = completed.ended
        self._unread = [report for report in self._unread if report.number not in completed.read]
        # After a failure or an interrupt, unread reports wait for the next prompt or report. Waking now could loop.
        wake = bool(self._unread) and ended.outcome in ("completed", "incomplete") and bool(ended.usage.requests)
        if turn.said and ended.error and not completed.submitted:
            turn.said.refuse(ended.error.code, ended.error.message)
        else:
            self._emit(replace(ended, more=tree_is_busy or wake))
        if wake:
            self._wake()

    def _wake(self) -> None:
        if self._turn or not self._unread:
            return
        try:
            self._start(None)
        except RefusedError as refusal:
            if refusal.code == "ROOT_TURN_IN_USE":
                self._supervisor.set_timer("wake", RETRY_TURN_S, self._wake)
            else:
                self._emit(TurnEnded("failed", "", Error(refusal.code, refusal.message), (), Usage()))

    def _start(self, said: Asked | None) -> None:
        lock = self._ports.store.begin_turn()
        actor = RootTurn.start(self._supervisor.actor_ref, self._ports, lock, said, list(self._unread))
        self._turn = _Turn(actor, lock, said)

"""The actor of one turn of the root agent. It holds no share of the tree lock, and its children outlive it."""

from .driver import Driver
from .lifecycle import Lifecycle
from .mailbox import Ref, tell
from .messages import Say, TurnEnded
from .ports import Lock, Plan, Ports
from .signals import Envelope, TurnCompleted


class RootTurn(Driver):
    def __init__(self, supervisor: Ref, ports: Ports, lock: Lock, said: Envelope | None) -> None:
        super().__init__(supervisor, ports, lock, Lifecycle((), said))
        self._is_prompted = said is not None and isinstance(said.request, Say)

    def as_caller(self) -> None:
        return None

    def prepare(self) -> Plan:
        return self.ports.planner.plan_turn(is_prompted=self._is_prompted)

    def commit(self) -> None:
        self.ports.store.note_latest_turn(self.life.plan.mount.journal.tag)

    def conclude(self) -> None:
        life = self.life
        assert life.ending
        text = life.latest_run.text if life.latest_run else ""
        ended = TurnEnded(
            life.ending.outcome, text, life.ending.error, life.unread_steers, life.usage, denied=tuple(life.denied)
        )
        if life.submitted:
            self.ports.planner.note_turn(life.usage, life.progress.context)
        tell(self.supervisor, TurnCompleted(ended, life.submitted, frozenset(life.acknowledged)))

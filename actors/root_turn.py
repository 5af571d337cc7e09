"""The actor of one turn of the root agent. It holds no share of the tree lock, and its children outlive it."""

from .driver import Driver
from .mailbox import Ref, tell
from .messages import Say, Submitted, TurnEnded
from .phases import Phase, move
from .ports import Lock, Ports
from .signals import Asked, Deliver, TurnCompleted
from .worker_messages import Call, Mount, Read, Settled


class RootTurn(Driver):
    def __init__(self, supervisor: Ref, ports: Ports, lock: Lock, said: Asked | None, reports: list[Deliver]) -> None:
        super().__init__(supervisor, ports.launcher, lock, ())
        self._planner, self._said, self._early_reports = ports.planner, said, reports
        self._read: set[int] = set()

    def prepare(self) -> Mount:
        return self._planner.plan_turn()

    def hand_over(self) -> None:
        if self._said:
            assert isinstance(self._said.request, Say)
            self._said.reply(Submitted())
            self.give("prompt", self._said.request.prompt)
        for report in self._early_reports:
            self.give("report", report.text, report.number)

    def asking(self, call: Call) -> Asked:
        me = self.actor_ref
        return Asked(call, lambda reply: tell(me, reply), me, by_model=True)

    def handle(self, message: object) -> None:
        match message:
            case Deliver(number, text):
                if not self.submitted:
                    self._early_reports.append(message)
                elif not self.ending:
                    self.give("report", text, number)
                return
            case Read(number):
                self._read.add(number)
        super().handle(message)

    def conclude(self, ending: Settled) -> None:
        self.phase = move(self.phase, Phase.DONE)
        ended = TurnEnded(ending.outcome, ending.text, ending.error, self.unread_steers(), self.usage)
        tell(self.supervisor, TurnCompleted(ended, self.submitted, frozenset(self._read)))

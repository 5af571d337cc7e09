"""The actor of one execution. It ends with it, so a late message has nowhere wrong to land."""

import logging
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace as evolve

from msgspec.structs import replace

from .driver import Driver
from .errors import Error, RefusedError, error_of
from .mailbox import Ref, tell
from .messages import Report, State, Submitted, Usage, WorktreeChanges
from .model_text import report_text
from .phases import Phase, move
from .ports import Assignment, Cycle, Plan, Ports
from .records import Record, Role
from .signals import Asked, Completed, Reported, Started
from .worker_messages import Call, CallReply, Decision, Launched, Mount, Settled

logger = logging.getLogger(__name__)


class Subagent(Driver):
    def __init__(
        self, supervisor: Ref, parent: Ref, ports: Ports, cycle: Cycle, assignment: Assignment, asked: Asked
    ) -> None:
        super().__init__(supervisor, ports.launcher, cycle, (*assignment.caller.path, assignment.request.name))
        self._parent, self._ports, self._cycle = parent, ports, cycle
        self._assignment, self._asked = assignment, asked
        self._owner = assignment.caller.id
        self._plan: Plan | None = None
        self._commit_began = False
        self._children = 0
        self._descendants_usage = Usage()

    def prepare(self) -> Mount:
        plan = self._plan = self._ports.planner.plan(self._assignment)
        if isinstance(role := self._assignment.basis, Role):
            self._cycle.create(self._owner, plan.record, role, plan.mount)
        return plan.mount

    def launch(self, mount: Mount) -> None:
        assert self._plan

        def decided(decision: CallReply) -> None:
            if not (isinstance(decision, Decision) and decision.value is True):
                why = decision.why if isinstance(decision, Decision) else "the window is closing"
                self.fail(Error("ABORTED", f"Not started: this needs the user's approval, and {why}."))
            elif not self.ending:
                Driver.launch(self, mount)

        if question := self._plan.question:
            caller = self._asked.caller
            tell(
                self.supervisor,
                Asked(question, lambda reply: self.soon(lambda: decided(reply)), self.actor_ref, caller),
            )
        else:
            super().launch(mount)

    def commit(self) -> None:
        self._commit_began = True
        self._save("running")

    def _save(self, state: State) -> None:
        assert self._plan
        self._cycle.save(self._owner, replace(self._plan.record, state=state, updated=time.time()))

    def hand_over(self) -> None:
        request = self._assignment.request
        self._asked.reply(Submitted(request.name))
        self.give("prompt", request.prompt)
        if seconds := request.timeout_s:
            out_of_time = Error("BUDGET_EXCEEDED", f"The time limit of {seconds:g} s (timeout_s) ran out.")
            self.set_timer("timeout", seconds, lambda: self.end(Settled("incomplete", error=out_of_time)))

    def asking(self, call: Call) -> Asked:
        assert self._plan
        me, caller = self.actor_ref, evolve(self._plan.as_caller, choice=self.choice)
        return Asked(call, lambda reply: tell(me, reply), me, caller, by_model=True)

    def owed_reports(self) -> int:
        return self._children

    def handle(self, message: object) -> None:
        match message:
            case Reported(report=report):
                self._children -= 1
                self._descendants_usage += report.usage
                if not self.ending:
                    self.give("report", report.text)
                return
            case Submitted():
                self._children += 1
            case Launched(pid):
                tell(self.supervisor, Started(self.actor_ref, pid))
        super().handle(message)

    def conclude(self, ending: Settled) -> None:
        if self.submitted:
            self.in_background(lambda: self._finish(ending), self._report)
        else:
            self.in_background(self._roll_back, lambda job: self._refuse(job, ending))

    def _roll_back(self) -> None:
        if self._plan is None:
            return
        self._close_worktree(self._plan.record)
        if isinstance(earlier := self._assignment.basis, Role):
            self._cycle.discard(self._owner, self._plan.record)
        elif self._commit_began:
            self._cycle.save(self._owner, earlier)

    def _refuse(self, roll_back: Future[None], ending: Settled) -> None:
        if failure := roll_back.exception():  # the record counts as unowned, and the next cycle's recovery clears it
            logger.warning("Could not roll back %r: %s", self.path, failure)
        self.phase = move(self.phase, Phase.DONE)
        tell(self.supervisor, Completed(self.actor_ref, ending.error))

    def _finish(self, ending: Settled) -> Report:
        assert self._plan
        record = self._plan.record
        if self.last_words is None:
            with suppress(RefusedError):  # the cause of the ending matters more than the text
                ending = replace(ending, text=self._ports.store.saved_answer(record))
        worktree = self._close_worktree(record)
        cut_off = ending.outcome == "aborted" or (ending.error and ending.error.code == "WORKER_DIED")
        try:
            self._save("interrupted" if cut_off else "idle")
        except Exception as failure:
            ending = replace(ending, outcome="failed", error=error_of(failure))
        report = Report(
            name=record.name,
            role=record.role,
            outcome=ending.outcome,
            result=ending.text,
            error=ending.error,
            history=self.mount.history,
            unread_steers=self.unread_steers(),
            usage=self.usage + self._descendants_usage,
            output=ending.output,
            worktree=worktree,
        )
        return replace(report, text=report_text(report))

    def _close_worktree(self, record: Record) -> WorktreeChanges | None:
        return self._ports.planner.close_worktree(record) if record.worktree else None

    def _report(self, job: Future[Report]) -> None:
        report = job.result()
        self.phase = move(self.phase, Phase.DONE)
        # In this order, so that a parent which answers the report with an ask finds the subagent free.
        tell(self.supervisor, Completed(self.actor_ref, None))
        tell(self._parent, Reported(self.actor_ref, report))

"""The actor of one execution. It ends with it, so a late message has nowhere wrong to land."""

import logging
import time
from contextlib import suppress
from dataclasses import replace as evolve

from msgspec.structs import replace

from .driver import Driver
from .errors import Error, RefusedError, error_of
from .lifecycle import Lifecycle
from .mailbox import Ref, tell
from .messages import Report, Usage
from .model_text import clip, report_text
from .ports import Assignment, Caller, Cycle, Plan, Ports
from .records import Ending, Record, Role
from .signals import Completed, Envelope, Reported

logger = logging.getLogger(__name__)

_MAX_SAVED_ERROR_CHARS = 2000


class Subagent(Driver):
    def __init__(
        self, supervisor: Ref, parent: Ref, ports: Ports, cycle: Cycle, assignment: Assignment, opener: Envelope
    ) -> None:
        super().__init__(
            supervisor, ports, cycle, Lifecycle((*assignment.caller.path, assignment.request.name), opener)
        )
        self._parent, self._cycle, self._assignment = parent, cycle, assignment
        self._owner = assignment.caller.id
        self._record: Record | None = None
        self._commit_began = self._worktree_is_new = False

    def as_caller(self) -> Caller:
        return evolve(self.life.plan.as_caller, choice=self.life.choice)

    def prepare(self) -> Plan:
        assignment = self._assignment
        plan, record = assignment.snapshot.plan(assignment, self._cycle, self.errands)
        self._record = record
        if plan.role:
            self._cycle.create(self._owner, record, plan.role, plan.history_header)
        self._worktree_is_new = assignment.snapshot.will_make_worktree(record, self.errands)
        plan, self._record = assignment.snapshot.open_workspace(assignment, plan, record, self.errands)
        return plan

    def commit(self) -> None:
        assert self._record
        self._commit_began = True
        self._save(replace(self._record, state="running", executions=self._record.executions + 1, ending=None))

    def _save(self, record: Record, output: object = None) -> None:
        self._record = replace(record, updated=time.time(), latest_model=self.life.choice.model)
        self._cycle.save(self._owner, self._record, output)

    def conclude(self) -> None:
        assert self.life.ending
        if not self.life.submitted:
            self._roll_back()
            tell(self.supervisor, Completed(self.actor_ref, self.life.ending.error))
            return
        report = self._finish()
        # In this order, so that a parent which answers the report with an ask finds the subagent free.
        tell(self.supervisor, Completed(self.actor_ref, None))
        tell(self._parent, Reported(self.actor_ref, report))

    def _roll_back(self) -> None:
        if self._record is None:
            return
        try:
            if self._worktree_is_new:
                with suppress(RefusedError):
                    self._assignment.snapshot.discard_worktree(self._record, self.errands)
            if isinstance(earlier := self._assignment.basis, Role):
                self._cycle.discard(self._owner, self._record)
            elif self._commit_began:
                self._cycle.save(self._owner, earlier)
        except Exception as failure:  # the record counts as unowned, and the next cycle's recovery clears it
            logger.warning("Could not roll back %r: %s", self.life.path, failure)

    def _finish(self) -> Report:
        life, record, assignment = self.life, self._record, self._assignment
        assert life.ending and record
        outcome, error, text = life.ending.outcome, life.ending.error, ""
        if life.latest_run:
            text = life.latest_run.text
        else:
            with suppress(RefusedError):  # the cause of the ending matters more than the text
                text = self.ports.planner.saved_answer(record)
        worktree = assignment.snapshot.close_workspace(life.plan, record, self.errands)
        usage = life.usage + life.descendants_usage
        cut_off = outcome == "aborted" or (error and error.code == "WORKER_DIED")
        saved_error = error and Error(error.code, clip(error.message, _MAX_SAVED_ERROR_CHARS))
        steers = clip(repr(life.user_steers), _MAX_SAVED_ERROR_CHARS) if life.user_steers else None
        ending = Ending(outcome, saved_error, usage, life.ending.output is not None, steers)
        report: Report = Report(
            name=record.name,
            role=record.role,
            outcome=outcome,
            result=text,
            error=error,
            history=life.plan.mount.history,
            unread_steers=life.unread_steers,
            usage=usage,
            output=life.ending.output,
            worktree=worktree,
            changes=assignment.snapshot.changes(life.plan),
            receipt=record.receipt,
            denied=tuple(life.denied),
            request=assignment.request.id if assignment.by_host else None,
        )
        report = replace(report, text=report_text(report, life.user_steers))
        if not report.changes and isinstance(assignment.basis, Record):  # a mere question leaves earlier work to undo
            record = replace(record, journal=assignment.basis.journal or record.journal)
        try:
            if assignment.fingerprint and outcome == "completed":  # first, so that finished work is never done again
                self.ports.store.save_report(report, assignment.fingerprint)
            spent = (record.spent or Usage()) + life.usage
            self._save(
                replace(record, state="interrupted" if cut_off else "idle", ending=ending, spent=spent),
                life.ending.output,
            )
        except Exception as failure:
            report = replace(report, outcome="failed", error=error_of(failure))
            return replace(report, text=report_text(report, life.user_steers))
        return report

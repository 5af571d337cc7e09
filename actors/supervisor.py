"""The one actor per window that takes the lock for a cycle, admits work and knows what is outstanding."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import replace as evolve
from functools import partial

from msgspec.structs import replace

from . import resuming
from .codec import checked
from .dialogs import Dialogs
from .errors import STOPPED_BY_USER, Error, RefusedError, describe, error_of, log_fault
from .executions import Execution, Executions
from .functions import FunctionCalls
from .lifecycle import GRACE_S
from .mailbox import Actor, tell
from .messages import (
    AgentPath,
    Ask,
    CallTool,
    Cancel,
    Close,
    Closed,
    CommandOutput,
    Compact,
    Configure,
    Create,
    Diff,
    Event,
    Finished,
    FunctionResult,
    Idle,
    Interrupt,
    ListTools,
    Merge,
    News,
    Notice,
    OfferFunctions,
    Ok,
    Progress,
    ReadNews,
    Remove,
    Reply,
    Report,
    Respond,
    Result,
    RunCommand,
    Say,
    Status,
    Steer,
    Stop,
    Stopping,
    Submitted,
    Text,
    ToolCalled,
    ToolReturned,
    Tools,
    Undo,
    Usage,
    Watch,
)
from .model_tools import request_for, tool_result
from .ports import Cycle, Errands, Limits, Lock, Ports, Snapshot
from .root_agent import RootAgent
from .signals import CANCELLED, Broken, Completed, Ending, Envelope, Halt, Reported, Spent, Started, TurnCompleted
from .subagent import Subagent
from .worker_messages import Allowance, CallFunction, MaySpend, ModelChoice, OpenDialog, Watched

logger = logging.getLogger(__name__)

_SHARE_EVERY_S = 0.25
_CLOSING = Error("ROOT_CLOSING", "The window is closing.")
_STOPPED = Error("ABORTED", "Stopped on request.")
_PARENT_ENDED = Error("ABORTED", "Its parent's execution ended.")


class Supervisor(Actor):
    """`emit` must not block. `ended` is called once: with `True` after an orderly close, else with `False`."""

    def __init__(
        self,
        ports: Ports,
        emit: Callable[[Event], None],
        ended: Callable[[bool], None],
        *,
        attended: bool = True,
        root_agent: bool = False,
        host_holds_reports: bool = False,
    ) -> None:
        super().__init__()
        self._ports, self._host, self._ended = ports, emit, ended
        self._host_holds_reports = host_holds_reports
        self._dialogs = Dialogs(self, self._emit, attended=attended)
        self._function_calls = FunctionCalls(self._emit)
        self._root_agent = RootAgent(self, ports, self._emit) if root_agent else None
        self._executions: Executions | None = None
        self._waiting: list[Envelope] = []
        """Requests that wait, in order, for the lock or for the configuration to be read."""
        self._not_saved: set[Envelope] = set()
        """Those of them that resume, and for which no saved report was found."""
        self._outstanding: set[Hashable] = set()
        """What keeps the lock. An execution stands for all that it contains: calls, writes and processes."""
        self._errands: dict[Envelope, Errands] = {}
        self._closers: list[Envelope] = []
        self._closed = self._was_busy = False
        self._spent = Usage()
        self._watched: tuple[AgentPath, ...] | None = ()

    def handle(self, message: object) -> None:
        match message:
            case Envelope():
                self._attend(message, self._route)
            case Progress():
                self._emit(message)
                self._share(message)
            case Text() | ToolCalled() | ToolReturned() | CommandOutput() | Notice():
                self._emit(message)
            case Spent(usage):
                self._spent += usage
            case Started(actor, pid, path):
                if self._is_watched(path):
                    tell(actor, Watched(True))
                if self._executions and (execution := self._executions.by_actor.get(actor)):
                    execution.pid = pid
            case Ending(actor):
                self._dialogs.withdraw(lambda envelope: envelope.sender is actor, "the asker is ending")
                self._function_calls.withdraw(lambda envelope: envelope.sender is actor)
                self._cancel(lambda envelope: envelope.sender is actor)
                self._halt(lambda opener: opener.sender is actor and opener.caller is not None, Halt(_PARENT_ENDED))
                self._stop_errands(lambda envelope: envelope.sender is actor)
            case Completed():
                self._completed(message)
            case Reported():
                self._report_to_root(message)
            case TurnCompleted():
                assert self._root_agent
                self._root_agent.completed(message, tree_is_busy=bool(self._outstanding))
            case Broken(exception):
                raise exception
            case _:
                raise AssertionError(f"unexpected {type(message).__name__}")

    def after_message(self) -> None:
        if self._waiting and "loading" not in self._outstanding:
            self._load()
        if self._executions and not self._outstanding:
            self._release(self._executions.cycle)
        busy = bool(self._outstanding or (self._root_agent and self._root_agent.busy))
        if self._was_busy and not busy and not self._closers:
            self._emit(Finished())
        self._was_busy = busy
        if self._closers and not busy and not self.jobs_running:
            while self._closers:
                self._closers.pop(0).reply(Closed(self._spent))
            if not self._closed:
                self._closed = True
                self._ended(True)

    def crashed(self, exception: BaseException) -> None:
        log_fault(logger, "The supervisor crashed", exception)
        self._emit(Notice(f"The window failed and is closing: {describe(exception)}"))
        self.stop()
        self._ended(False)

    def _emit(self, event: Event) -> None:
        try:
            self._host(event)
        except Exception:  # a host that throws must not hold the lock
            logger.exception("The host did not take a %s event", type(event).__name__)

    def _share(self, progress: Progress) -> None:
        """With other windows, a few times a second."""
        if not progress.path:
            self._ports.store.note_root_activity(progress.activity)
        elif executions := self._executions:
            executions.note(progress)
            if not self.has_timer("share"):
                self.set_timer("share", _SHARE_EVERY_S, lambda: self._ports.store.note_progress(executions.progress()))

    def _is_watched(self, path: AgentPath) -> bool:
        return self._watched is None or path in self._watched

    def _watch(self, paths: tuple[AgentPath, ...] | None) -> None:
        self._watched = paths
        for execution in self._executions or ():
            tell(execution.actor, Watched(self._is_watched(execution.path)))
        if self._root_agent:
            self._root_agent.tell(Watched(self._is_watched(())))

    # Requests

    def _attend(self, envelope: Envelope, step: Callable[[Envelope], None]) -> None:
        try:
            step(envelope)
        except (RefusedError, OSError, RuntimeError) as failure:  # the last if the system gives no more threads
            envelope.refuse(error_of(failure))

    def _route(self, envelope: Envelope) -> None:
        store, planner = self._ports.store, self._ports.planner
        envelope = evolve(envelope, request=checked(envelope.request))
        match request := envelope.request:
            case Close():
                self._close(envelope)
            case Status() if self._executions:
                envelope.reply(self._executions.tree())
            case Status():
                self._look_up(envelope, store.status)
            case Result(name, offset) if self._executions:
                record = self._executions.child(self._executions.caller(envelope), name)
                self._look_up(envelope, lambda: planner.answer(record, offset))
            case Result(name, offset):
                self._look_up(envelope, lambda: planner.answer(store.child(name), offset))
            case Diff():
                self._diff(envelope, request.name)
            case ListTools():
                self._look_up(envelope, lambda: Tools(planner.tools()))
            case ReadNews(delivered):
                store.acknowledge(delivered)
                self._look_up(envelope, lambda: News(self._take_news()))
            case CallTool():
                self._call_tool(envelope, request)
            case Cancel(target, stop):
                self._cancel(lambda other: other.sender is None and other.request.id == target)
                if stop:
                    self._halt(lambda other: other.sender is None and other.request.id == target, Halt(STOPPED_BY_USER))
                envelope.reply(Ok())
            case _ if self._closers or self._closed:
                envelope.refuse(_CLOSING)
            case Watch(paths):
                self._watch(paths)
                envelope.reply(Ok())
            case Configure():
                envelope.reply(planner.configure(request))  # here, so that the next request has it
            case OfferFunctions(functions):
                planner.offer(functions)
                envelope.reply(Ok())
            case CallFunction():
                execution = self._executions and envelope.sender and self._executions.by_actor.get(envelope.sender)
                opener = execution.opener.request.id if execution and execution.assignment.by_host else None
                self._function_calls.add(envelope, request, opener)
            case FunctionResult():
                self._function_calls.answer(request)
                envelope.reply(Ok())
            case Create() | Ask() | Undo() | Merge() | Remove():
                self._waiting.append(envelope)
            case Steer() | Stop():
                self._reach_running(envelope, request)
            case OpenDialog():
                assert envelope.plan
                self._dialogs.add(envelope, request, envelope.plan.limits.ui_timeout_ms / 1000)
            case Respond():
                self._dialogs.respond(request)
                envelope.reply(Ok())
            case MaySpend():
                assert envelope.plan
                envelope.reply(Allowance(self._money_left(envelope.plan.limits)))
            case _ if self._root_agent is None:
                raise RefusedError("INVALID_ARGUMENT", "This window runs no root agent: open it with --root-agent.")
            case Say() | Compact() | RunCommand():
                self._root_agent.say(envelope)
            case Interrupt():
                self._root_agent.tell(Halt(_STOPPED))
                envelope.reply(Ok())

    def _look_up(self, envelope: Envelope, read: Callable[[], Reply]) -> None:
        self.in_background(read, lambda job: _reply_with(envelope, job))

    def _call_tool(self, envelope: Envelope, call: CallTool) -> None:
        as_tool = evolve(envelope, send=lambda reply: envelope.reply(tool_result(call, reply)), by_model=True)
        if agent := call.agent:
            choice = ModelChoice(agent.model, agent.thinking, agent.engine)
            as_tool = evolve(as_tool, choice=choice, host_trusts=agent.trusted)
        self._attend(as_tool, lambda each: self._route(evolve(each, request=request_for(call))))

    def _take_news(self) -> str | None:
        """Runs in the background. Handing news to the host is all the receipt there is."""
        if news := self._ports.store.news_for_root():
            self._ports.store.acknowledge(news.receipts)
            tell(self.actor_ref, Notice(news.for_user))
        return news.text if news else None

    def _money_left(self, limits: Limits) -> float | None:
        spent = self._spent.cost_usd or 0
        if limits.max_cost_usd is not None and spent >= limits.max_cost_usd:
            message = f"This window has spent ${spent:.4f} of ${limits.max_cost_usd:g} (max_cost_usd)."
            raise RefusedError("BUDGET_EXCEEDED", message)
        return None if limits.max_cost_usd is None else limits.max_cost_usd - spent

    def _reach_running(self, envelope: Envelope, request: Steer | Stop) -> None:
        def refuse_without_cycle() -> Reply:
            self._ports.store.refuse_if_held()
            raise _not_running(request)

        executions = self._executions
        is_behind = any(getattr(each.request, "name", None) == request.name for each in self._waiting)
        if is_behind or (self._outstanding and not executions):
            self._waiting.append(envelope)
        elif executions is None:
            self._look_up(envelope, refuse_without_cycle)
        elif (execution := executions.running(executions.caller(envelope), request.name)) is None:
            raise _not_running(request)
        elif isinstance(request, Steer):
            tell(execution.actor, envelope)
        else:
            envelope.reply(Stopping())
            tell(execution.actor, Halt(_STOPPED if envelope.by_model else STOPPED_BY_USER))

    # The cycle

    def _load(self) -> None:
        """Look for saved reports, or else take the lock, or else read the configuration, for all that wait now."""
        self._outstanding.add("loading")
        self._not_saved.intersection_update(self._waiting)
        if wanted := [each for each in self._waiting if resuming.resumes(each) and each not in self._not_saved]:
            self.in_background(lambda: resuming.saved_reports(wanted, self._ports), self._replay)
            return
        if (executions := self._executions) is None:
            self.in_background(self._ports.store.begin_cycle, self._attempted)
            return
        sources = {
            each: (executions.caller(each).directories, each.plan.snapshot if each.plan else None)
            for each in self._waiting
        }

        def read() -> dict[Envelope, Snapshot]:
            snapshots = {source: self._ports.planner.snapshot(*source) for source in set(sources.values())}
            return {envelope: snapshots[source] for envelope, source in sources.items()}

        self.in_background(read, lambda job: self._admit_all(executions, job.result()))

    def _replay(self, lookup: "Future[dict[Envelope, Report | Error | None]]") -> None:
        self._outstanding.remove("loading")
        for envelope, saved in lookup.result().items():
            if saved is None:
                self._not_saved.add(envelope)
            elif envelope in self._waiting:  # or it has been cancelled
                self._waiting.remove(envelope)
                if isinstance(saved, Error):
                    envelope.refuse(saved)
                else:
                    self._ports.store.acknowledge((saved.receipt,))
                    envelope.reply(Submitted(saved.name))
                    self._emit(replace(saved, request=envelope.request.id))

    def _attempted(self, attempt: Future[Cycle]) -> None:
        self._outstanding.remove("loading")
        if failure := attempt.exception():
            while self._waiting:
                self._waiting.pop(0).refuse(error_of(failure))
        else:
            self._executions = Executions(attempt.result(), self._ports.store)

    def _admit_all(self, executions: Executions, snapshots: dict[Envelope, Snapshot]) -> None:
        waiting, self._waiting = self._waiting, []
        for envelope in waiting:
            if envelope in snapshots:
                self._attend(envelope, lambda each: self._admit(executions, each, snapshots[each]))
            else:  # it came after the reading
                self._waiting.append(envelope)
        self._outstanding.remove("loading")

    def _admit(self, executions: Executions, envelope: Envelope, snapshot: Snapshot) -> None:
        if self._closers or not isinstance(request := envelope.request, Create | Ask | Undo | Merge | Remove):
            self._route(envelope)
            return
        if isinstance(request, Undo | Merge | Remove):
            self._change_files(executions, envelope, request, snapshot)
            return
        if (assignment := executions.admit(request, envelope, snapshot)) is None:
            self._not_saved.discard(envelope)
            self._waiting.append(envelope)
            return
        self._money_left(snapshot.limits)
        parent = envelope.sender if envelope.caller else self.actor_ref
        actor = Subagent.start(self.actor_ref, parent, self._ports, executions.cycle, assignment, envelope)
        executions.add(Execution(actor, assignment, envelope))
        self._outstanding.add(actor)

    def _change_files(
        self, executions: Executions, envelope: Envelope, request: Undo | Merge | Remove, snapshot: Snapshot
    ) -> None:
        caller, cycle = executions.caller(envelope), executions.cycle
        record = executions.reserve_for_review(caller, request.name)

        def change(errands: Errands) -> Reply:
            review = snapshot.review(caller, record)
            if isinstance(request, Remove):
                for path in review.remove(errands, cycle):
                    tell(self.actor_ref, Notice(f"The worktree {path} is kept, because it holds work."))
                return Ok()
            return review.undo(errands) if isinstance(request, Undo) else review.merge(errands, cycle)

        def over() -> None:
            executions.under_review.remove((caller.id, request.name))
            self._outstanding.remove(envelope)

        self._outstanding.add(envelope)
        self._run_errand(envelope, cycle, change, over)

    def _diff(self, envelope: Envelope, name: str | None) -> None:
        planner, executions, plan = self._ports.planner, self._executions, envelope.plan
        if envelope.caller and plan and executions and name:
            caller, record = envelope.caller, executions.child(envelope.caller, name)
            self._run_errand(envelope, None, lambda errands: plan.snapshot.review(caller, record).diff(errands))
        else:
            self._run_errand(envelope, None, lambda errands: planner.diff_for_root(name, errands))

    def _run_errand(
        self,
        envelope: Envelope,
        lock: Lock | None,
        work: Callable[[Errands], Reply],
        over: Callable[[], None] = lambda: None,
    ) -> None:
        errands = self._errands[envelope] = self._ports.launcher.errands(lock)

        def done(job: Future[Reply]) -> None:
            del self._errands[envelope]
            over()
            _reply_with(envelope, job)

        self.in_background(lambda: work(errands), done)

    def _completed(self, completed: Completed) -> None:
        assert self._executions
        actor = completed.actor
        opener = self._executions.remove(actor).opener
        actor.stop(block=False)  # only now, so that every steer sent on to it gets its refusal
        if completed.refusal:
            opener.refuse(completed.refusal)
        elif opener.caller is None:
            self._outstanding.add(("report", actor))
        self._outstanding.remove(actor)

    def _report_to_root(self, reported: Reported) -> None:
        if not self._closers:
            if not (self._root_agent or self._host_holds_reports):
                self._ports.store.acknowledge((reported.report.receipt,))
            self._emit(reported.report)
            if self._root_agent:
                self._root_agent.deliver(reported)
        self._outstanding.remove(("report", reported.actor))

    def _release(self, cycle: Cycle) -> None:
        self._executions = None
        self.cancel_timer("share")
        self._ports.store.note_progress({})
        try:
            cycle.release()
        except OSError as failure:
            self._emit(Notice(f"Releasing the lock reported an error: {describe(failure)}"))
        self._emit(Idle())

    # Ending things early

    def _halt(self, which: Callable[[Envelope], bool], halt: Halt) -> None:
        for execution in self._executions or ():
            if which(execution.opener):
                tell(execution.actor, halt)

    def _stop_errands(self, which: Callable[[Envelope], bool]) -> None:
        """After the grace period, since a merge is best not cut off."""
        for envelope in filter(which, self._errands):
            self.set_timer(f"errand {id(envelope)}", GRACE_S, partial(self._errands[envelope].stop, for_good=True))

    def _cancel(self, which: Callable[[Envelope], bool]) -> None:
        for envelope in list(filter(which, self._waiting)):
            self._waiting.remove(envelope)
            envelope.refuse(CANCELLED)
        halt = Halt(CANCELLED, only_if_opening=True)
        self._halt(which, halt)
        if self._root_agent:
            self._root_agent.cancel(which, halt)

    def _close(self, envelope: Envelope) -> None:
        self._closers.append(envelope)
        self._dialogs.withdraw(lambda _: True, "the window is closing")
        self._halt(lambda _: True, Halt(_CLOSING))
        self._stop_errands(lambda _: True)
        if self._root_agent:
            self._root_agent.close(Halt(_CLOSING))


def _reply_with(envelope: Envelope, job: Future[Reply]) -> None:
    if failure := job.exception():
        envelope.refuse(error_of(failure))
    else:
        envelope.reply(job.result())


def _not_running(request: Steer | Stop) -> RefusedError:
    if isinstance(request, Steer):
        return RefusedError(
            "SUBAGENT_NOT_STEERABLE", f"No subagent {request.name!r} is running; an idle one takes an ask."
        )
    return RefusedError("SUBAGENT_NOT_RUNNING", f"No subagent {request.name!r} is running.")

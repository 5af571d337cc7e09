"""The one actor per window that takes the lock for a cycle, admits work and knows what is outstanding."""

import logging
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import replace as evolve

from .codec import checked
from .dialogs import Dialogs
from .errors import Error, RefusedError, describe, error_of, log_fault
from .executions import Execution, Executions
from .mailbox import Actor, tell
from .messages import (
    Answer,
    Ask,
    CallTool,
    Cancel,
    Close,
    Closed,
    Create,
    Event,
    Idle,
    Interrupt,
    ListTools,
    Notice,
    Ok,
    Progress,
    Reply,
    Report,
    Respond,
    Result,
    Say,
    Status,
    Steer,
    Stop,
    Stopping,
    Text,
    Tools,
    Usage,
    Work,
)
from .model_tools import request_for, tool_result
from .phases import CyclePhase, move
from .ports import Cycle, Limits, Ports
from .root_agent import RootAgent
from .signals import Asked, Broken, Completed, Ending, Halt, Reported, Spent, Started, TurnCompleted
from .subagent import Subagent
from .worker_messages import Allowance, MaySpend, ModelChoice, Question

logger = logging.getLogger(__name__)

_CLOSING = Error("ROOT_CLOSING", "The window is closing.")
_CANCELLED = Error("ABORTED", "The request was cancelled before it was submitted.")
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
    ) -> None:
        super().__init__()
        self._ports, self._host, self._ended = ports, emit, ended
        self._dialogs = Dialogs(self, self._emit, attended=attended)
        self._root_agent = RootAgent(self, ports, self._emit) if root_agent else None
        self._phase = CyclePhase.IDLE
        self._executions: Executions | None = None
        self._sharing_attempt: list[Asked] = []
        self._outstanding: set[Hashable] = set()
        """What keeps the lock. An execution stands for all that it contains: calls, writes and processes."""
        self._closers: list[Asked] = []
        self._closed = False
        self._spent = Usage()

    def handle(self, message: object) -> None:
        match message:
            case Asked():
                self._attend(message)
            case Progress() | Text() | Notice():
                self._emit(message)
            case Spent(usage):
                self._spent += usage
            case Started(actor, pid):
                assert self._executions
                self._executions[actor].pid = pid
            case Ending(actor):
                self._dialogs.withdraw(lambda asked: asked.sender is actor, "the asker is ending")
                self._cancel(lambda asked: asked.sender is actor)
                self._halt(lambda asked: asked.sender is actor and asked.caller is not None, Halt(_PARENT_ENDED))
            case Completed():
                self._completed(message)
            case Reported(actor, report):
                self._report_to_root(report)
                self._outstanding.remove(("report", actor))
            case TurnCompleted():
                assert self._root_agent
                self._root_agent.completed(message, tree_is_busy=bool(self._outstanding))
            case Broken(exception):
                raise exception
            case _:
                raise AssertionError(f"unexpected {type(message).__name__}")

    def settle(self) -> None:
        if self._outstanding:
            return
        if self._executions:
            self._release(self._executions.cycle)
        if self._closers and not self.jobs_running and not (self._root_agent and self._root_agent.busy):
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

    # Requests

    def _attend(self, asked: Asked) -> None:
        try:
            self._route(evolve(asked, request=checked(asked.request)))
        except RefusedError as refusal:
            asked.refuse(refusal.code, refusal.message)
        except OSError as failure:
            asked.refuse("INTERNAL_ERROR", describe(failure))

    def _route(self, asked: Asked) -> None:
        store = self._ports.store
        match request := asked.request:
            case Close():
                self._close(asked)
            case Status() if self._executions:
                asked.reply(self._executions.tree())
            case Status():
                self._look_up(asked, store.status)
            case Result(name, offset) if self._executions:
                record, state = self._executions.child(self._executions.caller(asked), name)
                self._look_up(asked, lambda: Answer(state, store.saved_answer(record)[offset:]))
            case Result(name, offset):
                self._look_up(asked, lambda: store.answer(name, offset))
            case ListTools():
                self._look_up(asked, lambda: Tools(self._ports.planner.tools(store.directory())))
            case CallTool():
                self._call_tool(asked, request)
            case Cancel(target):
                self._cancel(lambda other: other.sender is None and other.request.id == target)
                asked.reply(Ok())
            case _ if self._closers or self._closed:
                raise RefusedError(_CLOSING.code, _CLOSING.message)
            case Create() | Ask() | Steer() | Stop():
                self._delegate(asked, request)
            case Question():
                self._dialogs.ask(asked, request, self._limits().ui_timeout_ms / 1000)
            case Respond():
                self._dialogs.respond(request)
                asked.reply(Ok())
            case MaySpend():
                others = set(asked.caller.directories[1:] if asked.caller else ())  # a project can lower it
                left = map(self._refuse_if_spent, (self._limits(), *map(self._ports.planner.limits, others)))
                asked.reply(Allowance(min((each for each in left if each is not None), default=None)))
            case _ if self._root_agent is None:
                raise RefusedError("INVALID_ARGUMENT", "This window runs no root agent: open it with --root-agent.")
            case Say():
                self._root_agent.say(asked)
            case Interrupt():
                self._root_agent.halt(Halt(_STOPPED))
                asked.reply(Ok())

    def _look_up(self, asked: Asked, read: Callable[[], Reply]) -> None:
        def answer(job: Future[Reply]) -> None:
            if failure := job.exception():
                error = error_of(failure)
                asked.refuse(error.code, error.message)
            else:
                asked.reply(job.result())

        self.in_background(read, answer)

    def _call_tool(self, asked: Asked, call: CallTool) -> None:
        as_tool = evolve(asked, send=lambda reply: asked.reply(tool_result(call, reply)), by_model=True)
        if agent := call.agent:
            choice = ModelChoice(agent.model, agent.thinking, agent.engine)
            as_tool = evolve(as_tool, choice=choice, host_trusts=agent.trusted)
        try:
            self._attend(evolve(as_tool, request=request_for(call)))
        except RefusedError as refusal:
            as_tool.refuse(refusal.code, refusal.message)

    def _limits(self) -> Limits:
        directory = self._executions.cycle.directory if self._executions else self._ports.store.directory()
        return self._ports.planner.limits(directory)

    def _refuse_if_spent(self, limits: Limits) -> float | None:
        spent = self._spent.cost_usd or 0
        if limits.max_cost_usd is not None and spent >= limits.max_cost_usd:
            message = f"This window has spent ${spent:.4f} of ${limits.max_cost_usd:g} (max_cost_usd)."
            raise RefusedError("BUDGET_EXCEEDED", message)
        return None if limits.max_cost_usd is None else limits.max_cost_usd - spent

    # The cycle

    def _delegate(self, asked: Asked, request: Create | Ask | Steer | Stop) -> None:
        if self._executions is None:
            if self._phase is CyclePhase.IDLE and not isinstance(request, Work):
                self._look_up(asked, lambda: self._refuse_without_cycle(request))
            else:
                self._share_attempt(asked)
        elif isinstance(request, Create | Ask):
            self._start(self._executions, asked, request)
        elif (execution := self._executions.running(self._executions.caller(asked), request.name)) is None:
            raise _not_running(request)
        elif isinstance(request, Steer):
            tell(execution.actor, asked)
        else:
            asked.reply(Stopping())
            tell(execution.actor, Halt(_STOPPED))

    def _refuse_without_cycle(self, request: Steer | Stop) -> Reply:
        self._ports.store.refuse_if_held()
        raise _not_running(request)

    def _share_attempt(self, asked: Asked) -> None:
        self._sharing_attempt.append(asked)
        if self._phase is CyclePhase.IDLE:
            self._phase = move(self._phase, CyclePhase.ACQUIRING)
            self._outstanding.add("loading")
            self.in_background(self._ports.store.begin_cycle, self._attempted)

    def _attempted(self, attempt: Future[Cycle]) -> None:
        waiting, self._sharing_attempt = self._sharing_attempt, []
        if failure := attempt.exception():
            self._phase = move(self._phase, CyclePhase.IDLE)
            error = error_of(failure)
            for asked in waiting:
                asked.refuse(error.code, error.message)
        else:
            self._phase = move(self._phase, CyclePhase.HOLDING)
            self._executions = Executions(attempt.result(), self._ports)
            for asked in waiting:
                self._attend(asked)
        self._outstanding.remove("loading")

    def _start(self, executions: Executions, asked: Asked, request: Create | Ask) -> None:
        limits = self._limits()
        assignment = executions.admit(request, asked, limits)
        self._refuse_if_spent(limits)
        parent = asked.sender if asked.caller else self.actor_ref
        actor = Subagent.start(self.actor_ref, parent, self._ports, executions.cycle, assignment, asked)
        executions.add(Execution(actor, assignment, asked))
        self._outstanding.add(actor)

    def _completed(self, completed: Completed) -> None:
        assert self._executions
        actor = completed.actor
        asked = self._executions.remove(actor).asked
        actor.stop(block=False)  # only now, so that every steer sent on to it gets its refusal
        if completed.refusal:
            asked.refuse(completed.refusal.code, completed.refusal.message)
        elif asked.caller is None:
            self._outstanding.add(("report", actor))
        self._outstanding.remove(actor)

    def _report_to_root(self, report: Report) -> None:
        if not self._closers:
            self._emit(report)
            if self._root_agent:
                self._root_agent.deliver(report)

    def _release(self, cycle: Cycle) -> None:
        self._phase, self._executions = move(self._phase, CyclePhase.IDLE), None
        try:
            cycle.release()
        except OSError as failure:
            self._emit(Notice(f"Releasing the lock reported an error: {describe(failure)}"))
        self._emit(Idle())

    # Ending things early

    def _halt(self, which: Callable[[Asked], bool], halt: Halt) -> None:
        for execution in self._executions or ():
            if which(execution.asked):
                tell(execution.actor, halt)

    def _cancel(self, which: Callable[[Asked], bool]) -> None:
        for asked in [asked for asked in self._sharing_attempt if which(asked)]:
            self._sharing_attempt.remove(asked)
            asked.refuse(_CANCELLED.code, _CANCELLED.message)
        halt = Halt(_CANCELLED, only_if_opening=True)
        self._halt(which, halt)
        if self._root_agent:
            self._root_agent.cancel(which, halt)

    def _close(self, asked: Asked) -> None:
        self._closers.append(asked)
        self._dialogs.withdraw(lambda _: True, "the window is closing")
        self._halt(lambda _: True, Halt(_CLOSING))
        if self._root_agent:
            self._root_agent.close(Halt(_CLOSING))


def _not_running(request: Steer | Stop) -> RefusedError:
    if isinstance(request, Steer):
        return RefusedError(
            "SUBAGENT_NOT_STEERABLE", f"No subagent {request.name!r} is running; an idle one takes an ask."
        )
    return RefusedError("SUBAGENT_NOT_RUNNING", f"No subagent {request.name!r} is running.")

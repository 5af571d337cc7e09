"""The life of one execution or root turn, as a state machine without I/O: an event goes in, and effects come out.

    PREPARING → (APPROVING) → MOUNTING → COMMITTING → RUNNING ⇄ WAITING, RUNNING ⇄ CHECKING
    any of those → DISPOSING → SAVING

The move to RUNNING is the hand-over, and the point of no return.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from msgspec.structs import replace

from .errors import Error
from .messages import (
    WAITING_FOR_APPROVAL,
    AgentPath,
    CommandOutput,
    Compact,
    Denied,
    Notice,
    Numbered,
    Progress,
    Refused,
    RequestId,
    RunCommand,
    Say,
    Steer,
    Steered,
    Streamed,
    Submitted,
    Text,
    ToolCalled,
    ToolReturned,
    Usage,
    Work,
)
from .model_text import NOTE_TAG, shortened
from .ports import Plan
from .signals import Envelope, Halt, Reported, Spent
from .worker_messages import (
    Activity,
    Call,
    CallReply,
    Checked,
    Decision,
    Dispose,
    Failed,
    Gone,
    Input,
    Launched,
    ModelChoice,
    Mounted,
    OpenDialog,
    Pulse,
    Read,
    RunBegan,
    RunCheck,
    RunEnded,
    Saving,
    Source,
    SteerAnswer,
    ToWorker,
    Watched,
)

GRACE_S = 5.0
LAUNCH_TIMEOUT_S = 120.0
PULSES_PER_STALL = 4
MAX_UNREAD_STEER_CHARS = 32 * 2**20
MAX_UNREAD_STEERS = 1000
MAX_DENIED = 100
CHECK_RETRIES = 3


class Phase(Enum):
    PREPARING = auto()
    APPROVING = auto()
    MOUNTING = auto()
    COMMITTING = auto()
    RUNNING = auto()
    WAITING = auto()
    CHECKING = auto()
    DISPOSING = auto()
    SAVING = auto()


_OPENING = (Phase.PREPARING, Phase.APPROVING, Phase.MOUNTING, Phase.COMMITTING)
_NOT_STEERABLE_WHILE = {
    **dict.fromkeys(_OPENING, "is still opening"),
    Phase.WAITING: "has finished talking and is waiting for its children",
    Phase.CHECKING: "has finished talking and its check is running",
    **dict.fromkeys((Phase.DISPOSING, Phase.SAVING), "is closing"),
}

Job = Literal["prepare", "commit", "conclude"]

# Events, besides the messages of the worker and of other actors


@dataclass(frozen=True)
class JobDone:
    result: Plan | Error | None = None


@dataclass(frozen=True)
class End:
    ending: RunEnded


@dataclass(frozen=True)
class Beat:
    """Time to see whether the worker has given a sign of life."""


# Effects


@dataclass(frozen=True)
class Start:
    job: Job


@dataclass(frozen=True)
class Send:
    message: ToWorker


@dataclass(frozen=True)
class Respond:
    envelope: Envelope
    reply: CallReply


@dataclass(frozen=True)
class SetTimer:
    name: str
    seconds: float
    event: "End | Beat | Act"


@dataclass(frozen=True)
class Acknowledge:
    """These endings are now in this agent's history."""

    receipts: tuple[str, ...]


class Act(Enum):
    LAUNCH = auto()
    KILL = auto()
    INTERRUPT_ERRAND = auto()
    STOP_ERRANDS = auto()
    CANCEL_TIMERS = auto()
    ANNOUNCE_ENDING = auto()


_KILL_AFTER_GRACE = SetTimer("grace", GRACE_S, Act.KILL)
_STOP_ERRANDS_AFTER_GRACE = SetTimer("errands", GRACE_S, Act.STOP_ERRANDS)
"""Whoever stops an execution does not wait for a slow git."""

ToSupervisor = Call | Progress | Notice | Streamed | Spent | Launched
Effect = Start | Send | Respond | SetTimer | Acknowledge | Act | ToSupervisor
Effects = Iterator[Effect]


@dataclass(frozen=True)
class _Given:
    input: Input
    receipts: tuple[str, ...] = ()
    by_user: bool = False


def failed(error: Error) -> End:
    return End(RunEnded("failed", error=error))


class Lifecycle:
    """`opener` is the request that is answered at the hand-over. A root turn that a report wakes has none."""

    plan: Plan

    def __init__(self, path: AgentPath, opener: Envelope | None) -> None:
        self.path, self._opener = path, opener
        self.phase = Phase.PREPARING
        self.submitted = False
        self.choice = ModelChoice()
        self.usage = self.descendants_usage = Usage()
        self.progress = Progress(path, 0, "", "", Usage())
        self.ending: RunEnded | None = None
        """Why it ends. The first cause stands."""
        self.latest_run: RunEnded | None = None
        """`None` while the worker has a run going."""
        self.user_steers: list[str] = []
        self.denied: list[Denied] = []
        self.acknowledged: set[str] = set()
        self._numbers = itertools.count(1)
        self._unread: dict[int, _Given] = {}
        self._early_reports: list[Reported] = []
        self._silent_beats = self._failed_checks = 0
        self._is_halted = False
        # All that must be over before the ending is saved:
        self._has_worker = self._has_job = False
        self._open_calls: set[RequestId | None] = set()
        self._open_dialogs: set[RequestId | None] = set()
        self._open_steers: dict[int, Envelope] = {}
        self._owed_reports = 0

    @property
    def unread_steers(self) -> tuple[str, ...]:
        return tuple(each.input.text for each in self._unread.values() if each.input.source == "steer")

    def begin(self) -> list[Effect]:
        return list(self._start("prepare"))

    def receive(self, event: object) -> list[Effect]:
        effects = list(self._react(event))
        if self.phase is Phase.DISPOSING and not (
            self._has_worker or self._has_job or self._open_calls or self._owed_reports
        ):
            self.phase = Phase.SAVING
            effects.append(Start("conclude"))
        return effects

    def _react(self, event: object) -> Effects:
        match event:
            case JobDone(result):
                yield from self._job_done(result)
            case End(ending):
                yield from self._end(ending)
            case Halt(error, only_if_opening):
                yield from self._halt(error, only_if_opening=only_if_opening)
            case Beat():
                yield from self._beat()
            case Act():  # one that was put off
                yield event
            case Envelope(Steer(prompt=text) | Say(prompt=text)):
                yield from self._steer(event, text)
            case Envelope(Compact() | RunCommand()):
                yield Respond(event, self._not_steerable("is in the middle of a turn"))
            case Watched():
                yield Send(event)
            case Reported():
                yield from self._take_report(event)
            case Numbered() if not isinstance(event, Call):
                assert isinstance(event, CallReply)
                yield from self._call_answered(event)
            case Launched():
                yield event
                if self.phase is Phase.MOUNTING:
                    yield self._limit_mounting(self.plan.mount.stall_timeout_s)
            case Gone(cause):
                self._has_worker = False
                yield from self._fail(
                    Error("WORKER_DIED" if self.submitted else "MOUNT_FAILED", f"The worker {cause}.")
                )
                for number in list(self._open_steers):
                    yield from self._steer_answered(number, Error("SUBAGENT_NOT_STEERABLE", ""))
            case _:
                self._silent_beats = 0
                yield from self._from_worker(event)

    def _from_worker(self, message: object) -> Effects:
        match message:
            case Mounted(choice):
                if self.phase is Phase.MOUNTING:
                    self.phase, self.choice = Phase.COMMITTING, choice
                    yield Act.CANCEL_TIMERS
                    yield from self._start("commit")
            case Activity(turns, activity, usage, model, context):
                if usage != self.usage:
                    yield Spent(usage - self.usage)
                self.usage, self.choice = usage, replace(self.choice, model=model or self.choice.model)
                context = self.progress.context if context is None else context
                self.progress = Progress(self.path, turns, activity, self.choice.model or "", usage, context)
                yield self.progress
                if self.phase is Phase.MOUNTING:  # it is setting up a worktree
                    yield self._limit_mounting(self.plan.mount.stall_timeout_s)
            case Checked():
                yield from self._checked(message)
            case Denied():
                self.denied = [*self.denied, replace(message, path=self.path)][:MAX_DENIED]
            case Read(number):
                yield from self._was_read(number)
            case SteerAnswer(number, error):
                yield from self._steer_answered(number, error)
            case RunBegan():  # an extension can start one by itself
                self._expect_a_run()
            case RunEnded():
                yield from self._run_ended(message)
            case Failed(error):
                yield from self._fail(error)
            case Saving():
                if self.phase is Phase.DISPOSING:
                    yield from (_KILL_AFTER_GRACE, *[_STOP_ERRANDS_AFTER_GRACE] * self._is_halted)
            case Notice(text):
                yield Notice(f"{'/'.join(self.path)}: {text}" if self.path else text)
            case Text() | ToolCalled() | ToolReturned() | CommandOutput():
                yield replace(message, path=self.path, request=self.plan.as_caller.stream)
            case Pulse():
                pass
            case OpenDialog(dialog):
                self._open_dialogs.add(message.id)
                yield replace(self.progress, activity=WAITING_FOR_APPROVAL)
                yield from self._call(replace(message, dialog=replace(dialog, path=self.path)))
            case _:
                assert isinstance(message, Call), message
                yield from self._call(message)

    # Opening

    def _start(self, job: Job) -> Effects:
        self._has_job = True
        yield Start(job)

    def _job_done(self, result: Plan | Error | None) -> Effects:
        self._has_job = False
        if isinstance(result, Error):
            yield from self._fail(result)
        elif self.phase is Phase.COMMITTING:
            yield from self._hand_over()
        elif self.phase is Phase.PREPARING:
            assert result
            self.plan = result
            if result.approval:
                self.phase = Phase.APPROVING
                yield from self._call(OpenDialog(result.approval, id="opening"))
            else:
                yield from self._launch()

    def _launch(self) -> Effects:
        self.phase, self._has_worker = Phase.MOUNTING, True
        yield from (Act.LAUNCH, Send(self.plan.mount), self._limit_mounting(LAUNCH_TIMEOUT_S))

    @staticmethod
    def _limit_mounting(seconds: float) -> SetTimer:
        stalled = Error("MOUNT_FAILED", f"The engine stalled: it was not ready after {seconds:g} s.")
        return SetTimer("watch", seconds, failed(stalled))

    def _hand_over(self) -> Effects:
        self.phase, self.submitted = Phase.RUNNING, True
        news = self.plan.news
        if note := "\n\n".join(filter(None, [news.text if news else None, self.plan.note])):
            yield from self._give("note", note, news.receipts if news else ())
        if news:
            yield from self._from_worker(Notice(news.for_user))
        if self._opener:
            yield Respond(self._opener, Submitted(self.path[-1] if self.path else ""))
            match request := self._opener.request:
                case Compact():
                    yield from self._give("compact", "")
                case RunCommand(command):
                    yield from self._give("command", command)
                case _:
                    assert isinstance(request, Work | Say)
                    yield from self._give("prompt", self.plan.prompt or request.prompt, by=self._opener)
        for reported in self._early_reports:
            yield from self._take_report(reported)
        if seconds := self.plan.mount.timeout_s:
            out_of_time = Error("BUDGET_EXCEEDED", f"The time limit of {seconds:g} s (timeout_s) ran out.")
            yield SetTimer("timeout", seconds, End(RunEnded("incomplete", error=out_of_time)))
        yield from self._beat()

    # Running

    def _give(self, source: Source, text: str, receipts: tuple[str, ...] = (), by: Envelope | None = None) -> Effects:
        number, steer = next(self._numbers), by if source == "steer" else None
        attachments = by.request.attachments if by and isinstance(by.request, Say) else ()
        self._unread[number] = _Given(
            Input(number, source, text, attachments), receipts, bool(steer and not steer.by_model)
        )
        if steer:
            self._open_steers[number] = steer
        elif source != "note":
            self._expect_a_run()
        yield Send(self._unread[number].input)

    def _expect_a_run(self) -> None:
        if self.phase in (Phase.RUNNING, Phase.WAITING, Phase.CHECKING):
            self.phase, self.latest_run = Phase.RUNNING, None

    def _was_read(self, number: int) -> Effects:
        if given := self._unread.pop(number, None):
            self.user_steers += [given.input.text] * given.by_user
            if given.receipts:
                self.acknowledged.update(given.receipts)
                yield Acknowledge(given.receipts)

    def _take_report(self, reported: Reported) -> Effects:
        if self.path:  # the root's children outlive its turn
            self._owed_reports -= 1
            self.descendants_usage += reported.report.usage
            self.denied = [*self.denied, *reported.report.denied][:MAX_DENIED]
        if self.phase in _OPENING:
            self._early_reports.append(reported)
        elif not self.ending:
            yield from self._give("report", reported.report.text, (reported.report.receipt,))

    def _steer(self, envelope: Envelope, text: str) -> Effects:
        obstacle, unread = _NOT_STEERABLE_WHILE.get(self.phase), self.unread_steers
        if len(unread) >= MAX_UNREAD_STEERS or sum(map(len, unread)) + len(text) > MAX_UNREAD_STEER_CHARS:
            obstacle = "has not read its earlier steers yet"
        if obstacle:
            yield Respond(envelope, self._not_steerable(obstacle))
        else:
            yield from self._give("steer", text, by=envelope)

    def _steer_answered(self, number: int, error: Error | None) -> Effects:
        envelope = self._open_steers.pop(number)
        if error is None:
            yield Respond(envelope, Steered())
            return
        self._unread.pop(number, None)
        too_late = error.code == "SUBAGENT_NOT_STEERABLE" and _NOT_STEERABLE_WHILE.get(self.phase)
        yield Respond(envelope, self._not_steerable(too_late) if too_late else Refused(error.code, error.message))

    def _not_steerable(self, obstacle: str) -> Refused:
        who = f"Subagent {self.path[-1]!r}" if self.path else "The root agent"
        return Refused("SUBAGENT_NOT_STEERABLE", f"{who} {obstacle}.")

    def _call(self, call: Call) -> Effects:
        if self.ending:
            yield Send(Refused("ABORTED", "This agent is ending.", id=call.id))
        else:
            self._open_calls.add(call.id)
            yield call

    def _call_answered(self, reply: CallReply) -> Effects:
        self._open_calls.discard(reply.id)
        if self._open_dialogs == {reply.id}:
            yield self.progress
        self._open_dialogs.discard(reply.id)
        self._owed_reports += isinstance(reply, Submitted) and bool(self.path)
        if self.phase is not Phase.APPROVING:
            yield Send(reply)
        elif isinstance(reply, Decision) and reply.value is True:
            yield from self._launch()
        else:
            why = reply.why if isinstance(reply, Decision) else "the window is closing"
            yield from self._fail(Error("ABORTED", f"Not started: this needs the user's approval, and {why}."))

    def _run_ended(self, run: RunEnded) -> Effects:
        has_finished_talking = run.error is None or run.error.code in ("NO_ANSWER", "OUTPUT_LIMIT")
        will_run_again = any(each.input.source not in ("steer", "note") for each in self._unread.values())
        if has_finished_talking and not self.ending and (will_run_again or not self.submitted):
            return  # that run was over before its input came, so it says nothing about this work
        self.latest_run = run
        if has_finished_talking and self._owed_reports and not self.ending:
            self.phase = Phase.WAITING
        elif run.outcome == "completed" and self.plan.mount.check and not self.ending:
            self.phase = Phase.CHECKING
            yield Send(RunCheck())
        else:
            yield from self._end(run)

    def _checked(self, checked: Checked) -> Effects:
        if self.phase is not Phase.CHECKING:
            return
        assert self.latest_run
        self._failed_checks += not checked.passed
        failure = f"The check `{self.plan.mount.check}` did not pass:\n{checked.output}"
        if checked.passed:
            yield from self._end(self.latest_run)
        elif checked.could_run and self._failed_checks <= CHECK_RETRIES:
            yield from self._give(
                "check", f"{NOTE_TAG} {failure}\nMend the cause, and then give your whole answer again."
            )
        else:
            yield from self._end(
                replace(self.latest_run, outcome="incomplete", error=Error("CHECK_FAILED", shortened(failure, 1900)))
            )

    def _beat(self) -> Effects:
        # Counting beats, not seconds, means that a suspended window does not blame its workers when it wakes.
        self._silent_beats += 1
        seconds = self.plan.mount.stall_timeout_s
        if self._silent_beats > PULSES_PER_STALL + 1:
            yield from self._fail(
                Error("WORKER_DIED", f"The worker stalled: it was frozen for {seconds:g} s and was killed.")
            )
            yield Act.KILL
        else:
            yield SetTimer("watch", seconds / PULSES_PER_STALL, Beat())

    # Ending

    def _halt(self, error: Error, *, only_if_opening: bool) -> Effects:
        if only_if_opening and self.submitted:
            return
        yield from self._end(RunEnded("aborted", error=error))
        self._is_halted = True
        yield _STOP_ERRANDS_AFTER_GRACE

    def _fail(self, error: Error) -> Effects:
        yield from self._end(RunEnded("failed", error=error))

    def _end(self, ending: RunEnded) -> Effects:
        if self.ending:
            return
        self.phase, self.ending = Phase.DISPOSING, ending
        yield Act.CANCEL_TIMERS
        if self.submitted:
            yield from (Send(Dispose(ending.outcome)), _KILL_AFTER_GRACE)
        else:  # it has written nothing, so there is nothing to wait for
            yield from (Act.KILL, Act.INTERRUPT_ERRAND)
        yield Act.ANNOUNCE_ENDING

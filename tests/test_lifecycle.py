"""The lifecycle alone: events in and effects out, with no thread, process or clock."""

import msgspec
import pytest

from callboard.actors import lifecycle
from callboard.actors.errors import Error
from callboard.actors.lifecycle import (
    GRACE_S,
    LAUNCH_TIMEOUT_S,
    Acknowledge,
    Act,
    Beat,
    JobDone,
    Lifecycle,
    Phase,
    Respond,
    Send,
    SetTimer,
    Start,
)
from callboard.actors.messages import (
    Create,
    Dialog,
    Notice,
    Progress,
    Refused,
    Report,
    Say,
    Steer,
    Steered,
    Submitted,
    Text,
    Usage,
)
from callboard.actors.news import Untold
from callboard.actors.ports import Caller, Plan
from callboard.actors.signals import Envelope, Halt, Reported, Spent
from callboard.actors.worker_messages import (
    Activity,
    Allowance,
    Decision,
    Dispose,
    Gone,
    Input,
    Launched,
    MaySpend,
    ModelChoice,
    Mount,
    Mounted,
    OpenDialog,
    Pulse,
    Read,
    RunBegan,
    RunEnded,
    SteerAnswer,
)

PATH, STALL_S = ("lead", "x"), 60
OPENER = Envelope(Create("x", prompt="work"), print)
APPROVAL = Dialog(0, PATH, "confirm", "Start in another project?", (), approval=True, directory="/other")
STOPPED = Error("ABORTED", "Stopped on request.")
MOUNTED, DONE, GONE = Mounted(ModelChoice("first")), RunEnded("completed", "done"), Gone("exited")
CONCLUDE = Start("conclude")
OPENING = [Phase.PREPARING, Phase.APPROVING, Phase.MOUNTING, Phase.COMMITTING]


def plan(timeout_s=None, **fields):
    unused = {field.name: None for field in msgspec.structs.fields(Mount) if field.required}
    mount = Mount(**unused | {"stall_timeout_s": STALL_S, "timeout_s": timeout_s})
    return Plan(mount, Caller(()), None, None, **fields)


def feed(life, *events):
    return [effect for event in events for effect in life.receive(event)]


def at(phase, path=PATH, opener=OPENER, **fields):
    """A lifecycle that came to this phase the ordinary way. In WAITING, it has one child."""
    life = Lifecycle(path, opener)
    assert life.begin() == [Start("prepare")]
    steps = [
        [JobDone(plan(approval=APPROVAL, **fields))],
        [Decision(True, id="opening")],
        [MOUNTED],
        [JobDone(), Read(1)],
        [Create("child", prompt="work", id=1), Submitted("child", id=1), DONE],
        [Halt(STOPPED)],
    ]
    while life.phase is not phase:
        feed(life, *steps.pop(0))
    return life


def reported(receipt="child-1"):
    report = Report("child", "general", "completed", "found", None, "", (), Usage(requests=2), text="it found")
    return Reported(None, msgspec.structs.replace(report, receipt=receipt))


def steer(text="also this", **fields):
    return Envelope(Steer("x", text), print, **fields)


def inputs(effects):
    messages = [effect.message for effect in effects if isinstance(effect, Send)]
    return [(each.source, each.text) for each in messages if isinstance(each, Input)]


def timer(effects, name):
    (found,) = [effect for effect in effects if isinstance(effect, SetTimer) and effect.name == name]
    return found


def ending(life):
    return life.ending.outcome, life.ending.error and life.ending.error.code


class TestOpening:
    def test_the_worker_gets_no_input_and_the_opener_no_reply_until_the_commit_is_done(self):
        life, planned = at(Phase.PREPARING), plan()
        assert feed(life, JobDone(planned))[:2] == [Act.LAUNCH, Send(planned.mount)]
        assert feed(life, MOUNTED) == [Act.CANCEL_TIMERS, Start("commit")] and not life.submitted
        assert feed(life, JobDone()) == [
            Respond(OPENER, Submitted("x")),
            Send(Input(1, "prompt", "work")),
            SetTimer("watch", STALL_S / 4, Beat()),
        ]

    def test_nothing_is_launched_until_the_user_approves(self):
        life = at(Phase.PREPARING)
        (question,) = feed(life, JobDone(plan(approval=APPROVAL)))
        assert question.dialog == APPROVAL
        assert Act.LAUNCH in feed(life, Decision(True, id=question.id))

    @pytest.mark.parametrize(
        ("answer", "why"),
        [
            (Decision(None, "the user said no", id="opening"), "the user said no"),
            (Decision("yes", id="opening"), "approval"),
            (Refused("ROOT_CLOSING", "", id="opening"), "the window is closing"),
        ],
    )
    def test_any_other_answer_ends_it(self, answer, why):
        life = at(Phase.APPROVING)
        effects = feed(life, answer)
        assert Act.LAUNCH not in effects and effects[-1] == CONCLUDE
        assert ending(life) == ("failed", "ABORTED") and why in life.ending.error.message

    @pytest.mark.parametrize(
        ("phase", "in_flight"),
        [
            (Phase.PREPARING, [JobDone(plan())]),
            (Phase.APPROVING, [Decision(True, id="opening")]),
            (Phase.MOUNTING, [Launched(7), MOUNTED, GONE]),
            (Phase.COMMITTING, [GONE, JobDone()]),
            (Phase.COMMITTING, [JobDone(), GONE]),
        ],
    )
    def test_a_cancel_waits_for_what_is_in_flight_and_starts_nothing_more(self, phase, in_flight):
        life = at(phase)
        effects = feed(life, Halt(STOPPED, only_if_opening=True))
        assert effects[:4] == [Act.CANCEL_TIMERS, Act.KILL, Act.INTERRUPT_ERRAND, Act.ANNOUNCE_ENDING]
        assert CONCLUDE not in effects + feed(life, *in_flight[:-1]) and life.phase is Phase.DISPOSING
        last = feed(life, in_flight[-1])
        assert last[-1] == CONCLUDE and Act.LAUNCH not in last and not life.submitted

    def test_the_engines_time_to_mount_starts_when_its_process_does(self):
        life = at(Phase.PREPARING)
        assert timer(feed(life, JobDone(plan())), "watch").seconds == LAUNCH_TIMEOUT_S
        limit = timer(feed(life, Launched(7)), "watch")
        assert limit.seconds == STALL_S and Act.KILL in feed(life, limit.event)
        assert ending(life) == ("failed", "MOUNT_FAILED")
        assert feed(life, Launched(7)) == [Launched(7)]

    def test_news_comes_before_the_prompt_and_early_reports_after_it(self):
        life = at(Phase.MOUNTING, (), Envelope(Say("hello"), print), news=Untold("news", "for the user", ("old-1",)))
        assert feed(life, reported()) == []
        effects = feed(life, MOUNTED, JobDone())
        assert inputs(effects) == [("note", "news"), ("prompt", "hello"), ("report", "it found")]
        assert Notice("for the user") in effects and not life.acknowledged
        assert feed(life, Read(1), Read(2), Read(3), Read(3)) == [Acknowledge(("old-1",)), Acknowledge(("child-1",))]
        assert life.acknowledged == {"old-1", "child-1"}


class TestRunning:
    def test_a_run_that_ended_before_the_prompt_was_read_says_nothing(self):
        life = at(Phase.COMMITTING)
        assert feed(life, DONE) == [] and inputs(feed(life, JobDone()))
        assert feed(life, DONE) == [] and life.latest_run is None
        assert Send(Dispose("completed")) in feed(life, Read(1), DONE) and life.ending == DONE

    @pytest.mark.parametrize(("code", "waits"), [("NO_ANSWER", True), ("OUTPUT_LIMIT", True), ("MODEL_ERROR", False)])
    def test_a_parent_waits_for_its_children_unless_it_has_failed(self, code, waits):
        life = at(Phase.WAITING)
        feed(life, RunBegan())
        assert (life.phase, life.latest_run) == (Phase.RUNNING, None)
        feed(life, RunEnded("failed", error=Error(code, "")))
        assert life.phase is (Phase.WAITING if waits else Phase.DISPOSING)

    def test_a_report_wakes_a_waiting_parent_and_counts_towards_its_usage(self):
        life = at(Phase.WAITING)
        assert inputs(feed(life, reported())) == [("report", "it found")] and life.phase is Phase.RUNNING
        assert feed(life, DONE) == [] and life.descendants_usage == Usage(requests=2)
        assert Send(Dispose("completed")) in feed(life, Read(2), DONE)

    def test_a_root_turn_does_not_wait_for_its_children(self):
        life = at(Phase.RUNNING, (), Envelope(Say("hello"), print))
        feed(life, Create("child", prompt="work", id=1), Submitted("child", id=1))
        assert feed(life, DONE, GONE)[-1] == CONCLUDE

    def test_only_new_usage_is_spent_and_the_model_is_the_latest_named(self):
        life, one, three = at(Phase.RUNNING), Usage(1, 10, 5, 0.25), Usage(3, 40, 7, 1.0)
        assert feed(life, Activity(1, "a", one), Activity(1, "b", one), Activity(3, "c", three, "second")) == [
            Spent(one),
            Progress(PATH, 1, "a", "first", one),
            Progress(PATH, 1, "b", "first", one),
            Spent(Usage(2, 30, 2, 0.75)),
            Progress(PATH, 3, "c", "second", three),
        ]

    def test_what_the_user_sees_is_marked_with_the_real_sender(self):
        posing = OpenDialog(Dialog(0, ("another",), "confirm", "May I?", ()), id=1)
        notice, text, waiting, question = feed(at(Phase.RUNNING), Notice("note"), Text("piece"), posing)
        assert (notice, text, question.dialog.path) == (Notice("lead/x: note"), Text("piece", path=PATH), PATH)
        assert (waiting.path, waiting.activity) == (PATH, "waiting for approval")

    def test_a_worker_is_killed_after_a_whole_stall_timeout_without_a_sign_of_life(self):
        life = at(Phase.RUNNING)
        for _ in range(2):
            assert feed(life, Pulse(), *[Beat()] * 5) == [SetTimer("watch", STALL_S / 4, Beat())] * 5
        assert feed(life, Beat())[-1] is Act.KILL and ending(life) == ("failed", "WORKER_DIED")

    def test_the_time_limit_starts_at_the_hand_over(self):
        life = at(Phase.COMMITTING, timeout_s=9)
        limit = timer(feed(life, JobDone()), "timeout")
        assert limit.seconds == 9 and Send(Dispose("incomplete")) in feed(life, limit.event)
        assert ending(life) == ("incomplete", "BUDGET_EXCEEDED")


class TestSteers:
    @pytest.mark.parametrize(
        ("phase", "why"),
        [*((phase, "opening") for phase in OPENING), (Phase.WAITING, "waiting"), (Phase.DISPOSING, "closing")],
    )
    def test_only_a_running_agent_takes_one(self, phase, why):
        (refusal,) = feed(at(phase), steer())
        assert refusal.reply.code == "SUBAGENT_NOT_STEERABLE"
        assert why in refusal.reply.message and "'x'" in refusal.reply.message

    @pytest.mark.parametrize("by_model", [False, True])
    def test_it_is_answered_when_queued_and_unread_until_read(self, by_model):
        life, sent = at(Phase.RUNNING), steer(by_model=by_model)
        assert feed(life, sent) == [Send(Input(2, "steer", "also this"))]
        assert feed(life, SteerAnswer(2)) == [Respond(sent, Steered())] and life.unread_steers == ("also this",)
        feed(life, Read(2))
        assert life.unread_steers == () and life.user_steers == ([] if by_model else ["also this"])

    def test_the_workers_refusal_is_passed_on(self):
        life, sent = at(Phase.RUNNING), steer()
        effects = feed(life, sent, SteerAnswer(2, Error("PROMPT_HANDLED", "A hook took it.")))
        assert effects[-1] == Respond(sent, Refused("PROMPT_HANDLED", "A hook took it.")) and not life.unread_steers

    def test_each_one_in_flight_is_refused_before_the_ending_is_saved(self):
        life, sent = at(Phase.RUNNING), [steer(), steer()]
        feed(life, *sent, DONE)
        refusal = Refused("SUBAGENT_NOT_STEERABLE", "Subagent 'x' is closing.")
        assert feed(life, GONE) == [*(Respond(each, refusal) for each in sent), CONCLUDE] and not life.unread_steers

    @pytest.mark.parametrize(("limit", "value"), [("MAX_UNREAD_STEERS", 2), ("MAX_UNREAD_STEER_CHARS", 6)])
    def test_unread_ones_are_bounded(self, monkeypatch, limit, value):
        monkeypatch.setattr(lifecycle, limit, value)
        life = at(Phase.RUNNING)
        *taken, refusal = feed(life, steer("12345"), steer("6"), steer("7"))
        assert len(inputs(taken)) == 2 and "not read its earlier steers" in refusal.reply.message
        assert inputs(feed(life, Read(2), steer("7"))) == [("steer", "7")]


class TestEnding:
    def test_a_stopped_worker_has_a_grace_period_and_the_first_cause_stands(self):
        life = at(Phase.RUNNING)
        assert feed(life, Halt(STOPPED, only_if_opening=True)) == []
        assert feed(life, Halt(STOPPED)) == [
            Act.CANCEL_TIMERS,
            Send(Dispose()),
            SetTimer("grace", GRACE_S, Act.KILL),
            Act.ANNOUNCE_ENDING,
            SetTimer("errands", GRACE_S, Act.STOP_ERRANDS),
        ]
        assert feed(life, RunBegan(), DONE, Act.KILL, GONE) == [Act.KILL, CONCLUDE]
        assert (life.ending, life.latest_run) == (RunEnded("aborted", error=STOPPED), DONE)
        assert CONCLUDE not in feed(life, Halt(STOPPED), steer())

    def test_every_open_call_delays_it_although_the_worker_is_gone(self):
        life = at(Phase.RUNNING)
        assert CONCLUDE not in feed(life, MaySpend(id=1), MaySpend(id=2), GONE, Allowance(None, id=2))
        assert feed(life, Allowance(None, id=1))[-1] == CONCLUDE

    def test_a_child_that_is_submitted_as_its_parent_dies_is_waited_for(self):
        life = at(Phase.RUNNING)
        assert CONCLUDE not in feed(life, Create("child", prompt="work", id=1), GONE, Submitted("child", id=1))
        assert feed(life, reported()) == [CONCLUDE] and not life.acknowledged

    def test_a_later_call_is_refused_and_delays_nothing(self):
        life = at(Phase.RUNNING)
        feed(life, DONE)
        assert feed(life, MaySpend(id=1), GONE) == [Send(Refused("ABORTED", "This agent is ending.", id=1)), CONCLUDE]

    @pytest.mark.parametrize(("phase", "code"), [(Phase.COMMITTING, "MOUNT_FAILED"), (Phase.RUNNING, "WORKER_DIED")])
    def test_a_death_is_named_by_its_side_of_the_hand_over(self, phase, code):
        life = at(phase)
        feed(life, GONE)
        assert ending(life) == ("failed", code)

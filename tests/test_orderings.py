"""Exact orderings, with a fake engine and barriers. test_windows.py and test_kills.py use real processes."""

import errno
import os
import queue
import threading
import time
from types import SimpleNamespace

import pytest

from callboard.actors import Ask, Create, Dialog, Error, RefusedError, Submitted, Usage, lifecycle, mailbox
from callboard.actors.clock import Clock
from callboard.actors.codec import encode
from callboard.actors.messages import Finished, Idle, Notice, Ready, Refused, Report, Say, ToolResult, TurnEnded
from callboard.actors.subagent import Subagent
from callboard.actors.worker_messages import (
    Activity,
    Dispose,
    MaySpend,
    OpenDialog,
    Read,
    RunBegan,
    RunEnded,
    SteerAnswer,
)
from callboard.runtime.client import connection
from callboard.runtime.options import Options
from callboard.runtime.store import owners
from callboard.runtime.store.cycle import Cycle
from callboard.runtime.store.lock import HeldLock
from callboard.runtime.window.snapshot import WindowSnapshot
from harness.model import PATIENCE_S
from harness.rig import Rig
from harness.site import eventually, write

FULL = RefusedError("STORE_ERROR", "No space left on device")
WORK = {"prompt": "work"}


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path, monkeypatch)
    yield rig
    rig.close()


@pytest.fixture
def a(rig):
    return rig.open()


@pytest.fixture
def b(rig):
    return rig.open()


def held_against(b):
    return b.rig.is_locked() and b.code("create", name="from b", **WORK) == "ROOT_SCOPE_IN_USE"


def works(window, name="afterwards"):
    window.rig.settle()
    window.manual.clear()
    window.start(name).finish()
    return window.reports()[-1] == (name, "completed") and not window.rig.is_locked()


def with_a_child(a):
    parent = a.start("parent", role="lead")
    call = parent.call(Create, "child", **WORK)
    a.rig.settle()
    assert isinstance(parent.reply(call), Submitted)
    return parent, a.workers[-1]


class TestEachAloneKeepsTheLock:
    def test_loading(self, rig, a, b):
        loading = rig.block(Cycle, "_recover")
        requests = [a.post("create", name=name, **WORK) for name in ("one", "two")]
        assert loading.blocked == 1, "requests that arrive together share one attempt"
        assert held_against(b)
        loading.open()
        assert [a.answered(request) for request in requests] == ["submitted"] * 2

    def test_an_opening(self, a, b):
        a.manual = {"mount"}
        request = a.post("create", name="x", **WORK)
        assert held_against(b) and a.answered(request) is None
        assert "opening" in a.refusal("steer", name="x", **WORK)
        a.post("cancel", request=request)
        assert a.answered(request) == "ABORTED" and works(b, "x")

    def test_a_descendant(self, a, b):
        parent, child = with_a_child(a)
        child.manual = {"dispose"}
        parent.die()
        assert held_against(b) and a.reports() == []
        child.die()
        assert a.reports() == [("parent", "failed")] and works(b)

    def test_the_nested_report_barrier(self, a, b):
        parent, child = with_a_child(a)
        parent.manual = {"report"}
        parent.finish("waiting")
        child.finish("found")
        assert held_against(b) and a.states()["parent/child"] == "idle"
        (report,) = parent.inputs("report")
        parent.say(Read(report.number))
        assert held_against(b) and a.reports() == []
        parent.finish("digested")
        assert a.next("report")["result"] == "digested" and works(b)

    def test_a_report_that_crosses_its_parents_last_words(self, rig, a, b):
        parent, child = with_a_child(a)
        parent.manual = {"report"}
        child.finish("found")
        rig.settle()
        parent.finish("said before reading the report")
        assert held_against(b) and parent.alive
        parent.say(Read(parent.inputs("report")[0].number))
        parent.finish("said after")
        assert a.next("report")["result"] == "said after"

    @pytest.mark.parametrize("is_read", [True, False])
    def test_an_unsettled_prompt(self, a, b, is_read):
        a.manual = {"prompt"}
        worker = a.start("x")
        worker.finish("from a run that began before the prompt")
        assert held_against(b) and Dispose() not in worker.inbox
        if is_read:
            worker.say(Read(worker.inputs("prompt")[0].number))
            worker.finish("the answer")
        else:
            worker.die()
        report = a.next("report")
        assert (report["outcome"], report["result"]) == (("completed", "the answer") if is_read else ("failed", ""))
        assert works(b)

    @pytest.mark.parametrize("is_taken", [True, False])
    def test_an_unsettled_steer(self, a, b, is_taken):
        """A worker holds the lock anyway, so what counts is the order of things once it is gone."""
        a.manual = {"steer", "dispose"}
        worker = a.start("x")
        steer = a.post("steer", name="x", prompt="in flight")
        worker.finish()
        assert a.answered(steer) is None and a.code("ask", name="x", **WORK) == "SUBAGENT_BUSY"
        a.forget()
        if is_taken:
            worker.say(SteerAnswer(worker.inputs("steer")[0].number))
        worker.die()
        assert a.answered(steer) == ("steered" if is_taken else "SUBAGENT_NOT_STEERABLE")
        assert [line.get("id") or line["type"] for line in a.heard] == [steer, "report", "idle", "finished"]
        assert a.next("report")["unread_steers"] == ["in flight"] * is_taken and works(b)

    def test_an_open_call_of_a_worker_that_is_gone(self, rig, a, b):
        parent, planning = a.start("parent", role="lead"), rig.block(WindowSnapshot, "plan")
        parent.call(Create, "child", **WORK)
        rig.settle()
        parent.die()
        assert held_against(b) and a.reports() == [] and a.states()["parent"] == "running"
        planning.open()
        assert a.reports() == [("parent", "failed")] and a.states() == {"parent": "interrupted"} and works(b)

    def test_reading_the_answer_for_a_report(self, rig, a, b):
        worker, reading = a.start("x"), rig.block(a.planner, "saved_answer")
        worker.die()
        assert held_against(b) and a.reports() == []
        reading.open()
        assert a.reports() == [("x", "failed")] and works(b)

    def test_the_final_save(self, rig, a, b):
        worker, saving = a.start("x"), rig.block(owners, "write")
        worker.finish()
        assert held_against(b) and a.reports() == []
        assert "closing" in a.refusal("steer", name="x", **WORK)
        saving.open()
        assert a.reports() == [("x", "completed")] and works(b)

    def test_disposal(self, a, b, monkeypatch):
        monkeypatch.setattr(lifecycle, "GRACE_S", 0.01)
        a.manual = {"dispose", "kill"}
        worker = a.start("x")
        worker.finish()
        eventually(lambda: worker.killed)
        assert held_against(b) and a.reports() == []
        worker.die()
        assert a.reports() == [("x", "completed")] and works(b)

    def test_but_not_a_host_that_throws(self, a, b):
        worker, a.host_throws = a.start("x"), True
        worker.finish()
        assert not a.rig.is_locked() and works(b)


@pytest.mark.parametrize("then", ["a", "b"])
class TestNoFailureIsRemembered:
    @pytest.mark.parametrize("step", ["loading", "recovery", "planning", "opening", "running"])
    def test_before_the_hand_over(self, rig, a, b, then, step):
        where = {
            "loading": (owners, "load"),
            "recovery": (Cycle, "_recover"),
            "planning": (WindowSnapshot, "plan"),
            "opening": (owners, "write"),
            "running": (owners, "write"),
        }[step]
        failing = rig.block(*where, skip=step == "running", failure=FULL)
        assert a.answered(a.post("create", name="x", **WORK)) == "STORE_ERROR"
        assert not rig.is_locked() and not any(worker.inputs("prompt") for worker in a.workers)
        failing.open()
        assert a.states() == {} and works({"a": a, "b": b}[then], "x")
        assert len(list(rig.root.folder.glob("histories/*"))) == 1

    def test_the_final_save(self, rig, a, b, then):
        worker, failing = a.start("x"), rig.block(owners, "write", failure=FULL)
        worker.finish("the answer")
        report = a.next("report")
        assert (report["outcome"], report["error"]["code"], report["result"]) == ("failed", "STORE_ERROR", "the answer")
        failing.open()
        assert a.states() == {"x": "interrupted"} and works({"a": a, "b": b}[then])

    def test_the_unlock(self, rig, a, b, then, monkeypatch):
        close = HeldLock.release

        def close_with_an_error(lock):
            monkeypatch.setattr(HeldLock, "release", close)
            close(lock)  # the system frees a descriptor even when closing it reports an error
            raise OSError(errno.EIO, "Input/output error")

        monkeypatch.setattr(HeldLock, "release", close_with_an_error)
        assert works(a, "x") and "Input/output error" in a.notices()
        assert works({"a": a, "b": b}[then])


def test_a_request_during_release_waits_for_it_and_makes_a_new_attempt(rig, a, monkeypatch):
    releasing, go_on, close = threading.Event(), threading.Event(), HeldLock.release

    def slow_release(lock):
        releasing.set()
        go_on.wait()
        close(lock)

    monkeypatch.setattr(HeldLock, "release", slow_release)
    worker, first_cycle = a.start("x"), a.cycle
    worker.finish()
    assert releasing.wait(30)
    request = a.send("ask", name="x", **WORK)
    go_on.set()
    assert a.answered(request) == "submitted" and a.cycle is not first_cycle


@pytest.mark.parametrize("during", [(owners, "load"), (Cycle, "_recover")], ids=["loading", "recovery"])
def test_closing_during_acquisition(rig, a, b, during):
    acquiring = rig.block(*during)
    request, closes = a.post("create", name="x", **WORK), [a.post("close"), a.post("close")]
    assert a.answered(closes[0]) is None and a.code("create", name="y", **WORK) == "ROOT_CLOSING"
    acquiring.open()
    assert [a.answered(each) for each in (request, *closes)] == ["ROOT_CLOSING", "closed", "closed"]
    assert (a.exits, a.workers) == ([True], []) and works(b, "x")


def test_closing_withdraws_dialogs_aborts_all_together_and_releases_last(rig, a, b):
    a.manual = {"dispose"}
    parent, child = with_a_child(a)
    question = child.call(OpenDialog, Dialog(0, (), "confirm", "May I?", ()))
    a.next("dialog")
    close = a.post("close")
    assert a.all("withdrawn") and child.reply(question).value is None
    assert all(type(worker.inbox[-1]).__name__ == "Dispose" for worker in (parent, child))
    parent.finish("too late")
    parent.die()
    assert held_against(b) and a.answered(close) is None
    child.die()
    assert a.answered(close) == "closed" and a.reports() == b.reports() == [] and not rig.is_locked()
    assert b.states() == {"parent": "interrupted", "parent/child": "interrupted"}


@pytest.mark.parametrize("step", ["loading", "planning", "mounting", "saving"])
@pytest.mark.parametrize("kind", ["create", "ask"])
def test_a_cancel_before_the_hand_over_rolls_back(rig, a, kind, step):
    assert works(a, "earlier")
    before = {path: path.read_bytes() for path in rig.root.folder.rglob("*.json*")}
    a.manual = {"mount"} if step == "mounting" else set()
    barrier = {
        "loading": lambda: rig.block(owners, "load"),
        "planning": lambda: rig.block(WindowSnapshot, "plan"),
        "mounting": lambda: None,
        "saving": lambda: rig.block(owners, "write", skip=kind == "create"),
    }[step]()
    request = a.post(kind, name="earlier" if kind == "ask" else "new", **WORK)
    a.post("cancel", request=request)
    if barrier:
        barrier.open()
    assert a.answered(request) == "ABORTED" and not rig.is_locked()
    assert {path: path.read_bytes() for path in rig.root.folder.rglob("*.json*")} == before
    assert not any(worker.inputs("prompt") for worker in a.workers[1:])


def test_a_cancel_after_the_hand_over_withdraws_nothing(a):
    request = a.post("create", name="x", **WORK)
    a.post("cancel", request=request)
    a.workers[0].finish()
    assert a.reports() == [("x", "completed")]


def test_a_late_message_touches_neither_the_next_execution_nor_the_next_cycle(rig, a):
    old = a.start("x")
    old.finish("first")
    rig.settle()
    new = a.start("x", "ask")
    for message in (RunEnded("completed", "late"), SteerAnswer(1), Create("stowaway", id=1, **WORK)):
        old.say(message)
    assert rig.is_locked() and a.states() == {"x": "running"}
    new.finish("second")
    rig.settle()
    assert [report["result"] for report in a.all("report")] == ["first", "second"]


def test_a_steer_starts_and_revives_nothing(rig, a):
    assert works(a, "x")
    last_cycle = a.cycle
    for name in ("x", "unknown"):
        assert a.code("steer", name=name, **WORK) == "SUBAGENT_NOT_STEERABLE"
    assert a.cycle is last_cycle and len(a.workers) == 1 and not rig.is_locked()


def test_an_ending_parent_gets_no_more_children_and_its_openings_are_rolled_back(rig, a):
    a.manual = {"dispose"}
    parent = a.start("parent", role="lead")
    a.manual = {"mount"}
    opening = parent.call(Create, "opening", **WORK)
    a.post("status")
    a.post("stop", name="parent")
    late = parent.call(Create, "late", **WORK)
    rig.settle()
    assert [parent.reply(call).code for call in (opening, late)] == ["ABORTED"] * 2
    parent.die()
    assert a.reports() == [("parent", "aborted")] and a.states() == {"parent": "interrupted"}


def test_a_report_on_its_way_to_a_failed_parent_is_dropped(rig, a):
    parent, child = with_a_child(a)
    child.manual = {"dispose"}
    child.finish()
    parent.say(RunEnded("failed", error=Error("MODEL_ERROR", "HTTP 400")))
    rig.settle()
    child.die()
    assert a.reports() == [("parent", "failed")] and not parent.inputs("report")


def test_a_parent_can_ask_again_the_moment_the_report_arrives(rig, a):
    parent, child = with_a_child(a)
    send, calls = parent.send, []

    def ask_at_once(message):
        send(message)
        if parent.inputs("report") and not calls:
            calls.append(parent.call(Ask, "child", **WORK))

    parent.send = ask_at_once
    child.finish()
    rig.settle()
    assert isinstance(parent.reply(calls[0]), Submitted)


@pytest.mark.parametrize("exception", [ZeroDivisionError(), KeyboardInterrupt()], ids=repr)
def test_a_crashed_actor_is_a_failed_report_and_its_sibling_goes_on(rig, a, exception):
    victim, sibling = a.start("victim"), a.start("sibling")
    crash = rig.block(lifecycle.Lifecycle, "_run_ended", failure=exception)
    victim.finish()
    assert a.next("report")["error"]["code"] == "INTERNAL_ERROR" and not victim.alive
    crash.open()
    sibling.finish()
    assert a.reports()[-1] == ("sibling", "completed") and not rig.is_locked()


def test_a_crashed_supervisor_ends_the_window(a):
    a.supervisor.tell(object())
    eventually(lambda: a.exits)
    assert a.exits == [False] and "closing" in a.notices()


def test_a_crash_while_cleaning_up_ends_the_window(rig, a):
    worker = a.start("x")
    rig.block(Subagent, "conclude", failure=ZeroDivisionError("in the clean-up"))
    worker.finish()
    rig.settle()
    assert a.exits == [False] and "ZeroDivisionError: in the clean-up" in a.notices() and not a.all("idle")


def test_a_waiting_parent_whose_extension_starts_another_run(rig, a):
    parent, child = with_a_child(a)
    parent.finish("waiting")
    parent.say(RunBegan())
    assert a.answered(a.post("steer", name="parent", **WORK)) == "steered"
    parent.finish("still waiting")
    parent.finish("and without announcing it")
    child.finish()
    rig.settle()
    parent.finish("digested")
    assert a.next("report")["result"] == "digested"


@pytest.mark.parametrize("ended", [RunEnded("completed", "early"), RunEnded("failed", error=Error("MODEL_ERROR", "x"))])
def test_a_worker_whose_run_ends_before_the_hand_over(rig, a, ended):
    a.manual = {"mount"}
    request = a.post("create", name="x", **WORK)
    a.workers[0].say(ended)
    a.workers[0].mounted()
    assert a.answered(request) == ("MODEL_ERROR" if ended.error else "submitted")
    assert a.answered(a.post("close")) == "closed" and not rig.is_locked()


def test_work_ends_and_is_reported_when_no_thread_can_be_made(rig, a, monkeypatch):
    def no_thread(_):
        raise RuntimeError("can't start new thread")

    finishing, stopped = a.start("finishing", timeout_s=60), a.start("stopped")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", no_thread)
        assert a.code("create", name="one more", **WORK) == "INTERNAL_ERROR"
        finishing.finish()
        a.ask("stop", name="stopped")
        assert {a.next("report")["outcome"] for _ in range(2)} == {"completed", "aborted"} and not stopped.alive
    assert works(a)


class TestRootTurns:
    @pytest.fixture
    def root(self, rig):
        return rig.open_with_root_agent()

    def test_a_report_wakes_the_root_although_the_prompt_that_was_mounting_is_withdrawn(self, rig, root):
        child = root.start("x")
        root.manual = {"mount"}
        say = root.post("say", prompt="hello")
        child.finish()
        rig.settle()
        root.manual = set()
        root.post("cancel", request=say)
        woken = root.workers[-1]
        assert root.answered(say) == "ABORTED" and woken.inputs("report") and not root.all("finished")
        woken.finish()
        assert root.next("turn_ended")["more"] is False and root.next("finished")

    def test_a_report_that_comes_as_the_turn_ends_starts_another(self, rig, root):
        child = root.start("x")
        root.manual = {"dispose"}
        root.post("say", prompt="hello")
        turn = root.workers[-1]
        turn.say(Activity(1, "answered", Usage(requests=1)))
        turn.finish()
        rig.settle()
        child.finish()
        rig.settle()
        turn.die()
        assert root.next("turn_ended")["more"] is True
        rig.settle()
        assert not turn.inputs("report") and root.workers[-1].inputs("report") and not root.all("finished")

    def test_a_report_waits_for_another_windows_turn_without_the_tree_lock(self, rig, root):
        other, child = rig.open_with_root_agent(), root.start("x")
        other.post("say", prompt="hello")
        child.finish()
        assert root.next("idle") and not rig.is_locked() and not root.all("finished") and len(root.workers) == 1
        assert root.code("say", prompt="hello") == "ROOT_TURN_IN_USE"
        other.workers[0].finish()
        eventually(lambda: len(root.workers) == 2 and root.workers[1].inputs("report"))

    def test_after_an_interrupt_an_unread_report_waits_for_the_next_prompt(self, rig, root):
        child = root.start("x")
        root.manual = {"report"}
        child.finish()
        rig.settle()
        root.post("interrupt")
        assert root.next("finished") and len(root.workers) == 2
        root.post("say", prompt="go on")
        assert root.workers[-1].inputs("report")

    @pytest.mark.parametrize(
        ("ended", "requests", "wakes"),
        [
            (RunEnded("completed"), 1, True),
            (RunEnded("incomplete", error=Error("BUDGET_EXCEEDED", "max_turns")), 1, True),
            (RunEnded("incomplete", error=Error("BUDGET_EXCEEDED", "max_cost_usd")), 0, False),
            (RunEnded("failed", error=Error("MODEL_ERROR", "HTTP 400")), 1, False),
        ],
    )
    def test_a_late_report_wakes_only_a_root_that_could_answer_and_only_once(self, rig, root, ended, requests, wakes):
        child = root.start("x")
        root.manual = {"dispose"}
        root.post("say", prompt="hello")
        turn, root.manual = root.workers[-1], set()
        turn.say(Activity(1, "", Usage(requests=requests)))
        turn.say(ended)
        child.finish()
        rig.settle()
        turn.die()
        rig.settle()
        assert root.next("turn_ended")["more"] is wakes and len(root.workers) == 2 + wakes
        if wakes:
            assert len(root.workers[-1].inputs("report")) == 1
            root.workers[-1].say(Activity(1, "", Usage(requests=1)))
            root.workers[-1].finish()
        rig.settle()
        assert len(root.all("finished")) == 1 and len(root.workers) == 2 + wakes

    def test_a_report_wakes_a_root_whose_turn_is_long_over(self, rig, root):
        child = root.start("x")
        root.post("say", prompt="hello")
        root.workers[-1].finish()
        assert root.next("turn_ended")["more"] is True
        child.finish()
        rig.settle()
        assert len(root.workers) == 3 and root.workers[-1].inputs("report") and not root.all("finished")


def test_a_stopped_parent_takes_its_own_children_with_it_and_no_others(a):
    _, child = with_a_child(a)
    bystander = a.start("bystander")
    a.post("stop", name="parent")
    assert not child.alive and bystander.alive and a.reports() == [("parent", "aborted")]


def test_a_stop_waits_only_behind_a_request_for_the_same_name(rig, a):
    a.start("running")
    reading = rig.block(a.planner, "snapshot")
    a.post("create", name="queued", **WORK)
    behind, unrelated = a.post("stop", name="queued"), a.post("stop", name="running")
    assert (a.answered(behind), a.answered(unrelated)) == (None, "stopping")
    reading.open()
    assert a.answered(behind) == "stopping"


def test_a_batch_of_leads_leaves_each_a_slot_for_a_child(rig, a):
    write(rig.root.home / "settings.json", {"max_live_agents": 5})
    leads = [a.start(name, role="lead", leave_room=True) for name in ("one", "two")]
    assert a.code("create", name="three", role="lead", leave_room=True, **WORK) == "LIVE_AGENT_LIMIT"
    calls = [lead.call(Create, "child", **WORK) for lead in leads]
    rig.settle()
    assert all(isinstance(lead.reply(call), Submitted) for lead, call in zip(leads, calls, strict=True))


def test_a_parent_hears_once_which_children_were_interrupted_and_which_went_unread(rig, a):
    parent, child = with_a_child(a)
    parent.manual = {"report"}
    parent.call(Create, "cut off", **WORK)
    child.finish()
    rig.settle()
    parent.die()
    rig.settle()
    resumed = a.start("parent", "ask")
    interrupted, unread = resumed.inputs("note")[0].text.splitlines()
    assert "will not report: 'cut off'." in interrupted and "never read: 'child' (completed)." in unread
    resumed.finish()
    rig.settle()
    assert a.start("parent", "ask").inputs("note") == []


def test_the_clock_sleeps_until_a_timer_is_due():
    clock, used = Clock(), queue.SimpleQueue()
    clock.call_at(time.monotonic() + 0.2, lambda: used.put(time.thread_time()))
    assert used.get(timeout=PATIENCE_S) < 0.02


def test_dialogs_are_shown_one_at_a_time_in_the_order_asked(rig, a):
    worker, titles = a.start("x"), ["first", "second", "third"]
    calls = [worker.call(OpenDialog, Dialog(0, (), "input", title, ())) for title in titles]
    rig.settle()
    for shown in (1, 2, 3):
        assert [dialog["title"] for dialog in a.all("dialog")] == titles[:shown]
        dialog = a.next("dialog")
        assert a.code("respond", dialog=dialog["dialog"] + 1, value="too early") == "INVALID_ARGUMENT"
        assert a.code("respond", dialog=dialog["dialog"], value=True) == "INVALID_ARGUMENT"
        a.post("respond", dialog=dialog["dialog"], value=dialog["title"])
    assert [worker.reply(call).value for call in calls] == titles


def test_what_one_worker_spends_is_gone_for_the_others(rig, a):
    write(rig.root.home / "settings.json", {"max_cost_usd": 2})
    spender, other = a.start("spender"), a.start("other")

    def allowance_after(cost_usd):
        spender.say(Activity(1, "", Usage(cost_usd=cost_usd)))
        rig.settle()
        call = other.call(MaySpend)
        rig.settle()
        return other.reply(call)

    assert [allowance_after(cost).left_usd for cost in (None, 0.5, 1.75)] == [2, 1.5, 0.25]
    assert [allowance_after(cost).code for cost in (2.0, 2.5)] == ["BUDGET_EXCEEDED"] * 2
    assert a.code("create", name="one more", **WORK) == "BUDGET_EXCEEDED"


class TestRememberedApprovals:
    @staticmethod
    def ask(worker, title="bash: make clean", directory="/one"):
        return worker.call(OpenDialog, Dialog(0, (), "confirm", title, (), approval=True, directory=directory))

    @pytest.mark.parametrize("is_queued", [True, False])
    @pytest.mark.parametrize("other", [{"directory": "/two"}, {"title": "bash: make install"}], ids=str)
    def test_they_cover_only_the_same_call_in_the_same_directory(self, rig, a, other, is_queued):
        def ask_both():
            calls = self.ask(worker, **other), self.ask(worker)
            rig.settle()
            return calls

        worker = a.start("x")
        first, queued = self.ask(worker), is_queued and ask_both()
        a.post("respond", dialog=a.next("dialog")["dialog"], value=True, remember=True)
        different, same = queued or ask_both()
        assert worker.reply(different) is None and worker.reply(first).value is worker.reply(same).value is True
        assert len(a.all("dialog")) == 2 and a.next("dialog", **other)

    @pytest.mark.parametrize(("value", "remember"), [(True, False), (False, True)])
    def test_only_a_yes_that_says_so_is_remembered(self, rig, a, value, remember):
        worker = a.start("x")
        first = self.ask(worker)
        a.post("respond", dialog=a.next("dialog")["dialog"], value=value, remember=remember)
        again = self.ask(worker)
        rig.settle()
        assert worker.reply(first).value is (value or None) and worker.reply(again) is None


class TestTimers:
    """An actor that runs whatever it is sent, with a clock that the test moves."""

    class Obliging(mailbox.Actor):
        def handle(self, message):
            message(self)

        def crashed(self, exception):
            raise exception

    @pytest.fixture(autouse=True)
    def start(self, monkeypatch):
        self.now, self.alarms, self.fired = 0, [], []

        def call_at(due, action):
            self.alarms.append(SimpleNamespace(time=due, action=action))
            return self.alarms[-1]

        clock = SimpleNamespace(call_at=call_at, cancel=lambda _: None)  # as if it were always too late to cancel
        monkeypatch.setattr(mailbox, "_helpers", lambda: (None, clock))
        monkeypatch.setattr(mailbox, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.actor = self.Obliging.start()
        self.set_timer(10)
        yield
        self.actor.stop()

    def set_timer(self, seconds):
        self.actor.ask(lambda actor: actor.set_timer("limit", seconds, lambda: self.fired.append(self.now)))

    def go_to(self, now):
        self.now = now
        for alarm in [alarm for alarm in self.alarms if alarm.time <= now]:
            self.alarms.remove(alarm)
            alarm.action()
        self.actor.ask(lambda _: None)
        return self.fired

    def test_one_that_is_a_little_late_fires_at_once(self):
        assert self.go_to(9.9) == [] and self.go_to(10.1) == [10.1]

    def test_one_that_came_due_during_a_suspension_fires_a_moment_later(self):
        assert self.go_to(11) == [] and self.go_to(11.6) == [11.6]

    def test_what_happened_during_the_suspension_can_still_cancel_it(self):
        self.go_to(1000)
        self.actor.ask(lambda actor: actor.cancel_timer("limit"))
        assert self.go_to(1000.6) == []

    def test_one_that_was_replaced_does_not_fire(self):
        self.set_timer(20)
        assert self.go_to(10) == [] and self.go_to(20) == [20]


class TestWhenTheClientIsFinished:
    """The real connection, with the test in its supervisor's place at the other end of the pipes."""

    REPORT = Report("x", "general", "completed", "done", None, "", (), Usage(), request=1)

    @pytest.fixture(autouse=True)
    def connect(self, monkeypatch):
        (requests, stdin), (stdout, self.output), self.events = os.pipe(), os.pipe(), queue.SimpleQueue()
        process = SimpleNamespace(stdin=os.fdopen(stdin, "wb"), stdout=os.fdopen(stdout, "rb"), wait=lambda: 0)
        monkeypatch.setattr(connection, "subprocess", SimpleNamespace(PIPE=None, Popen=lambda *_, **__: process))
        self.client = connection.Connection(connection.Launch(Options(), {}, None, (), {}), self.events.put)
        assert not self.has_more_after(Ready(1, "id", "session.jsonl", 1, "/"))
        yield
        os.close(self.output)
        self.client.exited.result(PATIENCE_S)
        os.close(requests)

    def has_more_after(self, *messages):
        last = Notice("that is all")
        os.write(self.output, b"".join(encode(message) + b"\n" for message in (*messages, last)))
        while self.events.get(timeout=PATIENCE_S) != last:
            pass
        return self.client.has_more()

    @pytest.mark.parametrize("reply", [Submitted("x", id=1), ToolResult("", submitted="x", id=1)], ids=repr)
    def test_not_until_the_supervisor_says_so(self, reply):
        self.client.send(Create("x", id=1, **WORK))
        assert self.has_more_after(reply, self.REPORT) and self.client.take_report() == self.REPORT
        assert self.has_more_after(Idle(), TurnEnded("completed", "", None, (), Usage()))
        changed = self.client.changed()
        assert not self.has_more_after(Finished()) and changed.done()

    def test_not_while_a_report_is_still_to_be_taken(self):
        self.client.send(Create("x", id=1, **WORK))
        assert self.has_more_after(Submitted("x", id=1), self.REPORT, Finished())
        assert self.client.take_report() and not self.client.has_more()

    def test_not_when_a_request_crosses_the_end_of_earlier_work(self):
        self.client.send(Say("hello", id=1))
        assert self.has_more_after(Finished()) and self.has_more_after(Submitted(id=1))
        assert not self.has_more_after(Finished())

    @pytest.mark.parametrize("reply", [Refused("ABORTED", "", id=1), ToolResult("refused", id=1)], ids=repr)
    def test_as_soon_as_its_only_request_is_refused(self, reply):
        self.client.send(Say("hello", id=1))
        assert not self.has_more_after(reply)

"""Exact orderings, with a fake engine and barriers. test_windows.py and test_kills.py use real processes."""

import errno
import threading

import pytest

from callboard.actors import Ask, Create, Error, RefusedError, Submitted, driver
from callboard.actors.subagent import Subagent
from callboard.actors.worker_messages import Question, Read, Settled, SteerAnswer
from callboard.runtime.store import owners
from callboard.runtime.store.cycle import HeldTree
from callboard.runtime.store.lock import HeldLock
from harness.rig import Rig
from harness.site import eventually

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
        loading = rig.block(HeldTree, "_recover")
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

    def test_an_unsettled_prompt(self, a, b):
        a.manual = {"prompt"}
        worker = a.start("x")
        assert held_against(b)
        worker.finish()
        assert works(b)

    def test_an_unsettled_steer(self, a, b):
        a.manual = {"steer", "dispose"}
        worker = a.start("x")
        steer = a.post("steer", name="x", prompt="in flight")
        worker.finish()
        assert held_against(b) and a.answered(steer) is None
        assert a.code("ask", name="x", **WORK) == "SUBAGENT_BUSY"
        worker.die()
        assert a.answered(steer) == "SUBAGENT_NOT_STEERABLE" and a.next("report")["unread_steers"] == []
        assert works(b)

    def test_reading_the_answer_for_a_report(self, rig, a, b):
        worker, reading = a.start("x"), rig.block(a.store, "saved_answer")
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
        monkeypatch.setattr(driver, "GRACE_S", 0.01)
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
            "recovery": (HeldTree, "_recover"),
            "planning": (a.planner, "plan"),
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


@pytest.mark.parametrize("during", [(owners, "load"), (HeldTree, "_recover")], ids=["loading", "recovery"])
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
    question = child.call(Question, "confirm", "May I?")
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
        "planning": lambda: rig.block(a.planner, "plan"),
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
    for message in (Settled("completed", "late"), SteerAnswer(1), Create("stowaway", id=1, **WORK)):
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
    parent.say(Settled("failed", error=Error("MODEL_ERROR", "HTTP 400")))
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
    crash = rig.block(Subagent, "_settled", failure=exception)
    victim.finish()
    assert a.next("report")["error"]["code"] == "INTERNAL_ERROR" and not victim.alive
    crash.open()
    sibling.finish()
    assert a.reports()[-1] == ("sibling", "completed") and not rig.is_locked()


def test_a_crashed_supervisor_ends_the_window(a):
    a.supervisor.tell(object())
    eventually(lambda: a.exits)
    assert a.exits == [False] and "closing" in a.notices()

"""Real windows taking turns on one root."""

import shutil
import signal
import threading

from callboard.runtime.store import lock
from harness.model import Hold, Use
from harness.site import files_below

WORK = {"prompt": "x"}


def test_the_others_stay_usable_change_nothing_and_take_their_turn(site):
    a, b = (site.launch("--max-live", 3) for _ in range(2))
    assert a.next("ready")["session_id"] == b.next("ready")["session_id"]
    a.finish(site.script("idle's answer"), "idle")
    hold = Hold()
    for name in "123":
        a.start(site.script(hold), name)
    hold.reached(3)
    assert a.code("create", name="4", **WORK) == "LIVE_AGENT_LIMIT"
    before, late = files_below(site.home), site.open()
    for window in (b, late):
        for kind, name in (("create", "new"), ("ask", "idle"), ("ask", "unknown"), ("steer", "1")):
            refusal = window.refusal(kind, name=name, **WORK)
            assert refusal.startswith("ROOT_SCOPE_IN_USE") and f"pid {a.pid} on " in refusal and "since" in refusal
        assert window.code("stop", name="1") == "ROOT_SCOPE_IN_USE"
        assert (
            window.status()["lock"] == "other"
            and window.agents()["1"].items() >= {"state": "running", "pid": None}.items()
        )
        assert window.ask("result", name="idle")["text"] == "idle's answer"
    assert files_below(site.home) == before
    hold.release()
    b.until_free()
    assert b.again("idle", site.script("from b"))["result"] == "from b"
    assert [report["name"] for report in b.all("report")] == ["idle"]
    assert sorted(a.report(name)["name"] for name in "123") == list("123") and len(a.all("report")) == 4


def test_identities_names_branches_and_states_survive_each_hand_over(site):
    def lead(tool, name):
        return site.script(Use(tool, name=name, prompt=site.script("leaf")), "done")

    a, b = site.open(), site.open()
    a.finish(lead("subagent", "made in a"), "lead", role="lead")
    b.until_free()
    assert b.code("create", name="lead", **WORK) == "SUBAGENT_NAME_EXISTS"
    b.again("lead", lead("subagent", "made in b"))
    b.start(site.script(Hold()), "stopped")
    b.ask("stop", name="stopped")
    b.report("stopped")
    a.until_free()
    identities = {path: agent["history"] for path, agent in b.agents().items()}
    asking = lead("ask_subagent", "made in b")
    a.again("lead", asking)
    assert "is working" in asking.last.results[-1]
    assert b.states() == {"lead": "idle", "lead/made in a": "idle", "lead/made in b": "idle", "stopped": "interrupted"}
    assert {path: agent["history"] for path, agent in a.agents().items()} == identities


def test_of_racing_windows_one_wins_and_none_queues(site):
    windows = [site.open() for _ in range(3)]
    for race in range(8):
        hold = Hold()
        task = site.script(hold)
        sent = [window.send("create", name=f"{race}-{window.pid}", prompt=task) for window in windows]
        replies = [window.reply(number) for window, number in zip(windows, sent, strict=True)]
        assert sorted(reply.get("code", "won") for reply in replies) == ["ROOT_SCOPE_IN_USE"] * 2 + ["won"]
        hold.release()
        windows[0].until_free()
        assert len(windows[0].agents()) == race + 1


def test_exact_identity_and_roots_side_by_side(site):
    hold = Hold()
    first = site.open()
    first.start(site.script(hold), "a")
    (site.folder / "link").symlink_to(site.folder)
    for spelling in ("../session.jsonl", site.folder / "link/session.jsonl"):
        assert site.open(session=spelling).code("create", name="b", **WORK) == "ROOT_SCOPE_IN_USE"
    copy = site.open(session=shutil.copy(site.session, site.folder / "copy.jsonl"))
    assert copy.ready["session_id"] == first.ready["session_id"] and copy.agents() == {}
    copy.start(site.script(hold), "a")
    hold.reached(2)
    assert site.open("--session-id", "another").status().items() >= {"lock": "free", "agents": []}.items()


def test_a_hosts_file_is_never_written_and_the_roots_directory_is_saved(site):
    site.file("marker.txt", "")
    first = site.open("--session-id", "theirs")
    first.finish(site.script("ok"))
    first.until_free()
    task = site.script(Use("ls"), "done")
    site.open("--session-id", "theirs", cwd=site.user).finish(task)
    assert "marker.txt" in task.last.results[0] and not site.session.exists()


def test_a_suspended_windows_lock_is_never_broken(site):
    a, b, hold = site.open(), site.open(), Hold()
    site.settings(stall_timeout_s=600)
    a.start(site.script(hold), "a")
    hold.reached()
    a.process.send_signal(signal.SIGSTOP)
    hold.release()
    for _ in range(50):
        assert b.code("create", name="b", **WORK) == "ROOT_SCOPE_IN_USE"
    assert b.states() == {"a": "running"}
    a.process.send_signal(signal.SIGCONT)
    assert a.report("a")["outcome"] == "completed"


def test_no_look_makes_a_real_attempt_fail(tmp_path):
    path, done, looks = tmp_path / "tree.lock", threading.Event(), set()

    def keep_looking():
        while not done.is_set():
            looks.add(lock.look(path)[0])

    lookers = [threading.Thread(target=keep_looking) for _ in range(2)]
    for looker in lookers:
        looker.start()
    try:
        attempts = 0
        while attempts < 2000 or looks != {True, False}:
            lock.try_lock(path).release()
            attempts += 1
    finally:
        done.set()

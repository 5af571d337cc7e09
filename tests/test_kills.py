"""Real kills and freezes of each kind of process, and what they leave behind."""

import contextlib
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from harness.model import PATIENCE_S, Hold, Use
from harness.site import Served, ending, eventually, is_alive, write

ESCAPES = """
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(setsid env -i sleep 600 & echo $! >> pids)
(trap '' TERM HUP INT; exec sleep 600) & echo $! >> pids
echo $$ >> pids
"""
STUBBORN_HOOK = """
import os, pathlib, signal, time
def setup(callboard):
    @callboard.on_input
    def hook(text, kind):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path("pids").write_text(f"{os.getpid()}\\n")
        time.sleep(600)
"""


def start_sprawl(site, window, name=None):
    """A subagent with five kinds of descendant. Returns its name, its worker, its keeper and all their ids."""
    name = window.start(site.script(Use("bash", command=ESCAPES + "wait")), name)
    pids, worker = site.pids(5), window.agents()[name]["pid"]
    return name, worker, psutil.Process(worker).ppid(), [*pids, worker]


def survivors(pids):
    return [pid for pid in pids if is_alive(pid)]


def test_nothing_outlives_an_execution_that_ends_well(shared, window, script):
    assert window.finish(script(Use("bash", command=f"exec >/dev/null 2>&1; {ESCAPES}"), "done"))["result"] == "done"
    assert not survivors(shared.pids(5))


@pytest.mark.parametrize(
    ("victim", "number"),
    [("worker", signal.SIGKILL), ("worker", signal.SIGSEGV), ("keeper", signal.SIGKILL), ("keeper", signal.SIGTERM)],
)
def test_a_killed_execution_is_reported_and_swept_and_its_sibling_goes_on(shared, window, script, victim, number):
    hold = Hold("unharmed")
    sibling = window.start(script(hold))
    name, worker, keeper, pids = start_sprawl(shared, window)
    os.kill(worker if victim == "worker" else keeper, number)
    report = window.report(name)
    assert ending(report) == ("failed", "WORKER_DIED") and not survivors(pids)
    assert victim == "keeper" or number.name in report["error"]["message"]
    hold.release()
    assert window.report(sibling)["result"] == "unharmed"
    assert window.again(name, script("back"))["result"] == "back"


def test_what_survives_a_kill_of_window_and_keeper_together_is_ended_by_the_next_cycle(site):
    a, b = site.open("--approve", "all"), site.open()
    a.start(site.script(Use("bash", command="setsid sleep 600 & echo $! >> pids; wait")), "a")
    (sleeper,), keeper = site.pids(1), psutil.Process(a.agents()["a"]["pid"]).parent()
    a.process.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(a.pid).status() == psutil.STATUS_STOPPED)
    keeper.kill()
    a.kill()
    b.until_free()
    assert is_alive(sleeper)
    b.start(site.script("back"), "a", "ask")
    eventually(lambda: not is_alive(sleeper))


def test_a_frozen_worker_stalls_nothing_and_is_stopped_with_its_frozen_keeper(shared, window, script):
    name, worker, keeper, pids = start_sprawl(shared, window)
    for pid in (worker, keeper):
        os.kill(pid, signal.SIGSTOP)
    steers = [window.send("steer", name=name, prompt="x" * 2**22) for _ in range(10)]
    assert "has not read" in window.reply(steers[-1])["message"], "what waits for it is bounded"
    assert window.finish(script("meanwhile"))["result"] == "meanwhile"
    window.ask("stop", name=name)
    assert window.report(name)["outcome"] == "aborted" and not survivors(pids)
    assert {window.reply(number)["code"] for number in steers[:-1]} == {"SUBAGENT_NOT_STEERABLE"}


def test_a_killed_or_frozen_fork_server_is_got_over(site):
    window = site.open("--approve", "all", "--max-live", 20)
    name, _, _, pids = start_sprawl(site, window)
    hold = Hold()
    for number in (signal.SIGKILL, signal.SIGSTOP):
        window.fork_server().send_signal(number)
        for _ in range(3):  # more than there are spares
            window.start(site.script(hold))
    assert survivors(pids) == pids
    window.ask("stop", name=name)
    assert window.report(name)["outcome"] == "aborted" and not survivors(pids)
    everything = [process.pid for process in window.descendants()]
    window.close()
    assert not survivors(everything)


def test_a_deleted_temp_folder_is_made_again_and_a_killed_windows_is_removed_by_the_next(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        site.env["TMPDIR"] = folder
        window, hold = site.open(), Hold()
        window.finish(site.script("ok"))
        (scratch,) = Path(folder).iterdir()
        scratch.rename(Path(folder, "cleaned away"))
        for _ in range(3):  # more than there are spares
            window.start(site.script(hold))
        later = site.open()
        later.status()
        assert scratch.exists()
        for each in (window, later):
            each.kill()
        last = site.open()
        eventually(lambda: len(os.listdir(folder)) == 2)
        last.close()
        assert os.listdir(folder) == ["cleaned away"]


def test_a_window_whose_lock_file_was_deleted_writes_no_more(site):
    a, b, hold = site.open(), site.open(), Hold()
    a.start(site.script(hold), "a")
    (site.tree_folder / "tree.lock").unlink()
    b.finish(site.script("ok"), "b")
    hold.release()
    assert a.report("a")["outcome"] == "failed" and b.states() == {"a": "interrupted", "b": "idle"}


@pytest.mark.parametrize("frozen_keeper", [False, True])
def test_a_killed_window_leaves_nothing_and_only_a_new_cycle_recovers(site, frozen_keeper):
    a, b = site.open("--approve", "all"), site.open()
    _, _, keeper, pids = start_sprawl(site, a, "running")
    hook = write(site.home / "extensions/slow.py", "import time; time.sleep(600)")
    a.send("create", name="opening", prompt="x")
    eventually(lambda: b.states().get("opening") == "opening")
    everything = [process.pid for process in a.descendants()]
    owner_file = site.tree_folder / "owners/root.json"
    before = owner_file.read_bytes()
    if frozen_keeper:
        a.fork_server().suspend()
        os.kill(keeper, signal.SIGSTOP)
    a.kill()
    b.until_free()
    assert not survivors(pids), "the lock outlives every process of an execution"
    assert (
        b.states() == {"running": "interrupted"}
        and b.code("steer", name="running", prompt="x") == "SUBAGENT_NOT_STEERABLE"
    )
    assert owner_file.read_bytes() == before
    hook.unlink()
    assert b.code("ask", name="opening", prompt="x") == "SUBAGENT_NOT_FOUND"
    assert b'"state":"interrupted"' in owner_file.read_bytes() and b"opening" not in owner_file.read_bytes()
    assert b.again("running", site.script("carried on"))["result"] == "carried on" and len(b.all("report")) == 1
    b.close()
    eventually(lambda: not survivors(everything), "the fork server and its helper to go")


@pytest.mark.parametrize("how", ["close", "end of input", "output closed", signal.SIGTERM, signal.SIGHUP], ids=str)
def test_closing_aborts_saves_and_leaves_nothing(site, how):
    a = site.launch("--approve", "all", listening=how != "output closed")
    a.send("create", name="a", prompt=site.script(Use("bash", command=ESCAPES + "wait")))
    site.pids(5)
    everything = [process.pid for process in a.descendants()]
    if how == "close":
        assert a.ask("close")["type"] == "closed"
    elif how == "end of input":
        a.process.stdin.close()
    elif how == "output closed":
        a.process.stdout.close()
        a.send("status")
    else:
        a.process.send_signal(how)
    assert a.process.wait(30) == 0 and not survivors(everything) and not a.all("report")
    assert b'"state":"interrupted"' in (site.tree_folder / "owners/root.json").read_bytes()


def test_a_hook_that_ignores_abort_keeps_the_lock_until_it_is_dead(site):
    write(site.home / "extensions/stubborn.py", STUBBORN_HOOK)
    a, b = site.open(), site.open()
    a.start("x", "a")
    (worker,) = site.pids(1)
    began = time.monotonic()
    a.send("close")
    b.until_free()
    assert not is_alive(worker) and time.monotonic() - began >= 5
    assert b.states() == {"a": "interrupted"}


def test_a_host_that_stops_reading_holds_no_lock_and_loses_no_report(site):
    a, b, answer = site.launch(listening=False), site.open(), "long " * 200_000
    for name in "abc":
        a.send("create", name=name, prompt=site.script(answer))
    eventually(lambda: list(b.states().values()) == ["idle"] * 3)
    b.until_free()
    a.listen()
    assert [a.report(name)["result"] for name in "abc"] == [answer] * 3


def test_a_host_that_only_writes_cannot_grow_the_window(site):
    window = site.open()
    window.finish(site.script("long " * 200_000), "a")
    window.close()
    window = site.launch(listening=False)
    os.set_blocking(window.process.stdin.fileno(), False)
    request, sent = b'{"type":"result","id":1,"name":"a"}\n' * 100, 0
    with contextlib.suppress(BlockingIOError):
        while sent < 10_000:
            os.write(window.process.stdin.fileno(), request)
            sent += 100
    supervisor, readings = psutil.Process(window.pid), []

    def has_come_to_rest():
        readings.append(sum(supervisor.cpu_times()[:2]))
        return supervisor.memory_info().rss > 50 * 2**20 and readings[-200:].count(readings[-1]) == 200

    eventually(has_come_to_rest)
    assert sent > 1000 and supervisor.memory_info().rss < 300 * 2**20, "a thousand answers would take 1 GB"
    window.close()


def test_an_idle_window_gives_up_its_spares_and_still_works(site):
    short_lived = (
        "from callboard.runtime.workers import launcher; launcher.SPARES_KEPT_S = 3;"
        "from callboard.runtime.__main__ import main; main()"
    )
    command = [sys.executable, "-c", short_lived, "serve", "--session", site.session]
    site.windows.append(window := Served(command, cwd=site.project, env=site.env))
    assert window.finish(site.script("ok"))["result"] == "ok"
    eventually(lambda: not window.fork_server().children(), "the spares to go")
    window.start(site.script(Hold()))
    eventually(lambda: len(window.fork_server().children()) == 3, "two spares beside the execution")
    eventually(lambda: len(window.fork_server().children()) == 1, "those to go as well")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can aim a signal at another process's thread")
def test_a_signal_closes_the_window_whichever_thread_it_lands_on(site):
    window = site.open("--host-engine", "pi")
    window.status()
    supervisor = psutil.Process(window.pid)
    writer = supervisor.threads()[1].id  # the first to be started, and it lasts
    eventually(lambda: supervisor.status() == psutil.STATUS_SLEEPING)
    os.kill(writer, signal.SIGTERM)
    assert window.process.wait(PATIENCE_S) == 0

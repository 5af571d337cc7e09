"""Whatever is lost, no process is left and no returned change is."""

import signal
import time
from pathlib import Path

import psutil
import pytest

from harness.cluster import ADDRESS
from harness.model import Hold, Use
from harness.site import ending, eventually

PROMISED_S = 10
STUBBORN = "trap '' TERM; setsid sleep 300 & (setsid sleep 300 &); echo late > late.txt; sleep 300"


class Work:
    """A subagent that has returned one change, and is in a command that resists being ended."""

    def __init__(self, site, cluster, approve):
        self.site, self.cluster = site, cluster
        self.window = site.open("--cluster", ADDRESS, "--approve", approve)
        task = site.script(Use("bash", command="echo once >> returned.txt"), Use("bash", command=STUBBORN))
        self.name = self.window.start(task, resources={"cpus": 1})
        eventually(lambda: [each.name() for each in cluster.workspace_processes()].count("sleep") == 3)
        (self.node,) = (node for node in cluster.nodes if node.workspace_processes())

    def leaves_no_process(self):
        began = time.monotonic()
        eventually(lambda: not self.node.workspace_processes(), "the node to end everything")
        assert time.monotonic() - began < PROMISED_S

    def fails_once_the_node_is_clear(self):
        report = self.window.report(self.name)
        assert ending(report) == ("failed", "NODE_LOST") and not self.node.workspace_processes()
        return report["error"]["message"]

    def goes_on(self, window):
        window.until_free()
        later = self.site.script(Use("bash", command="cat returned.txt late.txt"), "done")
        report = window.again(self.name, later)
        assert report["error"] is None
        assert later.last.results[-1].startswith("once\n[stderr]") and report["worktree"]["changed"] == ["returned.txt"]
        assert Path(report["worktree"]["path"], "returned.txt").read_text() == "once\n"


@pytest.fixture
def work(site, cluster, request):
    return Work(site, cluster, getattr(request, "param", "all"))


@pytest.mark.parametrize("work", ["auto", "all"], indirect=True, ids=["in the sandbox", "outside it"])
def test_a_killed_window(site, work):
    at_home = work.window.descendants()
    work.window.kill()
    work.leaves_no_process()
    assert not psutil.wait_procs(at_home, PROMISED_S)[1]
    work.goes_on(site.open("--cluster", ADDRESS))


def test_a_suspended_window(work):
    work.window.process.send_signal(signal.SIGSTOP)
    work.leaves_no_process()
    work.window.process.send_signal(signal.SIGCONT)
    assert "lease" in work.fails_once_the_node_is_clear()
    work.goes_on(work.window)


def test_a_cut_link(site, work):
    with work.node.cut_off():
        other = site.open()
        while work.node.workspace_processes():
            assert other.status()["lock"] == "other" or not work.node.workspace_processes()
            time.sleep(0.05)
        message = work.fails_once_the_node_is_clear()
    assert "lease" in message and work.node.address in message
    work.goes_on(work.window)


def test_a_cut_link_ends_everything_in_time(work):
    with work.node.cut_off():
        work.leaves_no_process()


def test_a_killed_gateway(work):
    (gateway,) = (each for each in work.window.descendants() if any("_raylet" in m.path for m in each.memory_maps()))
    gateway.kill()
    assert "connection to the cluster" in work.fails_once_the_node_is_clear()
    work.goes_on(work.window)


def test_a_killed_keeper_on_the_node(work):
    next(each for each in work.node.workspace_processes() if each.ppid() == 1).kill()
    work.fails_once_the_node_is_clear()
    work.goes_on(work.window)


def test_a_killed_node(site, work):
    thinking = Hold()
    local = work.window.start(site.script(thinking))
    try:
        work.node.kill_raylet()
        work.leaves_no_process()
        assert work.node.address in work.fails_once_the_node_is_clear()
        thinking.release()
        assert ending(work.window.report(local)) == ("completed", None)
        work.goes_on(work.window)
    finally:
        work.node.restart()

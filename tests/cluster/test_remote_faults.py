"""Whatever is lost, no process is left and no returned change is."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness.cluster import ADDRESS, Uplink
from harness.model import PATIENCE_S, Hold, Use
from harness.site import ending, eventually

PROMISED_S = 10
STUBBORN = "trap '' TERM; setsid sleep 300 & (setsid sleep 300 &); echo late > late.txt; sleep 300"


def drivers(window):
    def has_ray(process):
        with suppress(OSError):
            return "_raylet" in Path(f"/proc/{process.pid}/maps").read_text()

    return list(filter(has_ray, window.descendants()))


class Work:
    """A subagent that has returned one change, and is in a command that resists being ended."""

    def __init__(self, site, cluster, approve, address=ADDRESS):
        self.site, self.cluster = site, cluster
        self.window = site.open("--cluster", address, "--approve", approve)
        task = site.script(Use("bash", command="echo once >> returned.txt"), Use("bash", command=STUBBORN))
        self.name = self.window.start(task, resources={"cpus": 1})
        eventually(lambda: cluster.sleeping() == 3)
        (self.node,) = (node for node in cluster.nodes if node.workspace_processes())

    def leaves_no_process(self):
        began = time.monotonic()
        eventually(lambda: not self.node.workspace_processes(), "the node to end everything")
        assert time.monotonic() - began < PROMISED_S and not self.node.copies()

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


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_gateway(work, fault):
    (gateway,) = drivers(work.window)
    gateway.send_signal(fault)
    assert "connection to the cluster" in work.fails_once_the_node_is_clear()
    work.goes_on(work.window)


def test_a_laptop_loses_its_link(site, cluster):
    uplink = Uplink()
    work = Work(site, cluster, "all", uplink.address)
    queued = [work.window.start(site.script(Hold()), resources={"cpus": 2}) for _ in range(2)]
    uplink.up.clear()
    work.leaves_no_process()
    work.fails_once_the_node_is_clear()
    assert [work.window.report(name)["outcome"] for name in queued] == ["failed"] * 2
    uplink.up.set()
    work.goes_on(work.window)


def test_a_node_that_is_out_of_reach_is_passed_over(site, window, cluster):
    with cluster.nodes[0].cut_off():
        assert [ending(window.finish(site.script("done"), resources={})) for _ in range(3)] == [("completed", None)] * 3


def test_a_node_lost_while_the_model_thinks(site, window, cluster):
    hold = Hold()
    name = window.start(site.script(Use("write", path="returned.txt", content=""), hold), resources={})
    hold.reached()
    for process in cluster.workspace_processes():
        process.kill()
    report = window.report(name)
    assert ending(report) == ("failed", "NODE_LOST") and report["worktree"]["changed"] == ["returned.txt"]


def test_closing_does_not_wait_for_a_cluster_that_hangs(site):
    uplink = Uplink()
    uplink.up.clear()
    window = site.open("--cluster", uplink.address)
    request = window.send("create", name="a", prompt="x", resources={})
    assert uplink.is_used.wait(PATIENCE_S)
    window.send("close")
    assert window.reply(request)["code"] == "ROOT_CLOSING" and window.next("closed")


def test_a_killed_keeper_on_the_node(work):
    next(each for each in work.node.workspace_processes() if each.ppid() == 1).kill()
    work.fails_once_the_node_is_clear()
    work.goes_on(work.window)


@pytest.mark.parametrize("only_the_raylet", [True, False])
def test_a_killed_node(site, work, only_the_raylet):
    thinking = Hold()
    local = work.window.start(site.script(thinking))
    try:
        work.node.kill_ray(only_the_raylet=only_the_raylet)
        work.leaves_no_process()
        assert work.node.address in work.fails_once_the_node_is_clear()
        thinking.release()
        assert ending(work.window.report(local)) == ("completed", None)
        work.goes_on(work.window)
    finally:
        work.node.restart()


def test_a_head_that_pauses_leaves_one_driver(site, window):
    window.finish(site.script("done"), resources={"cpus": 1})
    (head,) = (each for each in psutil.process_iter(["name"]) if each.info["name"] == "gcs_server")
    time.sleep(2.5)  # so that the driver must ask the head again
    head.suspend()
    try:
        window.send("create", name="meanwhile", prompt=site.script("done"), resources={"cpus": 1})
        eventually(lambda: len(drivers(window)) > 1, "another driver")
    finally:
        head.resume()
    assert ending(window.report("meanwhile")) == ("completed", None)
    eventually(lambda: len(drivers(window)) == 1, "the first driver to leave")

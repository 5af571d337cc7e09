"""What a workspace on a node costs, beside a worktree at home. `scripts/cluster --figures` runs this."""

import os
import time
from statistics import median

import psutil

from harness.cluster import ADDRESS, CLIENT_ADDRESS, Cluster
from harness.model import Hold, Use
from harness.site import Site

from .measuring import memory_mib, print_table, processor_s, rest
from .repositories import add_repository, source_file

CALLS, CHILDREN, FILES = 30, 16, 500
KINDS = {
    "read": lambda number: Use("read", path=str(source_file(number))),
    "edit": lambda number: Use(
        "edit", path=str(source_file(number)), old_text=f"number = {number}\n" * 50, new_text="changed\n"
    ),
    "write": lambda number: Use("write", path=f"new-{number}", content=f"{number}\n" * 1000),
    "grep": lambda number: Use("grep", pattern=f"= {number}$", path="src/0/1"),
    "command": lambda number: Use("bash", command=f"echo {number}"),
    "command that writes": lambda number: Use("bash", command=f"echo {number} >> written"),
}
AT_HOME, ON_A_NODE = {"worktree": True}, {"resources": {"cpus": 0.1}}


def turn_ms(site, window, call, where):
    task = site.script(*map(call, range(CALLS)), "done")
    rest(site)
    assert window.finish(task, **where)["outcome"] == "completed"
    assert not any(word in result for result in task.last.results for word in ("Not ", "exit code", "not exist"))
    return median(task.requests[n + 1].at - task.requests[n].at for n in range(1, CALLS)) * 1000


def start_ms(site, window, where):
    task = site.script("done")
    rest(site)
    began = time.monotonic()
    window.finish(task, **where)
    return (task.last.at - began) * 1000


def cost_of_a_child(site, window, cluster, where):
    """At home and on its node in MiB, and the processor's milliseconds a second at home while it waits."""

    def on_nodes():
        return sum(each.memory_full_info().pss for node in cluster.nodes for each in node.processes()) / 2**20

    def idle_s():
        rest(site)
        before = processor_s(site)
        time.sleep(10)
        return (processor_s(site) - before) / 10

    idle, home, nodes, hold = idle_s(), memory_mib(site), on_nodes(), Hold()
    names = [window.start(site.script(Use("bash", command="true"), hold), **where) for _ in range(CHILDREN)]
    hold.reached(CHILDREN)
    costs = (idle_s() - idle) * 1000, memory_mib(site) - home, on_nodes() - nodes
    hold.release()
    assert all(window.report(name)["outcome"] == "completed" for name in names)
    return [each / CHILDREN for each in costs]


def show_transfers(site, window, cluster):
    for number in range(200):
        site.file(f"data/{number}", os.urandom(100_000))
    rows = []
    for what in ("The first, with 20 MB of files", "The second, after a change to one file"):
        site.file("note.txt", what)
        before = cluster.nodes[0].bytes_received()
        took = start_ms(site, window, {"resources": {"gpus": 1}})
        rows.append((what, (cluster.nodes[0].bytes_received() - before) / 1000, took))
    print_table(("Subagent on a node", "kB on its link", "Until its first request"), rows)


def main():
    cluster = Cluster()
    (cluster.folder / "site").mkdir()
    site = cluster.join(Site(cluster.folder / "site"))
    add_repository(site, FILES)
    turns, starts, costs = [], [], []
    for name, address, where in (
        ("At home", ADDRESS, AT_HOME),
        ("By the client address", CLIENT_ADDRESS, ON_A_NODE),
        ("By the head's address", ADDRESS, ON_A_NODE),
    ):
        for window in site.windows:
            window.close()
        site.windows.clear()
        window = site.open("--cluster", address, "--max-live", 64)
        start_ms(site, window, AT_HOME)
        rest(site)
        before, first = memory_mib(site), start_ms(site, window, where)
        rest(site)
        added = memory_mib(site) - before
        starts.append((name, first, median(start_ms(site, window, where) for _ in range(5)), added))
        turns.append((name, *(turn_ms(site, window, call, where) for call in KINDS.values())))
        costs.append((name, *cost_of_a_child(site, window, cluster, where)))
    print(f"{psutil.cpu_count()} cores, shared by the window, the head and both nodes\n")
    print_table(("A turn with one call", *KINDS), turns)
    print_table(("Create until first request", "The window's first", "Later ones", "MiB added, once"), starts)
    print_table((f"Each of {CHILDREN} children", "Processor ms a second", "MiB at home", "MiB on its node"), costs)
    show_transfers(site, window, cluster)


if __name__ == "__main__":
    main()

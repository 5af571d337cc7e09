"""What the sandbox adds to a command, and to the memory of a child that has run one."""

import itertools
import os

from harness.model import Hold, Use

from .measuring import Samples, fresh_site, print_table, rest

COMMANDS = 20


def _measure(site, window, samples, *, inside):
    way_out = {} if inside else {"outside_sandbox": "To compare."}
    steps = [Use("bash", command=f"readlink /proc/self/ns/mnt # {number}", **way_out) for number in range(COMMANDS)]
    task = site.script(*steps, hold := Hold())
    rest(site)
    name = window.start(task)
    hold.reached()
    rest(site)
    # By descent, because the sandbox's processes have an environment of their own.
    samples["Window with that child (MiB)"].append(sum(p.memory_full_info().pss for p in window.descendants()) / 2**20)
    hold.release()
    assert window.report(name)["outcome"] == "completed"
    assert len(task.last.results) == COMMANDS
    for result in task.last.results:
        assert "mnt:[" in result and (os.readlink("/proc/self/ns/mnt") not in result) == inside, result
    for index, (before, after) in enumerate(itertools.pairwise(task.requests)):
        samples.took("Turn with a later command" if index else "Turn with the first command", after.at - before.at)


def show(options):
    inside, outside = Samples(), Samples()
    with fresh_site() as site:
        window = site.open("--allow", "Bash")
        _measure(site, window, Samples(), inside=True)  # the project's first checkpoint is no part of it
        for _ in range(options.rounds):
            _measure(site, window, inside, inside=True)
            _measure(site, window, outside, inside=False)
    without = outside.medians()
    rows = [(name, figure, without[name], figure - without[name]) for name, figure in inside.medians().items()]
    print_table(("Measure", "In the sandbox", "Outside", "Added"), rows)

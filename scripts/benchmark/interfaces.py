"""The same work through each interface, on a small and a large set-up."""

import threading
import time

from harness.model import Hold, Use
from harness.site import write

from . import hosts
from .measuring import Samples, fresh_site, print_table, rest
from .pieces import Pieces
from .repositories import add_repository, source_file
from .scale import prose

MEASURES = ("create", "report", "ask", "steer", "stop", "command", "stream", "diff")
LARGE_BYTES = 40_000


def add_skills(site):
    for number in range(100):
        front_matter = f"---\nname: skill-{number}\ndescription: Does job {number}.\n---\n"
        write(site.home / f"skills/skill-{number}/SKILL.md", front_matter + prose(2000))


def _furnish(site):
    for number in range(200):
        site.role(f"description: Looks after part {number} of the project.", prose(2000))
    add_skills(site)
    site.file("AGENTS.md", prose(LARGE_BYTES))


def _measure(site, host, text, repeats):
    samples = Samples()

    def start(verb, name, answer):
        hold = Hold(answer)
        task = site.script(hold)
        rest(site)
        began = time.monotonic()
        getattr(host, verb)(name, f"{task}\n{text}")
        hold.reached()
        samples.took(verb, task.last.at - began)
        rest(site)
        return hold

    def answer(hold):
        rest(site)  # the parent is waiting for the report by now
        answered.append(time.monotonic())
        hold.release()

    for name in (f"child-{number}" for number in range(repeats)):
        answered = []
        threading.Thread(target=answer, args=(start("create", name, text),)).start()
        samples.took("report", host.report(name, "completed") - answered[0])
        start("ask", name, text)
        with samples.timing("steer"):
            host.steer(name, text)
        rest(site)
        began = time.monotonic()
        host.stop(name)
        samples.took("stop", host.report(name, "aborted") - began)
        _measure_work(site, host, samples, f"{name}-at-work", len(text) > 100)
    return samples.medians()


def _measure_work(site, host, samples, name, is_large):
    """A second command, with its sandbox and checkpoints; a streamed answer until the parent has it; and the diff."""
    paths = " ".join(str(source_file(number)) for number in range(100 if is_large else 1))
    answer = Hold(Pieces(5000 if is_large else 5))
    change = Use("bash", command=f"for file in {paths}; do echo {name} >> $file; done")
    task = site.script(Use("bash", command="true"), change, answer)
    host.create(name, task)
    answer.reached()
    samples.took("command", task.requests[2].at - task.requests[1].at)
    threading.Thread(target=lambda: (rest(site), answer.release())).start()
    samples.took("stream", host.report(name, "completed") - answer.then.began_at)
    rest(site)
    with samples.timing("diff"):
        assert f"+{name}" in host.diff(name)


def show(options):
    rows, repeats = [], options.rounds
    for host in hosts.ALL:
        for size, text in (("small", "A line."), ("large", prose(LARGE_BYTES))):
            with fresh_site() as site:
                add_repository(site, 5000 if size == "large" else 10)
                if size == "large":
                    _furnish(site)
                times = _measure(site, host(site), text, min(repeats, 3))  # more would fill the parent's context
            rows.append((host.name, size, *map(times.get, MEASURES)))
    print_table(("Interface", "Input", *MEASURES), rows)

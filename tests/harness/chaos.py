"""Several windows on one root under load, while their processes are killed and frozen and their disk fills up.

Their subagents, and those of a second root, all edit the same few files.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from callboard.runtime.store import lock

from .model import Use
from .site import Served, Site, eventually, is_alive, write

WINDOWS = 3
VICTIMS = ["supervisor", "fork server", "keeper", "keeper", "worker", "worker"]
FAULTS = [*itertools.product(["SIGKILL", "SIGSTOP"], VICTIMS), ("full", "disk")]
EXPECTED_REFUSALS = {
    *("ROOT_SCOPE_IN_USE", "SUBAGENT_BUSY", "LIVE_AGENT_LIMIT", "SUBAGENT_NOT_STEERABLE", "SUBAGENT_NOT_RUNNING"),
    *("SUBAGENT_NOT_FOUND", "MOUNT_FAILED", "STORE_ERROR", "ABORTED"),
}


@dataclass
class Task:
    window: Served
    name: str
    number: int
    request: int | None = None

    @property
    def answer(self):
        return f"answer {self.number}."


@dataclass
class Findings:
    faults: Counter = field(default_factory=Counter)
    outcomes: Counter = field(default_factory=Counter)
    refusals: Counter = field(default_factory=Counter)
    asked_afterwards: int = 0
    confirmed_edits: int = 0
    violations: list = field(default_factory=list)


class SharedFiles:
    """Files to which each edit adds a numbered line. No edit spoils another's match, so all must be kept."""

    PLAIN, LINKED = ("one.txt", "two.txt"), ("linked.txt", "its-other-name.txt")
    NAMES = (*PLAIN, *LINKED)
    SECTIONS = 8
    # Long enough that writing takes a while, and more than one block of a disk that is nearly full.
    ORIGINAL = "".join("a line of the user's\n" * 1500 + f"end of section {n}\n" for n in range(SECTIONS))
    ENTRY = re.compile(r"^entry \d+\n", re.MULTILINE)

    def __init__(self, project):
        self.project, self.folder = project, project / "shared"
        self.numbers, self.confirmed, self.seen_torn = itertools.count(), {}, set()
        for name in self.NAMES[:-1]:
            write(self.folder / name, self.ORIGINAL)
        (self.folder / self.LINKED[1]).hardlink_to(self.folder / self.LINKED[0])

    def edit(self, name, section=0):
        end = f"end of section {section}\n"
        return Use("edit", path=f"shared/{name}", old_text=end, new_text=f"entry {next(self.numbers)}\n{end}")

    def some_edits(self, chance):
        return [self.edit(chance.choice(self.NAMES), chance.randrange(self.SECTIONS)) for _ in range(4)]

    def note_confirmed(self, seen):
        """An edit is confirmed once a model has been told that it was made."""
        messages = seen.body["messages"]
        calls = {call["id"]: call["function"] for message in messages for call in message.get("tool_calls") or ()}
        for message in messages:
            if message["role"] == "tool" and message["content"].startswith("Edited"):
                arguments = json.loads(calls[message["tool_call_id"]]["arguments"])
                self.confirmed[self.ENTRY.match(arguments["new_text"])[0]] = Path(arguments["path"]).name

    def read(self, name):
        try:
            return (self.folder / name).read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def is_whole(self, text):
        entries = self.ENTRY.findall(text)
        return self.ENTRY.sub("", text) == self.ORIGINAL and len(entries) == len(set(entries))

    def glance(self):
        """As the user's editor might, at any moment. A file with hard links is written in place, so it is left out."""
        self.seen_torn.update(name for name in self.PLAIN if not self.is_whole(self.read(name)))

    def violations(self):
        found = [f"{name} was seen torn" for name in sorted(self.seen_torn)]
        for name in self.NAMES:
            text = self.read(name)
            if not self.is_whole(text):
                found.append(f"{name} is torn")
            owed = {entry for entry, edited in self.confirmed.items() if edited == name}
            if lost := owed - set(self.ENTRY.findall(text)):
                found.append(f"{name} lost {len(lost)} of {len(owed)} confirmed edits, such as {min(lost).strip()}")
        if len({self.read(name) for name in self.LINKED}) > 1:
            found.append("the hard links have come apart")
        expected = {self.folder, *(self.folder / name for name in self.NAMES), *self.project.glob("pids-*")}
        strays = sorted(set(self.project.rglob("*")) - expected)
        return found + [f"stray file: {path.relative_to(self.project)}" for path in strays]


class Chaos:
    def __init__(self, folder, seed, *, own_disk=False):
        self.site, self.seed = Site(folder), seed
        self.own_disks = {self.site.home: "2g", self.site.project / "shared": "16m"} if own_disk else {}
        for disk, size in self.own_disks.items():
            disk.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], check=True)
        self.files = SharedFiles(self.site.project)
        self.site.settings(approve="all", max_live_agents=6)
        self.windows = [self.site.open() for _ in range(WINDOWS)]
        self.second_root = self.site.open(session=self.site.folder / "second.jsonl")
        self.found, self.tasks, self.names = Findings(), [], []
        self.running, self.numbers, self.thaws = {}, itertools.count(), []
        self.loaded = threading.Event()

    def run(self, faults):
        chance = random.Random(self.seed)
        loaders = [threading.Thread(target=self.load, args=(slot,)) for slot in range(WINDOWS)]
        loaders += [threading.Thread(target=self.load_second_root), threading.Thread(target=self.watch_files)]
        self.loaded.set()
        try:
            for loader in loaders:
                loader.start()
            while self.found.faults.total() < faults:
                fault = chance.choice(FAULTS)
                eventually(lambda fault=fault: time.sleep(chance.uniform(0, 0.4)) or self.strike(chance, *fault), fault)
                self.found.faults[" ".join(fault)] += 1
            self.loaded.clear()
            for thread in (*loaders, *self.thaws):
                thread.join()
            self.audit()
        finally:
            self.loaded.clear()
            self.site.close()
            for disk in self.own_disks:
                subprocess.run(["umount", "--lazy", disk], check=True)
        return self.found

    # Load

    def load(self, slot):
        chance = random.Random(f"{self.seed} {slot}")
        while self.loaded.is_set():
            # In bursts, so that the lock changes hands also without a kill.
            for _ in range(chance.randint(1, 4)):
                with contextlib.suppress(OSError, ValueError):  # the window has just been killed
                    self.request(self.windows[slot], chance)
            time.sleep(chance.uniform(0.05, 0.9))

    def load_second_root(self):
        """It shares no tree lock with the others, only their project. No fault but a real full disk strikes it."""
        chance = random.Random(f"{self.seed} second root")
        while self.loaded.is_set():
            name = f"writer {next(self.numbers)}"
            task = self.site.script(
                *(self.editing(self.files.some_edits(chance)) for _ in range(5)), self.editing("ok")
            )
            try:
                if self.second_root.ask("create", name=name, prompt=task)["type"] == "submitted":
                    self.second_root.report(name)
            except AssertionError as silence:
                self.found.violations.append(f"the second root is stuck: {silence}")
                return
            time.sleep(chance.uniform(0.05, 0.5))

    def editing(self, step):
        """A step of a script that edits. Its request has the results of the edits before it."""
        return lambda seen: self.files.note_confirmed(seen) or step

    def watch_files(self):
        while self.loaded.is_set():
            self.files.glance()
            time.sleep(0.05)

    def request(self, window, chance):
        kind = chance.choices(["create", "ask", "steer", "stop"], [2, 6, 1, 1])[0] if self.names else "create"
        name = f"agent {next(self.numbers)}" if kind == "create" else chance.choice(self.names[-12:])
        if kind in ("steer", "stop"):
            window.send(kind, name=name, **({"prompt": "hurry"} if kind == "steer" else {}))
            return
        task = Task(window, name, next(self.numbers))
        steps = self.steps(task, chance)
        if chance.random() < 0.25:
            child = self.site.script(*self.steps(task, chance))
            steps.insert(1, Use("subagent", name=f"child {task.number}", prompt=child))
        self.tasks.append(task)
        task.request = window.send(
            kind, name=name, prompt=self.site.script(*steps), **({"role": "lead"} if kind == "create" else {})
        )

    def steps(self, task, chance):
        record = f"echo $! >> pids-{task.number}"
        command = (
            f"exec >&- 2>&-; echo $PPID >> pids-{task.number}; setsid sleep 600 & {record}; (sleep 600 & {record})"
        )
        pause = chance.uniform(0, 0.5)

        def answer(_):
            self.check_one_holder(task)
            time.sleep(pause)
            return task.answer

        edits = [self.files.some_edits(chance) for _ in range(2)]
        return [Use("bash", command=command), *map(self.editing, [*edits, answer])]

    def processes_of(self, task):
        """Those still alive. An id that the system has given out again does not count."""
        path, alive = self.site.project / f"pids-{task.number}", []
        for pid in map(int, path.read_text().split() if path.exists() else ()):
            with contextlib.suppress(psutil.Error):
                if is_alive(pid) and psutil.Process(pid).create_time() <= path.stat().st_mtime + 1:
                    alive.append(pid)
        return alive

    def check_one_holder(self, task):
        if task.name not in self.names:
            self.names.append(task.name)
        self.running[task.number] = task
        for other in list(self.running.values()):
            if not self.processes_of(other):
                self.running.pop(other.number, None)
            elif other.window is not task.window and self.processes_of(task) and self.processes_of(other):
                self.found.violations.append(f"tasks {task.number} and {other.number} had processes in two windows")

    # Faults

    def strike(self, chance, what, victim):
        """False if there is nothing to strike just now."""
        looks = [lock.look(path) for path in self.site.home.glob("sessions/*/tree.lock")]
        holders = {holder.pid for _, holder in looks if holder}
        slot = next((n for n, window in enumerate(self.windows) if window.pid in holders), None)
        if slot is None:
            return False
        window = self.windows[slot]
        if what == "full":
            return self.fill_disk(window, chance)
        try:
            if victim == "supervisor":
                target = psutil.Process(window.pid)
            elif victim == "fork server":
                target = window.fork_server(wait=False)
            else:
                workers = [process for process in window.descendants() if self.is_worker(process)]
                target = workers and chance.choice(workers)
                target = target and (target.parent() if victim == "keeper" else target)
            if not target:
                return False
            target.send_signal(signal.Signals[what])
        except psutil.Error:
            return False
        if what == "SIGSTOP":
            # Some freezes outlast every grace period. A frozen supervisor only holds up the run, so its are short.
            lasting = victim != "supervisor" and chance.random() < 0.2
            self.thaws.append(threading.Timer(9 if lasting else chance.uniform(0.05, 1.5), self.thaw, [target]))
            self.thaws[-1].start()
        elif victim == "supervisor":
            window.kill()
            self.windows[slot] = self.site.open()
        return True

    @staticmethod
    def is_worker(process):
        """Of an execution, and not a spare: it has the lock open. Its keeper leads its session."""
        with contextlib.suppress(psutil.Error, OSError):
            shares_the_lock = any(file.path.endswith("tree.lock") for file in process.open_files())
            return shares_the_lock and os.getsid(process.pid) == process.ppid()
        return False

    @staticmethod
    def thaw(process):
        with contextlib.suppress(psutil.Error):
            process.resume()

    def fill_disk(self, window, chance):
        seconds = chance.uniform(0.1, 0.5)
        if self.own_disks:
            ballast = chance.choice(list(self.own_disks)) / "ballast"
            with contextlib.suppress(OSError), open(ballast, "wb", buffering=0) as file:
                while True:
                    file.write(bytes(2**20))
            time.sleep(seconds)
            ballast.unlink()
            return True
        # Without a file system of its own, a limit on file size makes writes fail in the same places.
        # The larger one lets a history grow, and stops a shared file halfway.
        size = chance.choice([100, len(SharedFiles.ORIGINAL) // 2])
        for limit, pause in ((size, seconds), (resource.RLIM_INFINITY, 0)):
            for process in (psutil.Process(window.pid), *window.descendants()):
                with contextlib.suppress(psutil.Error):
                    process.rlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            time.sleep(pause)
        return True

    # The audit

    def audit(self):
        for window in self.windows:
            sent = {task.request for task in self.tasks if task.window is window}
            eventually(lambda w=window, sent=sent: sent <= {line.get("id") for line in w.heard}, "every reply")
        for window in self.windows:
            window.until_free()
        agents = self.windows[0].agents()
        for window in self.site.windows:
            if window is not self.second_root:
                self.audit_reports(window, agents)
        self.ask_everyone(self.windows[0], agents)
        self.audit_files()
        for window in (*self.windows, self.second_root):
            window.close()
        mark = str(self.site.home)
        for process in psutil.process_iter(["environ", "cmdline"]):
            if (process.info["environ"] or {}).get("CALLBOARD_HOME") == mark:
                self.found.violations.append(f"survivor: {process.pid} {process.info['cmdline']}")
                process.kill()

    def audit_files(self):
        # No fault may leave a file locked. This also lets a write in place that a kill cut short be undone.
        task = self.site.script([self.files.edit(name) for name in self.files.NAMES], self.editing("ok"))
        self.second_root.finish(task, "last writer")
        if failed := [result for result in task.last.results if not result.startswith("Edited")]:
            self.found.violations.append(f"the files could not be edited afterwards: {failed}")
        self.found.confirmed_edits = len(self.files.confirmed)
        self.found.violations += self.files.violations()

    def audit_reports(self, window, agents):
        tasks, owed = {task.request: task for task in self.tasks if task.window is window}, {}
        for line in list(window.heard):
            if line["type"] == "submitted":
                if line["name"] in owed or line["name"] not in agents:
                    self.found.violations.append(f"{line['name']} was lost, or ran again before its report")
                owed[line["name"]] = tasks.get(line["id"])
            elif line["type"] == "refused":
                self.found.refusals[line["code"]] += 1
                if line["code"] not in EXPECTED_REFUSALS:
                    self.found.violations.append(f"unexpected refusal: {line}")
            elif line["type"] == "report":
                self.audit_report(line, owed.pop(line["name"], None))
        if window in self.windows and owed:
            self.found.violations.append(f"no report from {sorted(owed)}")
        self.found.outcomes["ended with its window"] += len(owed)

    def audit_report(self, report, task):
        cause = report["error"]["code"] if report["error"] else "completed"
        self.found.outcomes[cause] += 1
        if task is None or cause not in ("completed", "ABORTED", "WORKER_DIED", "STORE_ERROR"):
            self.found.violations.append(f"a report that nobody was owed, or with no cause in the faults: {report}")
        elif cause == "completed" and not report["result"] == task.answer in Path(report["history"]).read_text():
            self.found.violations.append(f"the answer of task {task.number} is wrong, or is not in its history")
        elif cause == "completed":
            history, child = Path(report["history"]).read_text(), f"'child {task.number}'"
            if history.count(f"Subagent {child} is working") != history.count(f"[subagent report] {child}"):
                self.found.violations.append(f"the report of {child} is missing or doubled")

    def ask_everyone(self, window, agents):
        window.forget()
        self.site.settings(max_live_agents=len(agents) + 1)
        for name in (path for path in agents if "/" not in path):
            children = {path: self.site.script("alive") for path in agents if path.startswith(f"{name}/")}
            asks = [Use("ask_subagent", name=path.partition("/")[2], prompt=task) for path, task in children.items()]
            report = window.again(name, self.site.script(*[asks] * bool(asks), "alive"))
            if report["result"] != "alive" or not all(task.requests for task in children.values()):
                self.found.violations.append(f"{name} or a child of it could not be asked: {report}")
            self.found.asked_afterwards += 1 + len(children)


def lock_release_times(folder, kills):
    """Milliseconds from SIGKILL of a window, with four children that each run a command, until its lock is free."""
    site, times = Site(folder), []
    for kill in range(kills):
        window = site.open("--approve", "all")
        for _ in range(4):
            window.start(site.script(Use("bash", command=f"setsid sleep 600 & echo $! >> pids-{kill}; wait")))
        site.pids(4, f"pids-{kill}")
        path, began = site.tree_folder / "tree.lock", time.perf_counter()
        window.process.kill()
        while lock.look(path)[0]:
            time.sleep(0.0005)
        times.append((time.perf_counter() - began) * 1000)
    site.close()
    return times


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults; their timing is never the same twice")
    parser.add_argument("--lock-release", type=int, metavar="KILLS", help="time the release of a killed window's lock")
    parser.add_argument("--own-disk", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.lock_release:
            times = lock_release_times(Path(folder), arguments.lock_release)
            print(f"lock free after SIGKILL: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
            return
        found = Chaos(Path(folder), arguments.seed, own_disk=arguments.own_disk).run(arguments.faults)
    print(f"full disk: {'a real one' if arguments.own_disk else 'a limit on file size'}")
    for title in ("faults", "outcomes", "refusals"):
        counts = getattr(found, title)
        print(f"{title} ({counts.total()}):", ", ".join(f"{key} {count}" for key, count in sorted(counts.items())))
    print(f"subagents asked afterwards: {found.asked_afterwards}")
    print(f"confirmed edits of shared files: {found.confirmed_edits}")
    print(f"violations: {len(found.violations)}", *found.violations[:50], sep="\n")
    sys.exit(bool(found.violations))


if __name__ == "__main__":
    main()

"""`callboard demo`: real windows, workers and tools, on the current directory. Only the model is scripted."""

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from ...actors.errors import RefusedError
from ...actors.messages import AgentInfo, Ask, Create, Event, Merge, Progress, Report, Status, Steer, Tree, Undo
from ..client.scripted import ScriptedModel
from ..client.window import Window
from .demo_script import next_step
from .terminal_text import label, one_line

MODEL = ScriptedModel(next_step)


def demo() -> None:
    began = time.monotonic()
    print(f"Callboard demo in {one_line(os.getcwd())}")
    print("The model is SCRIPTED. The windows, processes, locks and file tools are real. Your files are only read.")
    with tempfile.TemporaryDirectory(prefix="callboard-demo-") as folder:
        # An empty home keeps the user's own roles, servers and extensions out of it.
        os.environ.update(HOME=folder, CALLBOARD_HOME=f"{folder}/store")
        _Demo(Path(folder, "demo.jsonl")).play()
    print(f"\nDone in {time.monotonic() - began:.1f} s. The temporary store is deleted.")
    print('With a real model: export ANTHROPIC_API_KEY or OPENAI_API_KEY, then callboard run "your task"')


class _Demo:
    def __init__(self, session: Path) -> None:
        self._session = session
        self._looked_around = threading.Semaphore(0)

    def play(self) -> None:
        with self._open() as a, self._open() as b:
            print(f"Two windows are open on one session: A (pid {a.ready.pid}) and B (pid {b.ready.pid}).")
            self._fan_out(a)
            self._nest(a)
            self._take_turns(a, b)
            self._kill(b)
            self._merge_and_undo()

    def _open(self) -> Window:
        return Window(self._session, model=MODEL, approve="none", on_event=self._notice_progress)

    def _notice_progress(self, event: Event) -> None:
        if isinstance(event, Progress) and event.path[0] in ("watcher", "victim") and event.turns == 2:
            self._looked_around.release()

    def _fan_out(self, window: Window) -> None:
        print("\n1. A starts three subagents in parallel, each in its own process.")
        tasks = {"counter": "Count the files.", "searcher": "Search for TODO.", "browser": "List the top level."}
        for name, prompt in tasks.items():
            window.ask(Create(name, prompt=prompt, role="explore"))
            print(f"   {name} started (pid {_agent(window, name).pid})")
        _show_reports(window)

    def _nest(self, window: Window) -> None:
        print("\n2. A lead delegates. Its subagent reports to it, and only the lead reports to A.")
        _show(window.run(Create("lead", prompt="Delegate a listing.", role="lead")))
        print(f"   the tree now: {', '.join(label(agent.path) for agent in _agents(window))}")

    def _take_turns(self, a: Window, b: Window) -> None:
        print("\n3. While A has work running, B is refused at once.")
        self._start_watching(a, "watcher")
        try:
            _show(b.run(Ask("counter", prompt="Once more.")))
        except RefusedError as refusal:
            print(f"   B: {one_line(str(refusal))}")
        print("\n4. A steers its running subagent.")
        a.ask(Steer("watcher", prompt="That is enough."))
        _show_reports(a)
        print("\n5. A is done, so the same request from B is served.")
        _show(b.run(Ask("counter", prompt="Once more.")))

    def _kill(self, window: Window) -> None:
        self._start_watching(window, "victim")
        pid = _agent(window, "victim").pid
        assert pid
        print(f"\n6. A worker (pid {pid}) is killed with SIGKILL. That is reported, and it can be asked again.")
        os.kill(pid, signal.SIGKILL)
        _show_reports(window)
        _show(window.run(Ask("victim", prompt="Carry on.")))

    def _merge_and_undo(self) -> None:
        print("\n7. In a temporary repository, a subagent works in a worktree, and its change is merged.")
        (project := self._session.with_name("project")).mkdir()
        (greeting := project / "greeting.txt").write_text("hello\n")
        if not shutil.which("git"):
            print("   This needs git, which is not installed.")
            return
        git = ["git", "-C", str(project), "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
        for command in ("init -q", "add .", "commit -qm Start"):
            subprocess.run([*git, *command.split()], check=True, env={"PATH": os.environ["PATH"]})
        with Window(self._session.with_name("edits.jsonl"), cwd=project, model=MODEL) as window:
            _show(window.run(Create("writer", prompt="Write welcome to greeting.txt", worktree=True)))
            print(f"   before the merge: {greeting.read_text()!r}")
            window.ask(Merge("writer"))
            print(f"   after the merge: {greeting.read_text()!r}")
            print("\n8. Another subagent overwrites that file, and its work is undone.")
            _show(window.run(Create("careless", prompt="Write oops to greeting.txt")))
            print(f"   before the undo: {greeting.read_text()!r}")
            window.ask(Undo("careless"))
            print(f"   after the undo: {greeting.read_text()!r}")

    def _start_watching(self, window: Window, name: str) -> None:
        self._looked_around = threading.Semaphore(0)
        window.ask(Create(name, prompt="Watch the directory until you are told otherwise.", role="explore"))
        self._looked_around.acquire(timeout=30)


def _agents(window: Window) -> tuple[AgentInfo, ...]:
    tree = window.ask(Status())
    assert isinstance(tree, Tree)
    return tree.agents


def _agent(window: Window, name: str) -> AgentInfo:
    return next(agent for agent in _agents(window) if agent.path == (name,))


def _show_reports(window: Window) -> None:
    for report in window.reports():
        _show(report)


def _show(report: Report) -> None:
    words = f"{report.error.code}: {report.error.message}" if report.error else report.result
    print(f"   {report.name} {report.outcome}: {one_line(words)}", flush=True)

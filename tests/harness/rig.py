"""Windows in this process, with a fake engine that a test plays by hand and barriers in front of the real store.

This is for orderings that real processes cannot be made to hit. The actors, planner, store and lock are the real ones.
"""

import itertools
import json
import threading
import time

import pykka

from callboard.actors import mailbox
from callboard.actors.codec import decode_request, encode
from callboard.actors.ports import Ports
from callboard.actors.signals import Envelope
from callboard.actors.supervisor import Supervisor
from callboard.actors.worker_messages import (
    Dispose,
    Gone,
    Input,
    Launched,
    Mount,
    Mounted,
    Read,
    RunEnded,
    SteerAnswer,
)
from callboard.runtime.options import Options
from callboard.runtime.project.projects import Projects
from callboard.runtime.store.root import Root, open_root
from callboard.runtime.store.tree import TreeStore
from callboard.runtime.window.planner import WindowPlanner
from callboard.runtime.workers.errands import Errands

from .model import PATIENCE_S
from .site import Conversation


class FakeWorker:
    """Mounts, takes inputs and exits at once, except for the steps that are named in `manual`."""

    def __init__(self, tell, pid, manual):
        self.say, self.manual = tell, manual
        self.inbox, self.alive, self.killed = [], True, False
        self._calls = itertools.count(1)
        tell(Launched(pid))

    def send(self, message):
        self.inbox.append(message)
        match message:
            case Mount() if "mount" not in self.manual:
                self.mounted()
            case Input(number, "steer") if "steer" not in self.manual:
                self.say(SteerAnswer(number))
            case Input(number, source) if source != "steer" and source not in self.manual:
                self.say(Read(number))
            case Dispose() if "dispose" not in self.manual:
                self.die("exited with status 0")

    def kill(self):
        self.killed = True
        if "kill" not in self.manual:
            self.die("was killed by SIGKILL")

    def mounted(self):
        self.say(Mounted(self.inbox[0].choice))

    def finish(self, text="done"):
        self.say(RunEnded("completed", text))

    def die(self, cause="was killed by SIGKILL"):
        if self.alive:
            self.alive = False
            self.say(Gone(cause))

    def call(self, kind, *arguments, **fields):
        number = next(self._calls)
        self.say(kind(*arguments, id=number, **fields))
        return number

    def reply(self, number):
        return next((each for each in self.inbox if getattr(each, "id", None) == number), None)

    def inputs(self, source):
        return [each for each in self.inbox if isinstance(each, Input) and each.source == source]


class Barrier:
    """Holds up, or fails, the calls of one method, from its `skip`th on."""

    def __init__(self, rig, skip, failure):
        self._rig, self._skip, self._failure = rig, skip, failure
        self._open, self._waiting = threading.Event(), []

    def wrap(self, method):
        def held(*arguments):
            self._skip -= 1
            if self._skip < 0 and not self._open.is_set():
                if self._failure:
                    raise self._failure
                self._waiting.append(arguments)
                self._open.wait(PATIENCE_S)
            return method(*arguments)

        return held

    @property
    def blocked(self):
        return 0 if self._open.is_set() else len(self._waiting)

    def open(self):
        self._open.set()
        self._rig.settle()


class RiggedWindow(Conversation):
    def __init__(self, rig, root_agent=False, **options):
        super().__init__()
        self.rig, self.workers, self.manual = rig, [], set()
        self.exits, self.host_throws, self.cycle = [], False, None
        self.store = store = TreeStore(rig.root)
        begin_cycle = store.begin_cycle

        def remember_cycle():
            self.cycle = begin_cycle()
            return self.cycle

        store.begin_cycle = remember_cycle
        projects = Projects(rig.root.home, lambda _: None)
        self.planner = WindowPlanner(Options(model="fake:model", **options), store, projects, lambda _: None, None)
        self.supervisor = Supervisor.start(
            Ports(store, self.planner, self), self._emit, self.exits.append, root_agent=root_agent
        )

    def launch(self, _lock, tell):
        self.workers.append(FakeWorker(tell, len(self.workers) + 1, set(self.manual)))
        return self.workers[-1]

    def expect(self, _choice):
        pass

    def errands(self, lock):
        return Errands(self, lock)

    def _emit(self, message):
        if self.host_throws:
            raise ConnectionError("the host is broken")
        self._hear(message)

    def _hear(self, message):
        self.hear(json.loads(encode(message)))

    def write(self, line):
        self.supervisor.tell(Envelope(decode_request(line), self._hear))

    def post(self, kind, **fields):
        """Send, and let everything happen that can."""
        number = self.send(kind, **fields)
        self.rig.settle()
        return number

    def answered(self, number):
        self.rig.settle()
        return next((line.get("code", line["type"]) for line in self.heard if line.get("id") == number), None)

    def start(self, name, kind="create", **fields):
        assert self.answered(self.post(kind, name=name, prompt="work", **fields)) == "submitted"
        return self.workers[-1]

    def reports(self):
        self.rig.settle()
        return [(line["name"], line["outcome"]) for line in self.all("report")]


class Rig:
    def __init__(self, folder, monkeypatch):
        self.root = Root(folder / "home", "rigged", folder / "session.jsonl", str(folder), hosted=True)
        self._monkeypatch, self._barriers, self._handled = monkeypatch, [], []
        monkeypatch.setenv("HOME", str(folder / "user"))
        receive = mailbox.Actor.on_receive

        def counted(actor, message):
            receive(actor, message)
            self._handled.append(None)

        monkeypatch.setattr(mailbox.Actor, "on_receive", counted)

    def open(self, **options):
        return RiggedWindow(self, **options)

    def open_with_root_agent(self):
        self._monkeypatch.setenv("CALLBOARD_HOME", str(self.root.home))
        self.root = open_root(self.root.session_file, self.root.first_directory)
        return RiggedWindow(self, root_agent=True)

    def block(self, owner, method, *, skip=0, failure=None):
        self._barriers.append(Barrier(self, skip, failure))
        self._monkeypatch.setattr(owner, method, self._barriers[-1].wrap(getattr(owner, method)))
        return self._barriers[-1]

    def settle(self):
        """Return when every mailbox is empty, and every job is done or at a barrier."""
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            before, actors = len(self._handled), pykka.ActorRegistry.get_all()
            try:
                # Reading an attribute goes through the mailbox, behind whatever is in it.
                jobs = sum(actor.ask(pykka.messages.ProxyGetAttr(("jobs_running",)), timeout=1) for actor in actors)
            except (pykka.ActorDeadError, pykka.Timeout):
                continue
            if jobs == sum(barrier.blocked for barrier in self._barriers) and len(self._handled) == before:
                return
        raise AssertionError("the actors never came to rest")

    def is_locked(self):
        self.settle()
        return TreeStore(self.root).status().lock != "free"

    def close(self):
        for barrier in self._barriers:
            barrier.open()
        pykka.ActorRegistry.stop_all()

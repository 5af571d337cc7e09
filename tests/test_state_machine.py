"""Three windows under random requests, endings, closes and crashes, against a small model of what must happen."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pykka
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from callboard.actors import Ask, Create, Error, Steer, Stop
from callboard.actors.worker_messages import RunEnded
from harness.rig import FakeWorker, Rig
from harness.site import write

MAX_LIVE, MAX_DEPTH = 4, 2
windows, names, picks = st.integers(0, 2), st.sampled_from("xyz"), st.integers(0, 11)


@dataclass
class Live:
    worker: FakeWorker
    request: int | None
    phase: str
    reports: list = field(default_factory=list)


class Windows(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.patches = tempfile.TemporaryDirectory(), pytest.MonkeyPatch()
        self.rig = Rig(Path(self.folder.name).resolve(), self.patches)
        write(self.rig.root.home / "settings.json", {"max_live_agents": MAX_LIVE, "max_depth": MAX_DEPTH})
        self.windows = [self.rig.open() for _ in range(3)]
        # The model:
        self.saved, self.live, self.holder = {}, {}, None
        self.reports = [[], [], []]

    def teardown(self):
        if self.holder is not None:
            self.close(self.holder)
        self.rig.close()
        self.patches.undo()
        self.folder.cleanup()

    def expect(self, window, kind, path):
        if self.holder not in (None, window):
            return "ROOT_SCOPE_IN_USE"
        known, live = path in self.saved or path in self.live, self.live.get(path)
        if kind in ("steer", "stop"):
            if not known and self.holder is not None:
                return "SUBAGENT_NOT_FOUND"
            if kind == "stop":
                return "stopping" if live else "SUBAGENT_NOT_RUNNING"
            return "steered" if live and live.phase == "talking" else "SUBAGENT_NOT_STEERABLE"
        checks = (
            (kind == "create" and known, "SUBAGENT_NAME_EXISTS"),
            (kind == "ask" and not known, "SUBAGENT_NOT_FOUND"),
            (len(path) > MAX_DEPTH, "DEPTH_LIMIT"),
            (live, "SUBAGENT_BUSY"),
            (len(self.live) >= MAX_LIVE, "LIVE_AGENT_LIMIT"),
        )
        return next((code for applies, code in checks if applies), "submitted")

    def carry_out(self, window, path, expected, request=None, *, slow=False):
        if expected == "submitted":
            self.holder = window
            self.live[path] = Live(self.windows[window].workers[-1], request, "opening" if slow else "talking")
            if not slow:
                self.saved[path] = "running"
        elif expected == "stopping":
            self.end(path, "aborted", "interrupted")

    def end(self, path, outcome, state, *, reported=True):
        for child in [other for other in self.live if other[:-1] == path]:
            self.end(child, "aborted", "interrupted", reported=False)
        ended = self.live.pop(path)
        if ended.phase != "opening":
            self.saved[path] = state
            if reported and path[:-1]:
                self.live[path[:-1]].phase = "talking"
                self.live[path[:-1]].reports.append(f"{path[-1]!r} (lead): {outcome}")
            elif reported:
                self.reports[self.holder].append((path[0], outcome))
        self.holder = self.holder if self.live else None

    def pick(self, number, *phases):
        paths = [path for path, live in self.live.items() if live.phase in phases]
        return paths[number % len(paths)]

    def any_in(*phases):
        return precondition(lambda self: any(live.phase in phases for live in self.live.values()))

    @rule(window=windows, kind=st.sampled_from(["create", "ask", "steer", "stop"]), name=names, slow=st.booleans())
    def request(self, window, kind, name, slow):
        host, expected = self.windows[window], self.expect(window, kind, (name,))
        host.manual = {"mount"} if slow else set()
        fields = {"create": {"prompt": "p", "role": "lead"}, "stop": {}}.get(kind, {"prompt": "p"})
        number = host.post(kind, name=name, **fields)
        assert host.answered(number) == (None if slow and expected == "submitted" else expected)
        self.carry_out(window, (name,), expected, number, slow=slow)

    @precondition(lambda self: self.holder is not None)
    @rule(kind=st.sampled_from(["create", "ask", "steer", "stop"]), name=names)
    def request_in_the_holder(self, kind, name):
        self.request(self.holder, kind, name, slow=False)

    @rule(window=windows, name=names)
    def create(self, window, name):
        self.request(window if self.holder is None else self.holder, "create", name, slow=False)

    @any_in("talking")
    @rule(number=picks, kind=st.sampled_from([Create, Create, Ask, Steer, Stop]), name=names)
    def nested_request(self, number, kind, name):
        parent = self.pick(number, "talking")
        worker, expected = self.live[parent].worker, self.expect(self.holder, kind.__name__.lower(), (*parent, name))
        self.windows[self.holder].manual = set()
        call = worker.call(kind, name, **{Create: {"prompt": "p", "role": "lead"}, Stop: {}}.get(kind, {"prompt": "p"}))
        self.rig.settle()
        reply = worker.reply(call)
        assert getattr(reply, "code", type(reply).__name__.lower()) == expected
        self.carry_out(self.holder, (*parent, name), expected)

    @any_in("opening")
    @rule(number=picks, how=st.sampled_from(["submitted", "ABORTED", "MOUNT_FAILED"]))
    def end_an_opening(self, number, how):
        path, host = self.pick(number, "opening"), self.windows[self.holder]
        live = self.live[path]
        if how == "submitted":
            live.worker.mounted()
            live.phase, self.saved[path] = "talking", "running"
        else:
            host.post("cancel", request=live.request) if how == "ABORTED" else live.worker.die()
            self.end(path, None, None)
        assert host.answered(live.request) == how

    @any_in("talking")
    @rule(number=picks)
    def finish(self, number):
        path = self.pick(number, "talking")
        self.live[path].worker.finish()
        if any(other[:-1] == path for other in self.live):
            self.live[path].phase = "waiting"
        else:
            self.end(path, "completed", "idle")

    @any_in("talking", "waiting")
    @rule(number=picks, dies=st.booleans())
    def fail(self, number, dies):
        path = self.pick(number, "talking", "waiting")
        worker = self.live[path].worker
        worker.die() if dies else worker.say(RunEnded("failed", error=Error("MODEL_ERROR", "HTTP 400")))
        self.end(path, "failed", "interrupted" if dies else "idle")

    @rule(window=windows, crash=st.booleans())
    def replace_window(self, window, crash):
        self.crash(window) if crash else self.close(window)
        self.windows[window], self.reports[window] = self.rig.open(), []

    def close(self, window):
        host = self.windows[window]
        assert host.answered(host.post("close")) == "closed"
        assert not any(worker.alive for worker in host.workers) and host.reports() == self.reports[window]
        host.supervisor.stop()
        self.lose_work_of(window)

    def crash(self, window):
        """Its actors vanish without saving, and the kernel drops its lock."""
        host, others = self.windows[window], [each.supervisor for each in self.windows]
        self.rig.settle()
        if self.holder == window:
            for actor in pykka.ActorRegistry.get_all():
                if actor not in others:
                    actor.stop()
            host.cycle.release()
        host.supervisor.stop()
        self.lose_work_of(window)

    def lose_work_of(self, window):
        while self.holder == window:
            self.end(min(self.live, key=len), None, "interrupted", reported=False)

    @invariant()
    def reality_matches_the_model(self):
        assert self.rig.is_locked() == bool(self.live)
        expected = {"/".join(path): self.saved.get(path, "opening") for path in (*self.saved, *self.live)}
        for number, host in enumerate(self.windows):
            tree = host.status()
            assert tree["lock"] == ("free" if self.holder is None else "mine" if number == self.holder else "other")
            assert {"/".join(agent["path"]): agent["state"] for agent in tree["agents"]} == expected
            assert [(line["name"], line["outcome"]) for line in host.all("report")] == self.reports[number]
        running = [worker for host in self.windows for worker in host.workers if worker.alive]
        assert len(running) <= MAX_LIVE and set(running) == {live.worker for live in self.live.values()}
        for live in self.live.values():
            heard = [each.text.partition("\n")[0].partition("] ")[2] for each in live.worker.inputs("report")]
            assert heard == live.reports


TestWindows = Windows.TestCase
TestWindows.settings = settings(stateful_step_count=40, suppress_health_check=list(HealthCheck))

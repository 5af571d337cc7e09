"""Each way into Callboard, behind the same verbs. `report` returns the moment at which the parent had it."""

import os
import pty
import queue
import re
import subprocess
import threading
import time
from contextlib import suppress

from callboard.actors import Ask, Create, Diff, Steer, Stop
from harness.mcp_client import RawClient
from harness.model import PATIENCE_S, Use
from harness.pi import PiWindow, add_pi
from harness.site import CALLBOARD

from .measuring import open_in_python


class Python:
    name = "Python"

    def __init__(self, site):
        self._window = open_in_python(site)

    def create(self, name, prompt):
        self._window.ask(Create(name=name, prompt=prompt))

    def ask(self, name, prompt):
        self._window.ask(Ask(name=name, prompt=prompt))

    def steer(self, name, prompt):
        self._window.ask(Steer(name=name, prompt=prompt))

    def stop(self, name):
        self._window.ask(Stop(name=name))

    def diff(self, name):
        return self._window.ask(Diff(name=name)).text

    def report(self, name, outcome):
        report = next(self._window.reports())
        assert (report.name, report.outcome) == (name, outcome), report
        return time.monotonic()


class Serve:
    name = "`serve`"

    def __init__(self, site):
        self._window = site.open()

    def create(self, name, prompt):
        self._window.start(prompt, name)

    def ask(self, name, prompt):
        self._window.start(prompt, name, "ask")

    def steer(self, name, prompt):
        assert self._window.ask("steer", name=name, prompt=prompt)["type"] == "steered"

    def stop(self, name):
        assert self._window.ask("stop", name=name)["type"] == "stopping"

    def diff(self, name):
        return self._window.ask("diff", name=name)["text"]

    def report(self, name, outcome):
        assert self._window.report(name)["outcome"] == outcome
        return time.monotonic()


def _check_report(text, name, outcome):
    assert name in text and outcome in text, text


class _ByTools:
    def create(self, name, prompt):
        self.call("subagent", name=name, prompt=prompt)

    def ask(self, name, prompt):
        self.call("ask_subagent", name=name, prompt=prompt)

    def steer(self, name, prompt):
        self.call("ask_subagent", name=name, prompt=prompt, isSteer=True)

    def stop(self, name):
        self.call("stop_subagent", name=name)

    def diff(self, name):
        return self.call("subagent_result", name=name, diff=True)


class Mcp(_ByTools):
    name = "MCP"

    def __init__(self, site):
        self._client = RawClient(site)
        self._client.rpc("tools/list")

    def call(self, tool, **arguments):
        result = self._client.rpc("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return result["content"][0]["text"]

    def report(self, name, outcome):
        _check_report(self.call("wait_for_subagents"), name, outcome)
        return time.monotonic()


class _ByParentModel(_ByTools):
    """The parent's model waits at the server, until it is told what to say."""

    def __init__(self, site):
        self._requests, self._steps, self._reports = queue.SimpleQueue(), queue.SimpleQueue(), 0
        self.launch(site, site.script(self._wait_for_step))
        self._latest = self._requests.get(timeout=PATIENCE_S)

    def _wait_for_step(self, seen):
        self._requests.put(seen)
        return self._steps.get()

    def _say(self, step):
        self._steps.put(step)
        self._latest = self._requests.get(timeout=PATIENCE_S)

    def call(self, tool, **arguments):
        self._say(Use(tool, **arguments))
        assert not re.search("[A-Z]{5}: ", self._latest.results[-1]), self._latest.results[-1]  # a refusal's code
        return self._latest.results[-1]

    def report(self, name, outcome):
        self._reports += 1
        while len(heads := re.findall(r"\[subagent report\].*", self._latest.text("user"))) < self._reports:
            self._say("Waiting.")
        _check_report(heads[-1], name, outcome)
        return self._latest.at


class Run(_ByParentModel):
    name = "`run`"

    def launch(self, site, prompt):
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._process = subprocess.Popen([CALLBOARD, "run", prompt], cwd=site.project, env=site.env, **quiet)


class Terminal(_ByParentModel):
    name = "Terminal window"

    def launch(self, site, prompt):
        keyboard, screen = pty.openpty()
        environment = site.env | {"TERM": "xterm-256color", "COLUMNS": "120", "LINES": "40"}
        on_screen = dict.fromkeys(("stdin", "stdout", "stderr"), screen)
        self._process = subprocess.Popen([CALLBOARD], cwd=site.project, env=environment, **on_screen)
        os.close(screen)
        while b"free" not in os.read(keyboard, 2**20):
            pass

        def watch():
            with suppress(OSError), open(keyboard, "rb", buffering=0) as drawn:
                while drawn.read(2**20):
                    pass

        threading.Thread(target=watch, daemon=True).start()
        os.write(keyboard, f"\x1b[200~{prompt}\x1b[201~".encode())
        time.sleep(1)
        os.write(keyboard, b"\r")


class Pi(_ByParentModel):
    name = "Pi, with Pi subagents"

    def launch(self, site, prompt):
        add_pi(site)
        assert site.command("install", "pi").returncode == 0
        PiWindow(site, "--session", site.session).send("prompt", message=prompt)


ALL = (Python, Serve, Mcp, Run, Terminal, Pi)

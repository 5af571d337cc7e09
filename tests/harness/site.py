"""A private user, store, project and model, and real `callboard serve` processes on them."""

import contextlib
import itertools
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from .model import PATIENCE_S, Model

CALLBOARD = str(Path(sys.executable).with_name("callboard"))
MODEL = "openai-chat:scripted"
_names = itertools.count(1)


def eventually(condition, what="the condition"):
    """For states that announce nothing, such as another process's death. Everything else waits on a message."""
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.002)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextlib.contextmanager
def serving(command_for_port):
    """Run a server on a free loopback port, which this yields once it is listening."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert server.poll() is None, "the server ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([str(word) for word in command_for_port(port)]) as server:
        try:
            eventually(is_listening, "the server")
            yield port
        finally:
            server.kill()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content if isinstance(content, str | bytes) else json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def files_below(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def commit_all(site, *new_files):
    for name in new_files:
        site.file(name, "committed")
    identity = "-c user.name=x -c user.email=x@example.invalid"
    subprocess.run(f"git init -q && git add . && git {identity} commit -qm x", shell=True, check=True, cwd=site.project)


class Site:
    def __init__(self, folder):
        self.folder = folder = folder.resolve()
        self.user, self.home, self.project = folder / "user", folder / "home", folder / "project"
        self.session = folder / "session.jsonl"
        self.user.mkdir()
        self.project.mkdir()
        self.model, self.windows = Model(), []
        self.script = self.model.script
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.user),
            "CALLBOARD_HOME": str(self.home),
            "CALLBOARD_MODEL": MODEL,
            "OPENAI_BASE_URL": f"{self.model.url}/v1",
            "OPENAI_API_KEY": "key-for-openai",
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "key-for-anthropic",
        }

    def launch(self, *flags, session=None, cwd=None, through=(), **options):
        command = [*through, CALLBOARD, "serve", "--session", str(session or self.session), *map(str, flags)]
        self.windows.append(Served(command, cwd=cwd or self.project, env=self.env, **options))
        return self.windows[-1]

    def open(self, *flags, **options):
        window = self.launch(*flags, **options)
        window.ready = window.next("ready")
        return window

    def command(self, *arguments, input="", program=CALLBOARD, cwd=None):
        options = {"cwd": cwd or self.project, "env": self.env, "timeout": PATIENCE_S * 2, "text": True}
        return subprocess.run([program, *map(str, arguments)], input=input, capture_output=True, **options)

    def file(self, name, content):
        return write(self.project / name, content)

    def settings(self, **settings):
        return write(self.home / "settings.json", settings)

    def role(self, front_matter="", prompt="A role."):
        name = f"role-{next(_names)}"
        write(self.home / f"agents/{name}.md", f"---\n{front_matter}\n---\n{prompt}\n")
        return name

    def pids(self, count, name="pids"):
        """The ids that a scripted command has written to a file of the project."""
        path = self.project / name
        eventually(lambda: path.exists() and path.read_text().count("\n") >= count, f"{count} ids in {name}")
        return [int(pid) for pid in path.read_text().split()]

    @property
    def tree_folder(self):
        (folder,) = (self.home / "sessions").iterdir()
        return folder

    def close(self):
        for window in self.windows:
            window.kill()
        self.model.close()


class Conversation:
    """A host's side of the protocol. A subclass says how a request is sent, and passes what comes back to `hear`."""

    def __init__(self):
        self.heard, self._waiting = [], []
        self._arrival = threading.Condition()
        self._ids = itertools.count(1)
        self.ended = False

    def hear(self, line):
        with self._arrival:
            if line is None:
                self.ended = True
            else:
                self.heard.append(line)
                self._waiting += [line] * (line["type"] != "progress")
            self._arrival.notify_all()

    def forget(self):
        with self._arrival:
            self.heard, self._waiting = [], []

    def send(self, kind, **fields):
        number = next(self._ids)
        self.write(json.dumps({"type": kind, "id": number, **fields}).encode() + b"\n")
        return number

    def next(self, kind=None, /, **fields):
        """Take the first message with these fields."""
        wanted = (fields | ({"type": kind} if kind else {})).items()

        def find():
            return next((line for line in self._waiting if wanted <= line.items()), None)

        with self._arrival:
            self._arrival.wait_for(lambda: find() or self.ended, PATIENCE_S)
            line = find()
            assert line, f"no {dict(wanted)} among {str(self.heard[-8:])[:3000]}"
            self._waiting.remove(line)
            return line

    def reply(self, number):
        return self.next(id=number)

    def ask(self, kind, **fields):
        return self.reply(self.send(kind, **fields))

    def refusal(self, kind, **fields):
        reply = self.ask(kind, **fields)
        assert reply["type"] == "refused", reply
        return f"{reply['code']}: {reply['message']}"

    def code(self, kind, **fields):
        return self.refusal(kind, **fields).partition(":")[0]

    def all(self, kind):
        return [line for line in self.heard if line["type"] == kind]

    def notices(self):
        return "\n".join(notice["message"] for notice in self.all("notice"))

    def status(self):
        return self.ask("status")

    def agents(self):
        return {"/".join(agent["path"]): agent for agent in self.status()["agents"]}

    def states(self):
        return {path: agent["state"] for path, agent in self.agents().items()}

    def until_free(self):
        eventually(lambda: self.status()["lock"] == "free", "the lock to come free")


class Served(Conversation):
    engine = None
    """The engine that `start` asks for, if any."""

    def __init__(self, command, listening=True, **options):
        super().__init__()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
        self.pid = self.process.pid
        if listening:
            self.listen()

    def listen(self):
        def read():
            with self.process.stdout as lines:
                for line in lines:
                    if line.endswith(b"\n"):
                        self.hear(json.loads(line))
            self.hear(None)

        threading.Thread(target=read, daemon=True).start()

    def write(self, data):
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def start(self, prompt, name=None, kind="create", **fields):
        name = name or f"agent {next(_names)}"
        if self.engine and kind == "create":
            fields = {"engine": self.engine} | fields
        reply = self.ask(kind, name=name, prompt=prompt, **fields)
        assert reply["type"] == "submitted", reply
        return name

    def finish(self, prompt, name=None, **fields):
        return self.report(self.start(prompt, name, **fields))

    def again(self, name, prompt, **fields):
        return self.finish(prompt, name, kind="ask", **fields)

    def report(self, name):
        return self.next("report", name=name)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def fork_server(self, *, wait=True):
        def find():
            for child in psutil.Process(self.pid).children():
                with contextlib.suppress(psutil.Error):
                    if "forkserver" in " ".join(child.cmdline()) and os.getsid(child.pid) == os.getsid(self.pid):
                        return child
            return None

        return eventually(find, "the fork server") if wait else find()

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()


def ending(report):
    return report["outcome"], report["error"] and report["error"]["code"]

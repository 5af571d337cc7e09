"""One bubblewrap for an execution, around a runner that starts its commands."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ....actors.permissions import Permissions
from ...store.files import make_folder
from .. import unfinished
from ..checkpoints.scanning import State, changed_items
from ..directory import WorkspaceError
from ..permissions.judge import Judge
from ..permissions.places import is_within
from . import placeholders, view

_ISOLATION = (
    "--unshare-all",
    "--unshare-user",
    "--as-pid-1",
    "--die-with-parent",
    "--new-session",
    "--cap-drop",
    "ALL",
)
_RUNNER = Path(__file__).with_name("runner.py").read_text()
_START_PATIENCE_S = 30
INSTALL = "Install bubblewrap, as with `sudo apt install bubblewrap`"


def obstacle(directory: str, variables: Mapping[str, str]) -> str | None:
    """What rules a sandbox out before it is tried."""
    if sys.platform != "linux":
        return "The sandbox needs Linux"
    if is_within(os.path.realpath(Path.home()), directory):
        return "There is no sandbox in the home folder or above it. Work in a project's folder"
    return None if _bubblewrap(directory, variables) else INSTALL


def _bubblewrap(directory: str, variables: Mapping[str, str]) -> str | None:
    """Never one that an agent could have written."""
    folders = (each for each in variables.get("PATH", "").split(os.pathsep) if os.path.isabs(each))
    return shutil.which(
        "bwrap", path=os.pathsep.join(f for f in folders if not is_within(os.path.realpath(f), directory))
    )


def trial(directory: str) -> str | None:
    """For `doctor`: why no sandbox can start here, with the fix."""
    if problem := obstacle(directory, os.environ):
        return problem
    command = [str(_bubblewrap(directory, os.environ)), *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    return _why_not_started(done.stderr) if done.returncode else None


def _why_not_started(complaint: str) -> str:
    fix = "It needs user namespaces; on Ubuntu 24.04 and later, give bwrap an AppArmor profile that allows them"
    return f"bubblewrap did not start ({complaint.strip()[-300:]}). {fix}"


class Sandbox:
    def __init__(self, judge: Judge, permissions: Permissions, variables: Mapping[str, str]) -> None:
        self._judge, self._permissions, self._variables = judge, permissions, variables
        self._top, home = judge.places.top, Path(permissions.home)
        make_folder(home / "scratch")
        self._scratch = Path(tempfile.mkdtemp(dir=home / "scratch"))
        unfinished.leave_note(home, unfinished.SandboxRemains(self._top, str(self._scratch)))
        self._placeholders = placeholders.make(home, self._top)
        for folder in ("tmp", "home"):
            (self._scratch / folder).mkdir(0o700)
        (self._scratch / "empty").touch(0o400)
        self._process: subprocess.Popen[bytes] | None = None
        self._state: State = {}
        self._guarded: dict[str, view.Guarded] = {}
        self._is_out_of_date = False
        """The mounts no longer cover all that they should."""

    async def prepare(self, state: State) -> bool:
        """Start, or start again if there is something new to guard. True if that ended what was running."""
        self.take_in(state, is_own_work=False)
        if self._process and self._process.poll() is None and not self._is_out_of_date:
            return False
        was_running = self._process is not None
        await self.close(0.5)
        await self._start()
        self._is_out_of_date = False
        return was_running

    def take_in(self, state: State, *, is_own_work: bool) -> None:
        """What the sandbox's own commands have made stays writable, however large it is."""
        for name, _, item in changed_items(self._state, state):
            is_own = is_own_work and name not in self._guarded
            needed = view.guarded(self._judge, name, item, may_be_large=is_own) if item else None
            if needed is None:
                self._guarded.pop(name, None)
            elif needed != self._guarded.get(name):  # a file that is saved by renaming loses its mount
                self._guarded[name], self._is_out_of_date = needed, True
        self._state = state

    async def _start(self) -> None:
        mounts = view.View(self._judge, self._permissions, self._variables, self._scratch)
        mounts.pin_folders_above(list(self._guarded))
        mounts.guard(list(self._guarded.values()))
        self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._channel.setblocking(False)
        arguments = _in_memory(
            "\0".join([*_ISOLATION, *mounts.arguments, "--remount-ro", "/", "--chdir", self._top, ""])
        )
        runner = [os.path.realpath(sys.executable), "-I", "-S", "-c", _RUNNER, str(theirs.fileno()), self._top]
        with theirs, open(arguments), tempfile.TemporaryFile(dir=self._scratch) as complaints:
            self._process = subprocess.Popen(
                [str(_bubblewrap(self._top, self._variables)), "--args", str(arguments), *runner],
                env=view.environment(self._variables, self._permissions.sandbox.env),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=complaints,
                pass_fds=(theirs.fileno(), arguments),
            )
            theirs.close()
            with suppress(TimeoutError):
                if await asyncio.wait_for(self._receive(), _START_PATIENCE_S) == b"ready":
                    return
            await self.close(0)
            complaints.seek(0)
            raise WorkspaceError(_why_not_started(complaints.read().decode(errors="replace")))

    async def _receive(self) -> bytes:
        with suppress(ConnectionError):
            return await asyncio.get_running_loop().sock_recv(self._channel, 64)
        return b""

    async def run(self, command: str, output: int, errors: int) -> tuple[int, bool]:
        """Its exit status, and whether it has left anything running."""
        with open(_in_memory(command)) as text:
            socket.send_fds(self._channel, [b"run"], [text.fileno(), output, errors])
        status, others_run = (await self._receive()).split() or (b"-9", b"0")
        return int(status), others_run == b"1"

    def signal(self, number: int) -> None:
        with suppress(OSError):
            self._channel.send(b"%d" % number)

    async def close(self, grace_s: float) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        with suppress(OSError, TimeoutError):
            self._channel.send(b"all %d" % signal.SIGTERM)
            async with asyncio.timeout(grace_s):
                while await self._receive():
                    pass
        self._channel.close()
        process.kill()
        process.wait()


def _in_memory(text: str) -> int:
    descriptor = os.memfd_create("callboard")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(os.fsencode(text))
        file.seek(0)
    return descriptor

"""The system calls with which no process gets away. Outside Linux, those that are missing do nothing."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None, use_errno=True)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux" and _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl failed")


def adopt_orphans() -> None:
    """Descendants whose parents die become children of this process, wherever they tried to go."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def on_parent_death(send: signal.Signals) -> None:
    _prctl(_PR_SET_PDEATHSIG, send)


def children() -> "list[psutil.Process]":
    import psutil  # slow to import, and a window that meets no fault needs it only at the end

    return psutil.Process().children()


def kill_and_reap(own_children: "Iterable[psutil.Process]") -> bool:
    """Kill these children and their descendants. False if none could be: another user's process is out of reach."""
    import psutil

    killed = []
    for child in own_children:
        with suppress(psutil.Error):
            descendants = child.children(recursive=True)
            for process in (child, *descendants):
                with suppress(psutil.Error):
                    process.kill()
                    if process is child:
                        killed.append(child.pid)
    for pid in killed:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
    return bool(killed)


def has_children() -> bool:
    """Reaps those that are dead. Much quicker than listing them."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def sweep(grace_s: float = 0) -> None:
    """End every descendant of a process that adopts orphans. SIGTERM comes first, so they can remove lock files."""
    if grace_s and has_children():
        import psutil

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.terminate()
                process.resume()
        deadline = time.monotonic() + grace_s
        while has_children() and time.monotonic() < deadline:
            time.sleep(0.001)
    while has_children() and kill_and_reap(children()):
        pass


def end_marked(variable: str, marks: Collection[str]) -> None:
    """Kill every process whose environment has one of these marks, and wait until they are dead."""
    import psutil

    while True:
        found = False
        for process in psutil.process_iter():
            with suppress(psutil.Error):  # a dead process has no environment
                if process.pid != os.getpid() and process.environ().get(variable) in marks:
                    process.kill()
                    found = True
        if not found:
            return

"""The small process above each worker. When its lifeline closes or the worker ends, it ends all that is below it.

It keeps its share of the lock until then, so the lock outlives every process that could still write.
"""

import os
import selectors
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from ..exits import describe_exit
from ..workspace.tidying import tidy
from . import system
from .channel import Connection, receive_share

TIDYING = b"tidying"
"""Tells the supervisor that the processes are gone, and that the keeper is not stuck."""
_GRACE_S = 1.0
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGALRM)
"""The last is the end of a lease, on a node."""


def keep(lifeline: Connection, channel: Connection, environment: dict[str, str], rehearses: bool) -> NoReturn:
    shares: list[int] = []

    def work() -> None:
        from .worker import work

        work(channel, environment, rehearses)

    def take_share() -> bool:
        if (share := receive_share(lifeline)) is not None:
            shares.append(share)
        return share is not None

    def give_up_shares() -> None:
        for share in shares:  # an exit frees memory first, and the report would wait for that
            os.close(share)

    watch_over(work, lifeline, channel, Path(environment["CALLBOARD_HOME"]), take_share, give_up_shares)


def watch_over(
    work: Callable[[], None],
    lifeline: Connection,
    channel: Connection,
    home: Path,
    hear: Callable[[], bool],
    let_go: Callable[[], None],
) -> NoReturn:
    """`hear` takes what comes on the lifeline, and is false if it has closed. `let_go` follows when all has ended."""
    os.setsid()  # out of reach of signals to the window's process group
    system.adopt_orphans()
    system.on_parent_death(signal.SIGCONT)  # a suspended keeper must still clean up after a killed window
    keeper = os.getpid()
    worker = os.fork()
    if worker == 0:
        lifeline.close()
        _become_worker(keeper, work)
    try:
        channel.close()
        status = _watch(lifeline, worker, hear)
        if status is None:
            if sys.platform != "linux":  # orphans cannot be adopted, so catch them while they have a parent
                system.sweep()
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(worker, signal.SIGKILL)
                status = os.waitpid(worker, 0)[1]
        system.sweep(_GRACE_S)
        tidy(home, lambda: _say_tidying(lifeline))
        let_go()
        lifeline.send_bytes(describe_exit(signal.SIGKILL if status is None else status).encode())
        lifeline.close()
    except OSError:  # nobody is listening
        system.sweep()
    finally:
        os._exit(0)


def _say_tidying(lifeline: Connection) -> None:
    with suppress(OSError):
        lifeline.send_bytes(TIDYING)


def _watch(lifeline: Connection, worker: int, hear: Callable[[], bool]) -> int | None:
    """The worker's exit status, or `None` if it is time to end it."""
    signals, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up)
    for each in (signal.SIGCHLD, *_ENDING_SIGNALS):
        signal.signal(each, lambda *_: None)
    lifeline.send_bytes(str(worker).encode())
    selector = selectors.DefaultSelector()
    selector.register(lifeline, selectors.EVENT_READ)
    selector.register(signals, selectors.EVENT_READ)
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == worker:
                return ended[1]
        for key, _ in selector.select():
            if key.fileobj is lifeline:
                if not hear():
                    return None
            elif any(number in _ENDING_SIGNALS for number in os.read(signals, 512)):
                return None


def _become_worker(keeper: int, work: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        system.on_parent_death(signal.SIGKILL)
        if os.getppid() == keeper:
            for each in _ENDING_SIGNALS:  # tools would inherit what the fork server ignores
                signal.signal(each, signal.SIG_DFL)
            work()
            status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)

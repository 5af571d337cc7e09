"""The keeper and worker of a workspace on a node. The keeper ends everything when its lease is not renewed."""

import asyncio
import os
import signal
import socket
import sys
import time
from pathlib import Path

from ....actors.worker_messages import INSIDE_WORKER
from ...store.files import home
from ...workspace.removing import remove_tree
from ..channel import Connection
from ..keeper import watch_over
from .guest import Guest
from .wire import LEASE_S, Line, ToNode


def main(folder: Path, lifeline: Connection, channel: Connection) -> None:
    if os.fork():  # so that the keeper is no descendant of the actor
        os._exit(0)

    def take_renewal() -> bool:
        try:
            left_s = float(lifeline.recv_bytes()) - time.monotonic()
        except (OSError, EOFError):
            return False
        signal.setitimer(signal.ITIMER_REAL, max(left_s, 0.001))
        return True

    signal.setitimer(signal.ITIMER_REAL, LEASE_S)
    watch_over(
        lambda: asyncio.run(_work(folder, channel)),
        lifeline,
        channel,
        home(),
        take_renewal,
        lambda: remove_tree(folder),
    )


async def _work(folder: Path, channel: Connection) -> None:
    os.set_inheritable(channel.fileno(), False)
    os.environ[INSIDE_WORKER] = str(folder)
    line = Line(*await asyncio.open_unix_connection(sock=socket.socket(fileno=channel.fileno())))
    guest = Guest(folder)
    while True:
        try:
            request = await line.receive(ToNode)
        except (OSError, EOFError):
            os._exit(0)
        await line.send(await guest.answer(request))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Connection(int(sys.argv[2])), Connection(int(sys.argv[3])))

"""The Ray actor that holds a workspace's resources on a node, and starts its keeper and worker there."""

import asyncio
import os
import socket
import sys
import time
from contextlib import suppress

import ray

from ....actors.worker_messages import INSIDE_WORKER
from ...store.files import home, make_folder
from ...workspace.commands.variables import without_provider_keys
from .. import system
from ..channel import multiprocess
from ..keeper import TIDYING
from ..process import hang_up
from ..scratch import Scratch
from .wire import LEASE_S, SHORT_BYTES, Line


class Lodging:
    """Ray kills an actor without ending all that it started, so the lease is kept by a keeper out of Ray's reach."""

    async def address(self) -> str:
        """Nothing is started until the window has shown that it is still there."""
        self._unclaimed = asyncio.get_running_loop().call_later(LEASE_S, os._exit, 0)
        self._starting: asyncio.Task[float] | None = None
        return str(ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]

    async def start(self) -> float:
        """Returns the node's time."""
        self._unclaimed.cancel()
        self._starting = asyncio.create_task(self._start())
        return await self._starting

    async def _start(self) -> float:
        make_folder(folder := home() / "cluster/work")
        self._scratch = Scratch(folder)
        self._lifeline, their_lifeline = multiprocess.Pipe()
        channel, their_channel = socket.socketpair()
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        with their_lifeline, their_channel:
            ends = (their_lifeline.fileno(), their_channel.fileno())
            starter = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", f"{__package__}.node", str(self._scratch.path), *map(str, ends)),
                env=without_provider_keys(variables),
                cwd="/",
                stdin=asyncio.subprocess.DEVNULL,
                pass_fds=ends,
            )
        if status := await starter.wait():
            raise OSError(f"Callboard did not start on the node (exit status {status})")
        self._line = Line(*await asyncio.open_unix_connection(sock=channel))
        self._request, self._reply = bytearray(), b""
        self._ending = asyncio.create_task(self._see_it_end())
        self._until = (now := time.monotonic()) + LEASE_S
        return now

    async def renew(self, until: float) -> float | None:
        """Returns the node's time, or `None` if it is too late."""
        with suppress(OSError):
            if (now := time.monotonic()) < self._until:
                self._lifeline.send_bytes(repr(until).encode())
                self._until = until
                return now
        return None

    async def take(self, piece: bytes) -> None:
        """Of a long request, ahead of its `call`."""
        self._request += piece

    async def call(self, request: bytes) -> bytes | int | None:
        """Returns the reply, or the size of one that is to be fetched with `give`, or `None` if all has ended."""
        with suppress(OSError, EOFError):
            if time.monotonic() < self._until:
                await self._line.send(request or bytes(self._request))
                self._request.clear()
                self._reply = await self._line.frame()
                if time.monotonic() < self._until:
                    return self._reply if len(self._reply) <= SHORT_BYTES else len(self._reply)
        return None

    async def give(self, start: int, end: int) -> bytes:
        return self._reply[start:end]

    async def end(self) -> None:
        if self._starting:
            await self._starting
            hang_up(self._lifeline)
            await self._ending

    async def _see_it_end(self) -> None:
        await asyncio.to_thread(self._wait_for_keeper)
        asyncio.get_running_loop().call_later(LEASE_S, os._exit, 0)  # a window that is out of reach frees nothing

    def _wait_for_keeper(self) -> None:
        has_swept = False
        with suppress(OSError, EOFError):
            self._lifeline.recv_bytes()  # the worker's id
            while not has_swept:
                has_swept = self._lifeline.recv_bytes() != TIDYING
        if not has_swept:
            system.end_marked(INSIDE_WORKER, {str(self._scratch.path)})
            self._scratch.remove()

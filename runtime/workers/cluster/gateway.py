"""The one process of a window that is a Ray driver. It places its workers' workspaces and passes on their calls."""

import asyncio
import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from ....actors.errors import Error, RefusedError, describe, error_of
from ....actors.messages import Resources
from ....actors.worker_messages import Placement
from .wire import PATIENCE_S, Admit, Beat, End, Line, Over, Place, ToGateway

if TYPE_CHECKING:
    from .nodes import Nodes
    from .tenancy import Tenancy

_LINGER_S = 2.0
"""After a failure, requests that were made together get its cause. Later ones get a new gateway."""


def serve(address: str, path: str) -> None:
    """An errand that lasts as long as the window."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # under `uv run`, Ray would upload the current directory
    for stream in (1, 2):  # Ray writes to them from C++, and they may be the user's terminal
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    serving = threading.Thread(target=asyncio.run, args=(_Gateway(address).serve(path),))  # this one has a loop
    serving.start()
    serving.join()


class _Gateway:
    def __init__(self, address: str) -> None:
        self._address = address
        self._connecting: asyncio.Task[Nodes] | None = None
        self._tenancies: dict[str, Tenancy] = {}

    async def serve(self, path: str) -> None:
        server = await asyncio.start_unix_server(lambda *ends: self._attend(Line(*ends)), path, backlog=4096)
        await server.serve_forever()

    async def _attend(self, line: Line) -> None:
        with suppress(OSError, EOFError):
            error = None
            match await line.receive(ToGateway):
                case Admit(resources):
                    error = await self._refusal_of(resources)
                case Beat():
                    for each in self._tenancies.values():
                        each.beat.set()
                case End(key) if key in self._tenancies:
                    await self._tenancies[key].end()
                case Place(placement):
                    await self._host(placement, line)
            await line.send(Over(error))
        line.close()

    async def _refusal_of(self, resources: Resources) -> Error | None:
        try:
            async with asyncio.timeout(PATIENCE_S):
                self._connecting = self._connecting or asyncio.create_task(asyncio.to_thread(self._connect))
                await (await asyncio.shield(self._connecting)).refuse_unless_any_could_hold(resources)
        except RefusedError as refusal:
            if self._connecting and self._connecting.exception():
                self._leave_soon()
            return error_of(refusal)
        except Exception as failure:
            self._leave_soon()
            cause = f"no answer within {PATIENCE_S:g} s" if isinstance(failure, TimeoutError) else describe(failure)
            advice = "Check that this is a Ray head's address, and run ray status."
            return Error("CLUSTER_UNAVAILABLE", f"The cluster at {self._address} failed: {cause[:500]}. {advice}")
        return None

    def _connect(self) -> "Nodes":
        from .nodes import connect

        return connect(self._address)

    def _leave_soon(self) -> None:
        """A driver cannot connect a second time."""
        asyncio.get_running_loop().call_later(_LINGER_S, lambda: self._tenancies or os._exit(0))

    async def _host(self, placement: Placement, line: Line) -> None:
        from .tenancy import Tenancy

        assert self._connecting
        if earlier := self._tenancies.get(placement.key):
            await earlier.end()
        tenancy = self._tenancies[placement.key] = Tenancy(self._connecting.result(), placement.resources, line)
        try:
            await tenancy.run()
        finally:
            del self._tenancies[placement.key]

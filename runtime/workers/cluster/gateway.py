"""The one process of a window that is a Ray driver. It places its workers' workspaces and passes on their calls."""

import asyncio
import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from ....actors.errors import Error, RefusedError, describe, error_of
from ....actors.worker_messages import Placement
from .blocking import off_the_loop
from .wire import LEASE_S, Admit, Beat, End, Line, Over, Place, ToGateway

if TYPE_CHECKING:
    from .nodes import Nodes
    from .tenancy import Tenancy

_LINGER_S = 2.0
"""After a failure, requests that were made together get its cause. Later ones get a new gateway."""


def serve(address: str, path: str) -> None:
    """An errand that lasts as long as the window."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"  # under `uv run`, Ray would upload the current directory
    os.environ["RAY_CLIENT_RECONNECT_GRACE_PERIOD"] = str(int(LEASE_S))  # for which a killed window's queue lives on
    for stream in (1, 2):  # Ray writes to them from C++, and they may be the user's terminal
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    serving = threading.Thread(target=asyncio.run, args=(_Gateway(address).serve(path),))  # this one has a loop
    serving.start()
    serving.join()


class _Gateway:
    def __init__(self, address: str) -> None:
        self._address = address
        self._connecting: asyncio.Future[Nodes] | None = None
        self._tenancies: dict[str, Tenancy] = {}
        self._admitted: set[str] = set()
        self._is_spent = False

    async def serve(self, path: str) -> None:
        server = await asyncio.start_unix_server(lambda *ends: self._attend(Line(*ends)), path, backlog=4096)
        await server.serve_forever()

    async def _attend(self, line: Line) -> None:
        with suppress(OSError, EOFError):
            answer = Over()
            match request := await line.receive(ToGateway):
                case Admit():
                    answer = await self._admit(request)
                case Beat():
                    for each in self._tenancies.values():
                        each.beat.set()
                case End(key):
                    if key in self._tenancies:
                        await self._tenancies[key].end()
                    self._admitted.discard(key)
                    self._leave_soon_if_useless()
                case Place(placement):
                    await self._host(placement, line)
            await line.send(answer)
        line.close()

    async def _admit(self, request: Admit) -> Over:
        self._connecting = self._connecting or off_the_loop(self._connect)
        try:
            nodes = await asyncio.wait_for(asyncio.shield(self._connecting), request.connect_within_s)
            await nodes.refuse_unless_any_could_hold(request.resources)
        except RefusedError as refusal:
            self._leave_soon_if_useless()
            return Over(error_of(refusal))
        except Exception as failure:
            self._is_spent = True
            self._leave_soon_if_useless()
            cause = "it does not answer" if isinstance(failure, TimeoutError) else describe(failure)[:500]
            message = f"The cluster at {self._address} failed: {cause}. Check it with ray status, and try again."
            return Over(Error("CLUSTER_UNAVAILABLE", message), is_spent=True)
        self._admitted.add(request.key)
        return Over()

    def _connect(self) -> "Nodes":
        from .nodes import connect

        return connect(self._address)

    def _leave_soon_if_useless(self) -> None:
        """A driver cannot connect a second time. A spent one stays for the executions that it has admitted."""

        def leave() -> None:
            is_connected = self._connecting and self._connecting.done() and not self._connecting.exception()
            if not is_connected or (self._is_spent and not self._admitted):
                os._exit(0)

        asyncio.get_running_loop().call_later(_LINGER_S, leave)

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

"""A workspace whose operations are done on a node. Each change is at home before the model hears of it."""

import asyncio
import os
import socket
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace as evolve
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import msgspec
from msgspec.structs import replace

from ....actors.briefing import Situation
from ....actors.errors import Error, RefusedError
from ....actors.messages import WAITING_FOR_A_NODE, Notice
from ....actors.worker_messages import Failed, Mount, Placement, Saving
from ...engines import duties
from ...engines.engine import Link
from ...store.files import short_digest
from ...workspace import operations, shipping
from ...workspace.commands.shell import Ran
from ...workspace.directory import WorkspaceError
from ...workspace.files import Done
from ...workspace.mirror import Mirror
from ...workspace.permissions.path_patterns import for_another_machine
from ...workspace.permissions.places import is_within
from ...workspace.workspace import Workspace
from ..errands import errand_for, result_of
from .build import build
from .wire import (
    PIECE_BYTES,
    Begin,
    Calls,
    CheckOut,
    FromGateway,
    FromNode,
    Line,
    Outcome,
    Over,
    PieceOfPack,
    Place,
    Placed,
    Reply,
    Step,
    ToNode,
    exactly,
    from_exactly,
)

P = ParamSpec("P")
T = TypeVar("T")

_MOST_NOTES = 10
_LAST_CHANGES_PATIENCE_S = 60.0
"""For which an execution that is ending waits while none of its changes arrive."""
_PATH_AT: dict[object, int] = {operations.judge_file_call: 1} | dict.fromkeys(
    (operations.read, operations.ls, operations.find, operations.grep), 0
)


class RemoteWorkspace(Workspace):
    """If the node is lost, the execution is ended. The call under way gets no result, so no model repeats it."""

    _line: Line
    _mirror: Mirror

    def __init__(self, mount: Mount, variables: Mapping[str, str], link: Link) -> None:
        super().__init__(
            mount.directory, mount.permissions, mount.journal, variables, lambda text: link.send(Notice(text))
        )
        self._mount, self._link = mount, link
        self._has_tools_at_home = bool(mount.services.mcp_servers or mount.services.extensions or mount.functions)
        """Nothing records what those change."""
        self._heard: asyncio.Queue[Placed | FromNode] = asyncio.Queue()
        self._lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._one_at_a_time = asyncio.Lock()
        self._notes: Calls = []
        self._noted: Calls = []
        """What this node knows, and the next must be told."""
        self._unsent: list[str] = []
        self._is_set_up = self._is_unpacking = False
        self._unpacked_at = 0.0
        self._can_confine: bool | None = None
        self._is_open = False

    def situation(self) -> Situation:
        directory = "one on a node of a cluster, and perhaps another for each task, so use relative paths"
        return replace(super().situation(), system="that node's", directory=directory)

    async def until_ready(self, show: Callable[[str], None]) -> None:
        if self._is_open:
            return
        assert self._mount.placement
        show(WAITING_FOR_A_NODE)
        try:
            self._line = Line(*await asyncio.open_unix_connection(self._mount.placement.gateway))
            await self._line.send(Place(self._mount.placement))
        except OSError:
            await self._fail(_NO_GATEWAY)
        self._listening = asyncio.create_task(self._listen())
        placed = await self._heard.get()
        assert isinstance(placed, Placed)
        show(f"sending its files to {placed.node}")
        self.place = f"{placed.node}:{await self._send_files(self._mount.placement)}"
        self._is_open, self._is_set_up, self._can_confine = True, False, None
        await duties.set_up_worktree(self._mount, self, self._link, show)
        self._is_set_up = True
        show("thinking")

    async def make_room(self) -> None:
        """Or parents could hold all the processors that their children are queued for."""
        if self._is_open:
            await self.do(operations.close)
            self._listening.cancel()
            self._line.close()
            self._is_open, self._notes, self._noted = False, self._noted + self._notes, []

    async def _send_files(self, placement: Placement) -> str:
        mount, permissions = self._mount, self.permissions
        assert permissions.worktree
        scans = self._has_tools_at_home or bool(mount.check)
        mirror = self._mirror = await asyncio.to_thread(
            Mirror, self.directory.top, permissions, mount.journal, is_home=True, scans=scans
        )
        shipment, self._unsent = await asyncio.to_thread(shipping.shipment_of, mirror, placement.base)
        repository = short_digest(exactly([socket.gethostname(), os.getuid(), permissions.worktree.repository]))
        they_have = await self._result_of(Begin(build(), repository, shipment))
        if shipment.commit not in they_have:
            with tempfile.TemporaryFile(dir=permissions.home) as pack:
                await asyncio.to_thread(shipping.write_pack, mirror.top, shipment.commit, they_have, pack)
                pack.seek(0)
                while piece := pack.read(PIECE_BYTES):
                    await self._request(PieceOfPack(piece))
        rules = tuple(each for rule in permissions.rules for each in for_another_machine(rule))
        inside = os.path.relpath(self.directory.top, mirror.top)
        return str(
            await self._result_of(CheckOut(inside, replace(permissions, rules=rules), placement.resources.gpus > 0))
        )

    # Operations

    async def can_confine(self) -> bool:
        if self._can_confine is None:
            self._can_confine = await self.do(operations.can_confine)
        return self._can_confine

    def note(
        self, operation: Callable[Concatenate[Workspace, P], None], *arguments: P.args, **options: P.kwargs
    ) -> None:
        super().note(operation, *arguments, **options)
        self._notes.append(errand_for(operation, arguments))

    async def do(
        self, operation: Callable[Concatenate[Workspace, P], Awaitable[T]], *arguments: P.args, **options: P.kwargs
    ) -> T:
        sent, interrupt = list(arguments), asyncio.Event()
        if (at := _PATH_AT.get(operation)) is not None and isinstance(path := sent[at], str) and os.path.isabs(path):
            if is_within(path, self.directory.top):  # as its tools at home name a file
                sent[at] = os.path.relpath(path, self.directory.top)
            elif self.judge.places.is_lent(os.path.realpath(path)):  # its subagents' worktrees, which it may read
                return await super().do(operation, *arguments, **options)
        exchange = asyncio.create_task(self._exchange(operation, tuple(sent), interrupt))
        try:
            outcome, notes = await asyncio.shield(exchange)
        except asyncio.CancelledError:  # what it has changed so far must still come home
            interrupt.set()
            await self._give_time_to(exchange)
            raise
        if outcome.problem is not None:
            raise WorkspaceError(outcome.problem)
        result: T = result_of(operation, outcome.result)
        if isinstance(result, Done) and result.sight:
            self._noted.append(errand_for(operations.saw, ([result.sight],)))
        told = "".join(f"\n[{note}]" for note in notes)
        if isinstance(result, Ran):
            return evolve(result, text=result.text + told)
        return replace(result, text=result.text + told) if isinstance(result, Done) else result

    async def _exchange(
        self, operation: Callable[..., object], arguments: tuple[object, ...], interrupt: asyncio.Event
    ) -> tuple[Outcome, list[str]]:
        async with self._one_at_a_time:
            if interrupt.is_set():
                return Outcome(), []
            try:
                reply, notes = await self._begin(operation, arguments, interrupt), []
                while True:
                    if reply.output:
                        self.shell.on_output(reply.output)
                    if reply.parcel:
                        self._is_unpacking = True
                        notes += await asyncio.to_thread(self._mirror.unpack, reply.parcel)
                        self._is_unpacking = False
                        self._unpacked_at = time.monotonic()
                    if reply.outcome:
                        break
                    reply = await self._request(Step(interrupt=interrupt.is_set()))
            except (WorkspaceError, RefusedError, OSError) as error:
                await self._fail(Error("STORE_ERROR", f"Its worktree at home could not be kept in step. {error}"))
        outcome = from_exactly(reply.outcome, Outcome)
        self.shell.on_output(None)
        self.shell.interrupted = outcome.interrupted_output
        notes[_MOST_NOTES:] = [f"There are {len(notes) - _MOST_NOTES:,} more such files."] * (len(notes) > _MOST_NOTES)
        for text in (*outcome.notices, *notes):
            self._link.send(Notice(text))
        return outcome, notes

    async def _begin(
        self, operation: Callable[..., object], arguments: tuple[object, ...], interrupt: asyncio.Event
    ) -> Reply:
        """What others have changed at home, such as its own subagents, goes first."""
        self._noted += self._notes
        calls, self._notes = exactly([*self._notes, errand_for(operation, arguments)]), []
        news: list[str] = []
        if self._is_set_up:  # the set-up is trusted only on the files that the worktree began with
            with_scan = self._has_tools_at_home or operation is operations.run  # a check must see what would be merged
            news, self._unsent = self._unsent + self._mirror.news(with_scan=with_scan), []
        for parcel in self._mirror.pack(news):
            if parcel.changes is None:
                await self._request(Step(parcel))
        return await self._request(Step(parcel if parcel.changes else None, calls, interrupt.is_set()))

    async def close(self) -> None:
        if self._is_open and not self._lost.done():
            await self._give_time_to(asyncio.create_task(self._exchange(operations.close, (), asyncio.Event())))

    async def _give_time_to(self, exchange: "asyncio.Task[Any]") -> None:
        began = time.monotonic()
        while not (await asyncio.wait([exchange, self._lost], timeout=1, return_when=asyncio.FIRST_COMPLETED))[0]:
            if not self._is_unpacking and time.monotonic() > max(began, self._unpacked_at) + _LAST_CHANGES_PATIENCE_S:
                self._lost.set_result(None)
            self._link.send(Saving())
        if not exchange.done():
            self._link.send(Notice("What it changed after its last finished call did not come back from its node."))

    # The line to the gateway

    async def _result_of(self, request: ToNode) -> Any:
        outcome = (await self._request(request)).outcome
        assert outcome
        return from_exactly(outcome, Outcome).result

    async def _request(self, request: ToNode) -> Reply:
        with suppress(OSError):  # for the listener to report
            await self._line.send(request)
        answer = await self._heard.get()
        assert isinstance(answer, FromNode)
        if (reply := msgspec.msgpack.decode(answer.reply, type=Reply)).failure:
            await self._fail(Error("NODE_LOST", f"Its workspace on the node failed. {reply.failure}"))
        return reply

    async def _listen(self) -> None:
        error = None
        with suppress(OSError, EOFError):
            while not isinstance(message := await self._line.receive(FromGateway), Over):
                self._heard.put_nowait(message)
            error = message.error
        await self._fail(error or _NO_GATEWAY)

    async def _fail(self, error: Error) -> NoReturn:
        """Waits to be cancelled."""
        if not self._lost.done():
            self._lost.set_result(None)
            self._link.send(Failed(error))
        while True:
            await asyncio.Event().wait()


_NO_GATEWAY = Error(
    "NODE_LOST",
    "The connection to the cluster was lost. Its changes up to its last finished call are kept, so ask it to go on.",
)

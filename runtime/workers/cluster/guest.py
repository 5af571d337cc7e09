"""A workspace on a node: it is checked out, does the operations that it is sent, and returns what they change."""

import asyncio
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ....actors.errors import RefusedError, describe
from ....actors.permissions import Checkout, Permissions
from ....actors.worker_messages import Errand, Journal
from ...engines import output_tail
from ...store.files import home
from ...workspace import operations
from ...workspace.directory import WorkspaceError
from ...workspace.mirror import Mirror, Parcel
from ...workspace.shipping import Depot
from ...workspace.workspace import Workspace
from ..errands import arguments_for
from .build import SAME_EVERYWHERE, build
from .wire import Begin, Calls, CheckOut, Outcome, PieceOfPack, Reply, Step, ToNode, exactly, from_exactly

_ANSWER_WITHIN_S = 0.5
"""So that a long command can be watched and interrupted."""
_ONLY_JUDGE = (operations.judge_file_call, operations.judge_unconfined)
_GPU_DEVICES = ("/dev/nvidia*", "/dev/kfd", "/dev/dri")
_SET_BY_RAY = ("OMP_NUM_THREADS", "*_VISIBLE_DEVICES")


class Guest:
    _depot: Depot
    _workspace: Workspace
    _mirror: Mirror
    _operation: "asyncio.Task[object]"
    _finishing: "asyncio.Task[None]"

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._notices: list[str] = []
        self._output = b""
        self._parcels: Iterator[Parcel] | None = None
        self._is_setting_up = False

    async def answer(self, request: ToNode) -> Reply:
        try:
            match request:
                case Begin(their_build, repository, shipment):
                    if their_build != build():
                        raise WorkspaceError(f"It has Callboard {build()}, not {their_build}. {SAME_EVERYWHERE}")
                    self._depot = Depot(home(), repository, shipment)
                    return Reply(exactly(Outcome(self._depot.commits)))
                case PieceOfPack(data):
                    self._depot.receive(data)
                    return Reply()
                case CheckOut():
                    return Reply(exactly(Outcome(self._check_out(request))))
                case Step():
                    return await self._step(request)
        except Exception as failure:
            return Reply(failure=_in_words(failure).encode(errors="replace").decode())

    def _check_out(self, request: CheckOut) -> str:
        self._depot.check_out(top := self._folder / "files")
        os.makedirs(directory := os.path.normpath(top / request.inside), exist_ok=True)
        permissions = self._here(request.permissions, str(top), has_gpus=request.has_gpus)
        journal = Journal(str(self._folder / "journal"), "node")
        self._workspace = Workspace(directory, permissions, journal, os.environ, self._notices.append)
        self._workspace.shell.on_output = self._keep_output
        # A command outside the sandbox may write above its directory, where no checkpoint looks.
        self._mirror = Mirror(directory, permissions, journal, is_home=False, scans=directory != str(top))
        return directory

    def _here(self, given: Permissions, top: str, *, has_gpus: bool) -> Permissions:
        assert given.worktree
        devices = [device for pattern in _GPU_DEVICES if has_gpus for device in glob.glob(pattern)]
        extras = given.sandbox
        return replace(
            given,
            home=str(home()),
            worktree=Checkout(top, given.worktree.repository),
            readable=(str(self._folder / "output"),),
            sandbox=replace(extras, writable=(*extras.writable, *devices), env=(*extras.env, *_SET_BY_RAY)),
        )

    def _keep_output(self, data: bytes | None) -> None:
        self._output = output_tail.extended(self._output, data)

    async def _step(self, step: Step) -> Reply:
        if step.parcel:
            self._notices += self._mirror.unpack(step.parcel)
            if step.parcel.changes is None:
                return Reply()
        if step.calls:
            *notes, call = from_exactly(step.calls, Calls)
            for note in notes:
                self._call(note)
            operation = getattr(operations, call.function)
            self._operation, self._is_setting_up = asyncio.create_task(self._call(call)), operation is operations.set_up
            self._finishing = asyncio.create_task(self._finish(changes_nothing=operation in _ONLY_JUDGE))
        if step.interrupt and not self._operation.cancelling():
            self._operation.cancel()
        if not (await asyncio.wait([self._finishing], timeout=_ANSWER_WITHIN_S))[0]:
            output, self._output = self._output, b""
            return Reply(output=output)
        if self._parcels is None:
            news = self._mirror.news()
            self._parcels = self._mirror.pack(() if self._is_setting_up else news)
        if (parcel := next(self._parcels)).changes is None:
            return Reply(parcel=parcel)
        self._parcels = None
        return Reply(exactly(self._outcome()), parcel if parcel.changes else None)

    def _call(self, call: Errand) -> Any:
        function = getattr(operations, call.function)
        return function(self._workspace, *arguments_for(function, call.arguments, after=1))

    async def _finish(self, *, changes_nothing: bool) -> None:
        await asyncio.wait([self._operation])
        if not changes_nothing:
            await self._workspace.shell.catch_up(after_an_interruption=self._operation.cancelled())

    def _outcome(self) -> Outcome:
        outcome = Outcome(notices=self._notices.copy(), interrupted_output=self._workspace.shell.interrupted)
        self._notices.clear()
        if self._operation.cancelled():
            outcome.problem = "It was interrupted."
        elif failure := self._operation.exception():
            outcome.problem = _in_words(failure)
        else:
            outcome.result = self._operation.result()
        return outcome


def _in_words(failure: BaseException) -> str:
    if isinstance(failure, RefusedError):
        return failure.message
    return str(failure) if isinstance(failure, WorkspaceError) else describe(failure)

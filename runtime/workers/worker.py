"""The process that runs one execution's engine."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

from ...actors.codec import encode
from ...actors.errors import error_of
from ...actors.lifecycle import GRACE_S, PULSES_PER_STALL
from ...actors.messages import Notice, Outcome, Usage
from ...actors.worker_messages import (
    INSIDE_WORKER,
    Activity,
    Dispose,
    Errand,
    FromWorker,
    Input,
    Mount,
    Mounted,
    Pulse,
    RunCheck,
    RunEnded,
    ToWorker,
    Watched,
)
from ..engines import duties
from ..engines.engine import Link
from ..engines.kinds import kind_of
from ..engines.output_tail import OutputTail
from ..workspace.workspace import Workspace
from . import tracing
from .channel import Connection, receive_share, to_worker
from .cluster.remote import RemoteWorkspace
from .errands import perform


def work(channel: Connection, environment: dict[str, str], rehearses: bool) -> None:
    for name in ("PYTHONSAFEPATH", "CALLBOARD_PRELOAD"):  # set for the fork server alone
        os.environ.pop(name, None)
    os.environ.update(environment)
    asyncio.run(_serve(channel, environment, rehearses))


async def _serve(channel: Connection, environment: dict[str, str], rehearses: bool) -> None:
    if rehearses:
        from ..engines.native.rehearsal import rehearse

        await rehearse()
    if (lock := receive_share(channel)) is None:
        return
    _keep_descriptors_from_tools()

    def send(message: FromWorker) -> None:
        try:
            channel.send_bytes(encode(message))
        except OSError:
            _leave()

    def receive() -> ToWorker:
        try:
            return to_worker.decode(channel.recv_bytes())
        except (EOFError, OSError):
            _leave()

    link = Link(send)
    mount = receive()
    if isinstance(mount, Errand):
        send(perform(mount))
        _leave()
    assert isinstance(mount, Mount)
    os.environ[INSIDE_WORKER] = environment[INSIDE_WORKER] = mount.history
    inputs: asyncio.Queue[Input | RunCheck] = asyncio.Queue()
    disposing: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    def dispatch() -> None:
        match message := receive():
            case Input() | RunCheck():
                inputs.put_nowait(message)
            case Watched(is_watched):
                was_watched, link.is_watched = link.is_watched, is_watched
                for catch_up in link.on_watched if is_watched and not was_watched else ():
                    catch_up()
            case Dispose(outcome):
                disposing.set_result(outcome)
            case Mount() | Errand():
                raise AssertionError("a worker mounts once")
            case _:
                link.answer(message)

    asyncio.get_running_loop().add_reader(channel.fileno(), dispatch)
    try:
        os.chdir(mount.directory)
        if trace := tracing.Trace(mount) if tracing.is_on() else None:
            link.traceparent = trace.traceparent
        workspace = await _workspace(mount, environment, link)
        engine = kind_of(mount.engine).make(mount, link, workspace, environment, lock)
        send(Mounted(await engine.mount()))
    except Exception as failure:
        send(RunEnded("failed", error=error_of(failure, "MOUNT_FAILED")))
        await disposing
        return

    async def take(given: Input | RunCheck) -> None:
        if isinstance(given, Input):
            await engine.take(given)
        else:
            send(await duties.run_check(mount, workspace, link))

    tasks = [asyncio.create_task(each) for each in (_feed(take, inputs, link), _pulse(link, mount.stall_timeout_s))]
    outcome = await disposing
    for task in tasks:
        task.cancel()
    await engine.dispose(outcome)
    await asyncio.wait(tasks, timeout=GRACE_S / 2)  # a check may be ending its command
    await workspace.close()
    if trace:
        trace.end(outcome)
    _leave()  # without waiting for threads that a tool may have left


async def _workspace(mount: Mount, environment: dict[str, str], link: Link) -> Workspace:
    if mount.placement:
        workspace: Workspace = RemoteWorkspace(mount, environment, link)  # which is set up once it has its node
    else:
        workspace = Workspace(
            mount.directory, mount.permissions, mount.journal, environment, lambda text: link.send(Notice(text))
        )
    workspace.shell.on_output = OutputTail(link)
    if not mount.placement:
        await duties.set_up_worktree(mount, workspace, link, lambda doing: link.send(Activity(0, doing, Usage())))
    return workspace


async def _feed(
    take: Callable[[Input | RunCheck], Awaitable[None]], inputs: asyncio.Queue[Input | RunCheck], link: Link
) -> None:
    """One at a time, so that a slow input hook cannot reorder them."""
    try:
        while True:
            await take(await inputs.get())
    except Exception as failure:
        link.send(RunEnded("failed", error=error_of(failure)))


async def _pulse(link: Link, stall_timeout_s: float) -> None:
    while True:
        await asyncio.sleep(stall_timeout_s / PULSES_PER_STALL)
        link.send(Pulse())


def _keep_descriptors_from_tools() -> None:
    """Descriptors that were passed to this process arrive inheritable."""
    for name in os.listdir("/dev/fd"):
        if int(name) > 2:
            with suppress(OSError):  # the listing's own descriptor is closed by now
                os.set_inheritable(int(name), False)


def _leave() -> NoReturn:
    os._exit(0)

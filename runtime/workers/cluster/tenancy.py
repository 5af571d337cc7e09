"""In the gateway: one workspace's time on a node, from Ray's queue until nothing of it can be running."""

import asyncio
import time
from contextlib import suppress
from typing import Any

import ray

from ....actors.errors import Error, RefusedError, describe, error_of
from ....actors.messages import Resources
from .lodging import Lodging
from .nodes import Nodes
from .wire import LEASE_S, SWEEP_S, FromNode, Line, Over, Placed

_LOOK_EVERY_S = 5.0
_Actor: Any = ray.remote(max_restarts=0, max_task_retries=0)(Lodging)
"""Ray repeats nothing, or a command could run twice."""


class Tenancy:
    """A renewal lasts from the node's own clock in its last answer, so one that is delayed gains no time.

    The node's lease therefore never outlasts `LEASE_S` from when that answer was heard here.
    """

    def __init__(self, nodes: Nodes, resources: Resources, worker: Line) -> None:
        self._nodes, self._resources, self._worker = nodes, resources, worker
        self.beat = asyncio.Event()
        self._unwanted, self._over = asyncio.Event(), asyncio.Event()
        self._node: str | None = None
        self._heard_at = 0.0

    async def end(self) -> None:
        self._unwanted.set()
        await self._over.wait()

    async def run(self) -> None:
        actor, tasks = None, []
        try:
            actor = await asyncio.to_thread(_Actor.options(**self._nodes.options(self._resources)).remote)
            tasks = [
                asyncio.create_task(each) for each in (self._hold(actor), self._relay(actor), self._until_unwanted())
            ]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except Exception as failure:
            with suppress(OSError):
                await self._worker.send(Over(self._error_of(failure)))
        finally:
            for task in tasks:
                task.cancel()
            if actor is not None:
                await self._vacate(actor)
            self._over.set()

    async def _until_unwanted(self) -> None:
        await self._unwanted.wait()

    async def _hold(self, actor: Any) -> None:
        starting = asyncio.ensure_future(actor.start.remote().as_future())
        while not (await asyncio.wait([starting], timeout=_LOOK_EVERY_S))[0]:
            await self._nodes.refuse_unless_any_could_hold(self._resources)  # or it would wait for ever
        self._node, node_time = starting.result()
        self._heard_at = time.monotonic()
        await self._worker.send(Placed(str(self._node)))
        while True:
            try:
                async with asyncio.timeout(self._heard_at + LEASE_S - time.monotonic()):
                    why = "this window was suspended"
                    await self.beat.wait()
                    self.beat.clear()
                    why = "the node did not answer"
                    node_time = await actor.renew.remote(node_time + LEASE_S)
            except TimeoutError:
                raise _ExpiredError(why) from None
            if node_time is None:
                raise _ExpiredError("it was not renewed in time")
            self._heard_at = time.monotonic()

    async def _relay(self, actor: Any) -> None:
        """Until the worker hangs up."""
        while True:
            try:
                request = await self._worker.frame()
            except (OSError, EOFError):
                return
            reply = await actor.call.remote(request)
            if reply is None:
                await asyncio.sleep(0.1)  # for a renewal that knows better why
                raise _ExpiredError("its process there has ended")
            if time.monotonic() > self._heard_at + LEASE_S:
                raise _ExpiredError("it was not renewed in time")
            await self._worker.send(FromNode(reply))

    async def _vacate(self, actor: Any) -> None:
        if self._node:
            surely_over = self._heard_at + LEASE_S + SWEEP_S
            try:
                async with asyncio.timeout(surely_over - time.monotonic()):
                    await actor.end.remote()
            except Exception:
                await asyncio.sleep(surely_over - time.monotonic())
        asyncio.get_running_loop().run_in_executor(None, _release, actor)  # which waits for the cluster's head

    def _error_of(self, failure: Exception) -> Error:
        if isinstance(failure, RefusedError):
            return error_of(failure)
        cause = " ".join(describe(failure).split())[:600]
        if self._node is None:
            return Error("CLUSTER_UNAVAILABLE", f"Ray could not place it: {cause}")
        cause = f"Its lease ended, because {failure}." if isinstance(failure, _ExpiredError) else f"Ray says: {cause}"
        advice = "Its changes up to its last finished call are kept, so ask it to go on."
        return Error("NODE_LOST", f"Its workspace on the node {self._node} was lost. {advice} {cause}")


class _ExpiredError(Exception):
    pass


def _release(actor: Any) -> None:
    with suppress(Exception):  # then the cluster has gone, and the actor with it
        ray.kill(actor)

"""In the gateway: one workspace's time on a node, from Ray's queue until nothing of it can be running."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayActorError

from ....actors.errors import Error, RefusedError, describe, error_of
from ....actors.messages import Resources
from .blocking import off_the_loop, remote_result
from .lodging import Lodging
from .nodes import Nodes
from .wire import LEASE_S, PIECE_BYTES, SHORT_BYTES, SWEEP_S, FromNode, Line, Over, Placed

_LOOK_EVERY_S = 5.0
_ATTEMPTS = 3
_START_PATIENCE_S = 30.0
_pieces_under_way = asyncio.Semaphore(2)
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
        self._actor: Any = None
        self._node: str | None = None
        self._heard_at = 0.0

    async def end(self) -> None:
        self._unwanted.set()
        await self._over.wait()

    async def run(self) -> None:
        tasks = [asyncio.create_task(each) for each in (self._hold(), self._relay(), self._unwanted.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except Exception as failure:
            with suppress(OSError):
                await self._worker.send(Over(self._error_of(failure)))
        finally:
            for task in tasks:
                task.cancel()
            await self._vacate()
            self._over.set()

    def _ask(self, method: str, *arguments: object) -> "asyncio.Future[Any]":
        actor = self._actor
        return remote_result(lambda: getattr(actor, method).remote(*arguments))

    async def _queue(self) -> str | None:
        """Until Ray has room. Returns the node, or `None` if others may be used by now."""
        self._release()
        options = self._nodes.options(self._resources)
        self._actor = await off_the_loop(lambda: _Actor.options(**options).remote())
        arriving = self._ask("address")
        while not (await asyncio.wait([arriving], timeout=_LOOK_EVERY_S))[0]:
            await self._nodes.refuse_unless_any_could_hold(self._resources)  # or it would wait for ever
            if self._nodes.options(self._resources) != options and not arriving.done():
                return None
        return str(arriving.result())

    async def _hold(self) -> None:
        node, attempts_left = None, _ATTEMPTS
        while node is None:
            try:
                node = await self._queue()
            except RayActorError:  # Ray chose a node that it did not yet know to be dead, and nothing has run
                if not (attempts_left := attempts_left - 1):
                    raise
        self._node, self._heard_at = node, time.monotonic()
        node_time = await asyncio.wait_for(self._ask("start"), _START_PATIENCE_S)
        self._heard_at = time.monotonic()
        await self._worker.send(Placed(node))
        while True:
            try:
                async with asyncio.timeout(self._heard_at + LEASE_S - time.monotonic()):
                    why = "this window was suspended"
                    await self.beat.wait()
                    self.beat.clear()
                    why = "the node did not answer"
                    node_time = await self._ask("renew", node_time + LEASE_S)
            except TimeoutError:
                raise _ExpiredError(why) from None
            if node_time is None:
                raise _ExpiredError("it was not renewed in time")
            self._heard_at = time.monotonic()

    async def _relay(self) -> None:
        """Until the worker hangs up."""
        while True:
            try:
                request = await self._worker.frame()
            except (OSError, EOFError):
                return
            reply = await self._call(request)
            if reply is None:
                await asyncio.sleep(0.1)  # for a renewal that knows better why
                raise _ExpiredError("its process there has ended")
            if time.monotonic() > self._heard_at + LEASE_S:
                raise _ExpiredError("it was not renewed in time")
            await self._worker.send(FromNode(reply))

    async def _call(self, request: bytes) -> bytes | None:
        is_long = len(request) > SHORT_BYTES
        for start in range(0, len(request) * is_long, PIECE_BYTES):
            async with _pieces_under_way:
                await self._ask("take", request[start : start + PIECE_BYTES])
        reply: bytes | int | None = await self._ask("call", b"" if is_long else request)
        if not isinstance(reply, int):
            return reply
        pieces = []
        for start in range(0, reply, PIECE_BYTES):
            async with _pieces_under_way:
                pieces.append(await self._ask("give", start, start + PIECE_BYTES))
        return b"".join(pieces)

    async def _vacate(self) -> None:
        if self._node:
            surely_over = self._heard_at + LEASE_S + SWEEP_S
            try:
                async with asyncio.timeout(surely_over - time.monotonic()):
                    await self._ask("end")
            except Exception:
                await asyncio.sleep(surely_over - time.monotonic())
        self._release()

    def _release(self) -> None:
        """Without waiting for the cluster's head, which may have gone."""
        if self._actor is not None:
            off_the_loop(partial(_kill, self._actor))
            self._actor = None

    def _error_of(self, failure: Exception) -> Error:
        if isinstance(failure, RefusedError):
            return error_of(failure)
        cause = " ".join(describe(failure).split())[:600]
        if isinstance(failure, ConnectionError | TimeoutError):
            cause = "the cluster does not answer. Check it with ray status."
        if self._node is None:
            return Error("CLUSTER_UNAVAILABLE", f"Ray could not place it: {cause}")
        cause = f"Its lease ended, because {failure}." if isinstance(failure, _ExpiredError) else f"Ray says: {cause}"
        advice = "Its changes up to its last finished call are kept, so ask it to go on."
        return Error("NODE_LOST", f"Its workspace on the node {self._node} was lost. {advice} {cause}")


class _ExpiredError(Exception):
    pass


def _kill(actor: Any) -> None:
    with suppress(Exception):  # then the cluster has gone, and the actor with it
        ray.kill(actor)

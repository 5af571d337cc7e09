"""A window for asyncio code."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from typing import Any, Self, TypeVar

from ...actors.errors import RefusedError
from ...actors.messages import (
    Ask,
    Create,
    Dialog,
    Event,
    Output,
    Ready,
    Reply,
    Report,
    Request,
    Respond,
    Streamed,
    Usage,
    Withdrawn,
)
from . import waits
from .batch import NOT_YET, Batch, Kind
from .connection import Connection, logger
from .window import BaseWindow, Choice, requests_in

T = TypeVar("T")
Messages = Iterable[Create | Ask] | AsyncIterable[Create | Ask]


class AsyncWindow(BaseWindow[Choice | Respond | Awaitable[Choice | Respond]]):
    """The twin of `Window`, opened with `async with`. Handlers run on the event loop, and `on_dialog` may be async."""

    ready: Ready

    def _created(self) -> None:
        self._launched: Connection | None = None
        self._dialogs: dict[int, asyncio.Task[None]] = {}

    @property
    def _connection(self) -> Connection:
        if self._launched is None:
            raise RefusedError("INVALID_ARGUMENT", "Open an AsyncWindow with `async with` before using it.")
        return self._launched

    async def __aenter__(self) -> Self:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()

        def forward(event: Event) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._handle, event, context=context)

        self._launched = Connection(self._launch, forward, loop)
        try:
            self.ready = await _wait(waits.opening(self._launched), None)
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ask(self, message: Request, timeout: float | None = None) -> Reply:
        return await _wait(waits.ask(self._connection, message), timeout)

    async def run(
        self,
        message: Create | Ask,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> Report[Output]:
        """Cancelling the task that waits here, or in any of the next three, stops what it waits for."""
        with _stopped_if_cancelled(self._batch("run", [message], output_type, resume)) as batch:
            return (await _wait(batch.all(), timeout))[0]

    async def map(
        self,
        messages: Messages,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> list[Report[Output]]:
        with _stopped_if_cancelled(self._batch("map", messages, output_type, resume)) as batch:
            return await _wait(batch.all(), timeout)

    def as_completed(
        self,
        messages: Messages,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> AsyncIterator[Report[Output]]:
        return _each(self._batch("as_completed", messages, output_type, resume), timeout)

    def stream(
        self,
        message: Create | Ask,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> AsyncIterator[Streamed | Report[Output]]:
        return _each(self._batch("stream", [message], output_type, resume), timeout)

    def _batch(self, kind: Kind, messages: Messages, output_type: object, resume: bool) -> Batch:
        requests = (
            _polled(messages, lambda _: batch.wake()) if isinstance(messages, AsyncIterable) else requests_in(messages)
        )
        batch = Batch(self._connection, kind, requests, output_type, resume=resume)
        return batch

    async def reports(self, timeout: float | None = None) -> AsyncIterator[Report]:
        while report := await _wait(waits.next_report(self._connection), timeout):
            yield report

    def running(self) -> set[str]:
        """The subagents that this window was asked to start, and that have not reported."""
        return self._connection.running()

    async def exited(self) -> None:
        """Wait until the supervisor has gone, for whatever reason."""
        await _wait(waits.outcome(self._connection.exited), None)

    async def close(self) -> Usage:
        for dialog in self._dialogs.values():
            dialog.cancel()
        return await _wait(waits.closing(self._connection), None)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Dialog):
            self._dialogs[event.dialog] = task = asyncio.create_task(self._answer(event))
            task.add_done_callback(lambda _: self._dialogs.pop(event.dialog))
        elif isinstance(event, Withdrawn) and event.dialog in self._dialogs:
            self._dialogs[event.dialog].cancel()
        self._on_event(event)

    async def _answer(self, dialog: Dialog) -> None:
        assert self._on_dialog
        value = None
        try:
            answer = self._on_dialog(dialog)
            value = await answer if inspect.isawaitable(answer) else answer
        except Exception:
            logger.exception("on_dialog failed, so the answer is no")
        self._connection.respond(dialog, value)


@contextmanager
def _stopped_if_cancelled(batch: Batch) -> Iterator[Batch]:
    with closing(batch):
        try:
            yield batch
        except asyncio.CancelledError:
            batch.close(stop=True)
            raise


async def _each(batch: Batch, timeout: float | None) -> AsyncIterator[Any]:
    reader = asyncio.current_task()
    assert reader

    def stop_if_cancelled(*_: object) -> None:
        """A task that is cancelled in its loop's body raises nothing in here."""
        if reader.cancelled() or reader.cancelling():
            batch.close(stop=True)

    reader.add_done_callback(stop_if_cancelled)
    with _stopped_if_cancelled(batch):
        try:
            while item := await _wait(batch.next(), timeout):
                yield item
        finally:
            reader.remove_done_callback(stop_if_cancelled)
            stop_if_cancelled()


def _polled(messages: AsyncIterable[Create | Ask], wake: Callable[[object], None]) -> Iterator[Create | Ask]:
    source = aiter(messages)
    while True:
        coming = asyncio.ensure_future(anext(source))
        coming.add_done_callback(wake)
        try:
            while not coming.done():
                yield NOT_YET
        finally:
            coming.cancel()
        if isinstance(coming.exception(), StopAsyncIteration):
            return
        yield coming.result()


async def _wait(wait: waits.Wait[T], timeout: float | None) -> T:
    with closing(wait):
        async with asyncio.timeout(timeout):
            while True:
                try:
                    future = next(wait)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                await _done(future)


async def _done(future: Future[Any]) -> None:
    """Unlike `wrap_future`, a cancelled wait leaves the future to its other waiters."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    await done.wait()

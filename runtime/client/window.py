"""A window for ordinary Python code."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import closing
from typing import IO, Any, Generic, Self, TypeVar

from ...actors.messages import Ask, Create, Dialog, Event, Ready, Reply, Report, Request, Respond
from ...actors.permissions import ApproveMode
from ..options import Options, StrPath
from . import waits
from .connection import Connection, log_notice, logger

T = TypeVar("T")
Choice = bool | str | None
Answered = TypeVar("Answered")


class BaseWindow(Generic[Answered]):
    """Launches a supervisor process on the root that `session` names. With no `session`, the root is a throwaway.

    `on_dialog` answers approvals and other questions; without it the answer is no. `on_event` sees every event, and
    must not wait for the window; without it, notices are logged. `log` takes the supervisor's standard error. The
    other options are the flags of `callboard serve`.
    """

    def __init__(
        self,
        session: StrPath | None = None,
        *,
        model: str | None = None,
        cwd: StrPath | None = None,
        approve: ApproveMode | None = None,
        trust: bool = False,
        max_live: int | None = None,
        session_id: str | None = None,
        root_agent: bool = False,
        holds_reports: bool = False,
        on_dialog: Callable[[Dialog], Answered] | None = None,
        on_event: Callable[[Event], None] = log_notice,
        log: IO[Any] | None = None,
    ) -> None:
        self._on_dialog, self._on_event, self._log = on_dialog, on_event, log
        self._options = Options(
            session,
            session_id,
            cwd,
            model,
            approve,
            trust,
            max_live,
            root_agent,
            unattended=on_dialog is None,
            throwaway=session is None,
            holds_reports=holds_reports,
        )
        self._created()

    def _created(self) -> None:
        raise NotImplementedError


class Window(BaseWindow[Choice | Respond]):
    __doc__ = BaseWindow.__doc__

    ready: Ready

    def _created(self) -> None:
        self._connection = Connection(self._options, self._handle, self._log)
        try:
            self.ready = self._connection.ready.result()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, message: Request, timeout: float | None = None) -> Reply:
        """Return the reply, or raise `RefusedError`. On a timeout, the request is cancelled if it still can be."""
        return _block(waits.ask(self._connection, message), timeout)

    def run(self, message: Create | Ask, timeout: float | None = None) -> Report:
        """Return this execution's report. After a timeout the work goes on, and `reports()` has its report."""
        return _block(waits.run_all(self._connection, [message], queue=False), timeout)[0]

    def map(self, messages: Iterable[Create | Ask], timeout: float | None = None) -> list[Report]:
        """Feed a batch through the live limit, and return its reports in order. After an error, see `reports()`."""
        return _block(waits.run_all(self._connection, messages, queue=True), timeout)

    def reports(self, timeout: float | None = None) -> Iterator[Report]:
        """Reports as they come, until nothing is left running. `timeout` is for each one."""
        while report := _block(waits.next_report(self._connection), timeout):
            yield report

    def close(self) -> None:
        """Abort what is running, and wait until the supervisor has gone."""
        self._connection.close()
        if not self._connection.inherited:
            self._connection.exited.result()

    def _handle(self, event: Event) -> None:
        if isinstance(event, Dialog):
            threading.Thread(target=self._answer, args=(event,), daemon=True).start()
        self._on_event(event)

    def _answer(self, dialog: Dialog) -> None:
        assert self._on_dialog
        value = None
        try:
            value = self._on_dialog(dialog)
        except Exception:
            logger.exception("on_dialog failed, so the answer is no")
        self._connection.respond(dialog, value)


def _block(wait: waits.Wait[T], timeout: float | None) -> T:
    deadline = None if timeout is None else time.monotonic() + timeout
    with closing(wait):
        while True:
            try:
                future = next(wait)
            except StopIteration as finished:
                result: T = finished.value
                return result
            if not futures.wait([future], None if deadline is None else deadline - time.monotonic()).done:
                raise TimeoutError(f"The window did not answer within {timeout:g} s.")

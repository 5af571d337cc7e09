"""A window for ordinary Python code."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import closing
from typing import IO, Any, Generic, Self, TypeVar

from ...actors.errors import RefusedError
from ...actors.messages import (
    SCRIPTED_MODEL,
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
)
from ...actors.permissions import ApproveMode
from ..options import Options, StrPath
from . import waits
from .batch import Batch
from .connection import Connection, Launch, log_notice, logger
from .functions import Handler, functions_of
from .scripted import ScriptedModel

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
        model: str | ScriptedModel | None = None,
        tools: Iterable[Callable[..., object]] = (),
        max_cost_usd: float | None = None,
        allow: Sequence[str] = (),
        home: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        approve: ApproveMode | None = None,
        trust: bool = False,
        max_live: int | None = None,
        cluster: str | None = None,
        session_id: str | None = None,
        root_agent: bool = False,
        holds_reports: bool = False,
        on_dialog: Callable[[Dialog], Answered] | None = None,
        on_event: Callable[[Event], None] = log_notice,
        log: IO[Any] | None = None,
    ) -> None:
        _require("session", session, str | os.PathLike | None, "a file's path")
        _require("cwd", cwd, str | os.PathLike | None, "a folder's path")
        _require("home", home, str | os.PathLike | None, "a folder's path")
        _require("model", model, str | ScriptedModel | None, "a name, such as 'openai-chat:NAME', or a ScriptedModel")
        _require("allow", allow, list | tuple, "a list of rules")
        for rule in allow:
            _require("A rule in allow", rule, str, "text")
        if isinstance(log, str | os.PathLike):
            raise RefusedError("INVALID_ARGUMENT", "log takes an open file, not a path.")
        _require("env", env, Mapping | None, "a dict of text")
        for name, value in (variables := dict(env or {})).items():
            _require("A name in env", name, str, "text")
            _require(f"env[{name!r}]", value, str, "text")
        for name, handler in (("on_event", on_event), ("on_dialog", on_dialog or print)):
            _require(name, handler, Callable, "a function")
        if home is not None:
            variables["CALLBOARD_HOME"] = os.fspath(home)
        functions = functions_of(tools)
        handlers: dict[str, Handler] = {each.definition.name: each for each in functions}
        if isinstance(model, ScriptedModel):
            handlers[SCRIPTED_MODEL], model = model, SCRIPTED_MODEL
        self._on_dialog, self._on_event = on_dialog, on_event
        options = Options(
            session=session,
            session_id=session_id,
            cwd=cwd,
            model=model,
            approve=approve,
            trust=trust,
            max_live=max_live,
            root_agent=root_agent,
            unattended=on_dialog is None,
            throwaway=session is None,
            holds_reports=holds_reports,
            max_cost=max_cost_usd,
            allow=allow,
            cluster=cluster,
        )
        self._launch = Launch(options, variables, log, tuple(each.definition for each in functions), handlers)
        self._created()

    def _created(self) -> None:
        raise NotImplementedError


def _require(name: str, value: object, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise RefusedError("INVALID_ARGUMENT", f"{name} takes {wanted}, not {type(value).__name__}.")


def requests_in(messages: Iterable[Create | Ask]) -> Iterator[Create | Ask]:
    if isinstance(messages, str) or not isinstance(messages, Iterable):
        kind = type(messages).__name__
        raise RefusedError("INVALID_ARGUMENT", f"A batch is a list or generator of Create or Ask, not one {kind}.")
    return iter(messages)


class Window(BaseWindow[Choice | Respond]):
    __doc__ = BaseWindow.__doc__

    ready: Ready

    def _created(self) -> None:
        self._connection = Connection(self._launch, self._handle)
        try:
            self.ready = _block(waits.opening(self._connection), None)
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

    def run(
        self,
        message: Create | Ask,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> Report[Output]:
        """Wait for a slot, and return the report. After a timeout the work goes on, and `reports()` has its report."""
        with closing(Batch(self._connection, "run", iter([message]), output_type, resume=resume)) as batch:
            return _block(batch.all(), timeout)[0]

    def map(
        self,
        messages: Iterable[Create | Ask],
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> list[Report[Output]]:
        """Feed a batch through the live limit, and return its reports in order. After an error, see `reports()`."""
        with closing(Batch(self._connection, "map", requests_in(messages), output_type, resume=resume)) as batch:
            return _block(batch.all(), timeout)

    def as_completed(
        self,
        messages: Iterable[Create | Ask],
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> Iterator[Report[Output]]:
        """Take messages as slots come free, and yield each report as it comes. `timeout` is for each one."""
        return _each(
            Batch(self._connection, "as_completed", requests_in(messages), output_type, resume=resume), timeout
        )

    def stream(
        self,
        message: Create | Ask,
        timeout: float | None = None,
        *,
        output_type: type[Output] | None = None,
        resume: bool = False,
    ) -> Iterator[Streamed | Report[Output]]:
        """Yield the text, tool calls and results of this execution and its descendants, and last its report."""
        return _each(Batch(self._connection, "stream", iter([message]), output_type, resume=resume), timeout)

    def reports(self, timeout: float | None = None) -> Iterator[Report]:
        """Reports as they come, until nothing is left running. `timeout` is for each one."""
        while report := _block(waits.next_report(self._connection), timeout):
            yield report

    def close(self) -> Usage:
        """Abort what is running, wait until the supervisor has gone, and return all that this window has used."""
        return _block(waits.closing(self._connection), None)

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


def _each(batch: Batch, timeout: float | None) -> Iterator[Any]:
    with closing(batch):
        while item := _block(batch.next(), timeout):
            yield item


def _block(wait: waits.Wait[T], timeout: float | None) -> T:
    _require("timeout", timeout, int | float | None, "a number of seconds")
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

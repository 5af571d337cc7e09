"""`callboard run`: the root agent without a screen. Only its final answer goes to standard output."""

import asyncio
import os
import select
import signal
import stat
import sys
import termios
from contextlib import suppress
from dataclasses import replace

from msgspec import Struct

from ...actors.errors import Error, RefusedError, error_of
from ...actors.messages import (
    MAX_PROMPT_BYTES,
    AgentPath,
    Close,
    Closed,
    Denied,
    Dialog,
    Event,
    Finished,
    Notice,
    Outcome,
    Progress,
    Report,
    Say,
    TurnEnded,
    Usage,
    Watch,
)
from ..client.async_window import AsyncWindow
from ..options import Options
from ..store.files import write_all
from . import exit_codes
from .flags import choose_session
from .formats import whole_question
from .terminal_text import inert, json_line, label, one_line, tell_user


class Summary(Struct, tag="summary"):
    outcome: Outcome
    result: str
    error: Error | None
    usage: Usage
    session: str | None
    reports: list[Report]
    denied: list[Denied]


def _read_prompt(argument: str | None) -> str:
    """The argument, followed by anything that is piped in."""
    piped = "" if sys.stdin is None or not _is_piped_in(wanted=argument is None) else _read_input()
    return "\n\n".join(part for part in (argument or "", piped) if part.strip())


def _is_piped_in(*, wanted: bool) -> bool:
    """A program that starts this one may hand it a socket that it never writes to. A shell's pipe is waited for."""
    if sys.stdin.isatty():
        return False
    if wanted or select.select([sys.stdin], [], [], 1)[0]:
        return True
    if stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        tell_user("Waiting for piped input. If there is none, add </dev/null.")
        return True
    return False


def _read_input() -> str:
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1)
    if len(data) > MAX_PROMPT_BYTES:
        raise RefusedError("INVALID_ARGUMENT", "The piped input is over the prompt limit of 4 MiB.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RefusedError("INVALID_ARGUMENT", f"The piped input is not UTF-8 text (byte {error.start}).") from None


class _Run:
    def __init__(self, *, stream: bool) -> None:
        self.streams = stream
        self.ended: asyncio.Future[TurnEnded] = asyncio.get_running_loop().create_future()
        self.reports: list[Report] = []
        self.denied: list[Denied] = []
        self._latest: TurnEnded | None = None
        self._shown: dict[AgentPath, str] = {}

    def handle(self, event: Event) -> None:
        if self.streams:
            try:
                write_all(1, json_line(event))
            except OSError:
                self.abandon(Error("ABORTED", "Nobody is reading the stream."))
        match event:
            case Progress(path, activity=activity) if activity not in ("thinking", "writing", "answered"):
                if self._shown.get(path) != activity:
                    self._shown[path] = activity
                    tell_user(f"[{label(path)}] {one_line(activity)}")
            case Report(name, outcome=outcome, error=error):
                self.reports.append(event)
                self.denied += event.denied
                tell_user(f"[{one_line(name)}] {outcome}" + (f": {one_line(error.message)}" if error else ""))
            case Notice(message):
                tell_user(f"note: {message}")
            case TurnEnded(error=error):
                self._latest = event
                self.denied += event.denied
                if error and error.code not in ("NO_ANSWER", "OUTPUT_LIMIT"):  # nobody is left to read the reports
                    self.end(event)
            case Finished() if self._latest:
                self.end(self._latest)

    def end(self, ended: TurnEnded) -> None:
        if not self.ended.done():
            self.ended.set_result(ended)

    def abandon(self, error: Error) -> None:
        self.end(TurnEnded("aborted" if error.code == "ABORTED" else "failed", "", error, (), Usage()))


async def _ask_on_terminal(dialog: Dialog) -> bool | str | None:
    hint = {"confirm": "Allow? [y/N]", "select": f"One of {', '.join(dialog.options)}:", "input": "Answer:"}
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    print(
        inert(f"[{label(dialog.path)}] asks:\n{whole_question(dialog)}\n{hint[dialog.kind]} "), end="", file=sys.stderr
    )
    sys.stderr.flush()
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    line = os.read(sys.stdin.fileno(), 65536).decode(errors="replace").strip()
    return line.lower() in ("y", "yes") if dialog.kind == "confirm" else line or None


async def _converse(window: AsyncWindow, prompt: str, run: _Run) -> None:
    try:
        if run.streams:
            await window.ask(Watch(None))
        await window.ask(Say(prompt))
        await window.exited()
        run.abandon(Error("INTERNAL_ERROR", "The window's supervisor ended before the answer came."))
    except RefusedError as refusal:
        run.abandon(Error(refusal.code, refusal.message))


async def _run(options: Options, prompt: str, *, stream: bool) -> Summary:
    run, usage = _Run(stream=stream), Usage()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, run.abandon, Error("ABORTED", "Interrupted."))
    on_dialog = _ask_on_terminal if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None
    window = AsyncWindow(**options.for_client(), root_agent=True, on_event=run.handle, on_dialog=on_dialog)
    async with window:
        talk = asyncio.create_task(_converse(window, prompt, run))
        ended = await run.ended
        talk.cancel()
        with suppress(RefusedError):
            if isinstance(closed := await window.ask(Close()), Closed):
                usage = closed.usage
    return Summary(ended.outcome, ended.result, ended.error, usage, window.ready.session_file, run.reports, run.denied)


def run(options: Options, argument: str | None, *, latest: bool, as_json: bool, stream: bool) -> int:
    try:
        session = choose_session(options.session, options.directory(), latest=latest)
        if not (prompt := _read_prompt(argument)):
            raise RefusedError("INVALID_ARGUMENT", 'Give a task, such as: callboard run "Summarise this project"')
        summary = asyncio.run(_run(replace(options, session=session), prompt, stream=stream))
    except RefusedError as refusal:
        summary = Summary("failed", "", error_of(refusal), Usage(), None, [], [])
    try:
        if as_json:
            write_all(1, json_line(summary))
        elif summary.result and summary.outcome in ("completed", "incomplete"):
            write_all(1, f"{inert(summary.result) if os.isatty(1) else summary.result}\n".encode())
    except OSError as error:
        tell_user(f"callboard: The answer could not be printed ({error.strerror}). It is in {summary.session}")
        return exit_codes.FAILURE
    if summary.error:
        tell_user(f"callboard: {summary.error.code}: {summary.error.message}")
    for denied in summary.denied:
        tell_user(f"refused: [{label(denied.path)}] {one_line(denied.call[:200])} ({one_line(denied.why)})")
    if summary.error is None:
        return exit_codes.SUCCESS
    return exit_codes.INTERRUPTED if summary.outcome == "aborted" else exit_codes.for_code(summary.error.code)

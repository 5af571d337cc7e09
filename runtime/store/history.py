"""Append-only JSON Lines conversations: a header line, then one entry per line. A line counts once it is whole.

A subagent on the Pi engine has a session file of Pi's in place of one of these. The readers here take both.
"""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ...actors.briefing import Situation
from ...actors.codec import UNREADABLE, encode
from ...actors.errors import Code, RefusedError
from ...actors.messages import Thinking
from ...actors.worker_messages import ModelChoice, Source
from . import pi_history
from .files import damaged, naming, open_private, reader, replace_durably, write_all

FORMAT = 1
MAX_HEADER_BYTES = 65536
OBJECT_TOOL, VALUE_TOOL = "final_result", "final_value"
"""The calls in which a model gives a structured result: as the arguments, or as their `value`."""

_UNAVAILABLE: Code = "SESSION_HISTORY_UNAVAILABLE"


class Header(Struct, frozen=True):
    type: Literal["callboard-history"]
    format: int
    id: str
    root: str
    model: str | None = None
    thinking: Thinking | None = None


class MessageEntry(Struct, frozen=True, omit_defaults=True, tag="message"):
    """`message` is a Pydantic AI model message. `source` is set if it came from outside the run."""

    message: Raw
    source: Source | None = None
    situation: Situation | None = None
    """What the agent was told of its place. The first stays in its instructions, so that those never change."""


class ContextEntry(Struct, frozen=True, tag="context"):
    """After a compaction, the model is sent these messages in place of all earlier ones."""

    messages: Raw


Entry = MessageEntry | ContextEntry
_entries = msgspec.json.Decoder(Entry)


class Part(Struct, frozen=True):
    """As much of a message part as can be read without the engine."""

    part_kind: str
    content: Any = None
    tool_name: str | None = None
    args: Any = None


class Outline(Struct, frozen=True):
    kind: str
    parts: tuple[Part, ...]


def check_format(path: Path | str, found: int, code: Code) -> None:
    if found != FORMAT:
        raise damaged(path, f"has format {found}, and this Callboard reads format {FORMAT}. Upgrade it.", code)


def begin(path: str, agent: str, root: str, choice: ModelChoice, directory: str) -> None:
    header = Header("callboard-history", FORMAT, agent, root, choice.model, choice.thinking)
    line = encode(pi_history.header_around(header, agent, directory) if choice.engine == "pi" else header)
    replace_durably(Path(path), line + b"\n")


def inspect(path: str, agent: str, root: str) -> tuple[ModelChoice, int]:
    """Check whose history this is. Returns its model, and the byte at which its next entry will start."""
    with naming(path, _UNAVAILABLE), reader(path) as file:
        line = file.readline(MAX_HEADER_BYTES)
        by_pi = pi_history.is_header(line)
        try:
            header = msgspec.json.decode(pi_history.own_header(line) if by_pi else line, type=Header)
        except UNREADABLE as error:
            raise damaged(path, f"has a damaged header ({error})", _UNAVAILABLE) from None
        check_format(path, header.format, _UNAVAILABLE)
        if (header.id, header.root) != (agent, root) or not line.endswith(b"\n"):
            raise damaged(path, "is not this subagent's history", _UNAVAILABLE)
        choice = ModelChoice(header.model, header.thinking, "pi" if by_pi else "native")
        return choice, _end_of_whole_lines(file.fileno())


def _end_of_whole_lines(descriptor: int) -> int:
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\n") + 1


def cut_torn_line(descriptor: int) -> None:
    """A kill or a full disk may have left half a line, which the next one must not be joined to."""
    os.ftruncate(descriptor, _end_of_whole_lines(descriptor))


def read(path: str, start: int = 0) -> Iterator[tuple[Entry, int]]:
    """Each entry from byte `start` on, with the byte at which the next one starts."""
    with naming(path, _UNAVAILABLE), reader(path) as file:
        header = file.readline(MAX_HEADER_BYTES)
        decode = _from_pi if pi_history.is_header(header) else _entries.decode
        position = file.seek(start) if start else len(header)
        for line in file:
            if not line.endswith(b"\n"):
                return
            try:
                entry: Entry | None = decode(line)
            except UNREADABLE as error:
                raise damaged_entry(path, position, error) from None
            position += len(line)
            if entry is not None:
                yield entry, position


def _from_pi(line: bytes) -> MessageEntry | None:
    message = pi_history.message_in(line)
    return pi_entry(message) if message else None


def pi_entry(message: pi_history.Message) -> MessageEntry | None:
    """One of Pi's messages, as much of it as `outline` reads."""
    shape = pi_history.native_shape(message)
    return None if shape is None else MessageEntry(Raw(encode(shape)), message.source)


def damaged_entry(path: str, position: int, error: Exception) -> RefusedError:
    return damaged(path, f"has a damaged line near byte {position} ({str(error)[:300]})", _UNAVAILABLE)


def outline(message: Raw) -> Outline:
    return msgspec.json.decode(message, type=Outline)


def answer_after(earlier: str, message: Outline) -> str:
    """An execution's answer so far: its latest text. A reply with neither text nor calls takes that back."""
    if message.kind != "response":
        return earlier
    calls = [part for part in message.parts if part.part_kind == "tool-call"]
    for call in calls:
        if call.tool_name in (OBJECT_TOOL, VALUE_TOOL):
            with suppress(*UNREADABLE, LookupError, TypeError):  # the model is told, and tries again
                given = msgspec.json.decode(call.args) if isinstance(call.args, str) else call.args
                return encode(given["value"] if call.tool_name == VALUE_TOOL else given).decode()
    text = "".join(part.content for part in message.parts if part.part_kind == "text" and isinstance(part.content, str))
    if text.strip():
        return text
    return earlier if calls else ""


def saved_answer(path: str, start: int) -> str:
    answer = ""
    for entry, position in read(path, start):
        if isinstance(entry, MessageEntry):
            try:
                answer = answer_after(answer, outline(entry.message))
            except UNREADABLE as error:
                raise damaged_entry(path, position, error) from None
    return answer


class Appender:
    """For the one process that may write this conversation now."""

    def __init__(self, path: str) -> None:
        self._path = path
        with naming(path, _UNAVAILABLE):
            self._descriptor = open_private(path, os.O_RDWR | os.O_APPEND)
        self._ends_whole = False

    def append(self, entry: Entry) -> None:
        with naming(self._path):
            if not self._ends_whole:
                cut_torn_line(self._descriptor)
            self._ends_whole = False
            write_all(self._descriptor, encode(entry) + b"\n")
            self._ends_whole = True

    def sync(self) -> None:
        with naming(self._path):
            os.fsync(self._descriptor)

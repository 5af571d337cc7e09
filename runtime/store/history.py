"""Append-only JSON Lines conversations: a header line, then one entry per line. A line counts once it is whole.

An engine may keep its histories in a format of its own, and then says how to read them as these.
"""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from ...actors.briefing import Situation
from ...actors.codec import UNREADABLE, encode
from ...actors.errors import Code, RefusedError
from ...actors.messages import Thinking
from ...actors.worker_messages import ModelChoice, Source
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
    tool_call_id: str = ""
    outcome: str = "success"

    @property
    def is_a_result(self) -> bool:
        return self.part_kind in ("tool-return", "retry-prompt") and self.tool_name is not None

    @property
    def failed(self) -> bool:
        return self.part_kind == "retry-prompt" or self.outcome != "success"

    @property
    def arguments(self) -> Any:
        """As the model gave them, if they are not JSON."""
        with suppress(*UNREADABLE):
            return msgspec.json.decode(self.args or "{}") if isinstance(self.args, str) else self.args or {}
        return self.args


class Outline(Struct, frozen=True):
    kind: str
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class HistoryFormat:
    recognises: Callable[[bytes], bool]
    """By its first line."""
    wrap_header: Callable[[Header, str], object]
    """Callboard's header and the agent's directory, as the first line."""
    unwrap_header: Callable[[bytes], bytes | Raw]
    entry: Callable[[bytes], Entry | None]
    moved_header: Callable[[bytes, str], bytes | None] = lambda *_: None
    """The first line for another directory, if it names one and that is not this one."""


OWN_FORMAT = HistoryFormat(lambda line: b'"callboard-' in line[:30], lambda own, _: own, bytes, _entries.decode)


def check_format(path: Path | str, found: int, code: Code, newest: int = FORMAT) -> None:
    if not 1 <= found <= newest:
        raise damaged(path, f"has format {found}, and this Callboard reads up to format {newest}. Upgrade it.", code)


def header(agent: str, root: str, choice: ModelChoice, directory: str, form: HistoryFormat) -> bytes:
    own = Header("callboard-history", FORMAT, agent, root, choice.model, choice.thinking)
    return encode(form.wrap_header(own, directory)) + b"\n"


def first_line(path: str) -> bytes:
    with naming(path, _UNAVAILABLE), reader(path) as file:
        return file.readline(MAX_HEADER_BYTES)


def inspect(path: str, agent: str, root: str, form: HistoryFormat) -> tuple[Header, int]:
    """Check whose history this is. Returns its header, and the byte at which its next entry will start."""
    with naming(path, _UNAVAILABLE), reader(path) as file:
        line = file.readline(MAX_HEADER_BYTES)
        try:
            own = msgspec.json.decode(form.unwrap_header(line), type=Header)
        except UNREADABLE as error:
            raise damaged(path, f"has a damaged header ({error})", _UNAVAILABLE) from None
        check_format(path, own.format, _UNAVAILABLE)
        if (own.id, own.root) != (agent, root) or not line.endswith(b"\n"):
            raise damaged(path, "is not this subagent's history", _UNAVAILABLE)
        return own, _end_of_whole_lines(file.fileno())


def move_to(path: str, directory: str, form: HistoryFormat) -> None:
    """The line never gets shorter, so a saved position stays at or before the entry that it meant."""
    line = first_line(path)
    if moved := form.moved_header(line, directory):
        with naming(path), reader(path) as file:
            replace_durably(Path(path), moved.ljust(len(line) - 1) + b"\n" + file.read()[len(line) :])


def _end_of_whole_lines(descriptor: int) -> int:
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(b"\n") + 1


def cut_torn_line(descriptor: int) -> None:
    """A kill or a full disk may have left half a line, which the next one must not be joined to."""
    os.ftruncate(descriptor, _end_of_whole_lines(descriptor))


def read(path: str, start: int = 0, form: HistoryFormat = OWN_FORMAT) -> Iterator[tuple[Entry, int]]:
    """Each entry from byte `start` on, with the byte at which the next one starts."""
    with naming(path, _UNAVAILABLE), reader(path) as file:
        file.seek(max(start - 1, 0))
        position = file.tell() + len(file.readline())  # the header, or the end of the line before `start`
        for line in file:
            if not line.endswith(b"\n"):
                return
            try:
                entry = form.entry(line)
            except UNREADABLE as error:
                raise damaged_entry(path, position, error) from None
            position += len(line)
            if entry is not None:
                yield entry, position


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


def saved_answer(path: str, start: int, form: HistoryFormat) -> str:
    answer = ""
    for entry, position in read(path, start, form):
        if isinstance(entry, MessageEntry):
            try:
                answer = answer_after(answer, outline(entry.message))
            except UNREADABLE as error:
                raise damaged_entry(path, position, error) from None
    return answer


def copy_of(path: str, result_of_open_calls: str) -> bytes:
    """Its entries, for another history to start from."""
    entries = [entry for entry, _ in read(path)]
    last = outline(entries[-1].message).parts if entries and isinstance(entries[-1], MessageEntry) else ()
    results = [
        {"part_kind": "tool-return", "tool_name": part.tool_name, "tool_call_id": part.tool_call_id}
        | {"content": result_of_open_calls}
        for part in last
        if part.part_kind == "tool-call"
    ]
    if results:
        entries.append(MessageEntry(Raw(encode({"kind": "request", "parts": results}))))
    return b"".join(encode(entry) + b"\n" for entry in entries)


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

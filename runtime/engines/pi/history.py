"""Pi's session format, as far as Callboard needs it: Callboard writes the header, and Pi all the rest."""

import json
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ....actors.codec import encode
from ....actors.worker_messages import Source
from ...store.history import Header, HistoryFormat, MessageEntry

_SESSION_VERSION = 3
_SOURCES: dict[str | None, Source] = {"subagent-report": "report", "callboard-note": "note"}


class Block(Struct, frozen=True):
    type: str
    text: str = ""
    thinking: str = ""
    name: str = ""
    arguments: Any = None
    id: str = ""


class Message(Struct, frozen=True, rename="camel"):
    role: str = "custom"
    content: str | tuple[Block, ...] | None = None
    tool_name: str | None = None
    tool_call_id: str = ""
    is_error: bool = False
    stop_reason: str | None = None
    error_message: str | None = None
    custom_type: str | None = None
    callboard_source: Source | None = None
    """Put there by Callboard's extension: to Pi, a prompt and a steer are the same."""

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block("text", self.content),) if isinstance(self.content, str) else self.content or ()

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks)

    @property
    def source(self) -> Source | None:
        return _SOURCES.get(self.custom_type, self.callboard_source)


class _Header(Struct):
    callboard: Raw


def _header_around(own: Header, directory: str) -> dict[str, object]:
    """Pi works in the header's `cwd`, and keeps a field that it does not know."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    session = {"type": "session", "version": _SESSION_VERSION, "id": own.id, "timestamp": now, "cwd": directory}
    return session | {"callboard": own}


def _is_header(line: bytes) -> bool:
    return line.startswith(b'{"type":"session",')


def _own_header(line: bytes) -> Raw:
    return msgspec.json.decode(line, type=_Header).callboard


def parse(line: bytes) -> dict[str, Any]:
    """A line of Pi's, from a file or from its output. Raises `ValueError`."""
    record = json.loads(line)  # msgspec rejects the lone surrogate of a string that JavaScript has cut in two
    if not isinstance(record, dict) or "type" not in record:
        raise ValueError("expected an object with a `type`")
    return record


def _entry_in(line: bytes) -> MessageEntry | None:
    entry = parse(line)
    if entry["type"] == "message":
        return as_entry(msgspec.convert(entry.get("message"), Message))
    return as_entry(msgspec.convert(entry, Message)) if entry["type"] == "custom_message" else None


def as_entry(message: Message) -> MessageEntry | None:
    """As much of one of Pi's messages as Callboard's readers need."""
    shape = _native_shape(message)
    return None if shape is None else MessageEntry(Raw(encode(shape)), message.source)


def _native_shape(message: Message) -> dict[str, object] | None:
    """`None` for what is not conversation: the system prompt, or a request that was cut off before any reply."""
    match message.role:
        case "user" | "custom":
            return {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": message.text}]}
        case "toolResult":
            part = {"part_kind": "tool-return", "tool_name": message.tool_name, "content": message.text}
            part |= {"tool_call_id": message.tool_call_id, "outcome": "failed" if message.is_error else "success"}
            return {"kind": "request", "parts": [part]}
        case "assistant" if message.text.strip() or message.stop_reason not in ("error", "aborted"):
            return {"kind": "response", "parts": [part for block in message.blocks if (part := _part(block))]}
    return None


def _part(block: Block) -> dict[str, Any]:
    match block.type:
        case "text":
            return {"part_kind": "text", "content": block.text}
        case "thinking":
            return {"part_kind": "thinking", "content": block.thinking}
        case "toolCall":
            return {
                "part_kind": "tool-call",
                "tool_name": block.name,
                "args": block.arguments,
                "tool_call_id": block.id,
            }
    return {}


def _moved_header(line: bytes, directory: str) -> bytes | None:
    header = parse(line)
    return None if header.get("cwd") == directory else encode(header | {"cwd": directory})


PI_FORMAT = HistoryFormat(_is_header, _header_around, _own_header, _entry_in, _moved_header)

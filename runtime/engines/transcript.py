"""A history as a person reads it, also while it grows. This needs neither the lock nor the engine."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from ...actors.codec import UNREADABLE, encode
from ...actors.errors import RefusedError
from ...actors.model_text import NOTE_TAG, USERS_COMMAND
from ..store import history
from ..store.root import Root
from .kinds import format_of

Kind = Literal["prompt", "steer", "report", "text", "thinking", "call", "result", "compaction", "note"]
_KINDS: dict[str | None, Kind] = {None: "prompt", "prompt": "prompt", "steer": "steer", "report": "report"}
_A_FILE = "[a file]"
USERS_OWN = "!"
"""The tool of a command that the user ran."""
_BAD_EXIT = re.compile(
    r"^\[(exit code -?\d+|timed out after .*|interrupted|ended after .*)\](\n\[.*\])*\Z", re.MULTILINE
)


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: Kind
    text: str
    tool: str | None = None
    call: str = ""
    """The id that a call and its result share."""
    failed: bool = False


class Transcript:
    def __init__(self, path: str) -> None:
        self.path = path
        self._position = 0

    def has_grown(self) -> bool:
        try:
            return os.stat(self.path).st_size > self._position
        except OSError:
            return False

    def read_on(self) -> Iterator[Item]:
        """What has been added since the last call. Raises `RefusedError` at a damaged line."""
        for entry, end in history.read(self.path, self._position, format_of(self.path)):
            try:
                items = list(_items(entry))
            except UNREADABLE as error:
                raise history.damaged_entry(self.path, self._position, error) from None
            self._position = end
            yield from items


def _items(entry: history.Entry) -> Iterator[Item]:
    if not isinstance(entry, history.MessageEntry):
        yield Item("compaction", "The conversation up to here was summarised for the model.")
        return
    for part in history.outline(entry.message).parts:
        match part.part_kind:
            case "user-prompt":
                text, *attached = map(_as_text, part.content if isinstance(part.content, list) else [part.content])
                if text.startswith(USERS_COMMAND):
                    command, _, output = text.removeprefix(USERS_COMMAND).partition("\n")
                    yield Item("call", f'{{"command": {command}}}', USERS_OWN)
                    yield Item("result", output, USERS_OWN, failed=bool(_BAD_EXIT.search(output[-2000:])))
                    continue
                yield Item("note" if text.startswith(NOTE_TAG) else _KINDS.get(entry.source, "note"), text)
                yield from (Item("note", each) for each in attached if each != _A_FILE)
            case "text" | "thinking" if part.content:
                yield Item("text" if part.part_kind == "text" else "thinking", _as_text(part.content))
            case "tool-call":
                yield Item("call", _as_text(part.args or {}), part.tool_name, part.tool_call_id)
            case "tool-return" | "retry-prompt" if part.tool_name:
                text = _as_text(part.content)
                failed = part.failed or bool(part.tool_name == "bash" and _BAD_EXIT.search(text[-2000:]))
                yield Item("result", text, part.tool_name, part.tool_call_id, failed)


def _as_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(map(_as_text, content))
    return _A_FILE if _is_binary(content) else encode(content).decode()


def _is_binary(content: Any) -> bool:
    return isinstance(content, dict) and content.get("kind") == "binary"


def first_prompt(root: Root) -> str:
    with suppress(RefusedError):
        if not root.hosted:
            return next((item.text for item in Transcript(str(root.session_file)).read_on() if item.kind != "note"), "")
    return ""

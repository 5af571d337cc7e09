"""Adjacent pieces of a streamed reply, joined before the SDK sees them. Each event is costly for it."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec

from ....actors.codec import UNREADABLE

_HOLD_S = 0.08
"""How long text may wait for more. Anything else, such as a reply's end, is passed on at once."""
_DIFFER_BY_PIECE = ("obfuscation", "sequence_number", "created", "p", "timings")
_TEXT = object()
"""Marks the place of the text, so that a piece of thinking never looks like one of the answer."""
_CHAT_TEXTS = ("content", "reasoning_content", "reasoning")
_ANTHROPIC_TEXTS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_RESPONSES_TEXTS = frozenset(
    f"response.{kind}.delta"
    for kind in ("output_text", "function_call_arguments", "reasoning_summary_text", "reasoning_text")
)

Place = tuple[dict[str, Any], str]
"""The object and key of an event's text."""


class Joiner:
    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._after_a_return = False
        self._ready: list[bytes] = []
        self._texts: list[str] = []
        # The first of the pieces being held: what precedes its JSON, that JSON, and the same without what may differ.
        self._head, self._first, self._pattern = b"", b"", dict[str, Any]()

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    def feed(self, data: bytes) -> None:
        if not data:
            return
        if self._after_a_return:
            data = data.removeprefix(b"\n")
        self._after_a_return = data.endswith(b"\r")
        self._unfinished.append(data := data.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        if b"\n" in data:
            *events, rest = b"".join(self._unfinished).split(b"\n\n")
            self._unfinished = [rest]
            for event in events:
                self._add(event)

    def take(self, *, is_last: bool = False) -> bytes:
        """All that has come, in whole events. With `is_last`, also what is left of an unfinished one."""
        self._release()
        taken, self._ready = b"".join(self._ready + self._unfinished * is_last), []
        return taken

    def _add(self, event: bytes) -> None:
        head, _, data = event.partition(b"data:")
        try:
            fields = msgspec.json.decode(data)
            holder, key = _place_of_text(fields)
            text, holder[key] = holder[key], _TEXT
            # The library knows a <think> tag, and blanks before a reply, only as pieces of their own.
            may_join = isinstance(text, str) and not (key == "content" and ("<" in text or ">" in text))
        except (*UNREADABLE, LookupError, TypeError, AttributeError):
            may_join = False
        if may_join:
            for name in _DIFFER_BY_PIECE:
                fields.pop(name, None)
            if self._texts and fields == self._pattern and head == self._head:
                self._texts.append(text)
                return
        self._release()
        if may_join and text.strip() and head[-1:] in (b"", b"\n"):
            self._head, self._first, self._pattern, self._texts = head, data, fields, [text]
        else:
            self._ready.append(event + b"\n\n")

    def _release(self) -> None:
        if self._texts:
            holder, key = _place_of_text(fields := msgspec.json.decode(self._first))
            holder[key], self._texts = "".join(self._texts), []
            self._ready.append(b"%bdata: %b\n\n" % (self._head, msgspec.json.encode(fields)))


def _place_of_text(event: dict[str, Any]) -> Place:
    """Raises unless the event only adds text."""
    if (kind := event.get("type")) == "content_block_delta":
        return event["delta"], _ANTHROPIC_TEXTS[event["delta"]["type"]]
    if kind in _RESPONSES_TEXTS and not event.get("logprobs"):
        return event, "delta"
    (choice,) = event["choices"]
    if choice.get("finish_reason") or choice.get("logprobs") or choice.get("usage") or event.get("usage"):
        raise LookupError
    (key,) = (key for key, value in choice["delta"].items() if value and key != "role")
    if key in _CHAT_TEXTS:
        return choice["delta"], key
    (call,) = choice["delta"]["tool_calls"]
    if call.get("id") or call["function"].get("name") or call.keys() - {"index", "id", "type", "function"}:
        raise LookupError
    return call["function"], "arguments"


async def joined(source: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
    """A task of its own reads, so that held text can be passed on while the server is silent."""
    joiner, loop, is_due = Joiner(), asyncio.get_running_loop(), asyncio.Event()
    timer: asyncio.TimerHandle | None = None
    passed_at = 0.0

    async def read() -> None:
        nonlocal timer
        try:
            async for data in source:
                joiner.feed(data)
                if joiner.has_ready:
                    is_due.set()
                elif timer is None:
                    timer = loop.call_later(passed_at + _HOLD_S - time.monotonic(), is_due.set)
        finally:
            is_due.set()

    reading = asyncio.create_task(read())
    try:
        while True:
            await is_due.wait()
            is_due.clear()
            if timer:
                timer.cancel()
            timer, passed_at, is_last = None, time.monotonic(), reading.done()
            if data := joiner.take(is_last=is_last):
                yield data
            if is_last:
                reading.result()  # a broken connection, after all that came before it
                return
    finally:
        reading.cancel()
        await asyncio.wait([reading])
        with suppress(asyncio.CancelledError):
            reading.exception()

"""Chat-completion streams as compatible servers send them, put into the form that OpenAI's SDK expects."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx2
import msgspec

from ....actors.codec import UNREADABLE
from .joining import joined

_DATA, _DONE = b"data:", b"[DONE]"
_NOT_A_STREAM = 406
_CUT_SHORT = ("model_length", "max_tokens", "max_output_tokens")
_FAILED = ("error", "abort", "insufficient_system_resource")


class TidyingClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        response = await super().send(request, stream=stream, **options)
        is_chat, kind = request.url.path.endswith("/chat/completions"), response.headers.get("content-type", "")
        if not (stream and response.status_code == 200 and (is_chat or kind.startswith("text/event-stream"))):
            return response
        if kind.startswith("application/json"):  # such as a wrong address gives
            return httpx2.Response(
                _NOT_A_STREAM, text=(await response.aread()).decode(errors="replace"), request=request
            )
        headers = [item for item in response.headers.items() if item[0] not in ("content-encoding", "content-length")]
        return httpx2.Response(200, headers=headers, stream=_Tidied(response, is_chat=is_chat), request=request)


class _Tidied(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, *, is_chat: bool) -> None:
        self._response, self._is_chat = response, is_chat
        self._events = joined(response.aiter_bytes())

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, rest = ChatChunks(), b""
        async for data in self._events:
            if not self._is_chat:
                yield data
                continue
            *lines, rest = (rest + data).split(b"\n")
            if lines:
                yield b"".join(map(chunks.tidied, lines))
        if rest.strip().endswith((b"}", _DONE)):  # a last event without its line ends
            yield chunks.tidied(rest) + b"\n"

    async def aclose(self) -> None:
        await self._events.aclose()
        await self._response.aclose()


class ChatChunks:
    def __init__(self) -> None:
        self._last: dict[str, Any] | None = None
        self._finished = False
        self._calls: list[_Call] = []

    def tidied(self, line: bytes) -> bytes:
        if line.startswith(b"error:"):
            return _error(line.decode(errors="replace"))
        data = line.removeprefix(_DATA).strip() if line.startswith(_DATA) else b""
        if data == _DONE and self._last and not self._finished:  # the server has said that this is all
            choice = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if self._calls else "stop"}
            return b"data: %b\n\n%b\n" % (msgspec.json.encode(self._last | {"choices": [choice], "usage": None}), line)
        with suppress(*UNREADABLE, LookupError, TypeError, AttributeError):  # for the SDK to judge
            chunk = msgspec.json.decode(data)
            choice = chunk["choices"][0]
            self._last, self._finished = chunk, self._finished or bool(choice.get("finish_reason"))
            if (reason := choice.get("finish_reason")) in _FAILED and not chunk.get("error"):
                return _error(f"The server ended the reply with {reason!r}. {choice.get('error') or ''}")
            if reason in _CUT_SHORT:
                choice["finish_reason"] = "length"
            if usage := choice.pop("usage", None):
                chunk["usage"] = chunk.get("usage") or usage
            for piece in (choice.get("delta") or {}).get("tool_calls") or ():
                self._place(piece)
            return b"data: %b\n" % msgspec.json.encode(chunk)
        return line + b"\n"

    def _place(self, piece: dict[str, Any]) -> None:
        """Servers leave out the index, give every call the same one or the same id, and repeat ids and names."""
        function = piece.get("function") or {}
        index, identity, name = piece.get("index"), piece.get("id"), function.get("name")
        if isinstance(arguments := function.get("arguments") or "", dict):
            arguments = function["arguments"] = msgspec.json.encode(arguments).decode()
        at_index = [call for call in self._calls if index is None or call.index == index]
        by_id = [call for call in at_index if identity and call.id == identity]
        call = (by_id or at_index)[-1] if at_index else None
        if call is None and not name and self._calls:
            call = self._calls[-1]
        if call is None or (name and call.name and call.is_followed_by(identity, name, arguments)):
            call = _Call(len(self._calls), index, identity)
            self._calls.append(call)
        else:
            piece.pop("id", None)
            if name == call.name:
                function.pop("name", None)
        call.name = call.name or name
        call.arguments.append(arguments)
        piece["index"] = call.number


def _error(message: str) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode({"error": {"message": message}})


class _Call(msgspec.Struct):
    number: int
    index: int | None
    id: str | None
    name: str | None = None
    arguments: list[str] = []

    def is_followed_by(self, identity: str | None, name: str, arguments: str) -> bool:
        """Whether a piece that has a name starts another call."""
        if identity and self.id and identity != self.id:
            return True
        with suppress(*UNREADABLE):
            if (so_far := "".join(self.arguments)).rstrip().endswith("}"):
                msgspec.json.decode(so_far, type=msgspec.Raw)
                return name != self.name or bool(arguments.strip()) or identity is not None
        return False

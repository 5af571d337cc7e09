"""Messages to bytes and back, and the checks that every request passes, wherever it comes from."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from .errors import RefusedError
from .messages import (
    MAX_NAME_CHARS,
    MAX_PROMPT_BYTES,
    Addressed,
    Create,
    Diff,
    Request,
    RequestId,
    Say,
    Steer,
    Undo,
    Work,
)
from .worker_messages import Call

UNREADABLE = (ValueError, RecursionError)
"""What msgspec raises on bad input: its own errors and bad UTF-8 are the first, deep nesting the second."""

LINE_TOO_LONG = "A line of input may have at most 32 MiB."

_SURROGATE = re.compile("[\ud800-\udfff]")
_requests = msgspec.json.Decoder(Request)


class _OnlyId(msgspec.Struct):
    id: RequestId | None = None


def encode(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except UnicodeEncodeError:
        return msgspec.json.encode(encodable(msgspec.to_builtins(message)))


def encodable(value: Any) -> Any:
    """Replace the lone surrogates that stand for the bytes of a file name that is not UTF-8."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encodable(item) for item in value]
    return value


def decode_request(line: bytes) -> Request:
    try:
        request: Request = _requests.decode(line.decode("utf-8-sig"))
    except UNREADABLE as error:
        raise RefusedError("INVALID_ARGUMENT", f"Unreadable request: {str(error)[:500]}") from None
    if request.id is None:
        raise RefusedError("INVALID_ARGUMENT", "A request needs an `id`, which its reply repeats.")
    return request


def salvage_id(line: bytes) -> RequestId | None:
    """The id of a line that is not a valid request, so that its refusal can still be matched to it."""
    with suppress(*UNREADABLE):
        return msgspec.json.decode(line.decode("utf-8-sig", "replace"), type=_OnlyId).id
    return None


def checked(request: Request | Call) -> Request | Call:
    """Apply the limits that types cannot express, and trim the name."""
    if isinstance(request, Work | Steer | Say):
        if not request.prompt.strip():
            raise RefusedError("INVALID_ARGUMENT", "The prompt is empty.")
        if (size := len(request.prompt.encode())) > MAX_PROMPT_BYTES:
            raise RefusedError("INVALID_ARGUMENT", f"The prompt has {size:,} bytes; the limit is 4 MiB.")
    if isinstance(request, Create) and len((request.instructions or "").encode()) > MAX_PROMPT_BYTES:
        raise RefusedError("INVALID_ARGUMENT", "The instructions are over the limit of 4 MiB.")
    if isinstance(request, Addressed | Diff | Undo) and request.name is not None:
        name = request.name.strip()
        if not 0 < len(name) <= MAX_NAME_CHARS:
            raise RefusedError("INVALID_ARGUMENT", f"A name has 1 to {MAX_NAME_CHARS} characters, not {len(name):,}.")
        return replace(request, name=name)
    return request

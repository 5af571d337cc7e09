"""What a model server means by an error. Status codes say little: llama.cpp answers a picture with a 500."""

import re
from typing import Literal

from pydantic_ai.capabilities import TRANSIENT_MODEL_ERRORS
from pydantic_ai.exceptions import (
    ModelAPIError,
    ModelContextWindowExceededError,
    ModelHTTPError,
    ModelNotFoundError,
    ModelQuotaExceededError,
    ModelRequestRejectedError,
)

Refusal = Literal["media", "roles", "calls", "thinking", "schemas", "stream options", "unexplained"]
"""The server will not take the request as it is."""
Fault = Literal["stalled", "broken", "passing", "overflow", "retired", "final"] | Refusal

_WORDS: dict[Fault, str] = {
    "broken": r"tool_use_failed|failed to (parse|call) (a function|input at pos)|error parsing tool call",
    "overflow": (
        r"context.?(length|window|size).{0,60}(exceed|is only|overflow|too)|exceed.{0,60}context|maximum context"
        r"|(prompt|input|message|conversation|request)s? (is |are )?too (long|large for model)|too many (input )?tokens"
        r"|maximum (prompt|input|model|sequence|allowed( input)?) length|max_model_len|context (the )?overflows"
        r"|(longer|greater|larger) than.{0,40}context|reduce the length|token (count|limit).{0,40}exceed"
        r"|exceeded.{0,20}token limit|range of input length|tokens.{0,40}must be <=|must have less than \d+ tokens"
        r"|configured context size|prompt exceeds"
    ),
    "stream options": "stream_options|include_usage",
    "media": r"image|vision|multi.?modal|mmproj|\b(media|pdf|mime|documents?)(\b|_)|content.{0,30}(string|type)",
    "final": r"support tool|requires --(jinja|enable-auto)|function calling is not enabled",
    "retired": (
        r"model_not_found|decommissioned|end of (its )?life|no endpoints found for"
        r"|(unknown|invalid|no such|not a valid) model"
        r"|model\b.{0,80}(retired|deprecated|no longer|not exist|not found|identifier is invalid)"
    ),
    "roles": r"alternate|unexpected role|last role|system (message|role|prompt)|consecutive|successive|user query",
    "thinking": r"thinking|reasoning|thought.?signature",
    "calls": r"tool.?(call|use)s?.{0,30}\b(id|ids|arguments)\b|tool_(call|use)_id|function.?call",
    "schemas": r"schema|function.?declaration|tools?\W.{0,30}parameters|grammar",
}
_MEANINGS = {fault: re.compile(words, re.IGNORECASE | re.DOTALL) for fault, words in _WORDS.items()}
_ONLY_A_RATE = re.compile(r"rate.?limit|throttl|too many requests|please wait|per min", re.IGNORECASE)
_TOO_LARGE = 413
_REFUSING = (400, 403, _TOO_LARGE, 415, 422)


class StalledError(Exception):
    """Nothing came for the whole stall timeout."""


class BrokenStreamError(Exception):
    """The reply began, and did not come to its end."""


def fault_of(error: Exception) -> Fault:
    if isinstance(error, StalledError | BrokenStreamError):
        return "stalled" if isinstance(error, StalledError) else "broken"
    if isinstance(error, ModelContextWindowExceededError):
        return "overflow"
    if not isinstance(error, ModelAPIError):  # the library itself refuses media that a model is known not to take
        return "media" if _MEANINGS["media"].search(str(error)) or isinstance(error, NotImplementedError) else "final"
    status = error.status_code if isinstance(error, ModelHTTPError) else None
    if status == 401 or isinstance(error, ModelQuotaExceededError):
        return "final"
    words = (
        str(error.body or error.message)[:4000].replace(error.model_name, "") if error.model_name[1:] else str(error)
    )
    if status in (None, *_REFUSING, 404, 410, 500) and (status == _TOO_LARGE or not _ONLY_A_RATE.search(words)):
        for fault, meaning in _MEANINGS.items():
            if meaning.search(words):
                return fault
    if isinstance(error, ModelNotFoundError) or status in (404, 410):
        return "retired"
    if isinstance(error, TRANSIENT_MODEL_ERRORS):
        return "passing"
    if status == _TOO_LARGE:
        return "media"  # and if there is none, the text is too long
    if status in _REFUSING or isinstance(error, ModelRequestRejectedError):
        return "unexplained"
    return "broken" if status is None else "final"


def is_too_long(error: Exception) -> bool:
    return fault_of(error) == "overflow" or getattr(error, "status_code", None) == _TOO_LARGE


def is_refusal(error: Exception) -> bool:
    """Whether it may be the request's own content that the server will not take."""
    fault = fault_of(error)
    if fault == "passing":  # a chat template that fails is a 500, and a gateway that chokes a 502, again and again
        return getattr(error, "status_code", None) in (500, 502)
    return isinstance(error, ModelAPIError) and fault not in ("stalled", "broken", "retired", "final")

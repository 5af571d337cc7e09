"""The codes with which Callboard says no, and the exception that carries one."""

import logging
import traceback
from typing import Literal

from msgspec import Struct

Code = Literal[
    "INVALID_ARGUMENT",
    "INVALID_CONFIG",
    "ROOT_SCOPE_IN_USE",
    "ROOT_TURN_IN_USE",
    "ROOT_CLOSING",
    "ROOT_SESSION_NOT_PERSISTENT",
    "SUBAGENT_NAME_EXISTS",
    "SUBAGENT_NOT_FOUND",
    "SUBAGENT_BUSY",
    "SUBAGENT_NOT_STEERABLE",
    "SUBAGENT_NOT_RUNNING",
    "PROMPT_HANDLED",
    "LIVE_AGENT_LIMIT",
    "DEPTH_LIMIT",
    "DELEGATION_CYCLE",
    "AGENT_TYPE_NOT_FOUND",
    "INVALID_AGENT_DEFINITION",
    "CWD_NOT_FOUND",
    "CWD_NOT_ALLOWED",
    "PROJECT_NOT_TRUSTED",
    "MODEL_UNAVAILABLE",
    "MOUNT_FAILED",
    "STORE_ERROR",
    "SESSION_HISTORY_UNAVAILABLE",
    "ABORTED",
    "MODEL_ERROR",
    "WORKER_DIED",
    "BUDGET_EXCEEDED",
    "NO_ANSWER",
    "OUTPUT_LIMIT",
    "CHECK_FAILED",
    "MERGE_CONFLICT",
    "CLUSTER_UNAVAILABLE",
    "NODE_LOST",
    "INTERNAL_ERROR",
]


class Error(Struct, frozen=True):
    code: Code
    message: str


STOPPED_BY_USER = Error("ABORTED", "Stopped by the user.")


class RefusedError(Exception):
    """A request was not carried out. `code` is for programs, `message` for people."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)
        self.code: Code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def describe(exception: BaseException) -> str:
    while isinstance(exception, BaseExceptionGroup):
        exception = exception.exceptions[0]
    return f"{type(exception).__name__}: {exception}".removesuffix(": ")


def log_fault(logger: logging.Logger, what: str, exception: BaseException) -> None:
    """Log where it happened but not its message, which may quote a prompt or a key."""
    frames = "".join(traceback.format_tb(exception.__traceback__))
    logger.error("%s: %s\n%s", what, type(exception).__name__, frames)


def error_of(exception: BaseException, otherwise: Code = "INTERNAL_ERROR") -> Error:
    if isinstance(exception, RefusedError):
        return Error(exception.code, exception.message)
    return Error(otherwise, describe(exception))

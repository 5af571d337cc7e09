"""What a command's exit status means."""

from ...actors.errors import Code

SUCCESS = 0
FAILURE = 1
BAD_USAGE = 2
BUSY = 3
INTERRUPTED = 130

_BY_CODE: dict[Code, int] = {
    "INVALID_ARGUMENT": BAD_USAGE,
    "CWD_NOT_FOUND": BAD_USAGE,
    "ROOT_SESSION_NOT_PERSISTENT": BAD_USAGE,
    "ROOT_SCOPE_IN_USE": BUSY,
    "ROOT_TURN_IN_USE": BUSY,
    "ROOT_CLOSING": INTERRUPTED,
}


def for_code(code: Code) -> int:
    return _BY_CODE.get(code, FAILURE)

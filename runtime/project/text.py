"""Reading the files that people write."""

import errno
import json
import stat
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ...actors.codec import UNREADABLE
from ...actors.errors import RefusedError

MAX_FILE_BYTES = 2**20

T = TypeVar("T")


def read_text(path: Path) -> str:
    """Raises `OSError` or `ValueError`, for `problem_with` to word. A BOM and CRLF leave no trace."""
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if found.st_size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, "it is larger than 1 MiB")
    return path.read_text(encoding="utf-8-sig")


def while_unchanged(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Remember what a file was read as, until it changes. Folders of hundreds are looked through for each execution."""

    @lru_cache(maxsize=8192)
    def version(path: Path, *_: int) -> T:
        return read(path)

    def current(path: Path) -> T:
        try:
            found = path.stat()
        except OSError:
            return read(path)
        return version(path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    return current


def problem_with(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return "it is not UTF-8 text; save it as UTF-8"
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


def bad_config(path: Path, problem: str) -> RefusedError:
    return RefusedError("INVALID_CONFIG", f"{path}: {problem}")


def read_json_object(path: Path) -> dict[str, Any] | None:
    """`None` if there is no such file. An empty one is an empty object."""
    try:
        text = read_text(path)
        # The standard parser, because its errors give a line and a column.
        return msgspec.convert(json.loads(text, parse_constant=str), dict[str, Any]) if text.strip() else {}
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, *UNREADABLE) as error:
        raise bad_config(path, problem_with(error)) from None

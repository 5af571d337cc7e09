"""Private, durable files that are never reached through a symlink."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...actors.errors import Code, RefusedError


def home() -> Path:
    return Path(os.path.realpath(os.path.expanduser(os.environ.get("CALLBOARD_HOME") or "~/.callboard")))


def short_digest(content: bytes) -> str:
    """Stored files are named by it, so it must never change."""
    return hashlib.sha256(content).hexdigest()[:32]


def damaged(path: Path | str, problem: object, code: Code = "STORE_ERROR") -> RefusedError:
    return RefusedError(code, f"{path}: {problem}")


@contextmanager
def naming(path: Path | str, code: Code = "STORE_ERROR") -> Iterator[None]:
    """Turn an error from the system into a refusal that names the file."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise is_symlink(path) from error
        raise damaged(error.filename or path, error.strerror or error, code) from error


def is_symlink(path: Path | str) -> RefusedError:
    return damaged(path, "is a symlink, which Callboard does not follow inside its store")


def open_private(path: Path | str, flags: int) -> int:
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)  # a named pipe would block the open
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "is not a regular file", str(path))
    return descriptor


def reader(path: Path | str) -> BinaryIO:
    return open(path, "rb", opener=open_private)


def make_folder(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, this keeps new parents private too."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def replace_durably(path: Path, data: bytes) -> None:
    """After a kill, a power cut or a full disk, `path` has its old content or `data`. One writer at a time."""
    draft = path.with_suffix(".draft")
    with naming(path):
        descriptor = open_private(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            write_all(descriptor, data)
            os.fsync(descriptor)
            os.replace(draft, path)
        except OSError:
            with suppress(OSError):
                draft.unlink()
            raise
        finally:
            os.close(descriptor)
        sync_folder(path.parent)

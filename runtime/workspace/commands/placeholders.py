"""Empty folders that stand where a protected name is absent, so that the sandbox has something to mount over.

These are the names from which something could be run outside the sandbox while a command is still going. Git does not
show an empty folder. Every sandbox in a directory shares a lock, and the last to end removes them.
"""

import os
from contextlib import suppress
from pathlib import Path

import portalocker

from ...store.files import make_folder, open_private, write_all
from ..checkpoints.store import digest_of
from ..file_locks import try_lock

NAMES = (".git", ".callboard", ".claude", ".pi", ".mcp.json")


def _record(home: Path, directory: str) -> Path:
    return home / "placeholders" / digest_of(os.fsencode(directory))


def make(home: Path, directory: str) -> int:
    """Returns a descriptor to keep open for as long as they are needed."""
    make_folder((record := _record(home, directory)).parent)
    descriptor = open_private(record, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    portalocker.lock(descriptor, portalocker.LOCK_SH)
    for name in NAMES:
        if not os.path.lexists(path := f"{directory}/{name}"):
            write_all(descriptor, f"{name}\n".encode())
            with suppress(FileExistsError, PermissionError):  # a command could not make it either
                os.mkdir(path)
    return descriptor


def remove_if_unused(home: Path, directory: str) -> None:
    with suppress(FileNotFoundError), open(_record(home, directory), "r+") as record:
        if try_lock(record.fileno()):
            for name in set(record.read().split()) & set(NAMES):
                with suppress(OSError):  # the user has put something in it
                    os.rmdir(f"{directory}/{name}")
            record.truncate(0)

"""Changing one file atomically, across every process and window. It is always the old or the new."""

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import in_place
from .directory import Directory, WorkspaceError, open_regular
from .drafts import Draft
from .file_locks import wait_for_lock

MAX_CHANGED_BYTES = 32 * 2**20
_PATIENCE_S = 30

Change = Callable[[bytes | None], bytes]
"""From a file's present content, or `None` if it is missing, to its new content. It may be called again."""


def change(directory: Directory, name: str, make: Change, copies: Path, *, may_create: bool = False) -> None:
    """`copies` is the folder that holds a file's content while it is written in place."""
    deadline = time.monotonic() + _PATIENCE_S
    with directory.folder(os.path.dirname(name), make=may_create) as folder:
        while not _attempt(folder, directory.path(name), make, copies, deadline):
            if time.monotonic() > deadline:
                raise WorkspaceError(f"Another program keeps changing {name}. Nothing was written.")


def _attempt(folder: int, path: str, make: Change, copies: Path, deadline: float) -> bool:
    """False if someone else changed the file meanwhile."""
    name = os.path.basename(path)
    try:
        descriptor = open_regular(folder, name)
    except FileNotFoundError:
        with Draft(folder, name, make(None)) as draft:
            return draft.create()
    with open(descriptor, "rb") as file:
        # The lock is the file's own, so it holds between different homes and between the names of one file.
        wait_for_lock(descriptor, deadline)
        in_place.restore(copies, descriptor)
        before = os.fstat(descriptor)
        _refuse_if_unfit(folder, name, before)
        old = file.read()

        def is_unchanged() -> bool:
            """An editor takes no lock, so this is the last thing before the change."""
            with suppress(FileNotFoundError):
                return os.pread(descriptor, len(old) + 1, 0) == old and _version(before) == _version(
                    os.stat(name, dir_fd=folder, follow_symlinks=False)
                )
            return False

        if not is_unchanged():
            return False
        if (new := make(old)) == old:
            return True
        if before.st_nlink == 1:
            try:
                with Draft(folder, name, new, like=descriptor) as draft:
                    return is_unchanged() and draft.replace()
            except OSError as error:  # a folder that is read-only, another user's file, or a mount point
                if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.EBUSY, errno.EROFS):
                    raise
        with open(open_regular(folder, name, os.O_WRONLY), "wb") as target:
            return in_place.write(copies, target.fileno(), in_place.Copy(os.fsencode(path), old, new), is_unchanged)


def _refuse_if_unfit(folder: int, name: str, found: os.stat_result) -> None:
    if found.st_size > MAX_CHANGED_BYTES:
        limit = f"file tools change files of up to {MAX_CHANGED_BYTES // 2**20} MiB"
        raise OSError(errno.EFBIG, f"it is too large, with {found.st_size:,} bytes: {limit}")
    if not (found.st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH) and os.access(name, os.W_OK, dir_fd=folder)):
        raise OSError(errno.EACCES, "it is read-only")


def _version(found: os.stat_result) -> tuple[int, ...]:
    return found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns

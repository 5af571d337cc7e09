"""A private folder that lasts as long as its process: for a window's sockets, or a workspace on a node."""

import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import portalocker

from ..workspace.removing import remove_tree

_PREFIX = "callboard-window-"
_LONGEST_TMPDIR = 40
"""A socket's whole path must fit in about 100 bytes."""

LATER_MODELS = "models"
"""The file that lists models for the fork server to load after it has started."""


class Scratch:
    """It is locked while its window lives. That keeps temp cleaners off it, and tells later windows when it is left."""

    def __init__(self, inside: Path | None = None) -> None:
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TMPDIR
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=inside or (None if short else "/tmp")))
        self._lock = _lock(self.path)
        self._inner: list[Path] = []
        threading.Thread(target=self._remove_those_left, name="scratch", daemon=True).start()

    def remember_contents(self) -> None:
        self._inner = [path for path in self.path.iterdir() if path.is_dir()]

    def restore(self) -> None:
        """multiprocess keeps using the folder that it first made, even if that has been deleted."""
        if not self.path.exists():
            self.path.mkdir(0o700)
            os.close(self._lock)
            self._lock = _lock(self.path)
        if self.path.lstat().st_uid != os.getuid():
            raise PermissionError(f"{self.path} now belongs to another user")
        for folder in self._inner:
            folder.mkdir(0o700, exist_ok=True)

    def remove(self) -> None:
        remove_tree(self.path)

    def _remove_those_left(self) -> None:
        for folder in self.path.parent.glob(f"{_PREFIX}*"):
            with suppress(OSError, portalocker.LockException):
                if folder.lstat().st_uid == os.getuid() and os.listdir(folder):  # an empty one may not be locked yet
                    os.close(_lock(folder))
                    remove_tree(folder)


def _lock(folder: Path) -> int:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor

"""A file's new content, written whole beside it before it takes the file's name."""

import errno
import hashlib
import os
import secrets
import stat
import sys
from contextlib import suppress
from typing import Self

from ..store.files import write_all


class Draft:
    """On Linux it has no name until it is whole, so a kill leaves nothing in the user's folder."""

    def __init__(
        self, folder: int, name: str, content: bytes, like: int | None = None, mode: int | None = None
    ) -> None:
        self._mode = mode
        self._folder, self._name, self._content, self._like = folder, name, content, like
        # A file's drafts share one name, under its lock, so that each clears away one that a kill has left.
        mark = secrets.token_hex(8) if like is None else hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
        self._own_name = f".callboard-draft-{mark}"
        self._is_named = False

    def __enter__(self) -> Self:
        with suppress(FileNotFoundError):
            os.unlink(self._own_name, dir_fd=self._folder)
        self._descriptor = self._open(0o666 if self._like is None and self._mode is None else 0o600)
        try:
            write_all(self._descriptor, self._content)
            if self._like is not None:
                _copy_attributes(self._like, self._descriptor)
            elif self._mode is not None:
                os.fchmod(self._descriptor, self._mode)
            os.fsync(self._descriptor)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)
        if self._is_named:
            os.unlink(self._own_name, dir_fd=self._folder)

    def _open(self, mode: int) -> int:
        if sys.platform == "linux":
            with suppress(OSError):  # not every file system has these
                return os.open(".", os.O_TMPFILE | os.O_WRONLY, mode, dir_fd=self._folder)
        descriptor = os.open(self._own_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=self._folder)
        self._is_named = True
        return descriptor

    def _link(self, name: str) -> None:
        source = self._own_name if self._is_named else f"/proc/self/fd/{self._descriptor}"
        os.link(source, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def create(self) -> bool:
        """False if the name has been taken meanwhile."""
        try:
            self._link(self._name)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP):  # a file system without hard links
                raise
            return not os.access(self._name, os.F_OK, dir_fd=self._folder) and self.replace()
        return True

    def replace(self) -> bool:
        if not self._is_named:
            self._link(self._own_name)
            self._is_named = True
        os.replace(self._own_name, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        self._is_named = False
        return True


def _copy_attributes(source: int, target: int) -> None:
    wanted, own = os.fstat(source), os.fstat(target)
    if (wanted.st_uid, wanted.st_gid) != (own.st_uid, own.st_gid):
        os.fchown(target, wanted.st_uid, wanted.st_gid)
    if sys.platform == "linux":
        with suppress(OSError):  # not every file system has these, which include access control lists
            for attribute in os.listxattr(source):
                with suppress(PermissionError):
                    os.setxattr(target, attribute, os.getxattr(source, attribute))
    os.fchmod(target, stat.S_IMODE(wanted.st_mode))

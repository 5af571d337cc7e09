"""A lock that lasts exactly as long as some process holds its descriptor, and that can be looked at harmlessly.

The lock itself is `flock`, through portalocker. Trying it in order to look would make real attempts fail, so the holder
also raises a flag: a record lock on the same open file. That can be tested without taking anything, and the kernel
drops both together. On macOS the two kinds of lock are one, and no flag is needed.
"""

import errno
import fcntl
import os
import socket
import struct
import sys
import time
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

import msgspec
import portalocker

from ...actors.codec import UNREADABLE, encode
from ...actors.messages import Holder
from .files import damaged, naming, open_private, reader, write_all

_WAIT_FOR_NAME_S = 0.1


class HeldLock:
    def __init__(self, path: Path, descriptor: int, holder: Holder) -> None:
        self._path, self._descriptor, self.holder = path, descriptor, holder

    def refuse_if_replaced(self) -> None:
        """If someone deletes the file, another window can lock a new one, and this one must write no more."""
        with naming(self._path):
            if not os.path.samestat(os.fstat(self._descriptor), os.lstat(self._path)):
                raise damaged(self._path, "was replaced while this window held it")

    def fileno(self) -> int:
        return self._descriptor

    def release(self) -> None:
        # Closing gives up only this share; unlocking would free it for every sharer. The file is never unlinked.
        os.close(self._descriptor)


def try_lock(path: Path, scratch: str | None = None) -> HeldLock | None:
    with naming(path):
        descriptor = open_private(path, os.O_RDWR | os.O_CREAT)
        try:
            portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
            holder = _sign(descriptor, scratch)
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, portalocker.AlreadyLocked):
                return None
            if isinstance(error, portalocker.LockException):
                raise OSError(f"cannot be locked ({error.__cause__ or error})") from error
            raise
    return HeldLock(path, descriptor, holder)


def _sign(descriptor: int, scratch: str | None) -> Holder:
    holder = Holder(os.getpid(), socket.gethostname(), datetime.now().astimezone().isoformat(), scratch)
    write_all(descriptor, encode(holder).ljust(512))  # in place, so that a full disk cannot get in the way
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0))
    return holder


def look(path: Path) -> tuple[bool, Holder | None]:
    """Whether the lock is held, and by whom it is or was last held."""
    holder, held = None, False
    with naming(path), suppress(FileNotFoundError), reader(path) as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            held = True
        with suppress(*UNREADABLE):
            holder = msgspec.json.decode(file.read(512), type=Holder)
    return held, holder


def winner(path: Path) -> Holder | None:
    """Who beat an attempt. It may have won an instant ago, and not have signed yet."""
    deadline = time.monotonic() + _WAIT_FOR_NAME_S
    _, first_seen = held, holder = look(path)
    while not held and holder == first_seen and time.monotonic() < deadline:
        time.sleep(0.001)
        held, holder = look(path)
    return holder if held or holder != first_seen else None


def describe_holder(holder: Holder) -> str:
    since = holder.since[:19].replace("T", " ").removeprefix(f"{date.today()} ")
    return f"pid {holder.pid} on {holder.host}, since {since}"

"""The private store: contents under their digests, and for each directory its latest state and a log of changes."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
import portalocker

from ...store.files import make_folder, open_private, write_all

NOT_HELD = "!"
"""Starts the digest of a file that is too large to hold. The rest tells its versions apart."""


class Version(msgspec.Struct, frozen=True, array_like=True, gc=False):
    kind: Literal["file", "link", "folder"]
    mode: int = 0
    digest: str = ""


class Change(msgspec.Struct, frozen=True, gc=False):
    name: str
    before: Version | None
    after: Version | None


class Entry(msgspec.Struct, frozen=True):
    """The changes of one call. Those seen around a command are not `certain`: anyone may have made them."""

    tags: tuple[str, ...]
    began: float
    ended: float
    certain: bool
    changes: list[tuple[bytes, Version | None, Version | None]]
    format: int = 1

    def __iter__(self) -> Iterator[Change]:
        return (Change(os.fsdecode(name), before, after) for name, before, after in self.changes)


Position = tuple[str, int]
"""A day's log, and a byte of it."""


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]


class Objects:
    def __init__(self, home: Path) -> None:
        self.top = home / "checkpoints"
        self._folder = f"{self.top}/objects"

    def path(self, digest: str) -> str:
        return f"{self._folder}/{digest[:2]}/{digest[2:]}"

    def put(self, content: bytes) -> str:
        path = self.path(digest := digest_of(content))
        try:
            os.utime(path)  # so that it is not pruned before anything refers to it
        except FileNotFoundError:
            replace_file(path, content)
        return digest

    def get(self, digest: str) -> bytes:
        with open(self.path(digest), "rb") as file:
            content = file.read()
        if digest_of(content) != digest:
            raise OSError("its saved copy is damaged")
        return content


def replace_file(path: str, content: bytes) -> None:
    """Whole or not at all, but not synced: a first checkpoint writes thousands."""
    draft = f"{path}.{secrets.token_hex(4)}.draft"
    try:
        descriptor = open_private(draft, os.O_WRONLY | os.O_CREAT)
    except FileNotFoundError:
        make_folder(Path(path).parent)
        descriptor = open_private(draft, os.O_WRONLY | os.O_CREAT)
    try:
        write_all(descriptor, content)
        os.replace(draft, path)
    except OSError:
        with suppress(OSError):
            os.unlink(draft)
        raise
    finally:
        os.close(descriptor)


class Log:
    """Every change that any execution has made in one directory, in one file a day."""

    def __init__(self, home: Path, directory: str) -> None:
        self.folder = home / "checkpoints/directories" / digest_of(os.fsencode(directory))
        self.state = self.folder / "state"

    def end(self) -> Position:
        day = time.strftime("%Y%m%d", time.gmtime())
        with suppress(FileNotFoundError):
            return day, os.stat(self.folder / f"{day}.log").st_size
        return day, 0

    def append(self, tags: tuple[str, ...], began: float, changes: Iterable[Change], *, certain: bool) -> None:
        listed = [(os.fsencode(each.name), each.before, each.after) for each in changes]
        if listed:
            make_folder(self.folder)
            append_line(self.folder / f"{self.end()[0]}.log", Entry(tags, began, time.time(), certain, listed))

    def since(self, position: Position = ("", 0)) -> Iterator[Entry]:
        for path in sorted(self.folder.glob("*.log")):
            if path.stem >= position[0]:
                with suppress(FileNotFoundError), open(path, "rb") as file:
                    file.seek(position[1] if path.stem == position[0] else 0)
                    for line in file:
                        with suppress(ValueError):  # a kill or a full disk has torn it
                            yield msgspec.json.decode(line, type=Entry)


def append_line(path: Path, value: object) -> None:
    """It also starts with a line end, so that a torn line before it spoils nothing."""
    with locked(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        write_all(descriptor, b"\n%b\n" % msgspec.json.encode(value))


@contextmanager
def locked(path: Path, flags: int = os.O_RDWR) -> Iterator[int]:
    descriptor = open_private(path, flags | os.O_CREAT)
    try:
        portalocker.lock(descriptor, portalocker.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)

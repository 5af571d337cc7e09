"""The state of a directory, found by comparing each folder's listing with its last, and saving what has changed."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ..changing import MAX_CHANGED_BYTES
from ..permissions import secrets
from ..text import HEAD_BYTES
from .store import NOT_HELD, Change, Objects, Version

MAX_BYTES, MAX_FILES = 2**30, 200_000
MAX_DEPENDENCY_FILES = 2000
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".parcel-cache", ".turbo", ".gradle"}
)
_CLOCK_TICK_NS = 20_000_000
"""A file that changed this shortly before it was read could change again without its times showing it."""


Listed = tuple[bytes, int, int, int, int]
"""An entry's name, mode, size, change time and inode."""


class Item(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """`version` is `None` for what checkpoints pass over. `inode` tells when something has been replaced."""

    version: Version | None
    inode: int
    note: str = ""
    """`key`, `socket`, `git`, `cache`, or `large`."""


class Folder(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """It stays encoded until it changes, which keeps a large tree small and quick to load."""

    listing: bytes
    items: bytes
    folders: list[bytes]
    size: int
    is_racy: bool

    def decoded(self) -> dict[str, Item]:
        return {os.fsdecode(name): item for name, item in _items.decode(self.items).items()}


State = dict[bytes, Folder]
"""By each folder's path from the top, which is empty or ends with a slash."""

_items = msgspec.msgpack.Decoder(dict[bytes, Item])
_listings = msgspec.msgpack.Decoder(list[Listed])
_encode = msgspec.msgpack.Encoder().encode
_NO_ITEMS = _encode({})


def load_state(path: Path) -> State:
    with suppress(OSError, ValueError):  # without it, everything is read again
        return msgspec.msgpack.decode(path.read_bytes(), type=State)
    return {}


class Scan:
    """`passed_over` are absolute paths. Without `objects`, it only lists."""

    def __init__(self, top: str, passed_over: tuple[str, ...], objects: Objects | None, earlier: State) -> None:
        self._top, self._objects, self._earlier = os.fsencode(top.rstrip("/") + "/"), objects, earlier
        self._passed_over = set(map(os.fsencode, passed_over))
        self._began = time.time_ns()
        self._bytes = self._files = 0
        self.state: State = {}
        waiting = [b""]
        for prefix in waiting:  # breadth first, so that what does not fit is the deepest
            if (folder := self._folder(prefix)) is not None:
                self.state[prefix] = folder
                self._bytes += folder.size
                waiting += [b"%b%b/" % (prefix, name) for name in folder.folders]

    def _folder(self, prefix: bytes) -> Folder | None:
        try:
            descriptor = os.open(self._top + prefix[:-1], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return None
        try:
            listing = _listing(self._top + prefix, descriptor)
            self._files += len(listing)
            encoded, earlier = _encode(listing), self._earlier.get(prefix)
            if earlier and earlier.listing == encoded and not earlier.is_racy:
                return earlier
            return self._changed_folder(prefix, descriptor, listing, encoded, earlier)
        finally:
            os.close(descriptor)

    def _changed_folder(
        self, prefix: bytes, descriptor: int, listing: list[Listed], encoded: bytes, earlier: Folder | None
    ) -> Folder:
        known, same = {}, set()
        if earlier:
            known, before = _items.decode(earlier.items), _listings.decode(earlier.listing)
            newest = max((each[3] for each in before), default=0)
            same = {each for each in before if not (earlier.is_racy and each[3] > newest - _CLOCK_TICK_NS)}
        items, size = {}, 0
        for entry in listing:
            name, mode, length, _, _ = entry
            is_known = entry in same and name in known and not stat.S_ISDIR(mode)
            item = items[name] = known[name] if is_known else self._item(prefix, descriptor, entry, size)
            size += length * (stat.S_ISREG(mode) and item.note != "large")
        folders = [
            name for name, item in items.items() if item.version and item.version.kind == "folder" and not item.note
        ]
        is_racy = any(each[3] > self._began - _CLOCK_TICK_NS and not stat.S_ISDIR(each[1]) for each in listing)
        folder = Folder(encoded, _encode(items), folders, size, is_racy)
        return earlier if earlier and folder == earlier else folder

    def _item(self, prefix: bytes, folder: int, entry: Listed, size_so_far: int) -> Item:
        name, mode, size, changed, inode = entry
        path, permissions = self._top + prefix + name, stat.S_IMODE(mode)
        if name == b".git" or path in self._passed_over:
            return Item(None, inode, "git" * (name == b".git"))
        is_full = self._bytes + size_so_far + size > MAX_BYTES or self._files > MAX_FILES
        if stat.S_ISDIR(mode):
            if (held := self._earlier.get(b"%b%b/" % (prefix, name))) and held.items != _NO_ITEMS:
                return Item(Version("folder", permissions), inode)  # or what a command deleted there would go unseen
            if is_cache(os.fsdecode(path)):
                return Item(None, inode, "cache")
            return Item(Version("folder", permissions), inode, "large" * (is_full or _is_large_dependency(path)))
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return Item(None, inode, "socket")
        content = None
        with suppress(OSError):  # what cannot be read cannot be held
            if stat.S_ISLNK(mode):
                content = os.readlink(name, dir_fd=folder)
            elif size <= MAX_CHANGED_BYTES and not is_full:
                with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                    content = file.read() if self._objects else file.read(HEAD_BYTES)
        if content is None:
            return Item(Version("file", permissions, f"{NOT_HELD}{size}-{changed}"), inode, "large")
        digest = self._objects.put(content) if self._objects else ""
        version = Version("link", 0, digest) if stat.S_ISLNK(mode) else Version("file", permissions, digest)
        return Item(version, inode, "key" * secrets.holds_a_key(content[:HEAD_BYTES]))


def _listing(path: bytes, descriptor: int) -> list[Listed]:
    """The hot loop of a checkpoint."""
    while True:
        try:
            names = os.listdir(path)
        except OSError:
            return []
        with suppress(FileNotFoundError):  # one has gone since it was listed
            try:
                found = [os.lstat(name, dir_fd=descriptor) for name in names]
            except PermissionError:
                return []
            return [(n, s.st_mode, s.st_size, s.st_ctime_ns, s.st_ino) for n, s in zip(names, found, strict=True)]
        if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
            return []


def is_cache(folder: str) -> bool:
    """Tools rebuild these. A virtual environment may say that it is one, but is not rebuilt without a network."""
    if os.path.basename(folder) in CACHES:
        return True
    return os.path.exists(f"{folder}/CACHEDIR.TAG") and not os.path.exists(f"{folder}/pyvenv.cfg")


def holds_dependencies(folder: bytes) -> bool:
    return folder.endswith(b"/node_modules") or os.path.exists(folder + b"/pyvenv.cfg")


def _is_large_dependency(folder: bytes) -> bool:
    if not holds_dependencies(folder):
        return False
    count = 0
    return any((count := count + len(files)) > MAX_DEPENDENCY_FILES for _, _, files in os.walk(folder))


def changed_items(before: State, after: State) -> Iterator[tuple[str, Item | None, Item | None]]:
    for prefix in before.keys() | after.keys():
        old_folder, new_folder = before.get(prefix), after.get(prefix)
        if old_folder is new_folder or (old_folder and new_folder and old_folder.items == new_folder.items):
            continue
        if not (old_folder and new_folder) and _is_passed_over(prefix, after if old_folder else before):
            continue
        old, new = (each.decoded() if each else {} for each in (old_folder, new_folder))
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                yield os.fsdecode(prefix) + name, old.get(name), new.get(name)


def _is_passed_over(prefix: bytes, state: State) -> bool:
    """A folder that a state lacks may be there all the same, below one that has become a cache or too large."""
    while prefix:
        above, _, name = prefix[:-1].rpartition(b"/")
        prefix = above + b"/" if above else b""
        if prefix in state:
            item = _items.decode(state[prefix].items).get(name)
            return item is not None and (item.version is None or item.version.kind == "folder")
    return False


def changes(before: State, after: State) -> list[Change]:
    versions = (
        (name, old.version if old else None, new.version if new else None)
        for name, old, new in changed_items(before, after)
    )
    return sorted((Change(name, old, new) for name, old, new in versions if old != new), key=lambda each: each.name)

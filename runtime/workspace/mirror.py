"""Keeps a worktree and its copy on another machine alike. Each side packs its changes, and the other unpacks them."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from ...actors.permissions import Permissions
from ...actors.worker_messages import Journal
from .changing import MAX_CHANGED_BYTES
from .checkpoints import restoring, scanning
from .checkpoints.recorder import Recorder, place_aside, set_aside
from .checkpoints.store import NOT_HELD, Change, Log, Version
from .directory import WorkspaceError
from .filters import filtered, not_encrypted
from .permissions.judge import Judge
from .removing import remove_tree

_PARCEL_BYTES = 2**20


class Parcel(Struct):
    """The contents of many changes go ahead in several parcels, and only the last lists the changes."""

    contents: list[bytes] = []
    changes: list[tuple[bytes, Version | None]] | None = None


class Mirror:
    """The logs of checkpoints say what has changed. With `scans`, it also finds what nobody has recorded.

    Names are from the worktree's top. Secrets never leave the side that `is_home`, and protected files never enter it.
    """

    def __init__(
        self, directory: str, permissions: Permissions, journal: Journal, *, is_home: bool, scans: bool
    ) -> None:
        assert permissions.worktree
        self.top, self._home, self._is_home = permissions.worktree.path, Path(permissions.home), is_home
        self._recorder = Recorder(self.top, permissions, journal)
        places = {f"{each}/".removeprefix(f"{self.top}/"): each for each in (self.top, directory)}
        self._judges = {prefix: Judge(place, permissions) for prefix, place in places.items()}
        self._logs = {prefix: Log(self._home, place) for prefix, place in places.items()}
        self._positions = {prefix: log.end() for prefix, log in self._logs.items()}
        self._scanned = self._recorder.scan() if scans else None
        self.encrypted: set[str] = set()
        """The files that git stores encrypted, which are secrets too."""
        self.shipped: set[str] = set()
        """The files that the other side began with."""
        self._began = time.time_ns()
        self._agreed: dict[str, Version | None] = {}

    def _judged(self, name: str) -> Iterator[tuple[Judge, str]]:
        return ((judge, name.removeprefix(at)) for at, judge in self._judges.items() if name.startswith(at))

    def is_private(self, name: str, *, holds_a_key: bool | None = None) -> bool:
        return any(judge.is_private(rest, holds_a_key=holds_a_key) for judge, rest in self._judged(name))

    def _is_withheld(self, name: str) -> bool:
        return self._is_home and (name in self.encrypted or self.is_private(name))

    def _is_protected(self, name: str) -> bool:
        paths = map(str, (Path(name), *Path(name).parents[:-1]))
        return any(judge.access(rest) == "never written" for path in paths for judge, rest in self._judged(path))

    def _version(self, name: str) -> Version | None:
        """What lies beyond a symlink is not the worktree's."""
        folder = os.path.dirname(path := f"{self.top}/{name}")
        return restoring.version_now(path, self._recorder.objects) if os.path.realpath(folder) == folder else None

    def news(self, *, with_scan: bool = True) -> list[str]:
        """The names changed since the last call. Most are echoes of what was unpacked, which `pack` leaves out."""
        found: list[str] = []
        for prefix, log in self._logs.items():
            if (end := log.end()) != (start := self._positions[prefix]):
                self._positions[prefix] = end
                found += (prefix + each.name for entry in log.since(start) for each in entry)
        if with_scan and self._scanned is not None:
            before, self._scanned = self._scanned, self._recorder.scan()
            found += (each.name for each in scanning.changes(before, self._scanned))
        return found

    def pack(self, names: Iterable[str]) -> Iterator[Parcel]:
        changes, contents, size = [], list[bytes](), 0
        versions = {name: self._version(name) for name in dict.fromkeys(names)}
        differing = [name for name, now in versions.items() if name not in self._agreed or now != self._agreed[name]]
        if self._is_home and differing:
            self.encrypted.update(name for name, encrypts in filtered(self.top, differing).items() if encrypts)
        for name in differing:
            now = versions[name]
            if self._is_withheld(name):
                if not self._agreed.get(name, name in self.shipped):
                    continue
                now = None  # or the other side would go on with an older version
            self._agreed[name] = now
            changes.append((os.fsencode(name), now))
            if now and now.digest and not _is_too_large(now):
                contents.append(self._recorder.objects.get(now.digest))
                if (size := size + len(contents[-1])) > _PARCEL_BYTES:
                    yield Parcel(contents)
                    contents, size = [], 0
        yield Parcel(contents, changes)

    def unpack(self, parcel: Parcel) -> list[str]:
        """Returns what the agent and the user should know. Raises `WorkspaceError` if a file cannot be written."""
        for content in parcel.contents:
            self._recorder.objects.put(content)
        wanted, notes = [], list[str]()
        for encoded, after in parcel.changes or ():
            if {"", ".", ".."} & set((name := os.fsdecode(encoded)).split("/")):
                raise WorkspaceError(f"{name!r} is not a name in the worktree.")
            present = self._version(name)
            if _is_too_large(after):
                notes.append(f"{name} is not copied between machines, since it is over {MAX_CHANGED_BYTES >> 20} MiB.")
            elif self._is_home and self._is_protected(name):
                is_a_file = _is_a_file(present) or _is_a_file(after)  # and no placeholder of the sandbox's
                notes += [f"{name} is protected, so its change stays on the node."] * is_a_file
            elif _is_a_file(present) and present not in (after, self._agreed.get(name)) and self._is_withheld(name):
                notes += self._keep_unseen(name, after)
            else:
                if present and present != after and self._clear(name, present, after, notes):
                    present = None
                self._agreed[name] = after
                wanted += [Change(name, present, after)] * (present != after)
        return notes + self._apply(wanted) + self._keep_encrypted(wanted)

    def _apply(self, changes: list[Change]) -> list[str]:
        failed = restoring.apply(self._recorder, changes, self._home) if changes else {}
        for each in changes:
            if each.name in failed and (each.after or _is_a_file(each.before)):
                raise WorkspaceError(f"{each.name} could not be written: {failed[each.name]}.")
        return [f"The folder {name} stays at home, where it holds files that the node has not." for name in failed]

    def _keep_unseen(self, name: str, theirs: Version | None) -> list[str]:
        """The node has changed a file without knowing what it holds at home."""
        if not (theirs and theirs.digest):
            return []
        (aside := place_aside(name, self._home)).touch(0o600)
        aside.write_bytes(self._recorder.objects.get(theirs.digest))
        return [f"{name} is a secret that the node was not sent, so it stays as it was. The node's is in {aside}."]

    def _keep_encrypted(self, applied: list[Change]) -> list[str]:
        """Takes back attributes by which git would store in plain text a file that the node cannot see."""
        attributes = [each for each in applied if os.path.basename(each.name) == ".gitattributes"]
        if not (attributes and self.encrypted):
            return []
        unseen = [name for name in self.encrypted if not self._agreed.get(name) and self._version(name)]
        bare, notes = not_encrypted(self.top, unseen), []
        for each in attributes:
            if needing := [name for name in bare if name.startswith(each.name.removesuffix(".gitattributes"))]:
                self._apply([Change(each.name, each.after, each.before)])
                self._agreed[each.name] = each.before
                notes.append(f"{each.name} keeps {min(needing)} encrypted at home, so its change stays on the node.")
        return notes

    def _clear(self, name: str, present: Version, after: Version | None, notes: list[str]) -> bool:
        """True if what was there had to be moved or deleted. At home, nothing is deleted that cannot be undone."""
        path = f"{self.top}/{name}"
        if not self._is_home:
            if is_in_the_way := present.kind == "folder" and (after is None or _is_a_file(after)):
                remove_tree(path)
            elif is_in_the_way := _is_too_large(present):
                os.unlink(path)
            return is_in_the_way
        is_news = present != self._agreed[name] if name in self._agreed else os.lstat(path).st_ctime_ns > self._began
        if is_kept := _is_a_file(present) and (is_news or _is_too_large(present)):
            why = "was changed at home meanwhile" if is_news else "is too large to undo"
            notes.append(f"{name} {why}, so the version there was moved to {set_aside(path, name, self._home)}.")
        return is_kept


def _is_a_file(version: Version | None) -> bool:
    return version is not None and version.kind != "folder"


def _is_too_large(version: Version | None) -> bool:
    return version is not None and version.digest.startswith(NOT_HELD)

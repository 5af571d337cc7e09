"""Keeps a worktree and its copy on another machine alike. Each side packs its changes, and the other unpacks them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from ...actors.permissions import Permissions
from ...actors.worker_messages import Journal
from .changing import MAX_CHANGED_BYTES
from .checkpoints import restoring, scanning
from .checkpoints.recorder import Recorder, set_aside
from .checkpoints.store import NOT_HELD, Change, Log, Version
from .directory import WorkspaceError
from .permissions.judge import Judge

_PARCEL_BYTES = 2**20


class Parcel(Struct):
    """The contents of many changes go ahead in several parcels, and only the last lists the changes."""

    contents: list[bytes] = []
    changes: list[tuple[bytes, Version | None, Version | None]] | None = None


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
        self._agreed: dict[str, Version | None] = {}

    def _judged(self, name: str) -> Iterator[tuple[Judge, str]]:
        return ((judge, name.removeprefix(at)) for at, judge in self._judges.items() if name.startswith(at))

    def is_private(self, name: str, *, holds_a_key: bool | None = None) -> bool:
        return any(judge.is_private(rest, holds_a_key=holds_a_key) for judge, rest in self._judged(name))

    def _is_protected(self, name: str) -> bool:
        paths = map(str, (Path(name), *Path(name).parents[:-1]))
        return any(judge.access(rest) == "never written" for path in paths for judge, rest in self._judged(path))

    def _version(self, name: str) -> Version | None:
        """What lies beyond a symlink is not the worktree's."""
        folder = os.path.dirname(path := f"{self.top}/{name}")
        return restoring.version_now(path, self._recorder.objects) if os.path.realpath(folder) == folder else None

    def news(self) -> list[Change]:
        """Since the last call. Most are echoes of what has been unpacked, which `pack` leaves out."""
        found: list[Change] = []
        for prefix, log in self._logs.items():
            if (end := log.end()) != (start := self._positions[prefix]):
                self._positions[prefix] = end
                found += (Change(prefix + each.name, each.before, None) for entry in log.since(start) for each in entry)
        if self._scanned is not None:
            before, self._scanned = self._scanned, self._recorder.scan()
            found += scanning.changes(before, self._scanned)
        return found

    def pack(self, news: Iterable[Change]) -> Iterator[Parcel]:
        changes, contents, size, seen = [], list[bytes](), 0, set()
        for name, before in ((each.name, self._agreed.get(each.name, each.before)) for each in news):
            if name in seen or (self._is_home and self.is_private(name)):
                continue
            seen.add(name)
            if (now := self._version(name)) == self._agreed.get(name, Version("link")):
                continue
            self._agreed[name] = now
            changes.append((os.fsencode(name), before, now))
            if now and now.digest and not now.digest.startswith(NOT_HELD):
                contents.append(self._recorder.objects.get(now.digest))
                if (size := size + len(contents[-1])) > _PARCEL_BYTES:
                    yield Parcel(contents)
                    contents, size = [], 0
        yield Parcel(contents, changes)

    def unpack(self, parcel: Parcel) -> list[str]:
        """Returns what the agent and the user should know. Raises `WorkspaceError` if a file cannot be written."""
        for content in parcel.contents:
            self._recorder.objects.put(content)
        wanted, notes = [], []
        for encoded, before, after in parcel.changes or ():
            name = os.fsdecode(encoded)
            if {"", ".", ".."} & set(name.split("/")):
                raise WorkspaceError(f"{name!r} is not a name in the worktree.")
            if after and after.digest.startswith(NOT_HELD):
                notes.append(f"{name} is not copied between machines, since it is over {MAX_CHANGED_BYTES >> 20} MiB.")
            elif self._is_home and self._is_protected(name):
                notes.append(f"{name} is protected, so its change stays on the node.")
            else:
                present = self._version(name)
                if self._is_home and present and _is_someone_elses(present, before, after):
                    target, present = set_aside(f"{self.top}/{name}", name, self._home), None
                    notes.append(f"{name} was different in the worktree at home. That version was moved to {target}.")
                self._agreed[name] = after
                wanted += [Change(name, present, after)] * (present != after)
        failed = restoring.apply(self._recorder, wanted, self._home) if wanted else {}
        for each in wanted:
            is_a_kept_folder = each.after is None and each.before and each.before.kind == "folder"
            if each.name in failed and not is_a_kept_folder:
                raise WorkspaceError(f"{each.name} could not be written: {failed[each.name]}.")
        return notes


def _is_someone_elses(present: Version, *known: Version | None) -> bool:
    return present.kind != "folder" and present.digest not in (each.digest for each in known if each)

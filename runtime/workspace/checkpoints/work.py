"""What one execution and its descendants changed, read back from the logs."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import msgspec

from ....actors.worker_messages import Journal
from .. import unfinished
from ..permissions.places import is_within
from .recorder import Pointer
from .store import Change, Entry, Log, Position

UNDO = "/~"
"""Between an execution's tag and the mark of one undo of it."""


@dataclass(frozen=True)
class NetChange:
    directory: str
    change: Change
    doubt: str | None
    """Why reverting it could lose someone else's work."""

    @property
    def path(self) -> str:
        return os.path.join(self.directory, self.change.name)

    @property
    def is_of_a_folder(self) -> bool:
        return all(each is None or each.kind == "folder" for each in (self.change.before, self.change.after))


def _pointers(journal: Journal) -> Iterator[Pointer]:
    with suppress(FileNotFoundError), open(journal.file, "rb") as file:
        for line in file:
            with suppress(ValueError):
                if is_within((pointer := msgspec.json.decode(line, type=Pointer)).tag, journal.tag):
                    yield pointer


def latest_undo(journal: Journal) -> Journal | None:
    """If that was the last thing done to this work, it is what the next undo reverts."""
    tags = [pointer.tag for pointer in _pointers(journal)]
    return Journal(journal.file, tags[-1]) if tags and tags[-1].startswith(journal.tag + UNDO) else None


def net_changes(home: Path, journal: Journal) -> list[NetChange]:
    starts: dict[str, Position] = {}
    for pointer in _pointers(journal):
        starts.setdefault(pointer.directory, pointer.position)
    found: list[NetChange] = []
    for directory, start in starts.items():
        if os.path.isdir(directory):  # a worktree may have been merged and removed
            found += _in_directory(home, journal.tag, directory, list(Log(home, directory).since(start)))
    return sorted(found, key=lambda each: each.path)


def changed_paths(home: Path, journal: Journal, directory: str) -> tuple[str, ...]:
    """Of files, from `directory`. What descendants did elsewhere is in their own reports."""
    changed = (each.path for each in net_changes(home, journal) if not each.is_of_a_folder)
    return tuple(os.path.relpath(path, directory) for path in changed if path.startswith(f"{directory}/"))


def _in_directory(home: Path, tag: str, directory: str, entries: list[Entry]) -> Iterator[NetChange]:
    histories: defaultdict[str, list[tuple[Entry, Change]]] = defaultdict(list)
    for entry in entries:
        for change in entry:
            histories[change.name].append((entry, change))
    open_elsewhere = [
        piece.began
        for _, piece in unfinished.notes(home)
        if isinstance(piece, unfinished.OpenCheckpoint) and piece.directory == directory
        if not is_within(piece.journal.tag, tag)
    ]
    for name, history in histories.items():
        history = [each for each in history if not _is_explained(*each, history)]
        own = [(entry, change) for entry, change in history if any(is_within(each, tag) for each in entry.tags)]
        if not own:
            continue
        own.sort(key=lambda each: each[0].began)
        last_entry, last = max(own, key=lambda each: each[0].ended)
        if (before := own[0][1].before) == last.after:
            continue
        doubt = None
        steps = pairwise(own)
        if any(a.after != b.before and first.ended < second.began for (first, a), (second, b) in steps):
            doubt = "someone else changed it between two of these changes"
        began, ended = own[0][0].began, last_entry.ended
        overlapping = sum(entry.began < ended and entry.ended > began for entry, _ in history)
        if overlapping > len(own) or any(not e.certain and start < e.ended for e, _ in own for start in open_elsewhere):
            doubt = "another execution may have changed it meanwhile"
        yield NetChange(directory, Change(name, before, last.after), doubt)


def _is_explained(entry: Entry, change: Change, history: list[tuple[Entry, Change]]) -> bool:
    """A command's checkpoint also sees what file tools did while it ran."""
    if entry.certain:
        return False
    version = change.before
    for other, made in history:
        if other.certain and other.ended > entry.began and other.began < entry.ended and made.before == version:
            version = made.after
    return version == change.after

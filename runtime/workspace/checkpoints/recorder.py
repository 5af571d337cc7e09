"""Records one execution's changes to one directory: a file tool's as it makes them, and a command's by comparison."""

import os
import shutil
import stat
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from ....actors.permissions import Permissions
from ....actors.worker_messages import Journal
from ...store.files import make_folder
from .. import unfinished
from ..permissions.judge import Judge
from . import pruning
from .scanning import Scan, State, changed_items, changes, load_state
from .store import Change, Log, Objects, Position, Version, append_line, replace_file


class Pointer(msgspec.Struct, frozen=True):
    """A line of a journal: the execution with this tag has changes in this directory's log, from here on."""

    tag: str
    directory: str
    position: Position


class Recorder:
    def __init__(self, directory: str, permissions: Permissions, *journals: Journal) -> None:
        self.directory, self._permissions, self._journals = directory, permissions, journals
        self._home = Path(permissions.home)
        self.objects, self._log = Objects(self._home), Log(self._home, directory)
        self._has_begun = False
        self._closing = threading.Lock()
        self.state: State | None = None
        self._saved: State | None = None
        self._open: tuple[Path, unfinished.OpenCheckpoint, State] | None = None

    def begin(self) -> None:
        """Before the first change."""
        if not self._has_begun:
            for journal in self._journals:
                make_folder(Path(journal.file).parent)
                append_line(Path(journal.file), Pointer(journal.tag, self.directory, self._log.end()))
            self._has_begun = True
            pruning.prune_daily(self._home)

    def record(self, began: float, made: Iterable[Change], *, certain: bool = True) -> None:
        self._log.append(tuple(journal.tag for journal in self._journals), began, made, certain=certain)

    def version_of(self, path: str, content: bytes) -> Version:
        return Version("file", stat.S_IMODE(os.lstat(path).st_mode), self.objects.put(content))

    def scan(self) -> State:
        if self.state is None:
            self.state = self._saved = load_state(self._log.state)
        passed_over = (self._permissions.session_file, self._permissions.home)
        self.state = Scan(self.directory, passed_over, self.objects, self.state).state
        return self.state

    def open(self, *, sets_aside: bool, without_a_gap: bool = False) -> State:
        """Before a command, or straight after the last was closed. If this process dies, its keeper closes it."""
        self.begin()
        piece = unfinished.OpenCheckpoint(self.directory, self._permissions, self._journals[0], time.time(), sets_aside)
        state = self.state if without_a_gap and self.state else self.scan()
        note = unfinished.leave_note(self._home, piece)
        replace_file(str(note.with_suffix(".state")), msgspec.msgpack.encode(state))
        if state != self._saved:  # for the next execution here to start from
            make_folder(self._log.folder)
            os.link(note.with_suffix(".state"), draft := self._log.folder / note.name)
            os.replace(draft, self._log.state)
            self._saved = state
        self._open = note, piece, state
        return state

    def close(self) -> list[str]:
        """After a command. Returns what it said about each thing that was set aside."""
        with self._closing:  # the thread of a cancelled call may still be at it
            if self._open is None:
                return []
            (note, piece, before), self._open = self._open, None
            moved = self.compare(piece, before)
        for path in (note, note.with_suffix(".state")):
            path.unlink(missing_ok=True)
        return moved

    def compare(self, piece: unfinished.OpenCheckpoint, before: State) -> list[str]:
        after = self.scan()
        if moved := self._set_aside_forbidden(before, after) if piece.sets_aside else []:
            after = self.scan()
        self.record(piece.began, changes(before, after), certain=False)
        return moved

    def _set_aside_forbidden(self, before: State, after: State) -> list[str]:
        """A mount can protect only a name that exists. One made anywhere else is moved away, and never deleted."""
        new = sorted(name for name, old, item in changed_items(before, after) if item and not old)
        judge, moved = Judge(self.directory, self._permissions) if new else None, []
        for name in new:
            path = f"{self.directory}/{name}"
            if judge and os.path.lexists(path) and judge.access(name) == "never written":
                with suppress(OSError):
                    target = set_aside(path, name, self._home)
                    moved.append(f"{name} may not be made in the sandbox, and was moved to {target}.")
        return moved


def place_aside(name: str, home: Path) -> Path:
    target = home / "set-aside" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}" / name
    make_folder(target.parent)
    return target


def set_aside(path: str, name: str, home: Path) -> Path:
    shutil.move(path, target := place_aside(name, home))
    return target


def finish_open_checkpoint(note: Path, piece: unfinished.OpenCheckpoint) -> None:
    if (before := load_state(note.with_suffix(".state"))) and os.path.isdir(piece.directory):
        recorder = Recorder(piece.directory, piece.permissions, piece.journal)
        recorder.state = before
        recorder.compare(piece, before)

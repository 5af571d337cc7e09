"""The tree while its lock is held: loaded afresh, recovered, and written one file at a time."""

import os
import shutil
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...actors.codec import encode
from ...actors.messages import Holder
from ...actors.records import ROOT, Owners, Record, Role, as_shown, walk
from . import owners, reports
from .files import make_folder, naming, replace_durably
from .lock import HeldLock
from .roles import save_role
from .root import Root

EndLeftovers = Callable[[Collection[str]], None]
"""Ends what the executions with these histories left running, if their window and keepers were killed together."""


class Cycle:
    """Memory changes only after the disk has, and by swapping whole mappings, so readers need no lock."""

    def __init__(self, root: Root, lock: HeldLock, end_leftovers: EndLeftovers, move_to: str | None) -> None:
        self._root, self._lock, self._end_leftovers = root, lock, end_leftovers
        self._writing = threading.RLock()
        self._tree = owners.load(root)
        self._recover()
        if move_to and not os.path.isdir(self.directory):
            self._move(move_to)

    @property
    def directory(self) -> str:
        return self._tree.directory

    @property
    def owners(self) -> Owners:
        return self._tree.owners

    @property
    def holder(self) -> Holder:
        return self._lock.holder

    def fileno(self) -> int:
        return self._lock.fileno()

    def release(self) -> None:
        self._lock.release()

    def create(self, owner: str, record: Record, role: Role, history_header: bytes) -> None:
        """Each file is written before anything refers to it."""
        with self._writing, naming(self._root.folder):
            for folder in ("owners", "histories", "roles"):
                make_folder(self._root.folder / folder)
            save_role(self._root, role)
        replace_durably(Path(self._root.history(record.id)), history_header)
        with self._writing:
            self.save(owner, record)
            self._tree.parents[record.id] = owner
            if owner != ROOT:
                self._mark_as_parent(owner)

    def save(self, owner: str, record: Record, output: object = None) -> None:
        if output is not None:
            with naming(path := self._root.output_file(record.id)):
                make_folder(path.parent)
            replace_durably(path, encode({"format": owners.FORMAT, "output": output}))
        with self._writing:
            children = self._tree.owners.get(owner, {})
            if (earlier := children.get(record.name)) and earlier.id == record.id and earlier.has_children:
                record = replace(record, has_children=True)
            self._write(owner, children | {record.name: record}, [record.name])

    def discard(self, owner: str, record: Record) -> None:
        """Files go after all that refers to them."""
        below = [each for _, each in walk(self.owners, lambda _: True, record.id)]
        if owner == ROOT and record.executions:
            reports.remove_all(self._root, record.name)
        with self._writing:
            children = self._tree.owners.get(owner, {})
            if (listed := children.get(record.name)) and listed.id == record.id:
                self._write(
                    owner, {name: child for name, child in children.items() if child is not listed}, [record.name]
                )
        for each in (record, *below):
            self._remove_files(each)

    def _mark_as_parent(self, owner: str) -> None:
        grandparent = self._tree.parents[owner]
        record = next(child for child in self._tree.owners[grandparent].values() if child.id == owner)
        if not record.has_children:
            self.save(grandparent, replace(record, has_children=True))

    def _write(self, owner: str, children: dict[str, Record], changed: Collection[str]) -> None:
        self._lock.refuse_if_replaced()
        owners.write(self._root, self._tree, owner, children, changed)
        self._tree.owners = self._tree.owners | {owner: children}

    def _recover(self) -> None:
        for owner, children in self._tree.owners.items():
            if left := [child for child in children.values() if child.state in ("opening", "running")]:
                self._end_leftovers({self._root.history(child.id) for child in left})
                recovered = filter(None, (as_shown(child, live=False) for child in children.values()))
                self._write(owner, {child.name: child for child in recovered}, [child.name for child in left])
                for child in left:
                    if child.state == "opening":
                        self._remove_files(child)

    def _move(self, new: str) -> None:
        """The root's own directory is saved last, so that a move which is cut off is made again."""
        old = self.directory

        def moved(record: Record) -> Record:
            if record.directory != old and not record.directory.startswith(f"{old}/"):
                return record
            worktree = record.worktree and replace(
                record.worktree, repository=_moved(record.worktree.repository, old, new)
            )
            return replace(record, directory=new + record.directory.removeprefix(old), worktree=worktree)

        for owner, children in self._tree.owners.items():
            self._write(owner, {name: moved(child) for name, child in children.items()}, children)
        self._tree.directory = new
        with naming(self._root.folder):
            make_folder(self._root.folder / "owners")
        self._write(ROOT, self._tree.owners.get(ROOT, {}), ())
        self._root.make_listed(new)

    def _remove_files(self, record: Record) -> None:
        root, pages = self._root, range(len(self._tree.pages.get(record.id, ())))
        for path in (
            Path(root.history(record.id)),
            root.output_file(record.id),
            *(root.owner_file(record.id, n) for n in pages),
        ):
            with suppress(OSError):  # nothing refers to it any more, so at worst it is ignored
                os.unlink(path)
        shutil.rmtree(root.command_output / record.id, ignore_errors=True)


def _moved(repository: str, old: str, new: str) -> str:
    """It may lie above the directory that was moved, and have been moved with it."""
    return (
        repository
        if os.path.isdir(repository)
        else os.path.normpath(os.path.join(new, os.path.relpath(repository, old)))
    )

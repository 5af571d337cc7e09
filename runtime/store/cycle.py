"""The tree while its lock is held: loaded afresh, recovered, and written one file at a time."""

import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec.structs import replace

from ...actors.messages import Holder
from ...actors.records import ROOT, Owners, Record, Role, shown_state
from ...actors.worker_messages import Mount
from . import history, owners
from .files import make_folder, naming
from .lock import HeldLock
from .roles import save_role
from .root import Root

EndLeftovers = Callable[[Collection[str]], None]
"""Ends what the executions with these histories left running, if their window and keepers were killed together."""


class HeldTree:
    """Memory changes only after the disk has, and by swapping whole mappings, so readers need no lock."""

    def __init__(self, root: Root, lock: HeldLock, end_leftovers: EndLeftovers) -> None:
        self._root, self._lock, self._end_leftovers = root, lock, end_leftovers
        self._writing = threading.RLock()
        self._tree = owners.load(root)
        self._recover()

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

    def create(self, owner: str, record: Record, role: Role, mount: Mount) -> None:
        """Each file is written before anything refers to it."""
        with self._writing, naming(self._root.folder):
            for folder in ("owners", "histories", "roles"):
                make_folder(self._root.folder / folder)
            save_role(self._root, role)
        history.begin(mount.history, record.id, self._root.key, mount.choice, mount.directory)
        with self._writing:
            self.save(owner, record)
            self._tree.parents[record.id] = owner
            if owner != ROOT:
                self._mark_as_parent(owner)

    def save(self, owner: str, record: Record) -> None:
        with self._writing:
            children = self._tree.owners.get(owner, {})
            if (earlier := children.get(record.name)) and earlier.id == record.id and earlier.has_children:
                record = replace(record, has_children=True)
            self._write(owner, children | {record.name: record})

    def discard(self, owner: str, record: Record) -> None:
        with self._writing:
            children = self._tree.owners.get(owner, {})
            if (listed := children.get(record.name)) and listed.id == record.id:
                self._write(owner, {name: child for name, child in children.items() if child is not listed})
        self._remove_history(record)

    def _mark_as_parent(self, owner: str) -> None:
        grandparent = self._tree.parents[owner]
        record = next(child for child in self._tree.owners[grandparent].values() if child.id == owner)
        if not record.has_children:
            self.save(grandparent, replace(record, has_children=True))

    def _write(self, owner: str, children: dict[str, Record]) -> None:
        self._lock.refuse_if_replaced()
        owners.write(self._root, self._tree, owner, children)
        self._tree.owners = self._tree.owners | {owner: children}

    def _recover(self) -> None:
        for owner, children in self._tree.owners.items():
            if left := [child for child in children.values() if child.state in ("opening", "running")]:
                self._end_leftovers({self._root.history(child.id) for child in left})
                states = ((child, shown_state(child, live=False)) for child in children.values())
                self._write(owner, {child.name: replace(child, state=state) for child, state in states if state})
                for child in left:
                    if child.state == "opening":
                        self._remove_history(child)

    def _remove_history(self, record: Record) -> None:
        with suppress(OSError):  # nothing refers to it any more, so at worst it is ignored
            os.unlink(self._root.history(record.id))

"""`diff`, `undo`, `merge` and `remove`: which work a request means, and the errand that does it."""

import os
from contextlib import ExitStack

from msgspec.structs import replace

from ...actors.errors import RefusedError
from ...actors.messages import Changes, Merged, Undone
from ...actors.permissions import Checkout, Permissions
from ...actors.ports import Caller, Cycle, Errands
from ...actors.records import Record, walk
from ...actors.worker_messages import Journal
from ..store.tree import TreeStore
from ..workspace import merging, worktrees
from ..workspace.checkpoints import diffs, restoring


class Review:
    """Of one of the caller's children, or without a `record` of the root's last turn."""

    def __init__(self, store: TreeStore, caller: Caller, record: Record | None, permissions: Permissions) -> None:
        self._store, self._caller, self._record, self._parents = store, caller, record, permissions
        self._parent = self._directory = caller.working_directory
        self._permissions = permissions
        if record is None:
            if store.root.hosted:
                raise RefusedError("INVALID_ARGUMENT", "The host runs this root's own turns. Name a subagent.")
            self._journal = store.root.journal(store.latest_turn())
            return
        self._journal = store.root.journal(record.journal or "none")
        if record.directory != caller.directories[-1]:
            self._parent = self._directory = record.directory
        if record.worktree and (path := store.root.worktree(record.id)).exists():
            checkout = Checkout(str(path), record.worktree.repository)
            self._directory = checkout.counterpart_of(record.directory)
            self._permissions = replace(permissions, worktree=checkout)

    def diff(self, errands: Errands) -> Changes:
        record = self._record
        if record and record.worktree and self._directory != self._parent and record.state != "running":
            path = self._store.root.worktree(record.id)
            return errands.run(merging.unmerged_diff, record.worktree, path, self._parent, self._permissions)
        if not os.path.exists(self._journal.file):
            return Changes((), "")
        return errands.run(diffs.diff, self._journal, self._directory, self._permissions)

    def undo(self, errands: Errands) -> Undone:
        with ExitStack() as locks:
            if self._record is None and self._store.root.session_file.exists():
                locks.callback(self._store.begin_turn().release)
            return errands.run(restoring.undo, self._journal, self._directory, self._permissions)

    def merge(self, errands: Errands, cycle: Cycle) -> Merged:
        record = self._record
        if not (record and record.worktree):
            raise RefusedError("INVALID_ARGUMENT", "It has no worktree: its changes are in your files already.")
        journals: list[Journal] = [self._journal, *map(self._store.root.journal, filter(None, [self._caller.journal]))]
        path = self._store.root.worktree(record.id)
        merged, worktree = errands.run(merging.merge, record.worktree, path, self._parent, self._parents, journals)
        cycle.save(self._caller.id, replace(record, worktree=worktree))
        return merged

    def remove(self, errands: Errands, cycle: Cycle) -> list[str]:
        assert self._record
        kept = []
        for record in (self._record, *(each for _, each in walk(cycle.owners, lambda _: True, self._record.id))):
            if record.worktree and (path := self._store.root.worktree(record.id)).exists():
                kept.append(errands.run(worktrees.close, record.worktree, path, None).path)
        cycle.discard(self._caller.id, self._record)
        return list(filter(None, kept))

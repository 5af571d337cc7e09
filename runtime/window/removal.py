"""Deleting a root, on request."""

import shutil
from contextlib import ExitStack, suppress

from ...actors.errors import RefusedError
from ...actors.records import walk
from ..store import owners
from ..store.files import naming
from ..store.root import Root
from ..store.tree import TreeStore
from ..workspace import worktrees


def remove_root(root: Root) -> list[str]:
    """Delete the tree and Callboard's own session file. Returns the worktrees that are kept because they hold work."""
    store = TreeStore(root)
    with ExitStack() as locks, naming(root.folder):
        locks.callback(store.lock_tree().release)
        if not root.hosted and root.session_file.exists():
            locks.callback(store.begin_turn().release)
        with suppress(RefusedError):  # a damaged tree can be deleted too; all its worktrees are then kept
            for _, record in walk(owners.load(root).owners, lambda _: True):
                if record.worktree and root.worktree(record.id).exists():
                    worktrees.close(record.worktree, root.worktree(record.id), None)
        with suppress(OSError):
            root.worktrees.rmdir()
        with suppress(FileNotFoundError):  # first, or `resume` could still give them
            shutil.rmtree(root.reports)
        # The root's owner file goes first: after a kill, the rest is files that nothing refers to.
        root.owner_file("root").unlink(missing_ok=True)
        for folder in ("owners", "histories", "roles", "outputs", "receipts", "journals"):
            with suppress(FileNotFoundError):
                shutil.rmtree(root.folder / folder)
        shutil.rmtree(root.command_output, ignore_errors=True)
        if not root.hosted:
            root.session_file.unlink(missing_ok=True)
        for name in ("root-figures.json", "latest-turn", root.identity_file.name):
            (root.folder / name).unlink(missing_ok=True)
    return sorted(map(str, root.worktrees.glob("*")))

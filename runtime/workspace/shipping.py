"""A worktree's files as git objects, for a copy on another machine. No history goes, since it may hold secrets."""

import os
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import portalocker
from msgspec import Struct

from ..store.files import make_folder
from .checkpoints.scanning import Scan, changed_items
from .checkpoints.store import Change, locked
from .git import git, git_bytes, git_names
from .mirror import Mirror
from .worktrees import Extras, withheld

_KEPT_COMMITS = 20
_KEPT_S = 30 * 86400
_SIGNATURE = "Callboard <callboard@localhost> 1000000000 +0000"
"""Always the same, so that the same files make the same commit."""


class Shipment(Struct, frozen=True):
    commit: str
    autocrlf: str


def shipment_of(mirror: Mirror) -> tuple[Shipment, list[Change]]:
    """What the worktree has committed, and the files that it has otherwise."""
    top, submodules = mirror.top, Extras.of(Path(mirror.top)).submodules
    items = {name: item for name, _, item in changed_items({}, Scan(top, (), None, {}).state) if item}
    files = {name for name, item in items.items() if item.version and item.version.kind != "folder"}

    def is_private(name: str) -> bool:
        item = items.get(name)
        return mirror.is_private(name, holds_a_key=item.note == "key" if item and item.note != "large" else None)

    committed = git_names(top, "ls-tree", "-r", "--name-only", "HEAD")
    left_out = withheld(top).union(submodules, filter(is_private, committed))
    inside = tuple(f"{each}/" for each in submodules)
    copies = [name for name in files if name.startswith(inside) and not is_private(name)]
    with tempfile.TemporaryDirectory() as folder:
        index = f"{folder}/index"
        git(top, "read-tree", "HEAD", index=index)
        git(top, "update-index", "--force-remove", "-z", "--stdin", names=left_out, index=index)
        git(top, "update-index", "--add", "-z", "--stdin", names=copies, index=index)
        tree = git(top, "write-tree", index=index)
    text = f"tree {tree}\nauthor {_SIGNATURE}\ncommitter {_SIGNATURE}\n\nThe files at the start of this task\n"
    commit = git_bytes(top, "hash-object", "-t", "commit", "-w", "--stdin", given=text.encode()).decode().strip()
    status = git_names(top, "status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    others = files.difference(committed, copies).union(line[3:] for line in status)
    autocrlf = git(top, "config", "--default=false", "--get", "core.autocrlf")
    return Shipment(commit, autocrlf), [Change(name, None, None) for name in sorted(others)]


def write_pack(top: str, commit: str, they_have: list[str], into: IO[bytes]) -> None:
    known = git_bytes(top, "cat-file", "--batch-check", given="\n".join(they_have).encode()).decode().splitlines()
    shared = [line.split()[0] for line in known if line.split()[1] == "commit"]
    revisions = "\n".join([commit, *(f"^{each}{part}" for each in shared for part in ("", "^{tree}")), ""])
    options = ("--revs", "--thin", "--shallow", "--no-sparse", "--delta-base-offset", "--stdout", "--quiet")
    git_bytes(top, "pack-objects", *options, given=revisions.encode(), into=into)


class Depot:
    """A node's objects of one repository. It is locked until the checkout, so that a pack is sent only once."""

    def __init__(self, home: Path, repository: str, shipment: Shipment) -> None:
        self._folder, self._shipment = home / "cluster/repositories" / repository, shipment
        self._held = ExitStack()
        make_folder(self._folder)
        os.utime(self._held.enter_context(locked(self._folder.with_suffix(".lock"))))
        self._pack = self._held.enter_context(tempfile.TemporaryFile(dir=self._folder.parent))  # noqa: SIM115
        make_folder(self._folder)  # which may have been removed as unused meanwhile
        for left in (*self._folder.glob("*.lock"), *self._folder.glob("refs/*/*.lock")):  # by a git that was killed
            left.unlink()
        hashes = "sha256" if len(shipment.commit) == 64 else "sha1"
        self._git("init", "--quiet", "--bare", "--template=", f"--object-format={hashes}")
        self.commits = self._git("for-each-ref", "--format=%(objectname)", "refs/shipped").split()
        """The latest is last."""

    def _git(self, *arguments: str) -> str:
        return git(self._folder, "--git-dir=.", *arguments)

    def receive(self, piece_of_pack: bytes) -> None:
        self._pack.write(piece_of_pack)

    def check_out(self, path: Path) -> None:
        commit = self._shipment.commit
        with self._held:
            self._git("worktree", "prune")
            if commit not in self.commits:
                self._pack.seek(0)
                git_bytes(self._folder, "--git-dir=.", "index-pack", "--stdin", "--fix-thin", given=self._pack)
                self._git("update-ref", f"refs/shipped/{time.time_ns()}", commit)
                self._prune()
            self._git("config", "core.autocrlf", self._shipment.autocrlf)
            self._git("worktree", "add", "--detach", "--no-checkout", "--", str(path), commit)
        git(path, "read-tree", "-u", "--reset", "HEAD")

    def _prune(self) -> None:
        for name in self._git("for-each-ref", "--format=%(refname)", "refs/shipped").split()[:-_KEPT_COMMITS]:
            self._git("update-ref", "-d", name)
        self._git("-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")
        for lock in self._folder.parent.glob("*.lock"):
            with suppress(OSError, portalocker.LockException), open(lock) as file:
                if lock.stat().st_mtime < time.time() - _KEPT_S:
                    portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
                    shutil.rmtree(lock.with_suffix(""))

"""A worktree's files as git objects, for a copy on another machine. No history goes, since it may hold secrets."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import portalocker
from msgspec import Struct

from ..store.files import make_folder
from .checkpoints.scanning import Item, Scan, changed_items
from .checkpoints.store import digest_of, locked
from .filters import filtered
from .git import git, git_bytes, git_names, index_of
from .mirror import Mirror
from .worktrees import Extras, Shipped, content_of, unstage, withheld

_KEPT_COMMITS = 20
_KEPT_S = 30 * 86400
_SIGNATURE = "Callboard <callboard@localhost> 1000000000 +0000"
"""Always the same, so that the same files make the same commit."""


class Shipment(Struct, frozen=True):
    commit: str
    autocrlf: str
    excludes: bytes


def shipment_of(mirror: Mirror, base: str) -> tuple[Shipment, list[str]]:
    """The files that the worktree began with, and the names of all that differs from them now."""
    top, extras = mirror.top, Extras.of(Path(mirror.top))
    listed = changed_items({}, Scan(top, (), None, {}).state)
    items = {name: item for name, _, item in listed if item and item.version}
    if not (extras.shipped and extras.shipped.base == base and extras.shipped.is_in(top)):
        extras.users_base = None if extras.shipped else extras.users_base
        extras.shipped = _first_shipped(mirror, base, extras, items)
        extras.save(Path(top))
    first, mirror.encrypted = extras.shipped, set(extras.shipped.encrypted)
    shipped = set(git_names(top, "ls-tree", "-r", "--name-only", first.tree))
    mirror.shipped = shipped
    closed_since = {name for name in shipped if mirror.is_private(name, holds_a_key=False)}
    with index_of(top, first.tree) as index:
        unstage(top, closed_since, index)
        commit = _commit_of(top, git(top, "write-tree", index=index))
    changed = {*git_names(top, "diff", "--name-only", "--no-renames", "--ignore-submodules=all", base, "--")}
    changed.update(name for name, digest in first.as_they_are.items() if _digest(top, name) != digest)
    folders = {name for name, item in items.items() if item.version and item.version.kind == "folder"}
    their_folders = {str(folder) for name in shipped for folder in Path(name).parents[:-1]}
    others = changed | (items.keys() - folders - shipped) | (folders ^ their_folders)
    autocrlf = git(top, "config", "--default=false", "--get", "core.autocrlf")
    excludes = content_of(Path(top, git(top, "rev-parse", "--git-path", "info/exclude"))) or b""
    return Shipment(commit, autocrlf, excludes), sorted(others)


def _first_shipped(mirror: Mirror, base: str, extras: Extras, items: dict[str, Item]) -> Shipped:
    """Made before the agent has acted, and kept, so that nothing which it does later changes what a set-up sees."""

    def is_private(name: str) -> bool:
        item = items.get(name)
        return mirror.is_private(name, holds_a_key=item.note == "key" if item and item.note != "large" else None)

    top, copies = mirror.top, list(extras.submodule_files)
    committed = git_names(top, "ls-tree", "-r", "--name-only", base)
    with index_of(top, base) as index:
        filters = filtered(top, committed, "--cached", index=index) | filtered(top, copies)
        encrypted = [name for name, encrypts in filters.items() if encrypts]
        left_out = withheld(top).union(extras.submodules, encrypted, filter(is_private, committed + copies))
        as_they_are = [name for name in {*filters, *copies} - left_out if name in items and not items[name].note]
        unstage(top, left_out, index)
        git(top, "update-index", "-z", "--index-info", names=_index_entries(top, as_they_are), index=index)
        tree = git(top, "write-tree", index=index)
    return Shipped(base, tree, {name: _digest(top, name) for name in as_they_are}, encrypted)


def _digest(top: str, name: str) -> str | None:
    return None if (content := content_of(Path(top, name))) is None else digest_of(content)


def _commit_of(top: str, tree: str) -> str:
    text = f"tree {tree}\nauthor {_SIGNATURE}\ncommitter {_SIGNATURE}\n\nThe files at the start of this work\n"
    return git_bytes(top, "hash-object", "-t", "commit", "-w", "--stdin", given=text.encode()).decode().strip()


def _index_entries(top: str, names: list[str]) -> Iterator[str]:
    storing = ("hash-object", "-w", "--no-filters")
    links = {name for name in names if os.path.islink(f"{top}/{name}")}
    for name in links:
        target = os.readlink(os.fsencode(f"{top}/{name}"))
        yield f"120000 {git_bytes(top, *storing, '--stdin', given=target).decode().strip()}\t{name}"
    files = [name for name in names if name not in links]
    for batch in (files[start : start + 500] for start in range(0, len(files), 500)):
        for name, blob in zip(batch, git(top, *storing, "--", *batch).split(), strict=True):
            yield f"{'100755' if os.stat(f'{top}/{name}').st_mode & 0o100 else '100644'} {blob}\t{name}"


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
            make_folder(self._folder / "info")
            (self._folder / "info/exclude").write_bytes(self._shipment.excludes)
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

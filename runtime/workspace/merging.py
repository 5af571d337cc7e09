"""A worktree child's own change, applied to its parent's files as they are now: all of it, or none."""

import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...actors.errors import RefusedError
from ...actors.messages import Changes, Merged
from ...actors.permissions import Permissions
from ...actors.records import Worktree
from ...actors.worker_messages import Journal
from . import worktrees
from .checkpoints import diffs, restoring
from .checkpoints.recorder import Recorder
from .checkpoints.store import Change, Objects, Version, digest_of
from .checkpoints.work import latest_undo
from .git import git, git_bytes, index_of
from .permissions.judge import Judge


@dataclass(frozen=True)
class _Edit:
    name: str
    base: bytes | None
    base_is_executable: bool | None = None
    """`None` where git does not know."""


def _edits(worktree: Worktree, path: Path, parent: Path) -> Iterator[_Edit]:
    fields = git(path, "diff-tree", "-r", "-z", "--no-renames", worktree.base, "HEAD").split("\0")
    modes = {name: line.removeprefix(":").split()[:2] for line, name in zip(fields[::2], fields[1::2], strict=False)}
    old_modes = {name: old for name, (old, new) in modes.items() if "160000" not in (old, new)}
    with tempfile.TemporaryDirectory() as folder, index_of(path, worktree.base) as index:
        existed = [name for name, mode in old_modes.items() if int(mode)]
        git(path, "checkout-index", f"--prefix={folder}/base/", "-z", "--stdin", names=existed, index=index)
        for name, mode in old_modes.items():
            yield _Edit(name, worktrees.content_of(Path(folder, "base", name)) if int(mode) else None, mode == "100755")
    copied = worktrees.Extras.of(path).submodule_files
    for name in worktrees.changed_in_submodules(path):  # only their digests are kept, so they merge whole or not at all
        present = worktrees.content_of(parent / name)
        is_as_copied = present is not None and digest_of(present) == copied.get(name)
        yield _Edit(name, present if is_as_copied else b"\0" if name in copied else None)


def unmerged_diff(worktree: Worktree, path: Path, parent: str, permissions: Permissions) -> Changes:
    judge = Judge(str(path), permissions)
    edits = _edits(worktree, path, Path(git(parent, "rev-parse", "--show-toplevel")))
    files = {
        e.name: diffs.shown_unless_private(judge, e.name, (e.base, worktrees.content_of(path / e.name))) for e in edits
    }
    return diffs.as_diff(files, Path(permissions.home))


def merge(
    worktree: Worktree, path: Path, parent: str, permissions: Permissions, journals: list[Journal]
) -> tuple[Merged, Worktree]:
    """Returns the worktree as later merges must know it."""
    if not (path / ".git").exists():
        if not worktrees.is_there(worktree, path):
            if latest_undo(journals[0]):
                raise RefusedError(
                    "INVALID_ARGUMENT", "It was merged, and that was undone. Undo again to have it back."
                )
            return Merged(()), worktree
        worktrees.check_out(worktree, path, parent, ".", permissions)
    worktrees.commit_work(path, permissions)
    top, home = git(parent, "rev-parse", "--show-toplevel"), Path(permissions.home)
    judge, recorder = Judge(top, permissions), Recorder(top, permissions, *journals)
    edits = list(_edits(worktree, path, Path(top)))
    deleted = {edit.name for edit in edits if not os.path.lexists(path / edit.name) or _is_folder(path / edit.name)}
    wanted, conflicts = {each.name: each for each in _emptied_folders(path, Path(top), deleted)}, []
    for edit in edits:
        try:
            if judge.is_private(edit.name) or any(
                judge.access(str(at)) != "open" for at in (Path(edit.name), *Path(edit.name).parents)
            ):
                raise ValueError("it is protected, secret or denied")
            wanted |= {each.name: each for each in _changes_for(edit, path, Path(top), deleted, recorder.objects)}
        except ValueError as conflict:
            conflicts.append(f"{edit.name} ({conflict})")
    if conflicts:
        raise RefusedError(
            "MERGE_CONFLICT", f"Nothing was changed, because these conflict: {', '.join(conflicts[:100])}."
        )
    changes = [each for each in wanted.values() if each.before != each.after]
    if failed := restoring.apply(recorder, changes, home):
        restoring.apply(
            recorder, (Change(each.name, each.after, each.before) for each in changes if each.name not in failed), home
        )
        why = ", ".join(f"{name} ({why})" for name, why in list(failed.items())[:100])
        raise RefusedError("MERGE_CONFLICT", f"Nothing was changed, because these could not be written: {why}.")
    files = tuple(each.name for each in changes if any(v and v.kind != "folder" for v in (each.before, each.after)))
    worktree = Worktree(worktree.repository, worktree.branch, git(path, "rev-parse", "HEAD"))
    if note := worktrees.other_work(worktree, path):
        extras = worktrees.Extras.of(path)
        extras.submodule_files = worktrees.digests_in_submodules(extras, path)
        extras.save(path)
        return Merged(files, str(path), note), worktree
    worktrees.remove(worktree, path)
    return Merged(files), worktree


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_emptied(top: Path, name: str, deleted: set[str]) -> bool:
    if not _is_folder(top / name):
        return name in deleted
    return all(_is_emptied(top, f"{name}/{each}", deleted) for each in os.listdir(top / name))


def _emptied_folders(child: Path, top: Path, deleted: set[str]) -> Iterator[Change]:
    for name in {str(folder) for each in deleted for folder in Path(each).parents[:-1]}:
        if _is_folder(top / name) and not _is_folder(child / name) and _is_emptied(top, name, deleted):
            yield Change(name, Version("folder", stat.S_IMODE((top / name).stat().st_mode)), None)


def _changes_for(edit: _Edit, child: Path, top: Path, deleted: set[str], objects: Objects) -> Iterator[Change]:
    """Raises `ValueError` with the conflict."""
    name = edit.name
    theirs = None if name in deleted else restoring.version_now(str(child / name), objects)
    for folder in list(Path(name).parents)[:-1] if theirs else ():
        if not os.path.lexists(top / folder):
            yield Change(str(folder), None, Version("folder", stat.S_IMODE((child / folder).stat().st_mode)))
        elif not _is_folder(top / folder) and str(folder) not in deleted:
            raise ValueError(f"{folder} is not a folder here")
    ours, base = restoring.version_now(str(top / name), objects), None if edit.base is None else digest_of(edit.base)
    if theirs and not os.path.exists(objects.path(theirs.digest)):
        raise ValueError("it is too large to merge")
    if ours and ours.kind == "folder":
        if not (theirs and _is_emptied(top, name, deleted)):
            raise ValueError("it is a folder here")
        yield Change(name, ours, theirs)
        return
    our_digest, their_digest = ours and ours.digest, theirs and theirs.digest
    if not (ours and theirs and ours.kind == theirs.kind == "file"):
        if our_digest not in (base, their_digest):
            raise ValueError("one side deleted or replaced it, and the other changed it")
        yield Change(name, ours, theirs)
        return
    is_executable = bool(theirs.mode & 0o100)
    keeps_mode = edit.base_is_executable in (None, is_executable)
    mode = ours.mode if keeps_mode else ours.mode & ~0o111 | (ours.mode >> 2 & 0o111) * is_executable
    if our_digest in (base, their_digest) or their_digest == base:
        yield Change(name, ours, Version("file", mode, ours.digest if their_digest == base else theirs.digest))
    else:
        merged = _merged_lines(objects.get(ours.digest), edit.base, objects.get(theirs.digest))
        yield Change(name, ours, Version("file", mode, objects.put(merged)))


def _merged_lines(ours: bytes, base: bytes | None, theirs: bytes) -> bytes:
    if base is None:
        raise ValueError("both sides made it")
    if 0 < ours.count(b"\n") == ours.count(b"\r\n") and b"\r" not in base + theirs:  # git made the copy's LF
        base, theirs = (each.replace(b"\n", b"\r\n") for each in (base, theirs))
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (("ours", ours), ("base", base), ("theirs", theirs)):
            Path(folder, name).write_bytes(content)
        try:
            return git_bytes(folder, "merge-file", "--stdout", "ours", "base", "theirs")
        except RefusedError:
            raise ValueError("both sides changed the same lines") from None

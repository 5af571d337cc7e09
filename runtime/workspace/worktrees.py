"""Git worktrees for subagents that write in parallel. Work is never deleted."""

import os
import re
import subprocess
from pathlib import Path

from ...actors.errors import RefusedError
from ...actors.messages import WorktreeChanges
from ...actors.records import Worktree
from ..store.files import is_symlink, make_folder, naming


def _git(directory: Path | str, *arguments: str) -> str:
    # A repository's hooks are its own code, and GIT_DIR and its kin would point the command at another repository.
    command = ["git", "-C", str(directory), "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", *arguments]
    steering = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
    environment = {name: value for name, value in os.environ.items() if name not in steering}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefusedError("MOUNT_FAILED", f"A worktree needs git, which could not be run: {error}") from None
    if done.returncode:
        raise RefusedError("MOUNT_FAILED", f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def choose(directory: str, start: str, name: str, agent: str) -> Worktree:
    """A branch from the commit that is checked out in `start`. Nothing is made yet."""
    try:
        repository = _git(directory, "rev-parse", "--show-toplevel")
        base = _git(start, "rev-parse", "--verify", "HEAD")
    except RefusedError as error:
        message = f"A worktree needs a git repository with a commit, and {directory} is not one ({error.message})"
        raise RefusedError("INVALID_ARGUMENT", message) from None
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "agent"
    return Worktree(os.path.realpath(repository), f"callboard/{label}-{agent[:8]}", base)


def exists(worktree: Worktree, path: Path) -> bool:
    return (path / ".git").exists() or bool(_git(worktree.repository, "branch", "--list", worktree.branch))


def check_out(worktree: Worktree, path: Path, inside: str) -> None:
    _check_out(worktree, path)
    os.makedirs(path / inside, exist_ok=True)


def _check_out(worktree: Worktree, path: Path) -> None:
    """Make the worktree, or find it as an earlier execution left it."""
    for folder in (path.parent.parent, path.parent, path):
        if folder.is_symlink():
            raise is_symlink(folder)
    if (path / ".git").exists():
        _git(worktree.repository, "worktree", "repair", "--", str(path))  # in case the repository has been moved
        return
    with naming(path):
        make_folder(path)
    # --force lets a folder that the user deleted be made again. It overwrites nothing.
    if exists(worktree, path):
        _git(worktree.repository, "worktree", "add", "--force", "--", str(path), worktree.branch)
    else:
        _git(worktree.repository, "worktree", "add", "--force", "-b", worktree.branch, "--", str(path), worktree.base)


def close(worktree: Worktree, path: Path) -> WorktreeChanges:
    """Say what changed, and remove the worktree and its branch only if nothing did."""
    try:
        ref = f"refs/heads/{worktree.branch}"
        changed = _git(path, "diff", "--name-only", "--no-ext-diff", "--no-renames", "-z", worktree.base, "--")
        changed += _git(path, "ls-files", "--others", "--exclude-standard", "-z")
        commits = int(_git(path, "rev-list", "--count", f"{worktree.base}..HEAD"))
        unsaved = _git(path, "--no-optional-locks", "status", "--porcelain", "--ignored", "--untracked-files=normal")
        # The reflog shows commits that were made and then left behind.
        visited = {*_git(path, "rev-parse", "HEAD", ref).split(), *_git(path, "reflog", "--format=%H").split()}
        stashed = f" {worktree.branch}:" in _git(path, "stash", "list")
        if changed or unsaved or stashed or visited != {worktree.base}:
            files = tuple(sorted(set(changed.split("\0")) - {""}))
            branch = _git(path, "branch", "--show-current") or _git(path, "rev-parse", "HEAD")  # it may have moved
            return WorktreeChanges(branch, str(path), files, commits, "It has stashed changes." if stashed else None)
        _git(worktree.repository, "worktree", "remove", "--", str(path))
        _git(worktree.repository, "update-ref", "-d", ref, worktree.base)
    except RefusedError as error:
        note = f"What changed is not known, because {error.message}"
        return WorktreeChanges(worktree.branch, str(path), note=note)
    return WorktreeChanges(worktree.branch, None)

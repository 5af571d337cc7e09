"""Git worktrees for subagents that write in parallel. Work is never deleted, and no secret is copied or committed."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.errors import RefusedError
from ...actors.messages import WorktreeChanges
from ...actors.permissions import Permissions
from ...actors.records import Worktree
from ..store.files import is_symlink, make_folder, naming
from .checkpoints.scanning import holds_dependencies, is_cache
from .checkpoints.store import Log, digest_of
from .git import git, git_bytes, git_folder, git_names, index_of
from .permissions.judge import Judge
from .removing import remove_tree

_GITLINK = "160000"


class Shipped(msgspec.Struct):
    """What every node gets first, for as long as the worktree has this base."""

    base: str
    tree: str
    as_they_are: dict[str, str | None]
    """The digests of the files that `tree` has as they were checked out, and `base` does not."""
    encrypted: list[str]

    def is_in(self, repository: str) -> bool:
        """No ref holds it, so git prunes it in time."""
        return b"missing" not in git_bytes(repository, "cat-file", "--batch-check", given=self.tree.encode())


class Extras(msgspec.Struct):
    """What a worktree has beside git's own checkout. It is kept in that worktree's git folder."""

    submodule_files: dict[str, str] = {}
    """Plain copies, with their digests."""
    submodules: list[str] = []
    from_setup: set[str] | None = None
    """What was ignored when the agent began, and the folders of dependencies. `None` until then."""
    set_up_stamps: dict[str, str] = {}
    """Of the other files that the set-up changed. They become the agent's work once it changes them."""
    users_base: str | None = None
    """Its base, if no agent had a hand in that."""
    shipped: Shipped | None = None

    @staticmethod
    def _file(path: Path) -> Path:
        folders = git_folder(str(path))
        if folders is None or folders[0] != path:
            raise RefusedError("MOUNT_FAILED", f"{path} is no longer a git worktree.")
        return folders[1] / "callboard.json"

    @classmethod
    def of(cls, path: Path) -> "Extras":
        with suppress(FileNotFoundError):
            return msgspec.json.decode(cls._file(path).read_bytes(), type=Extras)
        return Extras(from_setup=set())

    def is_as_set_up(self, path: Path, name: str) -> bool:
        if name in (whole := self.from_setup or ()) or any(f"{each}/" in whole for each in Path(name).parents):
            return True
        if name.endswith("/") and (inside := [each for each in (path / name).rglob("*") if not each.is_dir()]):
            return all(self.is_as_set_up(path, str(each.relative_to(path))) for each in inside)
        return name in self.set_up_stamps and self.set_up_stamps[name] == _stamp(path / name)

    def save(self, path: Path) -> None:
        self._file(path).write_bytes(msgspec.json.encode(self))


class Opened(msgspec.Struct):
    worktree: Worktree
    needs_setup: bool
    has_agents_changes: bool
    """An agent has had a hand in the files that it starts from."""
    base_is_users: bool


def choose(directory: str, name: str, agent: str) -> Worktree:
    """Nothing is made yet, and the base is found when it is."""
    try:
        repository = git(directory, "rev-parse", "--show-toplevel")
        base = git(directory, "rev-parse", "--verify", "HEAD")
    except RefusedError as error:
        message = f"A worktree needs a git repository with a commit, and {directory} is not one ({error.message})"
        raise RefusedError("INVALID_ARGUMENT", f"{message}. Run git init there, and commit.") from None
    label = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-") or "agent"
    return Worktree(os.path.realpath(repository), f"callboard/{label}-{agent[:8]}", base)


def is_there(worktree: Worktree, path: Path) -> bool:
    return (path / ".git").exists() or bool(git(worktree.repository, "branch", "--list", worktree.branch))


def check_out(worktree: Worktree, path: Path, parent: str, inside: str, permissions: Permissions) -> Opened:
    """Find it as an earlier execution left it, or make it from the files of the checkout that `parent` is in."""
    for folder in (path.parent.parent, path.parent, path):
        if folder.is_symlink():
            raise is_symlink(folder)
    if (unfinished := path.with_suffix(".unfinished")).exists():  # its checkout was cut off
        _remove_folder(worktree, path)
    if (path / ".git").exists():
        git(worktree.repository, "worktree", "repair", "--", str(path))  # in case the repository has been moved
        extras = Extras.of(path)
        is_users = extras.users_base == worktree.base and (not extras.shipped or extras.shipped.is_in(str(path)))
        return Opened(worktree, extras.from_setup is None, True, is_users)
    source = git(parent, "rev-parse", "--show-toplevel")
    judge = Judge(source, permissions)
    is_new, by_agents = not is_there(worktree, path), True
    if is_new:
        base, uncommitted = _commit_of_files(source, judge)
        worktree = Worktree(worktree.repository, worktree.branch, base)
        by_agents = _changed_by_agents(
            Path(permissions.home), source, parent, uncommitted if source == worktree.repository else None
        )
    with naming(path):
        make_folder(path)
        unfinished.touch(0o600)
    # --force lets a folder that the user deleted be made again. It overwrites nothing.
    start = ("-b", worktree.branch, "--", str(path), worktree.base) if is_new else ("--", str(path), worktree.branch)
    git(worktree.repository, "worktree", "add", "--force", "--no-checkout", *start)
    git(path, "read-tree", "HEAD")
    tracked = [line.split("\t", 1) for line in git_names(path, "ls-files", "--stage")]
    unseen = withheld(source) if source != worktree.repository else ()  # the judge cannot look into those
    private = (name for _, name in tracked if name in unseen or judge.is_private(name))
    git(path, "update-index", "--skip-worktree", "-z", "--stdin", names=private)
    git(path, "checkout-index", "--all", "--index")
    submodules = [name for stage, name in tracked if stage.startswith(_GITLINK)]
    copies = dict(_copy_submodules(submodules, source, path, judge))
    Extras(copies, submodules, users_base=None if by_agents else worktree.base).save(path)
    os.makedirs(path / inside, exist_ok=True)
    unfinished.unlink()
    return Opened(worktree, True, by_agents, not by_agents)


def withheld(path: str) -> set[str]:
    """The committed secrets that a worktree was made without."""
    return {line[2:] for line in git_names(path, "ls-files", "-t") if line.startswith("S")}


def _commit_of_files(top: str, judge: Judge) -> tuple[str, list[str]]:
    """HEAD, or a commit on it with the uncommitted changes. The user's own index is left alone."""
    head = git(top, "rev-parse", "HEAD")
    if not (names := _to_commit(top, judge)):
        return head, []
    with index_of(top, head) as index:
        _stage(top, names, index)
        tree = git(top, "write-tree", index=index)
    return git(top, "commit-tree", tree, "-p", head, "-m", "The parent's uncommitted changes"), names


def _stage(top: Path | str, names: list[str], index: str | None = None) -> None:
    """Git refuses to look for a file whose folder has become a symlink."""
    folders = {os.path.dirname(name) for name in names}
    linked = {each for each in folders if os.path.realpath(Path(top, each)) != str(Path(os.path.realpath(top), each))}
    if gone := {name for name in names if os.path.dirname(name) in linked}:
        unstage(top, gone, index)
    present = (name for name in names if name not in gone)
    git(top, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", names=present, index=index)


def unstage(top: Path | str, names: set[str], index: str | None) -> None:
    git(top, "update-index", "--force-remove", "-z", "--stdin", names=names, index=index)


def _to_commit(top: Path | str, judge: Judge) -> list[str]:
    status = git_names(top, "status", "--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
    names = (line[3:] for line in status if not line.endswith("/"))  # which is a repository of its own
    return [name for name in names if not (judge.is_private(name) or _is_in_a_cache(top, name))]


def _is_in_a_cache(top: Path | str, name: str) -> bool:
    parts = name.rstrip("/").split("/")
    return any(is_cache(os.path.join(top, *parts[:end])) for end in range(1, len(parts) + 1))


def _changed_by_agents(home: Path, top: str, parent: str, uncommitted: list[str] | None) -> bool:
    """What the user has committed in their own checkout is theirs. In a worktree, commits are an agent's too."""
    for directory in {top, parent}:
        touched = {
            os.path.relpath(f"{directory}/{each.name}", top) for entry in Log(home, directory).since() for each in entry
        }
        if touched if uncommitted is None else touched.intersection(uncommitted):
            return True
    return uncommitted is None and git(top, "log", "-1", "--format=%ce") == "callboard@localhost"


def _copy_submodules(submodules: list[str], source: str, path: Path, judge: Judge) -> Iterator[tuple[str, str]]:
    for name in files_of_submodules(submodules, Path(source)):
        if not judge.is_private(name):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(f"{source}/{name}", path / name, follow_symlinks=False)
            yield name, _digest_of_copy(path / name)


def files_of_submodules(submodules: list[str], top: Path) -> Iterator[str]:
    for submodule in submodules:
        if (top / submodule / ".git").exists():
            names = git_names(top / submodule, "ls-files", "--cached", "--others", "--exclude-standard")
        else:  # a copy
            names = [
                os.path.relpath(f"{at}/{each}", top / submodule)
                for at, folders, files in os.walk(top / submodule)
                for each in (*files, *(folder for folder in folders if os.path.islink(f"{at}/{folder}")))
            ]
        for name in (f"{submodule}/{each.rstrip('/')}" for each in names):
            if (top / name).is_dir() and not (top / name).is_symlink():
                yield from files_of_submodules([name], top)
            elif os.path.lexists(top / name) and not _is_in_a_cache(top, name):
                yield name


def content_of(path: Path) -> bytes | None:
    """A symlink's is its target."""
    if path.is_symlink():
        return os.readlink(bytes(path))
    return path.read_bytes() if path.is_file() else None


def _digest_of_copy(file: Path) -> str:
    return digest_of(content_of(file) or b"")


def digests_in_submodules(extras: Extras, path: Path) -> dict[str, str]:
    return {name: _digest_of_copy(path / name) for name in files_of_submodules(extras.submodules, path)}


def changed_in_submodules(path: Path) -> list[str]:
    extras = Extras.of(path)
    now = digests_in_submodules(extras, path)
    return sorted(
        name for name in now.keys() | extras.submodule_files.keys() if now.get(name) != extras.submodule_files.get(name)
    )


def mark_as_set_up(path: Path) -> None:
    extras = Extras.of(path)
    unsaved = _unsaved(path)
    folders = {folder for name in unsaved for folder in Path(name).parents[:-1]}
    extras.from_setup = {name for name, is_ignored in unsaved.items() if is_ignored}
    extras.from_setup |= {f"{each}/" for each in folders if holds_dependencies(bytes(path / each))}
    extras.set_up_stamps = {name: _stamp(path / name) for name in unsaved if not extras.is_as_set_up(path, name)}
    extras.submodule_files = digests_in_submodules(extras, path)
    extras.save(path)


def _stamp(file: Path) -> str:
    """By its content, since an agent may well run a step of the set-up again."""
    return "" if (content := content_of(file)) is None else f"{digest_of(content)} {file.lstat().st_mode & 0o100}"


def _unsaved(path: Path) -> dict[str, bool]:
    """And whether git ignores each. Git says nothing of a file that has been made in a withheld one's place."""
    status = git_names(path, "status", "--porcelain", "--no-renames", "--ignored=matching", "--untracked-files=all")
    found = {line[3:]: line.startswith("!!") for line in status if not _is_only_caches(path, line[3:])}
    return found | {name: False for name in withheld(str(path)) if os.path.lexists(path / name)}


def _is_only_caches(top: Path, name: str) -> bool:
    if _is_in_a_cache(top, name):
        return True
    return name.endswith("/") and all(
        _is_only_caches(top, f"{name}{e.name}{'/' * e.is_dir()}") for e in os.scandir(top / name)
    )


def commit_work(path: Path, permissions: Permissions) -> None:
    if names := _to_commit(path, Judge(str(path), permissions)):
        extras = Extras.of(path)
        git(path, "read-tree", "-m", "-i", "HEAD")  # what the agent staged may hold a secret
        _stage(path, [name for name in names if not extras.is_as_set_up(path, name)])
        if (tree := git(path, "write-tree")) != git(path, "rev-parse", "HEAD^{tree}"):
            commit = git(path, "commit-tree", tree, "-p", "HEAD", "-m", "A subagent's work")
            git(path, "update-ref", "-m", "commit: A subagent's work", "HEAD", commit)


def other_work(worktree: Worktree, path: Path) -> str | None:
    """What removing the worktree would lose, beside the commits that lead to its HEAD."""
    extras = Extras.of(path)
    if unsaved := sorted(name for name in _unsaved(path) if not extras.is_as_set_up(path, name)):
        return f"It has files that are not committed: {', '.join(unsaved[:10])}."
    if f" {worktree.branch}:" in git(path, "stash", "list"):
        return "It has stashed changes."
    visited = {*git(path, "reflog", "--format=%H").split(), f"refs/heads/{worktree.branch}"}
    return "It has commits that were left behind." if git(path, "rev-list", "-1", *visited, "--not", "HEAD") else None


def close(worktree: Worktree, path: Path, permissions: Permissions | None) -> WorktreeChanges:
    """With `permissions`, commit its work. Say what changed, and remove it and its branch only if nothing did."""
    if permissions:
        commit_work(path, permissions)
    changed = git_names(path, "diff", "--name-only", "--no-ext-diff", "--no-renames", worktree.base, "HEAD", "--")
    changed += changed_in_submodules(path)
    commits, note = int(git(path, "rev-list", "--count", f"{worktree.base}..HEAD")), other_work(worktree, path)
    if changed or commits or note:
        branch = git(path, "branch", "--show-current") or git(path, "rev-parse", "HEAD")  # it may have moved
        return WorktreeChanges(branch, str(path), tuple(sorted(changed)), commits, note)
    remove(worktree, path)
    return WorktreeChanges(worktree.branch, None)


def remove(worktree: Worktree, path: Path) -> None:
    """Also one whose checkout failed or was cut off."""
    _remove_folder(worktree, path)
    git(worktree.repository, "update-ref", "-d", f"refs/heads/{worktree.branch}")
    path.with_suffix(".unfinished").unlink(missing_ok=True)


def _remove_folder(worktree: Worktree, path: Path) -> None:
    remove_tree(path)
    with suppress(RefusedError):  # git may never have heard of it
        git(worktree.repository, "worktree", "remove", "--force", "--force", "--", str(path))

"""Where a path leads, seen from an agent's directory."""

import os
from fnmatch import fnmatchcase
from pathlib import Path

from ....actors.permissions import Permissions
from . import secrets

NEVER_WRITTEN = (".git", ".env*", ".callboard", ".claude", ".pi", ".mcp.json")
_OTHER_PROGRAMS_FOLDERS = (".config", ".local", ".local/share", ".local/state", ".cache", ".claude", ".codex", ".pi")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def is_protected_name(name: str) -> bool:
    if not name.startswith("."):
        return False
    if name.startswith(".env") and secrets.is_template(name):
        return False
    return any(fnmatchcase(name.casefold(), pattern) for pattern in NEVER_WRITTEN)


class Places:
    def __init__(self, directory: str, permissions: Permissions) -> None:
        self.top = os.path.realpath(directory)
        self._permissions = permissions
        self._user_home = home = os.path.realpath(Path.home())
        # A project that merely lies below a dot folder is as ordinary as any other.
        self._holds_dotfiles = is_within(home, self.top) or self.top in (f"{home}/{f}" for f in _OTHER_PROGRAMS_FOLDERS)

    def resolve(self, path: str, start: str | None = None) -> tuple[str, str]:
        """As it is spelled, and with its symlinks resolved."""
        spelled = os.path.normpath(os.path.join(start or self.top, path))
        return spelled, os.path.realpath(spelled)

    def in_main_checkout(self, path: str) -> str:
        """Rules are written about the user's own checkout, and hold for the same file in a worktree."""
        if (worktree := self._permissions.worktree) and is_within(path, worktree.path):
            return worktree.repository + path.removeprefix(worktree.path)
        return path

    def is_in_store(self, real: str) -> bool:
        """Apart from the agent's own worktree, and what it is given to read."""
        return (
            is_within(real, self._permissions.home) and self.in_main_checkout(real) == real and not self.is_lent(real)
        )

    def is_lent(self, real: str) -> bool:
        return not is_within(real, self.top) and any(is_within(real, each) for each in self._permissions.readable)

    def is_dotfile(self, real: str) -> bool:
        """Of the user's home folder."""
        return (
            real.startswith(f"{self._user_home}/.")
            and not self.is_lent(real)
            and (self._holds_dotfiles or not is_within(real, self.top))
        )

    def is_protected(self, path: str) -> bool:
        if path == self._permissions.session_file:
            return True
        if is_within(path, self.top) and any(map(is_protected_name, os.path.relpath(path, self.top).split("/"))):
            return True
        # A protected name may be a symlink to a harmless-looking place.
        return any(is_within(path, target) for target in self.protected_targets())

    def protected_targets(self) -> list[str]:
        links = (each for each in Path(self.top).glob(".*") if is_protected_name(each.name) and each.is_symlink())
        return [os.path.realpath(link) for link in links]

"""Where the file tools may go."""

import os
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic_ai.exceptions import ToolFailed

from ....actors.worker_messages import Permissions

_NEVER_WRITTEN = (".git", ".env*", ".callboard", ".claude", ".pi", ".mcp.json")


class PathRules:
    def __init__(self, directory: str, permissions: Permissions) -> None:
        self._directory = Path(os.path.realpath(directory))
        self._callboard_home = None if permissions.in_worktree else Path(permissions.home)
        self._session_file = Path(permissions.session_file)
        self._user_home = Path(os.path.realpath(Path.home()))

    def relative(self, real: Path) -> str:
        return str(real.relative_to(self._directory))

    def check(self, path: str, *, writing: bool) -> Path:
        """The real path, if the tool may use it. It is found as the tools find it: `..` first, and then symlinks."""
        spelled = Path(os.path.normpath(self._directory / path))
        real = Path(os.path.realpath(spelled))
        if not real.is_relative_to(self._directory):
            raise ToolFailed(f"{path} is outside your directory, {self._directory}. File tools work only inside it.")
        if self._callboard_home and real.is_relative_to(self._callboard_home):
            raise ToolFailed(f"{path} is in Callboard's own store, which file tools do not use.")
        if writing and (self._is_protected(spelled) or self._is_protected(real)):
            raise ToolFailed(f"{path} is protected: file tools never write it.")
        return real

    def _is_protected(self, path: Path) -> bool:
        if path == self._session_file or not path.is_relative_to(self._directory):
            return True
        if any(_is_protected_name(part) for part in path.relative_to(self._directory).parts):
            return True
        # A protected name may be a symlink to a harmless-looking place.
        links = (each for each in self._directory.glob(".*") if _is_protected_name(each.name) and each.is_symlink())
        return any(path.is_relative_to(os.path.realpath(link)) for link in links)

    def searchable_from(self, start: Path) -> Callable[[str], bool]:
        """A search may look at what `read` could, with no approval beyond the one that its start may have had."""
        approved = self.is_dotfile(start)
        below = [self._user_home, *([self._callboard_home] if self._callboard_home else [])]
        is_plain = not any(folder.is_relative_to(start) for folder in below)

        def may_search(file: str) -> bool:
            if is_plain and not os.path.islink(file):
                return True
            try:
                real = self.check(file, writing=False)
            except ToolFailed:
                return False
            return not self.is_dotfile(real) or (approved and real.is_relative_to(start))

        return may_search

    def is_dotfile(self, real: Path) -> bool:
        """Of the user's home folder."""
        if self._callboard_home is None or real == self._user_home or not real.is_relative_to(self._user_home):
            return False  # a worktree is below a dot folder only because Callboard keeps it there
        return real.relative_to(self._user_home).parts[0].startswith(".")


def _is_protected_name(name: str) -> bool:
    return any(fnmatchcase(name.casefold(), pattern) for pattern in _NEVER_WRITTEN)

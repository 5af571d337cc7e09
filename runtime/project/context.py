"""AGENTS.md and CLAUDE.md, with the files that they import. They are plain text, and need no trust."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ...actors.permissions import Permissions
from ..workspace.permissions.judge import Judge
from .rules import claude_folder
from .text import MAX_FILE_BYTES, problem_with, read_text

_IN_EACH_FOLDER = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
_MAX_IMPORT_DEPTH = 5
_CODE = re.compile(r"^[ \t]*(```|~~~).*?^[ \t]*\1|`[^`\n]*`", re.MULTILINE | re.DOTALL)
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s\0])+)")


def context_text(project: Path, directory: Path, permissions: Permissions, notify: Callable[[str], None]) -> str:
    """The user's own, and then the project's from its top down to `directory`."""
    context = _Context(project, Judge(str(project), permissions), notify)
    if (own := claude_folder() / "CLAUDE.md").exists():
        context.add(own, (project, own.parent.resolve(), own.resolve().parent))
    for folder in (*reversed(directory.parents), directory):
        if folder.is_relative_to(project):
            for path in (folder / name for name in _IN_EACH_FOLDER):
                if os.path.exists(path):
                    context.add(path, (project,))
    return "\n\n".join(context.sections)


class _Context:
    def __init__(self, project: Path, judge: Judge, notify: Callable[[str], None]) -> None:
        self._project, self._judge, self._notify = project, judge, notify
        self._texts: set[str] = set()
        self._imported_chars = 0
        self.sections: list[str] = []

    def add(self, path: Path, bounds: tuple[Path, ...], depth: int = 0) -> None:
        try:
            text = self._read(path, bounds, depth)
        except (OSError, ValueError) as error:
            self._notify(f"{path} is skipped, because {problem_with(error)}.")
            return
        if not text or text in self._texts:
            return
        self._texts.add(text)
        self._imported_chars += len(text) * bool(depth)
        self.sections.append(
            f"# {path.relative_to(self._project) if path.is_relative_to(self._project) else path}\n\n{text}"
        )
        for spelled in _IMPORT.findall(_CODE.sub("", text)):
            name = os.path.expanduser(spelled.replace("\\ ", " ").rstrip(".,;:!?)"))
            imported = Path(os.path.normpath(path.resolve().parent / name))
            if os.path.isfile(imported):
                self.add(imported, bounds, depth + 1)
            elif name.endswith(".md"):  # anything else is a person or a package
                self._notify(f"{path} imports {imported}, which does not exist.")

    def _read(self, path: Path, bounds: tuple[Path, ...], depth: int) -> str:
        real, places = path.resolve(), self._judge.places
        if not any(map(real.is_relative_to, bounds)):
            raise ValueError("it leads outside the project")
        if depth and bounds == (self._project,) and (places.is_in_store(str(real)) or places.is_dotfile(str(real))):
            raise ValueError("file tools may not read it unasked")
        if obstacle := self._judge.obstacle_to_reading(str(path)):
            raise ValueError(obstacle)
        if depth > _MAX_IMPORT_DEPTH or (depth and self._imported_chars > MAX_FILE_BYTES):
            raise ValueError(f"imports go at most {_MAX_IMPORT_DEPTH} deep, and add at most 1 MiB")
        return read_text(path).strip()

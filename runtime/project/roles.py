"""The roles that a caller can choose from."""

import os
from collections.abc import Iterator
from pathlib import Path

from ...actors.policy import DELEGATE, READING_TOOLS
from ...actors.records import Role
from .role_file import RoleFile, read_role

DEFAULT_ROLE = "general"
PROJECT_FOLDERS = (".claude/agents", ".pi/agents", ".callboard/agents")

_WORK = "Do the task that you are given, completely, and check your work where you can."
BUILT_IN = (
    Role("general", "Does any task, with all tools.", _WORK),
    Role(
        "explore",
        "Finds and reads code or text, and changes nothing.",
        "Find what you are asked for. Search widely, read what matters, and cite paths and line numbers.",
        tools=READING_TOOLS,
    ),
    Role(
        "lead",
        "Like general, and may split its task among subagents of its own.",
        f"{_WORK} Give parts that are independent to subagents, and combine their reports.",
        tools=("*", DELEGATE),
    ),
)


def catalog(home: Path, project: Path | None) -> dict[str, RoleFile]:
    """By name. A later folder replaces an earlier one's role whole, also with a bad file."""
    folders = [Path.home() / ".claude/agents", Path.home() / ".pi/agent/agents", home / "agents"]
    folders += [project / folder for folder in PROJECT_FOLDERS if project]
    found = {role.name: RoleFile(role.name, "built-in", role) for role in BUILT_IN}
    for folder in folders:
        found.update((role.name, role) for role in _read_folder(str(folder)))
    return found


def _read_folder(folder: str) -> Iterator[RoleFile]:
    visited = set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        # Dot files are editors' and macOS's leavings.
        unvisited = (name for name in subfolders if os.path.realpath(f"{parent}/{name}") not in visited)
        subfolders[:] = sorted(name for name in unvisited if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(".md") and not name.startswith(".") and name.lower() != "readme.md":
                yield read_role(Path(parent, name))

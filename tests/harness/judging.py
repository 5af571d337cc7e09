"""A workspace and its judge in this process, for tables of cases that need no model."""

from pathlib import Path

from callboard.actors.permissions import Permissions
from callboard.actors.policy import ToolPolicy
from callboard.runtime.project import rules
from callboard.runtime.workspace.workspace import Workspace


def workspace(directory, approve="ask", home="/nowhere", **lists):
    """`lists` are `allow`, `ask` and `deny`."""
    given = [rule for effect, entries in lists.items() for rule in rules.parsed(effect, entries, Path("settings.json"))]
    return Workspace(str(directory), Permissions(ToolPolicy(), approve, tuple(given), str(home), "/nowhere.jsonl"))

"""A workspace and its judge in this process, for tables of cases that need no model."""

from pathlib import Path

from callboard.actors.permissions import Permissions
from callboard.actors.policy import ToolPolicy
from callboard.actors.worker_messages import Journal
from callboard.runtime.project import rules
from callboard.runtime.workspace.workspace import Workspace


def workspace(directory, approve="ask", home=None, **lists):
    """`lists` are `allow`, `ask` and `deny`."""
    given = [rule for effect, entries in lists.items() for rule in rules.parsed(effect, entries, Path("settings.json"))]
    home = home or Path(directory).parent / "store"
    permissions = Permissions(ToolPolicy(), approve, tuple(given), str(home), f"{home}.jsonl")
    return Workspace(str(directory), permissions, Journal(f"{home}/journal", "tag"), {}, print)

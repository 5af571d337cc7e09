"""The `allow`, `ask` and `deny` rules that bind an agent: Callboard's own, and those in Claude Code's settings."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.errors import RefusedError
from ...actors.permissions import Effect, Rule
from ...actors.policy import BUILT_IN_TOOLS, DELEGATE, SKILLS, matches
from .text import bad_config, read_json_object
from .tool_names import split_scope

_CLAUDE_FILES = ("settings.json", "settings.local.json")


class _Lists(msgspec.Struct):
    deny: list[str] | None = None
    ask: list[str] | None = None
    allow: list[str] | None = None


class _ClaudeSettings(msgspec.Struct):
    permissions: _Lists | None = None


def parsed(
    effect: Effect, entries: Iterable[str], source: Path, project: Path | None = None, *, imported: bool = False
) -> Iterator[Rule]:
    for entry in entries:
        tool, scope = split_scope(entry.strip())
        scope = scope if scope or effect == "allow" else None
        yield Rule(effect, entry, tool, scope, str(source), imported, str(project) if project else None)


def claude_folder() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def imported(project: Path | None) -> Iterator[Rule]:
    """The project's, or else the user's. A file that cannot be read refuses the work, since it may deny something."""
    folder = project / ".claude" if project else claude_folder()
    for path in (folder / name for name in _CLAUDE_FILES):
        try:
            lists = msgspec.convert(read_json_object(path) or {}, _ClaudeSettings).permissions or _Lists()
        except msgspec.ValidationError as error:
            raise bad_config(path, str(error)) from None
        yield from parsed("deny", lists.deny or (), path, project, imported=True)
        yield from parsed("ask", lists.ask or (), path, project, imported=True)
        yield from parsed("allow", lists.allow or (), path, project, imported=True)


def files_that_allow(project: Path) -> list[str]:
    """Restrictions hold in any project. Only these need it to be trusted."""
    with suppress(RefusedError):
        return sorted({os.path.relpath(rule.source, project) for rule in imported(project) if rule.effect == "allow"})
    return []


def problem_with_rule(entry: str) -> str | None:
    """What keeps one of Callboard's own rules from matching any call."""
    tool, scope = split_scope(entry.strip())
    if not re.fullmatch(r"[\w*-]+", tool) or (scope is not None and not entry.strip().endswith(")")):
        return "a rule is a tool with an optional scope, such as Read(.env) or Bash(rm:*)"
    if close := tool not in BUILT_IN_TOOLS and difflib.get_close_matches(tool.lower(), BUILT_IN_TOOLS, 1, 0.75):
        return f"you probably mean {close[0].capitalize()}"
    if scope and not any(matches(known, (tool,)) for known in (*BUILT_IN_TOOLS, DELEGATE, SKILLS)):
        return f"only {', '.join(BUILT_IN_TOOLS)}, {DELEGATE} and {SKILLS} take a scope"
    return None

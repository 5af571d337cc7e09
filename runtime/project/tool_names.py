"""Tool lists as Claude Code and Pi spell them."""

import re

from ...actors.model_tools import TOOL_NAMES
from ...actors.policy import BUILT_IN_TOOLS, DELEGATE, SKILL_TOOLS, SKILLS
from ..store.history import OBJECT_TOOL, VALUE_TOOL
from .front_matter import Value

_OTHER_SPELLINGS = {
    "glob": "find",
    "multiedit": "edit",
    "list": "ls",
    "shell": "bash",
    "task": DELEGATE,
    "agent": DELEGATE,
    "all": "*",
}
_ENTRY = re.compile(r"""[^\s,;|`()\[\]"']+(?:[ \t]*\([^)]*\)?)?""")
_KNOWN = (*BUILT_IN_TOOLS, *TOOL_NAMES, SKILLS)
_MOUNTED_WHEN_NEEDED = (*SKILL_TOOLS, "run_code", "search_tools", OBJECT_TOOL, VALUE_TOOL)


def entries(value: Value) -> list[str]:
    """Each tool, with its `(scope)` if it has one. Raises `ValueError`."""
    if isinstance(value, dict):
        raise ValueError("expected a list of tools")
    if isinstance(value, list):
        return [entry for item in value for entry in entries(item)]
    return [entry for entry in _ENTRY.findall(value) if entry.lower() not in ("-", "none", "null", "~", "false")]


def split_scope(entry: str) -> tuple[str, str | None]:
    """`Bash(git log:*)` is the tool `bash` and a scope. A scope of `*` is none."""
    name, bracket, scope = entry.partition("(")
    scope = scope.removesuffix(")").strip()
    return canonical(name.strip()), scope if bracket and scope != "*" else None


def as_tool_name(text: str) -> str:
    """Providers restrict the characters of a tool's name, and a server's name becomes part of one."""
    return re.sub(r"[^A-Za-z0-9_*-]", "_", text)


def canonical(name: str) -> str:
    if name.startswith("mcp:"):  # Pi's mcp:server and mcp:server/tool
        name = "mcp__" + name.removeprefix("mcp:").replace("/", "__")
    if name.startswith("mcp__"):
        server, separator, tool = name.removeprefix("mcp__").partition("__")
        name = f"mcp__{as_tool_name(server)}{separator}{tool}"
        whole_server = name.count("__") == 1 and not name.endswith("*")
        return f"{name}__*" if whole_server else name
    lowered = name.lower()
    return _OTHER_SPELLINGS.get(lowered, lowered if lowered in _KNOWN else name)


def is_taken(name: str) -> bool:
    """By one of Callboard's own tools, in any spelling."""
    return canonical(name) in (*_KNOWN, *_MOUNTED_WHEN_NEEDED, "*") or name.lower().startswith("mcp__")

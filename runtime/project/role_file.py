"""One reader for role files, whichever program they were written for. A restriction is honoured or the role refused."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from ...actors.messages import EngineName, Thinking
from ...actors.policy import DELEGATE, READING_TOOLS, SKILLS, ToolPolicy
from ...actors.records import Role
from . import front_matter
from .front_matter import Value, parse, prose
from .text import problem_with, read_text, while_unchanged
from .tool_names import entries, split_scope

_SAME_KEY = {
    "allowedtools": "tools",
    "deniedtools": "disallowedtools",
    "excludetools": "disallowedtools",
    "excludedtools": "disallowedtools",
    "permissions": "permission",
    "thinkinglevel": "thinking",
    "effort": "thinking",
    "maxsteps": "maxturns",
    "steps": "maxturns",
    "disable": "disabled",
}
_CANNOT_HONOUR = ("hooks", "sandbox", "sandboxmode", "excludeextensions", "allowedpaths", "deniedpaths")
_LIMITS_DELEGATION = ("allowedsubagents", "allowedagents", "maxsubagentdepth")
_SWITCHES = ("readonly", "worktree", "enabled", "disabled", "isolated", "extensions", "skills")
_KEYS = (
    *("name", "description", "tools", "disallowedtools", "model", "thinking", "maxturns", "engine"),
    *("permission", "permissionmode", "isolation", "mcpservers"),
    *_SWITCHES,
    *_LIMITS_DELEGATION,
    *_CANNOT_HONOUR,
)
_RESTRICTING = ("tools", "disallowedtools", "readonly", "permission", "permissionmode", "maxturns", "isolation")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "none")


@dataclass(frozen=True)
class RoleFile:
    """`role` is `None` if the file is bad; `notes` then has the reason. Its name is taken all the same."""

    name: str
    source: str
    role: Role | None
    notes: tuple[str, ...] = ()


@while_unchanged
def read_role(path: Path) -> RoleFile:
    text = ""
    try:
        text = read_text(path)
        reader = _Reader(text, path.stem)
        role = reader.role()
        return RoleFile(role.name, str(path), role, tuple(reader.notes))
    except (OSError, ValueError) as error:
        named = re.search(r"^name[ \t]*:(.*)", text, re.MULTILINE)
        return RoleFile((named and _name(named[1])) or path.stem, str(path), None, (problem_with(error),))


def _name(raw: str) -> str:
    value = parse(raw)
    return value.strip() if isinstance(value, str) else ""


def _key(spelling: str) -> str:
    key = front_matter.normal_key(spelling)
    return _SAME_KEY.get(key, key)


def _refuse_restriction_in(ignored: str, why: str) -> None:
    for spelling in re.findall(r"^[ \t]*([\w -]+?)[ \t]*:", ignored, re.MULTILINE):
        if _key(spelling) in _RESTRICTING:
            raise ValueError(f"{spelling!r} {why}, where it would have no effect")


class _Reader:
    def __init__(self, text: str, default_name: str) -> None:
        fields, self._body = front_matter.split(text)
        self._default_name = default_name
        self._raw: dict[str, str] = {}
        self.notes: list[str] = []
        for spelling, raw in fields:
            key = _key(spelling)
            if key in self._raw and key != "description":
                raise ValueError(f"{spelling!r} sets what an earlier key has set, so it has that twice")
            if key in _KEYS:
                self._raw.setdefault(key, raw)
            if key not in (*_RESTRICTING, "mcpservers") and not raw.lstrip().startswith(("|", ">")):
                _refuse_restriction_in(raw.partition("\n")[2], "is indented under another key")
        if not fields and (late := re.search(r"^---\s*$(.*?)^---", self._body, re.MULTILINE | re.DOTALL)):
            _refuse_restriction_in(late[1], "is in front matter that is not at the top of the file")

    def role(self) -> Role:
        for key in _CANNOT_HONOUR:
            if self._text(key, structured_is="yes").lower() not in ("", *_NO):
                raise ValueError(f"{key!r} restricts the role in a way that Callboard cannot honour")
        if self._switch("disabled") or self._switch("enabled") is False:
            raise ValueError("it is disabled")
        if "mcpservers" in self._raw:
            self.notes.append("'mcpServers' is not read; put servers in .mcp.json")
        isolation = self._choice("isolation", ("worktree", "none", "off"))
        model, policy = self._text("model"), self._policy()
        return Role(
            name=_name(self._raw.get("name", "")) or self._default_name,
            description=prose(self._raw.get("description", "")),
            prompt=self._body,
            tools=policy.allowed,
            disallowed_tools=policy.denied,
            model=None if model.lower() in ("", "inherit") else model,
            thinking=self._thinking(),
            max_turns=self._max_turns(),
            worktree=isolation == "worktree" or bool(self._switch("worktree")),
            engine=self._engine(),
        )

    def _value(self, key: str) -> Value:
        # A # in a tool's scope starts no comment, and scopes are never looked into.
        return parse(re.sub(r"\([^()\n]*\)", lambda scope: scope[0].replace("#", "_"), self._raw.get(key, "")))

    def _text(self, key: str, structured_is: str | None = None) -> str:
        value = self._value(key)
        if isinstance(value, str):
            return "" if value in ("null", "~") else value.strip()
        if structured_is is None:
            raise ValueError(f"{key!r} must be a single value")
        return structured_is if value else ""

    def _choice(self, key: str, choices: tuple[str, ...]) -> str | None:
        if (text := self._text(key).lower()) and text not in choices:
            raise ValueError(f"{key!r} must be one of {', '.join(choices)}, not {text[:80]!r}")
        return text or None

    def _switch(self, key: str) -> bool | None:
        choice = self._choice(key, _YES + _NO)
        return choice in _YES if choice else None

    def _thinking(self) -> Thinking | None:
        levels: tuple[Thinking, ...] = get_args(Thinking)
        choice = self._choice("thinking", (*levels, "inherit", "true", "false", "none"))
        choice = {"true": "medium", "false": "off", "none": "off"}.get(choice or "", choice)
        return next((level for level in levels if level == choice), None)

    def _engine(self) -> EngineName | None:
        engines: tuple[EngineName, ...] = get_args(EngineName)
        choice = self._choice("engine", engines)
        return next((engine for engine in engines if engine == choice), None)

    def _max_turns(self) -> int | None:
        text = self._text("maxturns") or "0"
        if not re.fullmatch("[0-9]{1,9}", text):
            raise ValueError(f"'maxTurns' must be a whole number, not {text[:80]!r}")
        return int(text) or None

    def _policy(self) -> ToolPolicy:
        # Where part of a tool is ruled out and Callboard cannot tell the parts apart, all of it is.
        denied = [split_scope(entry)[0] for entry in entries(self._value("disallowedtools"))]
        denied += self._denied_by_permission()
        allowed: list[str] | None = None
        if isinstance(tools := self._value("tools"), dict):
            denied += [split_scope(tool)[0] for tool, setting in tools.items() if str(setting).lower() not in _YES]
        elif "tools" in self._raw:
            allowed = self._allowed(tools)
        if self._switch("readonly") or self._text("permissionmode").lower() in ("plan", "readonly", "read-only"):
            allowed = [tool for tool in READING_TOOLS if ToolPolicy(_frozen(allowed)).permits(tool)]
        if self._switch("isolated") or self._text("extensions", structured_is="no").lower() not in ("", *_YES):
            own = (*READING_TOOLS, "write", "edit", "bash")
            allowed = [tool for tool in own if ToolPolicy(_frozen(allowed)).permits(tool)]
        if self._text("skills", structured_is="yes").lower() in _NO:
            denied.append(SKILLS)
        if any(key in self._raw for key in _LIMITS_DELEGATION):
            denied.append(DELEGATE)
        return ToolPolicy(_frozen(allowed), tuple(dict.fromkeys(denied)))

    def _allowed(self, tools: Value) -> list[str]:
        if tools == "":
            self.notes.append("'tools' is empty, so the role has no tools; remove the key to give it all")
        allowed = []
        for entry in entries(tools):
            tool, scope = split_scope(entry)
            if scope is None:
                allowed.append(tool)
            else:
                self.notes.append(f"{entry} is left out, because a role cannot allow part of a tool")
        return allowed

    def _denied_by_permission(self) -> list[str]:
        permission = self._value("permission")
        if not isinstance(permission, dict):
            if self._text("permission").lower() not in ("", "allow"):
                raise ValueError("'permission' must map tools to allow, ask or deny")
            return []
        denied = []
        for name, rule in permission.items():
            if name.lower() in ("allow", "ask", "deny"):  # Claude Code's form: lists of tools
                denied += [] if name.lower() == "allow" else [split_scope(entry)[0] for entry in entries(rule)]
            elif rule != "allow":
                tool = split_scope(name)[0]
                denied += [tool, "write"] if tool == "edit" else [tool]
        return denied


def _frozen(tools: list[str] | None) -> tuple[str, ...] | None:
    return None if tools is None else tuple(dict.fromkeys(tools))

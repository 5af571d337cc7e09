"""One reader for role files, whichever program they were written for. A restriction is honoured or the role refused."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import get_args

import msgspec

from ...actors.messages import Resources, Thinking
from ...actors.policy import BUILT_IN_TOOLS, DELEGATE, READING_TOOLS, SKILLS, ToolPolicy
from ...actors.records import Role
from ..engines.kinds import all_kinds
from . import front_matter
from .front_matter import Value, normal_key, parse, prose
from .text import problem_with, read_text, while_unchanged
from .tool_names import canonical, entries, split_scope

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
    *("name", "description", "tools", "disallowedtools", "model", "thinking", "maxturns", "engine", "check"),
    *("permission", "permissionmode", "isolation", "mcpservers", "resources"),
    *_SWITCHES,
    *_LIMITS_DELEGATION,
    *_CANNOT_HONOUR,
)
_RESTRICTING = ("tools", "disallowedtools", "readonly", "permission", "permissionmode", "maxturns", "isolation")
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "none")
_READING_MODES = ("plan", "readonly")

_EASILY_MISTYPED_KEYS = (
    *("tools", "allowedTools", "disallowedTools", "deniedTools", "excludeTools", "readonly", "permission"),
    *("permissions", "permissionMode", "maxTurns", "maxSteps", "isolation", "isolated", "worktree", "enabled"),
    *("disabled", "extensions", "skills", "hooks", "sandbox", "sandboxMode", "allowedPaths", "deniedPaths"),
    *("excludeExtensions", "allowedSubagents", "allowedAgents", "maxSubagentDepth"),
)
_DENYING = "(dis|un|not)allow(ed)?|deny|denied|block(ed)?|forbid(den)?|exclude|banned|blacklist|restrict(ed)?"
_ALLOWING = "allow(ed)?|permitted|whitelist"
_GUESSED_KEYS = {
    "disallowedTools": re.compile(rf"(tools?)?({_DENYING})(list)?(tools?)?|(disabled?|no|without)tools?|toolsdisabled"),
    "tools": re.compile(
        rf"(tools?)?({_ALLOWING})(list)?(tools?)?|(only|enabled?|included?|available)tools?|tools?(list|set)"
    ),
    "permissionMode": re.compile("mode|access(mode|level)?"),
}
"""Keys that no slip of the finger explains, but a wrong memory does."""
_RESTRICTING_VALUES = {
    **dict.fromkeys(("readonly", "worktree", "isolated", "disabled"), "|".join(_YES)),
    **dict.fromkeys(("enabled", "extensions", "skills"), "|".join(_NO)),
    **dict.fromkeys(("maxturns", "maxsubagentdepth"), "[0-9]+"),
    "isolation": "worktree",
    "permissionmode": "plan|read.?only",
    "permission": r"(?s).*(\b(deny|ask)\W?[:=]|[:=]\W{0,9}(deny|ask)\b).*|deny|ask|read.?only",
}
_OUR_TOOLS = (*BUILT_IN_TOOLS, DELEGATE, SKILLS)
_TOOL_SPELLINGS = (*_OUR_TOOLS, "glob", "multiedit", "list", "shell", "task", "agent")
_OTHER_PROGRAMS_TOOLS = ("lsp", "ask", "lint", "exit")
"""Each is one letter from one of ours."""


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
    key = normal_key(spelling)
    return _SAME_KEY.get(key, key)


def _is_within(slips: int, typed: str, word: str) -> bool:
    """A slip is a letter that is missing, extra, wrong or swapped with the next."""
    if abs(len(typed) - len(word)) > slips:
        return False
    while typed and word and typed[0] == word[0]:
        typed, word = typed[1:], word[1:]
    if typed == word or not slips:
        return typed == word
    rests = [(typed, word[1:]), (typed[1:], word), (typed[1:], word[1:])]
    rests += [(typed[2:], word[2:])] * (typed[:2] == word[1::-1])
    return any(_is_within(slips - 1, *rest) for rest in rests)


@lru_cache(maxsize=1024)  # the same few foreign keys are in hundreds of files
def _nearest(spelling: str, words: tuple[str, ...]) -> str | None:
    """A long word may have two slips, and a short one only one."""
    typed = normal_key(spelling)
    with_its_letters = [word for word in words if len(set(word.lower()).difference(typed)) <= 2]  # for speed
    for slips in (0, 1, 2):
        for word in with_its_letters:
            if (slips < 2 or len(word) >= 8) and _is_within(slips, typed, word.lower()):
                return word
    return None


def _restriction_meant(spelling: str, raw: str, *, may_be_prose: bool) -> str | None:
    """The key that this one resembles, if under that key the value would restrict the role."""
    guessed = next((key for key, pattern in _GUESSED_KEYS.items() if pattern.fullmatch(normal_key(spelling))), None)
    meant = guessed or _nearest(spelling, _EASILY_MISTYPED_KEYS)
    value = re.sub(r"(^|\s)#.*", "", raw).strip().strip("\"',")
    if meant is None or not value:
        return None
    if _key(meant) in ("tools", "disallowedtools"):
        # A key such as `exclude` may as well be about files.
        is_unsure = may_be_prose or bool(guessed and "tool" not in spelling.lower())
        restricts = _is_a_list(value) and (_names_a_tool(value) or not is_unsure)
    elif pattern := _RESTRICTING_VALUES.get(_key(meant)):
        restricts = bool(re.fullmatch(pattern, value.lower()))
    else:
        restricts = not may_be_prose and _is_a_list(value) and value.lower() not in _NO
    return meant if restricts else None


def _is_a_list(value: str) -> bool:
    """And no sentence, in which plain words follow each other with only a space between."""
    pairs = re.findall(r"\b(\w+) +(?=(\w+(?::\w)?))", re.sub(r"\([^()]*\)", "", value))
    plain = (word for pair in pairs for word in pair if word.isalpha() and word.islower())
    return all(word == "and" or word in _TOOL_SPELLINGS for word in plain)


def _names_a_tool(value: str) -> bool:
    return any(word in _TOOL_SPELLINGS or word.startswith("mcp__") for word in re.findall(r"[\w./]+", value.lower()))


def _refuse_loose_restriction_in(ignored: str, place: str, keys: tuple[str, ...] = _KEYS) -> None:
    for spelling, raw, has_separator in front_matter.loose_fields(ignored):
        meant = _restriction_meant(spelling, raw, may_be_prose=spelling.istitle() or not has_separator)
        if meant and _key(meant) in keys:
            advice = f"write `{meant}: ...` at the start of a line, between two lines of --- at the top of the file"
            raise ValueError(f"{spelling!r} {place}, so it would have no effect; {advice}")


def _refuse_restriction_below(key: str, raw: str) -> None:
    """A line that is no `key: value` line is taken for more of the value above it."""
    below = raw.partition("\n")[2]
    if not below.strip():
        return
    is_text_block = raw.lstrip().startswith(("|", ">"))
    if key not in (*_RESTRICTING, "mcpservers") and not is_text_block:
        for spelling in re.findall(r"^[ \t]*([\w -]+?)[ \t]*:", below, re.MULTILINE):
            if _key(spelling) in _RESTRICTING:
                raise ValueError(f"{spelling!r} is indented under another key, where it would have no effect")
    if isinstance(parse(raw), str):  # else the lines are a list or a map, as they were meant to be
        for field in re.findall(r"^\S.*(?:\n[ \t-].*)*", below, re.MULTILINE):
            _refuse_loose_restriction_in(field, "is not a `key: value` line")
        if not is_text_block and key != "mcpservers":
            _refuse_loose_restriction_in(below, "is indented under another key", _RESTRICTING)


def _refuse_mistyped_tools(policy: ToolPolicy) -> None:
    """An unknown name may be another program's tool, so it is a mistake only if it leaves a similar one permitted."""
    for name in policy.denied:
        if name.lower() in _OTHER_PROGRAMS_TOOLS or name.startswith(("mcp__", "ext:")):
            continue
        # Also `Bash:*`, `Write/Edit`, `BashTool` and `write_file`.
        for word in re.findall(r"[\w-]+", name):
            meant = _nearest(re.sub("(?i)(?<=...)(tool|file)$", "", word), _TOOL_SPELLINGS)
            if meant and policy.permits(canonical(meant)):
                raise ValueError(f"it rules out {name[:80]!r}, which is no tool; did you mean {meant!r}?")


def _refuse_list_under(name: str, setting: Value, key: str) -> None:
    """In a map from tools to settings, `deny: [Bash]` would rule out only a tool named `deny`."""
    if (
        canonical(name) not in _OUR_TOOLS
        and not isinstance(setting, dict)
        and _names_a_tool(" ".join(entries(setting)))
    ):
        raise ValueError(f"{name!r} under {key!r} would have no effect; did you mean 'tools' or 'disallowedTools'?")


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
            elif meant := _restriction_meant(spelling, raw, may_be_prose=spelling.istitle()):
                raise ValueError(f"{spelling!r} is no key, so it would have no effect; did you mean {meant!r}?")
            elif " " in spelling:  # the first colon may be one in the value
                _refuse_loose_restriction_in(f"{spelling}:{raw}", "is not a `key: value` line")
            _refuse_restriction_below(key, raw)
        misplaced = front_matter.misplaced(self._body, below_front_matter=bool(fields))
        _refuse_loose_restriction_in(misplaced, "is not in front matter")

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
            engine=self._choice("engine", tuple(all_kinds())),
            skills=self._skills(),
            check=self._check(),
            resources=self._resources(),
        )

    def _resources(self) -> Resources | None:
        """Other programs' roles list documents under this key."""
        value = self._value("resources")
        words = " ".join(value if isinstance(value, dict) else entries(value))
        if not re.search(r"(?i)(?<![\w/.-])([cg]pus?|memory(_gb)?|cores|ram)(?![\w/.-])", words):
            return None
        try:
            return msgspec.convert(value, Resources, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(f"'resources' takes numbers, as in {{cpus: 2, gpus: 0, memory_gb: 4}}: {error}") from None

    def _check(self) -> str | None:
        """A command is read as it stands, unless it is quoted or a block."""
        raw = self._raw.get("check", "")
        value = parse(raw) if raw.strip().startswith(("'", '"', ">", "|")) else raw
        return (value if isinstance(value, str) else raw).strip() or None

    def _skills(self) -> tuple[str, ...]:
        value = self._value("skills")
        names = re.split(r"[,\s]+", value) if isinstance(value, str) else map(str, value)
        return tuple(name for name in names if name.lower() not in ("", "null", "~", *_YES, *_NO))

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
            for tool, setting in tools.items():
                _refuse_list_under(tool, setting, "tools")
            denied += [split_scope(tool)[0] for tool, setting in tools.items() if str(setting).lower() not in _YES]
        elif "tools" in self._raw:
            allowed = self._allowed(tools)
        if self._switch("readonly") or self._is_in_reading_mode():
            allowed = [tool for tool in READING_TOOLS if ToolPolicy(_frozen(allowed)).permits(tool)]
        if self._switch("isolated") or self._text("extensions", structured_is="no").lower() not in ("", *_YES):
            own = (*READING_TOOLS, "write", "edit", "bash")
            allowed = [tool for tool in own if ToolPolicy(_frozen(allowed)).permits(tool)]
        if self._text("skills", structured_is="yes").lower() in _NO:
            denied.append(SKILLS)
        if any(key in self._raw for key in _LIMITS_DELEGATION):
            denied.append(DELEGATE)
        policy = ToolPolicy(_frozen(allowed), tuple(dict.fromkeys(denied)))
        _refuse_mistyped_tools(policy)
        return policy

    def _is_in_reading_mode(self) -> bool:
        mode = self._text("permissionmode")
        meant = "plan" if mode.lower().startswith("plan") else _nearest(mode, _READING_MODES)
        if meant and meant != normal_key(mode):
            raise ValueError(f"{mode[:80]!r} is no 'permissionMode'; did you mean {meant!r}?")
        return bool(meant)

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
                _refuse_list_under(name, rule, "permission")
                tool = split_scope(name)[0]
                denied += [tool, "write"] if tool == "edit" else [tool]
        return denied


def _frozen(tools: list[str] | None) -> tuple[str, ...] | None:
    return None if tools is None else tuple(dict.fromkeys(tools))

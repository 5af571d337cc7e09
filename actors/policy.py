"""Which tools an agent may use."""

from fnmatch import fnmatchcase

from msgspec import Struct

DELEGATE = "subagent"
SKILLS = "skill"
SKILL_TOOLS = ("load_capability", "load_skill", "read_skill_file")
READING_TOOLS = ("read", "grep", "find", "ls")
WRITING_TOOLS = ("write", "edit")
BUILT_IN_TOOLS = (*READING_TOOLS, *WRITING_TOOLS, "bash")


def matches(tool: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(tool.lower(), pattern.lower()) for pattern in patterns)


class ToolPolicy(Struct, frozen=True):
    """`allowed` is strict unless it is `None`, and `denied` wins over it. Both take `*` patterns."""

    allowed: tuple[str, ...] | None = None
    denied: tuple[str, ...] = ()

    def permits(self, *names: str) -> bool:
        """`names` are those of one tool."""
        if any(matches(name, self.denied) for name in names):
            return False
        return self.allowed is None or any(matches(name, self.allowed) for name in names)

    def may_permit_some(self, prefix: str) -> bool:
        """False only if no tool whose name starts with `prefix` can be permitted."""
        if matches(prefix, tuple(pattern for pattern in self.denied if pattern.endswith("*"))):
            return False
        starts = (pattern.lower().partition("*")[0] for pattern in self.allowed or ())
        prefix = prefix.lower()
        return self.allowed is None or any(start.startswith(prefix) or prefix.startswith(start) for start in starts)

    def may_delegate(self, *, in_parents_directory: bool) -> bool:
        by_name = DELEGATE in (self.allowed or ())
        return self.permits(DELEGATE) and (by_name or not in_parents_directory)

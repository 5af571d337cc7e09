"""The user's `allow` rules: calls that need no approval."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ....actors.policy import matches

# Also inside quotes: telling those apart would take a shell parser, and a miss only costs a question.
_CHAINS_SUBSTITUTES_OR_REDIRECTS = re.compile(r"[;&|<>$`()\n\r]")


def is_allowed(rules: Iterable[tuple[str, str | None]], tool: str, subject: str | None) -> bool:
    """`subject` is the command or the real path, for tools that have one."""
    return any(matches(tool, (pattern,)) and _in_scope(tool, subject, scope) for pattern, scope in rules)


def _in_scope(tool: str, subject: str | None, scope: str | None) -> bool:
    if scope is None:
        return True
    if subject is None:
        return False
    if tool != "bash":
        return fnmatchcase(subject, os.path.expanduser(scope))
    command = subject.strip(" \t\n")
    if _CHAINS_SUBSTITUTES_OR_REDIRECTS.search(command):
        return False
    if scope.endswith((":*", " *")):  # whole words: `git log:*` is not `git logout`
        return re.fullmatch(rf"{_wildcards(scope[:-2])}([ \t].*)?", command) is not None
    return re.fullmatch(_wildcards(scope), command) is not None


def _wildcards(scope: str) -> str:
    return ".*".join(map(re.escape, scope.split("*")))


def suggest(tool: str, subject: str | None) -> str | None:
    """A rule for just this command or path. One with a wildcard in it would allow more."""
    if subject is None:
        return tool
    exact = len(subject) < 300 and not re.search(r"[*?\[]", subject) and _in_scope(tool, subject, subject)
    return f"{tool.capitalize()}({subject})" if exact else None

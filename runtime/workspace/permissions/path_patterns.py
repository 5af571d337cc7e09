"""The paths that a rule such as `Read(./secrets/**)` means. A pattern that names a folder covers all that is in it."""

import os
import re
from collections.abc import Iterable

from msgspec.structs import replace
from wcmatch import glob

from ....actors.permissions import Rule

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE


def compiled(rule: Rule, folders: Iterable[str]) -> re.Pattern[str]:
    """`folders` are what a relative pattern starts from. Where spellings differ, a restriction takes the wider one."""
    assert rule.scope is not None
    scope, restricts = _with_tilde(rule.scope), rule.effect != "allow"
    anchored: list[tuple[str, str]]
    if scope.startswith("~"):
        user, _, rest = scope.partition("/")
        anchored = [(os.path.expanduser(user), rest)]
    elif scope.startswith("//") or (scope.startswith("/") and not rule.imported):
        anchored = [("/", scope)]
    elif scope.startswith("/"):  # to Claude Code, one slash starts from the settings' own folder
        anchored = [(folder, scope) for folder in (rule.folder, *(("/", *folders) if restricts else ()))]
    else:
        at_any_depth = not scope.startswith(("./", "../")) and (restricts or "/" not in scope.rstrip("/"))
        anchored = [(folder, f"**/{scope}" if at_any_depth else scope) for folder in folders]
    patterns = [pattern for folder, rest in anchored for pattern in _patterns(folder, rest, restricts=restricts)]
    flags = _FLAGS | (glob.IGNORECASE if restricts else 0)
    return re.compile("|".join(f"(?:{each})" for each in glob.translate(patterns, flags=flags, limit=0)[0]) or "(?!)")


def _with_tilde(scope: str) -> str:
    return re.sub(r"^\$(HOME\b|\{HOME\})", "~", scope)


def for_another_machine(rule: Rule) -> list[Rule]:
    """There, a rule about the home folder is about this machine's too."""
    if rule.tool == "bash" or not (scope := _with_tilde(rule.scope or "")).startswith("~"):
        return [rule]
    user, _, rest = scope.partition("/")
    return [rule, replace(rule, scope=f"/{glob.escape(os.path.realpath(os.path.expanduser(user)))}/{rest}")]


def _patterns(folder: str, rest: str, *, restricts: bool) -> Iterable[str]:
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    fixed = next((at for at, part in enumerate(parts) if glob.is_magic(part, flags=_FLAGS)), len(parts))
    start = os.path.normpath(os.path.join(os.path.realpath(folder), *parts[:fixed]))
    for spelling in {start, os.path.realpath(start)} if restricts else {start}:
        pattern = "/".join([glob.escape(spelling).rstrip("/"), *parts[fixed:]])
        yield from (pattern.removesuffix("/**") or "/", f"{pattern}/**")

"""The commands that a rule such as `Bash(git log:*)` means."""

import re
import shlex
from fnmatch import fnmatchcase
from typing import Literal

from .command_lines import Words


def _words(scope: str) -> tuple[list[str], bool]:
    """The rule's words, and whether more may follow."""
    is_open = scope.endswith((":*", " *"))
    scope = scope[:-2] if is_open else scope
    try:
        return shlex.split(scope), is_open
    except ValueError:
        return scope.split(), is_open


def _glob(word: str) -> str:
    """Only `*` is special in a rule."""
    return re.sub(r"[?\[]", r"[\g<0>]", word)


def covers(scope: str, command: Words) -> bool:
    """Whole words: `git log:*` is not `git logout`."""
    if None in command:
        return False
    words, is_open = _words(scope)
    pattern, text = "\0".join(map(_glob, words)), "\0".join(word or "" for word in command)
    return fnmatchcase(text, pattern) or (is_open and fnmatchcase(text, f"{pattern}\0*"))


def restricts(scope: str, command: Words) -> Literal["yes", "maybe", "no"]:
    """It may, if the command has the rule's words among others, as `git -C . push` has, or has unknown ones."""
    words, is_open = _words(scope)
    if not words or covers(scope, command) or _spells(scope, " ".join(word or "" for word in command)):
        return "yes"
    known = command[: command.index(None)] if None in command else command
    if is_open and covers(scope, known):
        return "yes"
    if not known:
        return "maybe"
    if not fnmatchcase(known[0] or "", _glob(words[0].rpartition("/")[2])):
        return "no"
    if len(known) < len(command):  # an unknown word stands for any number of words
        has_options = any(word and word.startswith("-") for word in (*words[1:2], *known[1:2]))
        in_step = all(
            fnmatchcase(word or "", _glob(wanted)) for wanted, word in zip(words[1:], known[1:], strict=False)
        )
        return "maybe" if in_step or has_options else "no"
    rest = iter(command[1:])
    has_them_all = all(any(fnmatchcase(word or "", _glob(wanted)) for word in rest) for wanted in words[1:])
    return "maybe" if has_them_all and (is_open or len(command) == len(words)) else "no"


def restricts_line(scope: str, text: str) -> bool:
    """Such as `curl * | sh`, which is about more than one command."""
    around = "*" if re.search(r"[|;&<>]", scope) else ""
    return _spells(re.sub(r"\s*([|;&<>])\s*", r"\1", f"{around}{scope}"), re.sub(r"\s*([|;&<>])\s*", r"\1", text))


def _spells(scope: str, text: str) -> bool:
    return fnmatchcase(" ".join(text.split()), _glob(" ".join(scope.replace(":*", " *").split())))


def is_bare(scope: str) -> bool:
    """It names a program and nothing of its arguments."""
    return len(_words(scope)[0]) == 1


def is_whole_line(scope: str, text: str) -> bool:
    """A rule may also spell out one command line, whatever is in it."""
    return "*" not in scope and scope == text.strip()

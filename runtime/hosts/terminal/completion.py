"""Suggestions for a slash command and for an @path, and the files that a message attaches."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from textual.content import Content
from textual.widgets import OptionList

from ...workspace.listing import files_below
from ..terminal_text import one_line

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_BEING_TYPED = re.compile(r"\A/[^\s/]*\Z|(?<!\S)@\S*\Z")
_MOST_SHOWN, _MOST_FILES = 50, 200_000

Suggestion = tuple[str, str]
"""The text to put in, and what to say of it."""


def mentioned_files(text: str, directory: str) -> tuple[str, ...]:
    """An @word that names no file is only a word."""
    found = []
    for quoted, bare in _MENTION.findall(text):
        spellings = (quoted or bare, bare.rstrip(".,;:!?)"))
        found += [each for each in spellings if os.path.isfile(os.path.join(directory, os.path.expanduser(each)))][:1]
    return tuple(dict.fromkeys(found))


def being_typed(before_cursor: str) -> str | None:
    found = _BEING_TYPED.search(before_cursor, max(len(before_cursor) - 1000, 0))
    return found[0] if found else None


def project_files(directory: str) -> list[str]:
    files = files_below(directory, ".", lambda *_: None, ask_git=True)
    return sorted((name for name, _ in islice(files, _MOST_FILES)), key=len)


def paths_for(typed: str, directory: str, files: list[str]) -> Iterator[Suggestion]:
    names: Iterable[str] = ()
    if typed.startswith(("/", "~/", "../")):
        folder, _, start = typed.rpartition("/")
        with (
            suppress(OSError, ValueError),
            os.scandir(os.path.join(directory, os.path.expanduser(f"{folder}/"))) as there,
        ):
            names = sorted(
                f"{folder}/{each.name}{'/' * each.is_dir()}" for each in there if each.name.startswith(start)
            )
    else:
        wanted = typed.lower()
        names = islice((name for name in files if wanted in name.lower()), 1000)
        names = sorted(names, key=lambda name: not name.rpartition("/")[2].lower().startswith(wanted))
    for name in islice(names, _MOST_SHOWN):
        if name == one_line(name):  # or the editor would hold another name than the file's
            yield f'@"{name}"' if " " in name else f"@{name}", ""


class Suggestions(OptionList, can_focus=False):
    def __init__(self) -> None:
        super().__init__(compact=True)
        self.display = False
        self._texts: list[str] = []

    @property
    def chosen(self) -> str | None:
        return self._texts[self.highlighted] if self.display and self.highlighted is not None else None

    def show(self, suggestions: Iterable[Suggestion]) -> None:
        listed = list(islice(suggestions, _MOST_SHOWN))
        if listed or self.display:
            self._texts, self.display = [text for text, _ in listed], bool(listed)
            self.set_options(
                Content.assemble(one_line(f"{text:<12} "), (one_line(about), "dim")) for text, about in listed
            )
            self.highlighted = 0 if listed else None

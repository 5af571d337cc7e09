"""A file's bytes as the text that a model sees, and back. Text is UTF-8; no other encoding is guessed."""

import codecs
import re
from dataclasses import dataclass

from .directory import WorkspaceError

HEAD_BYTES = 8192
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_LINE_END = re.compile(r"\r?\n")
_LINE = re.compile(r"^(.*?)(\r?\n)", re.MULTILINE)


def why_not_text(head: bytes) -> str | None:
    """Judged by a file's first bytes. A log with a stray NUL in it is still text."""
    if head.startswith(_WIDE_MARKS):
        return "UTF-16 or UTF-32, not UTF-8"
    if (nuls := head.count(0)) and (nuls > max(4, len(head) // 50) or "\ufffd" in shown(head)[:-1]):
        return "binary"
    return None


def shown(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n")


@dataclass(frozen=True)
class Replacement:
    """`old_text` must occur exactly once."""

    old_text: str
    new_text: str


class SavedText:
    """A file's content, to be changed without disturbing its byte order mark, line ends or foreign bytes."""

    def __init__(self, name: str, data: bytes) -> None:
        if problem := why_not_text(data[:HEAD_BYTES]):
            raise WorkspaceError(f"{name} is {problem}, so file tools cannot change it without damaging it.")
        self._name = name
        self._mark = codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b""
        self._text = data.removeprefix(self._mark).decode(errors="surrogateescape")
        self._is_utf8 = self._text.isascii() or not re.search("[\udc80-\udcff]", self._text)
        self._line_end = _usual_line_end(self._text)

    def rewritten(self, content: str) -> bytes:
        if not self._is_utf8:
            advice = "Use edit, which keeps the bytes around its change"
            raise WorkspaceError(f"{self._name} is not UTF-8, so writing it whole would damage its text. {advice}.")
        content = content.removeprefix("\ufeff") if self._mark else content
        if usual := self._line_end:
            own_ends = dict(_LINE.findall(self._text))
            content = _LINE.sub(lambda line: line[1] + own_ends.get(line[1], usual), content)
        return self._mark + encoded(content)

    def edited(self, replacements: list[Replacement]) -> bytes:
        text = self._text
        for number, each in enumerate(replacements, 1):
            text = self._replaced(text, each, f" (replacement {number})" if len(replacements) > 1 else "")
        return self._mark + text.encode(errors="surrogateescape")

    def _replaced(self, text: str, replacement: Replacement, which: str) -> str:
        old, new = replacement.old_text, replacement.new_text
        if not old:
            raise WorkspaceError(f"old_text is empty{which}. To make a new file, use write.")
        encoded(old + new)
        if not (self._is_utf8 or (old + new).isascii()):
            why = "its encoding is not known, so an edit can match and add only ASCII"
            raise WorkspaceError(f"{self._name} is not UTF-8, and {why}{which}. Nothing was changed.")
        # Models write LF whatever the file has.
        pattern = re.compile(r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, _LINE_END.split(old))))
        if not (found := pattern.search(text)):
            raise WorkspaceError(f"old_text is not in {self._name}{which}. Read it again; nothing was changed.")
        if pattern.search(text, found.start() + 1):
            raise WorkspaceError(f"old_text is in {self._name} more than once{which}. Add the lines around it.")
        spells_line_ends = "\r" in old and old == found[0]
        if not spells_line_ends and (line_end := _usual_line_end(found[0]) or self._line_end):
            new = _LINE_END.sub(line_end, new)
        return text[: found.start()] + new + text[found.end() :]


def _usual_line_end(text: str) -> str | None:
    if not (lines := text.count("\n")):
        return None
    return "\r\n" if 2 * text.count("\r\n") > lines else "\n"


def encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise WorkspaceError(f"The text has half of a surrogate pair at character {error.start}.") from None

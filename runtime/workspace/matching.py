"""The lines of one file that match a pattern, found block by block so that no file is ever held whole."""

import codecs
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import regex

_BLOCK_BYTES = 2**20
_OVERLAP_CHARS = 2**16
"""A line longer than a block is searched in pieces, which share this much."""
_SHOWN_CHARS = 500


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    matches: bool


@dataclass(frozen=True)
class _Block:
    """Whole lines, unless it `continues` one or `is_cut` in one."""

    text: str
    continues: bool
    is_cut: bool


class Matcher:
    def __init__(self, pattern: "regex.Pattern[str]", context: int, deadline: float) -> None:
        self._pattern, self._context, self._deadline = pattern, context, deadline
        # These see a line's neighbours when a whole block is searched, so each line must be tried alone.
        self._may_skip_lines = not regex.search(r"\(\?<?!|\\[AZz]|[*+?}]\+|\(\?>", pattern.pattern)
        self.met_foreign_bytes = False

    def may_match(self, content: bytes) -> bool:
        """False only if this whole file is UTF-8 and has no match."""
        try:
            text = content.decode().removeprefix("\ufeff").replace("\r\n", "\n")
        except UnicodeDecodeError:
            return True
        return not self._may_skip_lines or self._search(text, 0, len(text)) is not None

    def lines(self, file: BinaryIO) -> Iterator[Line]:
        """Raises `TimeoutError`."""
        self.met_foreign_bytes = False
        before: deque[Line] = deque(maxlen=self._context)
        number, last_match, last_shown = 1, -self._context - 1, 0
        for block in _blocks(file):
            text = block.text
            self.met_foreign_bytes |= "\ufffd" in text
            start = 0
            while start < len(text):
                if (
                    self._may_skip_lines and number > last_match + self._context
                ):  # go straight to the next line that may match
                    found = self._search(text, start, len(text))
                    target = text.rfind("\n", 0, found.start() if found else len(text)) + 1
                    if target > start:
                        number += text.count("\n", start, target)
                        if self._context:
                            passed = text[start : target - 1].rsplit("\n", self._context)[-self._context :]
                            before += (
                                Line(n, _excerpt(t, 0), False) for n, t in enumerate(passed, number - len(passed))
                            )
                        start = target
                    if not found or start == len(text):
                        break
                end = text.find("\n", start)
                line = text[start:] if end < 0 else text[start:end]
                found = self._search(line, int(block.continues and not start), len(line))
                if found and block.is_cut and found.end() == len(line) and found.start() > len(line) - _OVERLAP_CHARS:
                    found = None  # the next piece shows whether the line really ends there
                if found and number != last_match:
                    yield from (each for each in before if each.number > last_shown)
                    yield Line(number, _excerpt(line, found.start()), True)
                    last_match = last_shown = number
                elif block.is_cut:
                    pass  # a line is context by its last piece
                elif number > last_match + self._context:
                    before.append(Line(number, _excerpt(line, 0), False))
                elif number > last_shown:
                    yield Line(number, _excerpt(line, 0), False)
                    last_shown = number
                if end < 0:
                    break
                start, number = end + 1, number + 1

    def _search(self, text: str, start: int, end: int) -> "regex.Match[str] | None":
        if (left_s := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return self._pattern.search(text, start, end, timeout=left_s, concurrent=True)


def _blocks(file: BinaryIO) -> Iterator[_Block]:
    decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
    rest, continues = "", False
    while len(data := file.read(_BLOCK_BYTES)) == _BLOCK_BYTES:
        text = (rest + decoder.decode(data)).replace("\r\n", "\n")
        if whole := text.rfind("\n") + 1:
            yield _Block(text[:whole], continues, False)
            rest, continues = text[whole:], False
        else:
            yield _Block(text, continues, True)
            rest, continues = text[-_OVERLAP_CHARS:], True
    yield _Block((rest + decoder.decode(data, final=True)).replace("\r\n", "\n"), continues, False)


def _excerpt(line: str, match_at: int) -> str:
    if len(line) <= _SHOWN_CHARS:
        return line
    start = max(0, min(match_at - _SHOWN_CHARS // 5, len(line) - _SHOWN_CHARS))
    end = start + _SHOWN_CHARS
    return f"{'…' * (start > 0)}{line[start:end]}{'…' * (end < len(line))}"

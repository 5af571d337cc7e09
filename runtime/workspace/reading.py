"""A page of a text file's lines, in little memory however large the file and its lines are."""

import codecs
import os
from dataclasses import dataclass
from typing import BinaryIO

from .directory import WorkspaceError
from .text import shown

MAX_LINES = 2000
MAX_PAGE_BYTES = 50_000
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Page:
    text: str
    start: int
    end: int
    """The bytes of the file that `text` shows."""


def page(file: BinaryIO, offset: int, limit: int, column: int) -> Page:
    """From line `offset`, which counts from the end if it is negative, and from byte `column` of that line."""
    if offset < 0:
        offset = max(1, _count_lines(file) + offset + 1)
    start = _seek_line(file, offset)
    while (ahead := start + column - 1 - file.tell()) > 0:
        if file.readline(min(ahead, _BLOCK_BYTES))[-1:] in (b"", b"\n"):
            raise WorkspaceError(f"Line {offset} ends before column {column}.")
    first = file.tell()
    lines: list[str] = []
    room, end, rest = MAX_PAGE_BYTES, first, ""
    for number in range(offset, offset + min(limit, MAX_LINES)):
        line = file.readline(MAX_PAGE_BYTES)
        if not line or (lines and len(line) > room):
            break
        if len(line) == MAX_PAGE_BYTES and not line.endswith(b"\n"):
            line = _whole_characters(line)
            rest = f"This line goes on. Use offset={number} and column={column + len(line)}, or offset={number + 1}"
        text = shown(line if end else line.removeprefix(codecs.BOM_UTF8)).removesuffix("\n")
        lines.append(f"{number:>6}\t{text}")
        end, room = end + len(line), room - len(line) - 8
        if rest:
            break
    if not lines:
        if offset > 1:
            raise WorkspaceError(f"The file has only {_count_lines(file):,} lines.")
        return Page("(empty file)", 0, 0)
    rest = rest or f"There is more. Use offset={offset + len(lines)}"
    if any("\ufffd" in line for line in lines):
        lines.append("[Each \ufffd may stand for a byte that is not UTF-8.]")
    if (size := file.seek(0, os.SEEK_END)) > end:
        lines.append(f"[{rest} to go on. The file has {size:,} bytes.]")
    return Page("\n".join(lines), first, end)


def _whole_characters(data: bytes) -> bytes:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data)
    return data[: len(data) - len(decoder.getstate()[0])]


def _seek_line(file: BinaryIO, number: int) -> int:
    file.seek(0)
    to_pass = number - 1
    while to_pass and (block := file.read(_BLOCK_BYTES)):
        if (count := block.count(b"\n")) >= to_pass:
            return file.seek(-len(block.split(b"\n", to_pass)[-1]), os.SEEK_CUR)
        to_pass -= count
    return file.tell()


def _count_lines(file: BinaryIO) -> int:
    file.seek(0)
    count, last = 0, b"\n"
    while block := file.read(_BLOCK_BYTES):
        count, last = count + block.count(b"\n"), block[-1:]
    return count + (last != b"\n")

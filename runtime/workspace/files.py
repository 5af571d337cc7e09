"""One agent's `read`, `write`, `edit` and `ls`. Each takes a name that has been judged."""

import io
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from ..store.files import short_digest
from . import changing, reading
from .changing import MAX_CHANGED_BYTES
from .checkpoints.recorder import Recorder
from .checkpoints.restoring import version_now
from .checkpoints.store import Change
from .directory import Directory, WorkspaceError, explaining
from .sights import Sight, Sights
from .text import HEAD_BYTES, Replacement, SavedText, encoded, why_not_text

MAX_MEDIA_BYTES = 20 * 2**20
_MAX_LISTED = 1000
_MEDIA = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


class Done(Struct, frozen=True):
    """What the model is told, and what it has thereby seen."""

    text: str
    sight: Sight | None = None
    media_type: str | None = None
    media: bytes = b""


class Files:
    def __init__(self, directory: Directory, copies: Path, recorder: Recorder) -> None:
        self._directory, self._copies, self._recorder = directory, copies, recorder
        self.sights = Sights()

    def read(self, name: str, offset: int = 1, limit: int = reading.MAX_LINES, column: int = 1) -> Done:
        with explaining(name), self._directory.reader(name) as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(HEAD_BYTES)
            if kind := next((kind for kind, start in _MEDIA.items() if re.match(start, head, re.DOTALL)), None):
                return _media(name, kind, size, file)
            if problem := why_not_text(head):
                raise WorkspaceError(f"{name} is {problem}, so it cannot be shown. It has {size:,} bytes.")
            if size > MAX_CHANGED_BYTES:
                return Done(reading.page(file, offset, limit, column).text)
            content = head + file.read(MAX_CHANGED_BYTES)
        page = reading.page(io.BytesIO(content), offset, limit, column)
        self.sights.send(sight := Sight(name, short_digest(content), page.start, page.end))
        return Done(page.text, sight)

    def write(self, name: str, content: str) -> Done:
        written = encoded(content)

        def rewrite(old: bytes | None) -> bytes:
            nonlocal written
            if old is None:
                return written
            new = SavedText(name, old).rewritten(content)
            if new != old and (unseen := self.sights.what_is_unseen(name, old)):
                raise WorkspaceError(f"Not written: {name} exists, and {unseen}. Read it whole first, or use edit.")
            written = new
            return new

        with explaining(name):
            self._change(name, rewrite, may_create=True)
        kept = " It keeps its CRLF line ends." if b"\r\n" in written and "\r\n" not in content else ""
        return self._done(f"Wrote {len(written):,} bytes to {name}.{kept}", Sight.whole(name, written))

    def edit(self, name: str, replacements: list[Replacement]) -> Done:
        sight = None

        def apply(old: bytes | None) -> bytes:
            nonlocal sight
            if old is None:
                raise FileNotFoundError
            new = SavedText(name, old).edited(replacements)
            sight = None if self.sights.what_is_unseen(name, old) else Sight.whole(name, new)
            return new

        with explaining(name):
            self._change(name, apply, may_create=False)
        return self._done(f"Edited {name}.", sight)

    def ls(self, name: str) -> str:
        with explaining(name), self._directory.folder(name) as folder, os.scandir(folder) as found:
            entries = sorted(found, key=lambda entry: entry.name)
            lines = [_listed(entry) for entry in entries[:_MAX_LISTED]]
        if len(entries) > _MAX_LISTED:
            lines.append(f"[{len(entries) - _MAX_LISTED:,} more entries: use find with a pattern]")
        return "\n".join(lines) or "(empty folder)"

    def _change(self, name: str, make: changing.Change, *, may_create: bool) -> None:
        recorder, path, began = self._recorder, self._directory.path(name), time.time()
        new_folders = [str(each) for each in Path(name).parents if not os.path.lexists(self._directory.path(str(each)))]
        before, after = None, b""

        def after_a_checkpoint(old: bytes | None) -> bytes:
            nonlocal before, after
            after = make(old)
            recorder.begin()
            before = None if old is None else recorder.version_of(path, old)
            recorder.objects.put(after)
            return after

        changing.change(self._directory, name, after_a_checkpoint, self._copies, may_create=may_create)
        with suppress(OSError):  # the file has been changed, so this is no failure of the call
            made = [
                Change(each, None, version_now(self._directory.path(each), recorder.objects)) for each in new_folders
            ]
            recorder.record(began, [*made, Change(name, before, recorder.version_of(path, after))])

    def _done(self, text: str, sight: Sight | None) -> Done:
        if sight:
            self.sights.add(sight)
        return Done(text, sight)


def _media(name: str, kind: str, size: int, file: BinaryIO) -> Done:
    if size > MAX_MEDIA_BYTES:
        raise WorkspaceError(f"{name} ({kind}) has {size:,} bytes; the limit is {MAX_MEDIA_BYTES // 2**20} MiB.")
    file.seek(0)
    return Done(f"{name} ({kind}, {size:,} bytes)", media_type=kind, media=file.read(MAX_MEDIA_BYTES))


def _listed(entry: os.DirEntry[str]) -> str:
    if entry.is_symlink():
        return f"{entry.name}  (symlink)"
    try:
        return f"{entry.name}/" if entry.is_dir() else f"{entry.name}  ({entry.stat().st_size:,} bytes)"
    except OSError:  # it has just gone
        return entry.name

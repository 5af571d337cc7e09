"""Writing a file that cannot be replaced, such as one with several hard links. A saved copy undoes a torn write."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.errors import RefusedError
from ..store.files import make_folder, replace_durably, write_all
from .file_locks import try_lock


class Copy(msgspec.Struct):
    path: bytes
    old: bytes
    new: bytes
    format: int = 1


def copies_folder(home: Path | str) -> Path:
    return Path(home, "being-written")


def write(copies: Path, descriptor: int, copy: Copy, is_unchanged: Callable[[], bool]) -> bool:
    """By the holder of the file's lock. False if someone else changed the file meanwhile."""
    saved = _copy_path(copies, descriptor)
    make_folder(copies)
    try:
        replace_durably(saved, msgspec.msgpack.encode(copy))
    except RefusedError as failure:
        raise OSError(f"a safety copy could not be saved ({failure.message})") from None
    if unchanged := is_unchanged():
        try:
            _overwrite(descriptor, copy.new)
        except OSError:
            _restore(saved)
            raise
    saved.unlink()
    return unchanged


def restore(copies: Path, descriptor: int) -> None:
    """By the holder of the file's lock: mend it, if its last writer was killed."""
    if (saved := _copy_path(copies, descriptor)).exists():
        _restore(saved)


def restore_all(copies: Path) -> None:
    """Mend each file whose writer was killed. What cannot be mended now keeps its copy."""
    for saved in copies.glob("*.copy"):
        with suppress(OSError, ValueError), open(_load(saved).path, "rb") as file:
            if try_lock(file.fileno()):
                restore(copies, file.fileno())


def _restore(saved: Path) -> None:
    copy = _load(saved)
    with open(copy.path, "r+b", buffering=0) as file:
        present = file.readall()
        if present not in (copy.old, copy.new):
            if _copy_path(saved.parent, file.fileno()) == saved and (torn := _bytes_overwritten(present, copy)):
                _overwrite(file.fileno(), copy.old[:torn], len(copy.old))
            else:  # someone has saved it since, and perhaps it was torn by then
                replace_durably(saved.with_name(f"{saved.stem}-{os.path.basename(os.fsdecode(copy.path))}"), copy.old)
    saved.unlink()


def _bytes_overwritten(present: bytes, copy: Copy) -> int:
    """0 unless the file is the start of its new content followed by the rest of its old."""
    written = len(os.path.commonprefix([present, copy.new]))  # noqa: RUF071 (these are not paths)
    return written if present[written:] == copy.old[written:] else 0


def _overwrite(descriptor: int, start: bytes, size: int | None = None) -> None:
    os.lseek(descriptor, 0, os.SEEK_SET)
    write_all(descriptor, start)
    os.ftruncate(descriptor, len(start) if size is None else size)
    os.fsync(descriptor)


def _load(saved: Path) -> Copy:
    return msgspec.msgpack.decode(saved.read_bytes(), type=Copy)


def _copy_path(copies: Path, descriptor: int) -> Path:
    found = os.fstat(descriptor)
    return copies / f"{found.st_dev}-{found.st_ino}.copy"

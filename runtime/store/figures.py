"""Small files that windows show to their users. Nothing depends on them, so a damaged one counts as empty.

What changes several times a second stays out of the store, in the scratch folder of the window that holds the lock.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from ...actors.codec import UNREADABLE, encode
from ...actors.errors import RefusedError
from ...actors.messages import Holder, Progress, Usage
from ...actors.records import Running
from . import lock
from .files import open_private, reader
from .root import Root

T = TypeVar("T")


class RootFigures(msgspec.Struct, frozen=True):
    model: str | None = None
    was_chosen: bool = False
    """The user named that model for this session. Otherwise it was the default."""
    spent: Usage = Usage()
    context: float | None = None


def of_root(root: Root) -> RootFigures:
    return _read(root.folder / "root-figures.json", RootFigures) or RootFigures()


def save_of_root(root: Root, figures: RootFigures) -> None:
    _write(root.folder / "root-figures.json", figures)


def root_activity(root: Root) -> str | None:
    """While some window runs its turn."""
    with suppress(RefusedError):
        held, holder = lock.look(root.turn_lock)
        return _read(Path(holder.scratch, "root-activity.json"), str) if held and holder and holder.scratch else None
    return None


def save_root_activity(scratch: str | None, activity: str | None) -> None:
    if scratch:
        _write(Path(scratch, "root-activity.json"), activity)


def running(holder: Holder | None) -> Running:
    return (
        _read(Path(holder.scratch, "progress.json"), dict[str, Progress]) if holder and holder.scratch else {}
    ) or {}


def save_running(scratch: str | None, progress: Running) -> None:
    if scratch:
        _write(Path(scratch, "progress.json"), progress or None)


def _read(path: Path, kind: type[T]) -> T | None:
    with suppress(OSError, *UNREADABLE), reader(path) as file:
        return msgspec.json.decode(file.read(), type=kind)
    return None


def _write(path: Path, value: object) -> None:
    with suppress(OSError):
        if value is None:
            path.unlink()
            return
        with open(draft := path.with_suffix(".draft"), "wb", opener=open_private) as file:
            file.write(encode(value))
        os.replace(draft, path)

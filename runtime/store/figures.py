"""Small files that windows show to their users. Nothing depends on them, so a damaged one counts as empty."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from ...actors.codec import UNREADABLE, encode
from ...actors.errors import RefusedError
from ...actors.messages import Progress, Usage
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
    activity = _read(root.folder / "root-activity.json", str)
    with suppress(RefusedError):
        return activity if activity and lock.look(root.turn_lock)[0] else None
    return None


def save_root_activity(root: Root, activity: str | None) -> None:
    _write(root.folder / "root-activity.json", activity)


def running(root: Root) -> Running:
    return _read(root.folder / "progress.json", dict[str, Progress]) or {}


def save_running(root: Root, progress: Running) -> None:
    _write(root.folder / "progress.json", progress or None)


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

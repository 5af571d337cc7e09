"""Finishing what a worker has left, once its processes are gone."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import in_place, unfinished
from .checkpoints.recorder import finish_open_checkpoint
from .commands import placeholders
from .removing import remove_tree


def tidy(home: Path, on_slow_work: Callable[[], None] = lambda: None) -> None:
    """By a keeper for its own worker, and by anyone for a keeper that was killed."""
    in_place.restore_all(in_place.copies_folder(home))
    for note, piece in sorted(unfinished.notes(home), key=lambda each: isinstance(each[1], unfinished.SandboxRemains)):
        if (keeper := unfinished.keeper_of(note)) != os.getpid() and _is_alive(keeper):
            continue
        on_slow_work()
        with suppress(OSError, ValueError):
            if isinstance(piece, unfinished.OpenCheckpoint):
                finish_open_checkpoint(note, piece)
            else:
                placeholders.remove_if_unused(home, piece.directory)
                remove_tree(piece.scratch)
        for path in (note, note.with_suffix(".state")):
            path.unlink(missing_ok=True)


def _is_alive(pid: int) -> bool:
    try:
        return os.getsid(pid) == pid
    except OSError:
        return False

"""Forgetting old checkpoints."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from .. import unfinished
from .scanning import load_state
from .store import Entry, Objects

KEPT_DAYS = 14
_DAY_S = 86400


def prune_daily(home: Path) -> None:
    stamp = Objects(home).top / "pruned"
    with suppress(OSError):  # another day will do
        if not stamp.exists():
            stamp.parent.mkdir(0o700, exist_ok=True)
            stamp.touch(0o600)
        elif stamp.stat().st_mtime < time.time() - _DAY_S:
            stamp.touch()
            prune(home)


def prune(home: Path) -> None:
    top, now = Objects(home).top, time.time()
    for path in (*top.glob("directories/*/*"), *home.glob("command-output/*/*/*")):
        if path.stat().st_mtime < now - KEPT_DAYS * _DAY_S:
            path.unlink()
    needed = set()
    for path in (*top.glob("directories/*/state"), *unfinished.folder(home).glob("*.state")):
        items = (item for folder in load_state(path).values() for item in folder.decoded().values())
        needed |= {item.version.digest for item in items if item.version}
    for path in top.glob("directories/*/*.log"):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):
                entry = msgspec.json.decode(line, type=Entry)
                needed |= {each.digest for change in entry for each in (change.before, change.after) if each}
    for path in top.glob("objects/*/*"):
        if path.parent.name + path.name not in needed and os.stat(path).st_mtime < now - _DAY_S:
            path.unlink()

"""What a worker leaves for its keeper to finish, however it ends. Each piece is a note in Callboard's home."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.permissions import Permissions
from ...actors.worker_messages import Journal
from ..store.files import open_private, write_all


class OpenCheckpoint(msgspec.Struct, tag=True):
    """A command may be changing this directory. The state before it is beside the note."""

    directory: str
    permissions: Permissions
    journal: Journal
    began: float
    sets_aside: bool


class SandboxRemains(msgspec.Struct, tag=True):
    directory: str
    scratch: str


def folder(home: Path) -> Path:
    return home / "unfinished"


def leave_note(home: Path, piece: OpenCheckpoint | SandboxRemains) -> Path:
    """Its name starts with the keeper's id. A keeper leads its session."""
    folder(home).mkdir(0o700, exist_ok=True)
    note = folder(home) / f"{os.getsid(0)}-{secrets.token_hex(4)}.json"
    descriptor = open_private(note, os.O_WRONLY | os.O_CREAT)
    try:
        write_all(descriptor, msgspec.json.encode(piece))
    finally:
        os.close(descriptor)
    return note


def notes(home: Path) -> list[tuple[Path, OpenCheckpoint | SandboxRemains]]:
    found = []
    for note in folder(home).glob("*.json"):
        with suppress(OSError, ValueError):  # it is being written, or has just been finished
            found.append((note, msgspec.json.decode(note.read_bytes(), type=OpenCheckpoint | SandboxRemains)))
    return found


def keeper_of(note: Path) -> int:
    return int(note.name.partition("-")[0])

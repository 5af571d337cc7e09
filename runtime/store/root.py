"""A root's identity, and where its files are."""

import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec
import portalocker

from ...actors.codec import UNREADABLE, encode
from ...actors.errors import RefusedError
from ...actors.worker_messages import Journal
from .files import (
    damaged,
    home,
    is_symlink,
    make_folder,
    naming,
    open_private,
    reader,
    replace_durably,
    short_digest,
    sync_folder,
    write_all,
)
from .history import FORMAT, MAX_HEADER_BYTES, check_format


class SessionHeader(msgspec.Struct, frozen=True):
    type: Literal["callboard-session"]
    format: int
    id: str
    cwd: str


class Identity(msgspec.Struct, frozen=True):
    """Kept beside a tree so that it can be listed. Nothing else depends on it."""

    format: int
    session_id: str
    session_file: str
    directory: str
    hosted: bool


@dataclass(frozen=True)
class Root:
    home: Path
    session_id: str
    session_file: Path
    first_directory: str
    """The root's directory, until an owner file has saved one."""
    hosted: bool
    """The session file belongs to a host, and is never read or written."""

    @cached_property
    def key(self) -> str:
        return short_digest(encode([self.session_id, str(self.session_file)]))

    @cached_property
    def folder(self) -> Path:
        return self.home / "sessions" / self.key

    @property
    def tree_lock(self) -> Path:
        return self.folder / "tree.lock"

    @property
    def turn_lock(self) -> Path:
        return self.folder / "turn.lock"

    @property
    def identity_file(self) -> Path:
        return self.folder / "identity.json"

    @property
    def worktrees(self) -> Path:
        return self.home / "worktrees" / self.key

    def worktree(self, agent: str) -> Path:
        return self.worktrees / agent

    def owner_file(self, owner: str, page: int = 0) -> Path:
        return self.folder / "owners" / (f"{owner}.{page}.json" if page else f"{owner}.json")

    def output_file(self, agent: str) -> Path:
        return self.folder / "outputs" / f"{agent}.json"

    @property
    def receipts(self) -> Path:
        return self.folder / "receipts"

    def journal(self, tag: str) -> Journal:
        """An execution shares one file with its ancestors and descendants."""
        return Journal(f"{self.folder}/journals/{tag.partition('/')[0]}.jsonl", tag)

    @property
    def reports(self) -> Path:
        return self.home / "reports" / self.key

    @property
    def command_output(self) -> Path:
        return self.home / "command-output" / self.key

    def role_file(self, role_hash: str) -> Path:
        return self.folder / "roles" / f"{role_hash}.json"

    def history(self, agent: str) -> str:
        return f"{self.folder}/histories/{agent}.jsonl"

    def make_listed(self, moved_to: str | None = None) -> None:
        """By the holder of one of its locks. If the disk is full, that is for a write that matters to report."""
        if moved_to or not self.identity_file.exists():
            directory = moved_to or self.first_directory
            identity = Identity(FORMAT, self.session_id, str(self.session_file), directory, self.hosted)
            with suppress(RefusedError):
                replace_durably(self.identity_file, encode(identity))

    def refuse_linked_folders(self) -> None:
        for folder in (self.folder.parent, self.folder):
            if os.path.islink(folder):
                raise is_symlink(folder)


def open_root(session: Path, directory: str, session_id: str | None = None) -> Root:
    """With a `session_id` the file is a host's. Without, it is Callboard's own, and is made if it is missing."""
    try:
        path = Path(os.path.realpath(os.path.expanduser(session)))
    except FileNotFoundError:
        raise RefusedError("CWD_NOT_FOUND", f"{session} is in the current directory, which has been deleted.") from None
    for spelling in (str(path), directory, str(home())):
        if not _is_utf8(spelling):
            raise RefusedError("INVALID_ARGUMENT", f"The path {spelling!r} is not valid UTF-8.")
    if session_id is not None:
        return Root(home(), session_id, path, directory, hosted=True)
    with naming(path):
        header = read_session_header(path) or _begin_session(path, directory)
    return Root(home(), header.id, path, header.cwd, hosted=False)


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def read_session_header(path: Path) -> SessionHeader | None:
    """`None` if the file is missing or empty."""
    try:
        with reader(path) as file:
            line = file.readline(MAX_HEADER_BYTES)
    except FileNotFoundError:
        return None
    if not line:
        return None
    try:
        header = msgspec.json.decode(line.decode("utf-8-sig"), type=SessionHeader)
    except UNREADABLE:
        problem = "is not a Callboard session. Name another file. (A host serves a file of its own with --session-id.)"
        raise damaged(path, problem) from None
    check_format(path, header.format, "STORE_ERROR")
    return header


def _begin_session(path: Path, directory: str) -> SessionHeader:
    make_folder(path.parent)
    try:
        # Windows that race to begin the same file must agree on one id.
        with portalocker.Lock(path, "ab", timeout=10, check_interval=0.005, opener=open_private) as file:
            if header := read_session_header(path):
                return header
            header = SessionHeader("callboard-session", FORMAT, secrets.token_hex(16), directory)
            try:
                write_all(file.fileno(), encode(header) + b"\n")
                os.fsync(file.fileno())
            except OSError:
                file.truncate(0)
                raise
    except portalocker.LockException:
        raise damaged(path, "is being made by another window, which does not finish") from None
    sync_folder(path.parent)
    return header


def new_session_file() -> Path:
    """For a root whose file the user did not name."""
    return home() / "conversations" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}.jsonl"

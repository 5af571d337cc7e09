"""Finding the roots that this home knows. Nothing here writes or locks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from ...actors.codec import UNREADABLE
from ...actors.errors import RefusedError
from .files import home, naming, reader
from .history import MAX_HEADER_BYTES
from .root import Identity, Root, read_session_header

ID_CHARS = 8


def known_roots(directory: str | None = None) -> list[Root]:
    """Those that have had a turn or a subagent, the latest first."""
    roots = [root for root in _roots() if directory in (None, root.first_directory)]
    return sorted(roots, key=last_used, reverse=True)


def _roots() -> Iterator[Root]:
    for path in home().glob("sessions/*/identity.json"):
        with suppress(OSError, *UNREADABLE), reader(path) as file:
            known = msgspec.json.decode(file.read(), type=Identity)
            yield Root(home(), known.session_id, Path(known.session_file), known.directory, known.hosted)


def last_used(root: Root) -> float:
    times = [0.0]
    for path in (root.owner_file("root"), root.identity_file if root.hosted else root.session_file):
        with suppress(OSError):
            times.append(path.stat().st_mtime)
    return max(times)


def can_be_continued(root: Root) -> bool:
    """By Callboard's own root agent. One in which nothing has happened is not worth it."""
    if root.hosted or root.session_file.parent == root.home / "throwaway":
        return False
    with suppress(OSError), reader(root.session_file) as file:
        file.readline(MAX_HEADER_BYTES)
        return bool(file.read(1)) or root.owner_file("root").exists()
    return False


def find_root(session: str | None, directory: str) -> Root:
    """By session file or id, as `callboard sessions` lists them. By default, the directory's latest."""
    if session is None:
        if roots := known_roots(directory):
            return roots[0]
        raise RefusedError("INVALID_ARGUMENT", f"There is no session in {directory}. See `callboard sessions --all`.")
    path, roots = Path(os.path.realpath(os.path.expanduser(session))), known_roots()
    at_path = [root for root in roots if root.session_file == path]
    if not (at_path and at_path[0].hosted):
        with naming(path):
            if path.is_file() and (header := read_session_header(path)):
                return Root(home(), header.id, path, header.cwd, hosted=False)
    found = at_path[:1] or [root for root in roots if len(session) >= 4 and root.key.startswith(session)]
    if len(found) != 1:
        problem = "More than one session starts with" if found else "There is no session"
        raise RefusedError("INVALID_ARGUMENT", f"{problem} {session!r}. See `callboard sessions --all`.")
    return found[0]

"""Which projects may bring settings, roles and code of their own."""

import os
from contextlib import suppress
from pathlib import Path

from ...actors.codec import encode
from ..store.files import make_folder, naming, replace_durably, short_digest
from ..store.history import FORMAT


def project_folder(directory: Path | str) -> Path:
    """The git top level, else the directory. Things are loaded from this folder, so trust is given to it."""
    directory = Path(directory)
    return next((folder for folder in (directory, *directory.parents) if has_content(folder / ".git")), directory)


def has_content(path: Path) -> bool:
    """An empty folder may be only the sandbox's placeholder."""
    with suppress(OSError), os.scandir(path) as entries:
        return any(entries)
    return os.path.exists(path)


def _marker(home: Path, project: Path) -> Path:
    # One file a project, so that windows which trust different projects at once cannot undo each other.
    return home / "trusted" / f"{short_digest(os.fsencode(project))}.json"


def is_trusted(home: Path, project: Path) -> bool:
    return os.path.isfile(_marker(home, project))


def set_trust(home: Path, project: Path, *, trusted: bool) -> None:
    marker = _marker(home, project)
    with naming(marker):
        if trusted:
            make_folder(marker.parent)
            replace_durably(marker, encode({"format": FORMAT, "project": str(project)}))
        else:
            marker.unlink(missing_ok=True)

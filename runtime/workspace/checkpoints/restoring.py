"""Bringing files to given versions, for an undo or a merge. Each step is recorded, so it can be undone in turn."""

import os
import secrets
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ....actors.messages import Kept, Undone
from ....actors.permissions import Permissions
from ....actors.worker_messages import Journal
from .. import changing, in_place
from ..directory import Directory, WorkspaceError
from ..drafts import Draft
from ..removing import remove_tree
from .recorder import Recorder, set_aside
from .scanning import is_cache
from .store import NOT_HELD, Change, Objects, Version
from .work import UNDO, latest_undo, net_changes


def version_now(path: str, objects: Objects) -> Version | None:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    mode = stat.S_IMODE(found.st_mode)
    if stat.S_ISDIR(found.st_mode):
        return Version("folder", mode)
    if stat.S_ISLNK(found.st_mode):
        return Version("link", 0, objects.put(os.readlink(os.fsencode(path))))
    if stat.S_ISREG(found.st_mode) and found.st_size <= changing.MAX_CHANGED_BYTES:
        with suppress(PermissionError):
            return Version("file", mode, objects.put(Path(path).read_bytes()))
    return Version("file", mode, f"{NOT_HELD}{found.st_size}-{found.st_ctime_ns}")


def apply(recorder: Recorder, wanted: Iterable[Change], home: Path) -> dict[str, str]:
    """Each goes from its `before` to its `after`. Returns those that were left alone, with the reason."""
    directory, left_alone, began = Directory(recorder.directory), {}, time.time()
    ordered = sorted(wanted, key=lambda each: each.name.split("/"))
    removed = [
        each for each in reversed(ordered) if each.before and (not each.after or each.after.kind != each.before.kind)
    ]
    steps = [Change(each.name, each.before, None) for each in removed]
    cleared = {each.name for each in removed}
    steps += (Change(e.name, None if e.name in cleared else e.before, e.after) for e in ordered if e.after)
    modes_to_set = []
    recorder.begin()
    for step in steps:
        try:
            if step.name not in left_alone and _take(step, directory, recorder.objects, home):
                recorder.record(began, [step])
                began = time.time()
                modes_to_set += [(step.name, step.after.mode)] if step.after and step.after.kind == "folder" else []
        except (OSError, WorkspaceError) as error:
            left_alone[step.name] = getattr(error, "strerror", None) or str(error)
    for name, mode in reversed(modes_to_set):  # last, since a folder may be read-only
        with suppress(OSError):
            os.chmod(directory.path(name), mode)
    return left_alone


def _take(step: Change, directory: Directory, objects: Objects, home: Path) -> bool:
    """False if it is as wanted already."""
    path, name, after = directory.path(step.name), os.path.basename(step.name), step.after
    if (present := version_now(path, objects)) == after:
        return False
    if present != step.before:
        raise WorkspaceError("someone has changed it since")
    if after and after.digest.startswith(NOT_HELD):
        raise WorkspaceError("it was too large to hold")
    content = objects.get(after.digest) if after and after.digest else b""
    if present and present.digest.startswith(NOT_HELD):  # this is the only copy
        if after is None:
            raise WorkspaceError("it is too large to hold, so deleting it could not be undone")
        set_aside(path, step.name, home)
        present = None
    with directory.folder(os.path.dirname(step.name), make=after is not None) as folder:
        if after is None and present and present.kind == "folder":
            for cache in filter(is_cache, (f"{path}/{each}" for each in os.listdir(path))):
                remove_tree(cache)
            os.rmdir(name, dir_fd=folder)
        elif after is None:
            os.unlink(name, dir_fd=folder)
        elif after.kind == "folder":
            os.chmod(name, after.mode | 0o700, dir_fd=folder) if present else os.mkdir(name, 0o700, dir_fd=folder)
        elif after.kind == "link":
            os.symlink(content, draft := f".callboard-draft-{secrets.token_hex(8)}", dir_fd=folder)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        elif present is None:
            with Draft(folder, name, content, mode=after.mode) as new:
                if not new.create():
                    raise WorkspaceError("someone has changed it since")
        else:
            os.chmod(name, present.mode | 0o600, dir_fd=folder)
            changing.change(directory, step.name, _if_still(present, content, objects), in_place.copies_folder(home))
            os.chmod(name, after.mode, dir_fd=folder)
    return True


def _if_still(expected: Version, content: bytes, objects: Objects) -> changing.Change:
    def make(old: bytes | None) -> bytes:
        if old is None or objects.put(old) != expected.digest:
            raise WorkspaceError("someone has changed it since")
        return content

    return make


def undo(journal: Journal, shown_from: str, permissions: Permissions) -> Undone:
    home, earlier_undo = Path(permissions.home), latest_undo(journal)
    made = net_changes(home, earlier_undo or journal)
    own = Journal(journal.file, f"{journal.tag}{UNDO}{secrets.token_hex(4)}")
    left_alone = {each.path: each.doubt for each in made if each.doubt}
    for directory in {each.directory for each in made}:
        back = (
            Change(e.change.name, e.change.after, e.change.before)
            for e in made
            if e.directory == directory and not e.doubt
        )
        failed = apply(Recorder(directory, permissions, own), back, home)
        left_alone |= {os.path.join(directory, name): why for name, why in failed.items()}

    def shown(path: str) -> str:
        return path.removeprefix(f"{shown_from}/")

    files = [each.path for each in made if not each.is_of_a_folder]
    kept = tuple(Kept(shown(path), left_alone[path]) for path in files if path in left_alone)
    return Undone(tuple(shown(path) for path in files if path not in left_alone), kept)

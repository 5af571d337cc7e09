"""The files below a folder. Git knows best what is ignored; where it lists nothing, only its own folder is."""

import os
import stat
import subprocess
from collections.abc import Callable, Iterator

Skip = Callable[[str, str], None]
"""Takes a name that is passed over, and why."""


def files_below(top: str, folder: str, skip: Skip, *, ask_git: bool) -> Iterator[tuple[str, bool]]:
    """Each file's name from `top`, in order, and whether it is a symlink."""
    prefix, path = "" if folder == "." else f"{folder}/", os.path.join(top, folder)
    base = "" if folder.startswith("/") else f"{top}/"
    listed = _listed_by_git(path, "--cached") if ask_git else []
    try:
        names = listed or sorted(name for name in os.listdir(path) if name != ".git")
    except OSError as error:
        skip(f"{folder}/", f"could not be read ({error.strerror})")
        return
    for name in (prefix + name for name in names):
        try:
            mode = os.lstat(base + name).st_mode
        except (FileNotFoundError, NotADirectoryError):  # git lists what has been deleted
            continue
        except OSError as error:
            skip(name, f"could not be read ({error.strerror})")
            continue
        if stat.S_ISREG(mode):
            yield name, False
        elif stat.S_ISDIR(mode):  # git lists a submodule as one entry
            yield from files_below(top, name, skip, ask_git=os.path.exists(f"{base}{name}/.git"))
        elif os.path.isfile(base + name):
            yield name, True
        elif os.path.isdir(base + name):
            skip(f"{name}/", "a symlink to a folder: give it as the path to search it")


def ignored_below(path: str) -> list[str]:
    """Nothing, where git lists nothing else, because all of such a folder is searched."""
    ignored = _listed_by_git(path, "--ignored", "--directory")
    return ignored if ignored and _listed_by_git(path, "--cached") else []


def _listed_by_git(path: str, *flags: str) -> list[str]:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--others", "--exclude-standard", *flags]
    try:
        listing = subprocess.run(command, cwd=path, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return []
    return sorted({name.removesuffix("/") for name in os.fsdecode(listing).split("\0")} - {"", "."})

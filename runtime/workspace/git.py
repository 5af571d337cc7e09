"""Running git on the user's repository without running any of its hooks."""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ...actors.errors import RefusedError

_STEERING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "commit.gpgSign=false", "gc.auto=0")
_IDENTITY = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "Callboard"), ("EMAIL", "callboard@localhost"))
}


def git_bytes(
    directory: Path | str,
    *arguments: str,
    given: bytes | IO[bytes] = b"",
    into: IO[bytes] | None = None,
    index: str | None = None,
    fine: Iterable[int] = (0,),
) -> bytes:
    command = ["git", "-C", str(directory), *(word for each in _SETTINGS for word in ("-c", each)), *arguments]
    environment = {name: value for name, value in os.environ.items() if name not in _STEERING} | _IDENTITY
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"} | (
        {"GIT_INDEX_FILE": index} if index else {}
    )
    streams: dict[str, Any] = {
        "input" if isinstance(given, bytes) else "stdin": given,
        "stdout": into or subprocess.PIPE,
    }
    try:
        done = subprocess.run(command, **streams, stderr=subprocess.PIPE, env=environment, timeout=600)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RefusedError("MOUNT_FAILED", f"This needs git, which could not be run: {error}") from None
    if done.returncode not in fine:
        raise RefusedError("MOUNT_FAILED", f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return bytes(done.stdout or b"")


def git(directory: Path | str, *arguments: str, names: Iterable[str] = (), index: str | None = None) -> str:
    """`names` go to its input, for `-z --stdin`."""
    given = b"".join(os.fsencode(name) + b"\0" for name in names)
    return os.fsdecode(git_bytes(directory, *arguments, given=given, index=index)).removesuffix("\n")


def git_names(directory: Path | str, *arguments: str, index: str | None = None) -> list[str]:
    return list(
        dict.fromkeys(filter(None, git(directory, arguments[0], "-z", *arguments[1:], index=index).split("\0")))
    )


@contextmanager
def index_of(directory: Path | str, tree: str) -> Iterator[str]:
    """A temporary index that holds this tree, so that the checkout's own is left alone."""
    with tempfile.TemporaryDirectory() as folder:
        git(directory, "read-tree", tree, index=f"{folder}/index")
        yield f"{folder}/index"


def git_folder(directory: str) -> tuple[Path, Path, Path] | None:
    """Without running git: the top of the checkout, its own git folder, and the one that it shares."""
    for top in (Path(directory), *Path(directory).parents):
        own = top / ".git"
        if os.path.isfile(own):  # a worktree or a submodule
            own = top / own.read_text().removeprefix("gitdir:").strip()
        if os.path.exists(own / "HEAD"):
            shared = own / (own / "commondir").read_text().strip() if (own / "commondir").exists() else own
            return top, own.resolve(), shared.resolve()
    return None

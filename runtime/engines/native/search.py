"""The `find` and `grep` tools.

The library's own need ripgrep. Without it they miss files, and fail in a repository that has a submodule.
"""

import asyncio
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated

import regex
from pydantic import Field
from pydantic_ai import RunContext, Tool
from pydantic_ai.exceptions import ToolFailed
from wcmatch import glob as globs

from ....actors.model_text import clip
from .paths import PathRules

MAX_RESULTS = 500
_MAX_FILE_BYTES = 64 * 2**20
_PATIENCE_S = 60
_GLOB_FLAGS = globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB | globs.MATCHBASE | globs.NEGATE | globs.NEGATEALL


async def find(ctx: RunContext[PathRules], pattern: str = "*", path: str = ".") -> str:
    """List the files below a folder that match a glob. What git ignores is left out, unless `path` is inside it.

    Args:
        pattern: A glob, such as `*.py` or `src/**/*.{ts,tsx}`. Without a slash, it matches names at any depth.
        path: The folder to look in.
    """
    names = (name for name, _ in _files(ctx.deps, path, pattern))
    return await asyncio.to_thread(_bounded, names, "No files found.")


async def grep(
    ctx: RunContext[PathRules],
    pattern: str,
    path: str = ".",
    glob: str = "*",
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Field(ge=0, le=20)] = 0,
) -> str:
    """Search the lines of text files, giving `path:line:text`. What git ignores is left out, as in `find`.

    Args:
        pattern: A regular expression.
        path: The file or folder to search.
        glob: Search only the files that match this.
        ignore_case: Whether to ignore case.
        literal: Whether the pattern is plain text.
        context: Lines to show around each match.
    """
    try:
        flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
        wanted = regex.compile(regex.escape(pattern) if literal else pattern, flags)
    except regex.error as error:
        raise ToolFailed(f"The pattern is not a regular expression: {error}. Try literal: true.") from None
    deadline = time.monotonic() + _PATIENCE_S
    files = _files(ctx.deps, path, glob)
    lines = (line for name, file in files for line in _matches(name, file, wanted, context, deadline))
    return await asyncio.to_thread(_bounded, lines, "No matches found.")


TOOLS = (Tool(find), Tool(grep))


def _bounded(lines: Iterable[str], otherwise: str) -> str:
    try:
        found = list(islice(lines, MAX_RESULTS + 1))
    except TimeoutError:
        raise ToolFailed(f"The search took over {_PATIENCE_S} s. Narrow it, or simplify the pattern.") from None
    if len(found) > MAX_RESULTS:
        found[-1] = f"[truncated at {MAX_RESULTS} lines: narrow the search]"
    return "\n".join(found) or otherwise


def _files(rules: PathRules, path: str, pattern: str) -> Iterator[tuple[str, str]]:
    """Each file's name as the model should spell it, and its path."""
    start = rules.check(path, writing=False)
    if not start.exists():
        raise ToolFailed(f"{path} does not exist.")
    if not start.is_dir():
        yield rules.relative(start), str(start)
        return
    matcher = globs.compile(pattern.removeprefix("./") or "*", flags=_GLOB_FLAGS)
    prefix = "" if rules.relative(start) == "." else f"{rules.relative(start)}/"
    may_search = rules.searchable_from(start)
    for name in _below(str(start)):
        file = f"{start}/{name}"
        if (matcher.match(name) or matcher.match(prefix + name)) and may_search(file):
            yield prefix + name, file


def _below(folder: str, *, ask_git: bool = True) -> Iterator[str]:
    """Relative paths, in order. Git knows best what is ignored; where it lists nothing, only its own folder is."""
    listed = _listed_by_git(folder) if ask_git else []
    try:
        names = listed or sorted(name for name in os.listdir(folder) if name != ".git")
    except OSError:
        return
    for name in names:
        path = f"{folder}/{name}"
        if os.path.isfile(path):
            yield name
        elif os.path.isdir(path) and not os.path.islink(path):  # git lists a submodule as one entry
            yield from (f"{name}/{inner}" for inner in _below(path, ask_git=os.path.exists(f"{path}/.git")))


def _listed_by_git(folder: str) -> list[str]:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listing = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return []
    return sorted({name.removesuffix("/") for name in os.fsdecode(listing).split("\0")} - {"", "."})


def _matches(name: str, path: str, wanted: "regex.Pattern[str]", context: int, deadline: float) -> Iterator[str]:
    def is_in(text: str) -> bool:
        return bool(wanted.search(text, timeout=max(deadline - time.monotonic(), 1e-6), concurrent=True))

    try:
        with open(path, encoding="utf-8-sig", errors="replace", opener=_without_blocking) as file:
            text = file.read(8192)
            text = "" if "\0" in text else text + file.read(_MAX_FILE_BYTES)
    except OSError as error:
        yield f"[{name} could not be read: {error.strerror}]"
        return
    if len(text) > _MAX_FILE_BYTES:
        yield f"[only the first 64 MiB of {name} were searched]"
    if not text or not is_in(text):
        return
    lines = text.removesuffix("\n").split("\n")
    hits = set(islice((index for index, line in enumerate(lines) if is_in(line)), MAX_RESULTS + 1))
    shown = {near for hit in hits for near in range(max(hit - context, 0), min(hit + context + 1, len(lines)))}
    for index in sorted(shown):
        mark = ":" if index in hits else "-"
        yield f"{name}{mark}{index + 1}{mark}{clip(lines[index], 500)}"


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)

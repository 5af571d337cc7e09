"""`find` and `grep`. Whatever a search passes over, it says so."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import groupby

import regex
from wcmatch import glob as globs

from .directory import Directory, WorkspaceError, explaining
from .listing import files_below, ignored_below
from .matching import Matcher
from .permissions import secrets
from .permissions.judge import Judge
from .text import HEAD_BYTES, why_not_text

MAX_RESULTS = 500
_MAX_CHARS = 50_000
_SMALL_BYTES = 2**16
_NAMED_PER_REASON = 10
_PATIENCE_S = 60
_GLOB_FLAGS = globs.GLOBSTAR | globs.BRACE | globs.DOTGLOB | globs.MATCHBASE | globs.NEGATE | globs.NEGATEALL


class Search:
    """One search of the file or folder `start`, a name that has been judged."""

    def __init__(self, directory: Directory, judge: Judge, start: str, glob: str, *, with_ignored: bool) -> None:
        self._directory, self._judge, self._start, self._with_ignored = directory, judge, start, with_ignored
        self._glob = globs.compile(glob.removeprefix("./") or "*", flags=_GLOB_FLAGS)
        self._takes_all = glob in ("", "*")
        self._prefix = "" if start == "." else f"{start}/"
        self._skipped: Counter[str] = Counter()
        self._examples: defaultdict[str, list[str]] = defaultdict(list)

    def find(self) -> str:
        return self._result((name for name, _ in self._files("find")), "No files found.")

    def grep(self, pattern: str, *, ignore_case: bool, literal: bool, context: int) -> str:
        try:
            flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
            wanted = regex.compile(regex.escape(pattern) if literal else pattern, flags)
        except regex.error as error:
            raise WorkspaceError(f"The pattern is not a regular expression: {error}. Try literal: true.") from None
        if "\n" in pattern or (not literal and regex.search(r"^[^\[|(]*[^\\\[]\\n[^*?]", pattern)):
            raise WorkspaceError("A pattern matches within one line. Search for one of its lines, with context.")
        matcher = Matcher(wanted, context, time.monotonic() + _PATIENCE_S)
        with closing(self._candidates(matcher)) as files:
            lines = (line for name, real in files for line in self._matches(name, real, matcher, pattern))
            return self._result(lines, "No matches found.")

    def _candidates(self, matcher: Matcher) -> Generator[tuple[str, str]]:
        """Most files are small, plain and without a match, and one read of each shows that."""
        for folder_name, files in groupby(self._files("grep"), key=lambda file: file[1].rpartition("/")[0]):
            with ExitStack() as stack:
                folder = None
                with suppress(OSError):
                    folder = stack.enter_context(self._directory.folder(folder_name))
                for name, real in files:
                    content = None if folder is None else _if_small(folder, real.rpartition("/")[2])
                    if (
                        content is None
                        or b"\0" in content
                        or secrets.holds_a_key(content)
                        or matcher.may_match(content)
                    ):
                        yield name, real

    def _files(self, tool: str) -> Iterator[tuple[str, str]]:
        """Each file's name as the model should spell it, and its name with symlinks resolved."""
        top = self._directory.top
        with explaining(self._start), self._directory.folder(os.path.dirname(self._start)):
            os.stat(self._directory.path(self._start))
        if not os.path.isdir(self._directory.path(self._start)):
            yield self._start, self._start
            return
        judged = self._judge.for_search(tool, self._start)
        for name, is_link in files_below(top, self._start, self._skip, ask_git=not self._with_ignored):
            if self._takes_all or self._glob.match(name.removeprefix(self._prefix)) or self._glob.match(name):
                real, obstacle = judged(name, is_link)
                if obstacle:
                    self._skip("" if obstacle.hides_name else name, obstacle.why)
                else:
                    yield name, real

    def _matches(self, name: str, real: str, matcher: Matcher, pattern: str) -> Iterator[str]:
        try:
            with self._directory.reader(real) as file:
                head = file.peek(HEAD_BYTES)[:HEAD_BYTES]
                obstacle = why_not_text(head)
                if not obstacle and name != self._start and secrets.holds_a_key(head):
                    obstacle = self._judge.obstacle_to_secret("grep", real)
                if obstacle:
                    self._skip(name, obstacle)
                    return
                for line in matcher.lines(file):
                    mark = ":" if line.matches else "-"
                    yield f"{name}{mark}{line.number}{mark}{line.text}"
        except TimeoutError:
            raise
        except OSError as error:
            self._skip(name, f"could not be read ({error.strerror})")
        if matcher.met_foreign_bytes and not pattern.isascii():
            self._skip(name, "not UTF-8, so only its ASCII could match")

    def _skip(self, name: str, why: str) -> None:
        self._skipped[why] += 1
        if name and self._skipped[why] <= _NAMED_PER_REASON:
            self._examples[why].append(name)

    def _result(self, lines: Iterable[str], if_none: str) -> str:
        found: list[str] = []
        room = _MAX_CHARS
        try:
            for line in lines:
                if len(found) == MAX_RESULTS or (room := room - len(line) - 1) < 0:
                    found.append(f"[truncated at {len(found)} lines: narrow the search]")
                    break
                found.append(line)
        except TimeoutError:
            found.append(f"[stopped after {_PATIENCE_S} s, before the end: narrow the search or simplify the pattern]")
        if not self._with_ignored and (self._prefix or not found):  # finding these out costs as much as the listing did
            for name in ignored_below(self._directory.path(self._start)):
                self._skip(self._prefix + name, "ignored by git: pass include_ignored to search it")
        notes = [self._note(why, count) for why, count in self._skipped.items()]
        return "\n".join([*(found or ["Nothing was found in what could be searched." if notes else if_none]), *notes])

    def _note(self, why: str, count: int) -> str:
        named = self._examples[why]
        unnamed = [f"{count - len(named):,} {'more' if named else 'file(s)'}"] * (count > len(named))
        return f"[Skipped {', '.join([*named, *unnamed])} ({why}).]"


def _if_small(folder: int, name: str) -> bytes | None:
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            content = os.pread(descriptor, _SMALL_BYTES, 0)  # which takes nothing from a pipe
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return content if len(content) < _SMALL_BYTES else None

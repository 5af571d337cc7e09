"""`callboard map`: a batch from a shell. Every item is checked before the first is paid for."""

import hashlib
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ...actors.codec import UNREADABLE, encodable, encode
from ...actors.errors import RefusedError
from ...actors.messages import Create, Event, Notice, Report, Usage
from ..client.window import Window
from ..options import Options
from ..project.text import read_json_object
from ..store.files import home, make_folder, naming, replace_durably, short_digest, write_all
from ..workspace.checkpoints.store import append_line
from . import exit_codes, formats
from .flags import choose_session
from .terminal_text import json_line, tell_user

_PLACE = re.compile(r"\{([\w.-]*)\}")


@dataclass(frozen=True)
class _Item:
    value: Any
    label: str
    prompt: str
    digest: str

    @property
    def name(self) -> str:
        """With other content it is another subagent, which is how a changed file is done again."""
        return f"{self.label[-150:]} {self.digest[:12]}".strip()


def _bad(problem: str) -> RefusedError:
    return RefusedError("INVALID_ARGUMENT", problem)


def _digest_of(file: str) -> str:
    with naming(file, "INVALID_ARGUMENT"), open(file, "rb") as content:
        return hashlib.sha256(file.encode() + hashlib.file_digest(content, "sha256").digest()).hexdigest()


class _OwnEdits:
    """A file that its own subagent has changed is not to be done again, so its new digest stands for the old."""

    def __init__(self, session: Path) -> None:
        self._path = home() / "maps" / f"{short_digest(os.fsencode(session.resolve()))}.edits"
        self._earlier: dict[str, str] = {}
        with suppress(FileNotFoundError):
            lines = (line.strip('"').partition(" ") for line in self._path.read_text(errors="replace").splitlines())
            self._earlier = {new: old for new, _, old in lines}

    def as_first_seen(self, item: _Item) -> _Item:
        return replace(item, digest=self._earlier.get(item.digest, item.digest))

    def note(self, item: _Item, report: Report, directory: str) -> None:
        if os.path.relpath(os.path.realpath(item.label), directory) in report.changes:
            with suppress(RefusedError, OSError):  # at worst it is done again
                make_folder(self._path.parent)
                append_line(self._path, f"{_digest_of(item.label)} {item.digest}")


def _files(template: str, files: list[str], directory: str) -> Iterator[_Item]:
    for file in dict.fromkeys(files):
        if encodable(file) != file:
            raise _bad(f"The name {file!r} is not valid UTF-8.")
        if not os.path.isfile(file):
            raise _bad(f"{file} is not a file.")
        digest = _digest_of(file)
        path = file if directory == os.getcwd() else os.path.relpath(os.path.realpath(file), directory)
        yield _Item(file, file, template.replace("{}", path) if "{}" in template else f"{template} {path}", digest)


def _rows(template: str) -> Iterator[_Item]:
    if sys.stdin is None or sys.stdin.isatty():
        raise _bad('Name files or pipe in rows, as in: callboard map "Review {}" src/*.py')
    seen = Counter[str]()
    for number, line in enumerate(sys.stdin.buffer, 1):
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            row = msgspec.json.decode(text)
        except UNREADABLE as error:
            raise _bad(f"Line {number} of the input is not JSON in UTF-8: {error}") from None
        seen[digest := hashlib.sha256(msgspec.json.encode(row, order="sorted")).hexdigest()] += 1
        label = "row" if seen[digest] == 1 else f"row, copy {seen[digest]}"
        yield _Item(
            row, label, _filled(template if _PLACE.search(template) else f"{template} {{}}", row, number), digest
        )


def _filled(template: str, row: Any, number: int) -> str:
    def text_for(place: re.Match[str]) -> str:
        if place[1] and not (isinstance(row, dict) and place[1] in row):
            raise _bad(f"Line {number} of the input has no field {place[1]!r}.")
        value = row[place[1]] if place[1] else row
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _PLACE.sub(text_for, template)


def _session(options: Options, job: object, *, resume: bool) -> Path:
    """Without `--session`, each run has a new one, and `--resume` finds the last that did the same job here."""
    directory = options.directory()
    if options.session:
        return choose_session(options.session, directory, latest=False)
    pointer = home() / "maps" / short_digest(encode([directory, job]))
    with naming(pointer):
        with suppress(FileNotFoundError):
            if resume:
                return Path(os.fsdecode(pointer.read_bytes()))
        make_folder(pointer.parent)
    replace_durably(pointer, os.fsencode(session := choose_session(None, directory, latest=False)))
    return session


def _line(item: _Item, report: Report) -> bytes:
    fields = ("outcome", "result", "output", "error", "usage", "changes", "worktree", "denied")
    return json_line({"item": item.value, "name": report.name} | {name: getattr(report, name) for name in fields})


def _tell(event: Event) -> None:
    if isinstance(event, Notice):
        tell_user(f"note: {event.message}")


def map_items(
    options: Options, template: str, files: list[str], schema_file: Path | None, role: str | None, *, resume: bool
) -> int:
    schema = read_json_object(schema_file) if schema_file else None
    if schema_file and schema is None:
        raise _bad(f"There is no schema file {schema_file}.")
    given = list(_files(template, files, options.directory()) if files else _rows(template))
    session = _session(options, [template, schema, role, options.model], resume=resume)
    options, edits = replace(options, session=session), _OwnEdits(session)
    items = {item.name: item for item in map(edits.as_first_seen, given)}
    work = (Create(name, prompt=item.prompt, role=role, output_schema=schema) for name, item in items.items())
    columns = (BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    shows_bar = sys.stderr.isatty()
    bar = Progress(*columns, console=Console(stderr=True), disable=not shows_bar, redirect_stdout=os.isatty(1))
    usage, completed = Usage(), 0
    with Window(**options.for_client(), on_event=_tell) as window, bar:
        task = bar.add_task("", total=len(items))
        for report in window.as_completed(work, resume=resume):
            if shows_bar and os.isatty(1):
                print(_line(items[report.name], report).decode(), end="")  # above the bar
            else:
                with naming("The output"):
                    write_all(1, _line(items[report.name], report))
            if files:
                edits.note(items[report.name], report, window.ready.cwd)
            usage, completed = usage + report.usage, completed + (report.outcome == "completed")
            bar.update(task, advance=1, description=_cost(usage))
    advice = " To go on with the rest, run this again with --resume." * (completed < len(items))
    tell_user(f"{completed} of {len(items)} completed, {_cost(usage)}.{advice}")
    return exit_codes.FAILURE if advice else exit_codes.SUCCESS


def _cost(usage: Usage) -> str:
    return f"{formats.tokens(usage):,} tokens" if usage.cost_usd is None else f"${usage.cost_usd:.4f}"

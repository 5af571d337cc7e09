"""An execution's work as a unified diff. The text of secret and denied files is never in it."""

import os
import tempfile
from pathlib import Path

from ....actors.messages import Changes
from ....actors.permissions import Permissions
from ....actors.worker_messages import Journal
from ..git import git_bytes
from ..permissions import secrets
from ..permissions.judge import Judge
from ..text import HEAD_BYTES
from .store import NOT_HELD, Objects
from .work import net_changes

MAX_DIFF_CHARS = 16 * 2**20

Sides = tuple[bytes | None, bytes | None]


def diff(journal: Journal, shown_from: str, permissions: Permissions) -> Changes:
    home = Path(permissions.home)
    objects, files = Objects(home), dict[str, Sides | str]()
    judges: dict[str, Judge] = {}
    for each in net_changes(home, journal):
        if each.is_of_a_folder:
            continue
        name, versions = each.path.removeprefix(f"{shown_from}/"), (each.change.before, each.change.after)
        judge = judges.setdefault(each.directory, judges.get(each.directory) or Judge(each.directory, permissions))
        if any(version and version.digest.startswith(NOT_HELD) for version in versions):
            files[name] = "too large to show"
        else:
            before, after = (
                objects.get(version.digest) if version and version.digest else None for version in versions
            )
            files[name] = shown_unless_private(judge, each.change.name, (before, after))
    return as_diff(files, home)


def shown_unless_private(judge: Judge, name: str, sides: Sides) -> Sides | str:
    is_private = judge.is_private(name) or any(side and secrets.holds_a_key(side[:HEAD_BYTES]) for side in sides)
    return "secret or denied, so its text is not shown" if is_private else sides


def as_diff(files: dict[str, Sides | str], home: Path) -> Changes:
    """Each file's two sides, or why they are not shown."""
    with tempfile.TemporaryDirectory(dir=home) as folder:
        for at, side in enumerate("ab"):
            os.mkdir(f"{folder}/{side}")
            for name, sides in files.items():
                if not isinstance(sides, str) and (content := sides[at]) is not None:
                    (path := Path(folder, side, name.lstrip("/"))).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
        options = ("--no-index", "--no-prefix", "--no-color", "--no-ext-diff", "--no-textconv", "--no-renames")
        text = git_bytes(folder, "-c", "core.quotePath=false", "diff", *options, "a", "b", fine=(0, 1)).decode(
            errors="replace"
        )
    if len(text) > MAX_DIFF_CHARS:
        text = f"{text[:MAX_DIFF_CHARS]}\n[The rest is left out: a diff has at most 16 MiB.]\n"
    notes = "".join(f"[{name} changed, and is {why}.]\n" for name, why in files.items() if isinstance(why, str))
    return Changes(tuple(files), notes + text)

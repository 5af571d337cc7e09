"""A hidden file looks emptied, so a plain `git diff` would print all that it held. As a binary file, it prints none."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..permissions import secrets


def _in_any_case(pattern: str) -> str:
    return re.sub(r"(\[.*?\])|[a-z]", lambda found: found[1] or f"[{found[0]}{found[0].upper()}]", pattern)


def _exactly(name: str) -> str:
    """As git reads it between double quotes."""
    pattern = re.sub(r"[*?\[\\]", r"\\\g<0>", name)
    return re.sub(r'["\\\x00-\x1f]', lambda found: f"\\{ord(found[0]):03o}", pattern)


_BY_NAME = (
    *(f"{_in_any_case(name)} -diff" for name in secrets.NAMES),
    *(f"{name} !diff" for word in secrets.TEMPLATES for name in (f"*[._-]{word}", f"{word}.env")),
    "*.pub !diff",
    *(f"**/{folder}/** -diff" for folder in secrets.FOLDERS),
    *(f"**/{path} -diff" for path in secrets.PATHS),
)


def info_with_secrets_as_binary(info: Path, hidden: Iterable[str], scratch: Path) -> Path:
    """A copy of a repository's `info` folder. `hidden` has names from the top of its checkout."""
    copy = Path(tempfile.mkdtemp(dir=scratch), "info")
    with suppress(shutil.Error):  # what cannot be read here cannot be in the sandbox either
        shutil.copytree(info, copy, symlinks=True, copy_function=shutil.copyfile)
    copy.chmod(0o700)
    if (file := copy / "attributes").is_symlink():  # which may lead to anything of the user's
        file.unlink()
    lines = (f'"/{_exactly(name)}{below}" -diff' for name in hidden for below in ("", "/**"))
    with open(file, "ab") as attributes:
        attributes.write(os.fsencode("\n".join(["", *_BY_NAME, *lines, ""])))
    return copy

"""Deleting a folder of Callboard's own, whatever a command has done to the modes in it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path


def remove_tree(folder: Path | str) -> None:
    for parent, inner, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in inner):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)

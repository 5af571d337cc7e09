"""Tells whether two machines have the same Callboard."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

from .... import actors
from ...store.files import short_digest

SAME_EVERYWHERE = "Install the same Callboard, with its ray extra, on every node."


@cache
def build() -> str:
    """Installations from source share a version number across many commits, so the code itself is compared."""
    packages = (Path(actors.__file__).parent, Path(__file__).parents[2])
    files = (file for package in packages for file in sorted(package.rglob("*.py")))
    return f"{version('callboard')} ({short_digest(b''.join(map(Path.read_bytes, files)))[:8]})"

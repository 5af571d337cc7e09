"""Files that git stores through a filter, such as Git LFS's or git-crypt's, and so not as they are in a checkout."""

import re

from .git import git, index_of

_ENCRYPTS = re.compile(r"(?i)crypt|sops|secret|vault|strongbox|(\b|_)age")
_NO_FILTER = ("unspecified", "unset", "set")


def filtered(top: str, names: list[str], *options: str, index: str | None = None) -> dict[str, bool]:
    """Those that have a filter, and whether it encrypts."""
    fields = git(top, "check-attr", *options, "-z", "--stdin", "filter", names=names, index=index).split("\0")
    found = zip(fields[::3], fields[2::3], strict=False)
    return {name: bool(_ENCRYPTS.search(each)) for name, each in found if each not in _NO_FILTER}


def not_encrypted(top: str, names: list[str]) -> list[str]:
    with index_of(top, "--empty") as index:  # or git would find attributes there that have been deleted
        encrypts = filtered(top, names, index=index)
    return [name for name in names if not encrypts.get(name)]

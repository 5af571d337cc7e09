"""How a window is opened. Each field is a flag of `callboard serve`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, get_args

from ..actors.errors import RefusedError
from ..actors.messages import EngineName
from ..actors.permissions import ApproveMode

StrPath = str | os.PathLike[str]


def host_and_port(cluster: object) -> tuple[str, int]:
    """Ray takes some other words for an address, and would start a cluster for them."""
    found = isinstance(cluster, str) and re.fullmatch(
        r"(?:ray://)?(\w[\w.-]{0,252}|\[[\w:.]+\]):(\d{1,5})", cluster, re.ASCII
    )
    if not found or int(found[2]) > 65535:
        examples = "such as head.example:6379 or ray://head.example:10001"
        raise RefusedError(
            "INVALID_ARGUMENT", f"A cluster's address has a host and a port, {examples}, not {cluster!r}."
        )
    return found[1].strip("[]"), int(found[2])


@dataclass(frozen=True, kw_only=True)
class Options:
    session: StrPath | None = None
    session_id: str | None = None
    cwd: StrPath | None = None
    model: str | None = None
    approve: ApproveMode | None = None
    trust: bool = False
    max_live: int | None = None
    root_agent: bool = False
    unattended: bool = False
    throwaway: bool = False
    host_engine: EngineName | None = None
    holds_reports: bool = False
    max_cost: float | None = None
    allow: Sequence[str] = ()
    cluster: str | None = None

    def __post_init__(self) -> None:
        if self.approve not in (None, *get_args(ApproveMode)):
            raise RefusedError("INVALID_ARGUMENT", f"approve is 'auto', 'ask', 'all' or 'none', not {self.approve!r}.")
        if self.max_live is not None and not (isinstance(self.max_live, int) and self.max_live >= 1):
            raise RefusedError("INVALID_ARGUMENT", f"max_live is a whole number from 1 up, not {self.max_live!r}.")
        if self.max_cost is not None and not (isinstance(self.max_cost, int | float) and 0 <= self.max_cost < 1e9):
            raise RefusedError("INVALID_ARGUMENT", f"max_cost_usd is a number of dollars, not {self.max_cost!r}.")
        if self.cluster is not None:
            host_and_port(self.cluster)

    def directory(self) -> str:
        try:
            directory = os.path.realpath(os.path.expanduser(self.cwd or "."), strict=True)
        except OSError:
            directory = ""
        if not os.path.isdir(directory):
            raise RefusedError("CWD_NOT_FOUND", f"The directory {self.cwd or '.'} does not exist.")
        return directory

    def for_client(self) -> dict[str, Any]:
        """The options that a `Window` takes as they are."""
        names = ("session", "session_id", "cwd", "model", "approve", "trust", "max_live", "allow", "cluster")
        return {name: getattr(self, name) for name in names} | {"max_cost_usd": self.max_cost}

    def flags(self) -> list[str]:
        flags = []
        for field in fields(self):
            flag, value = f"--{field.name.replace('_', '-')}", getattr(self, field.name)
            for each in value if field.name == "allow" else [value]:
                if each not in (None, "") and each is not False:
                    flags.append(flag if each is True else f"{flag}={each}")
        return flags

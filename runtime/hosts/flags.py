"""The options that several commands share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import typer

Session = Annotated[
    Path | None, typer.Option("--session", metavar="FILE", help="The root's session file, or a listed id.")
]
Listed = Annotated[
    str | None, typer.Option("--session", metavar="ID|FILE", help="Default: this directory's latest session.")
]
SessionId = Annotated[
    str | None, typer.Option("--session-id", metavar="ID", help="The file is a host's, and this is its id.")
]
Continue = Annotated[bool, typer.Option("--continue", "-c", help="Use this directory's latest session.")]
Cwd = Annotated[
    Path | None,
    typer.Option("--cwd", metavar="DIR", help="The directory of a new root, or the new place of one that was moved."),
]
Model = Annotated[str | None, typer.Option("--model", "-m", metavar="SPEC", help="PROVIDER:MODEL, or an alias.")]
Approve = Annotated[
    Literal["auto", "ask", "all", "none"] | None,
    typer.Option("--approve", help="auto (the default) runs commands in a sandbox, and asks about the rest."),
]
Trust = Annotated[bool, typer.Option("--trust", help="Load this project's own settings, roles and code.")]
MaxLive = Annotated[
    int | None, typer.Option("--max-live", metavar="N", min=1, help="Subagents that may run at once. Default: 8.")
]
MaxCost = Annotated[float | None, typer.Option("--max-cost", metavar="USD", min=0, help="The most to spend.")]
Allow = Annotated[
    list[str] | None, typer.Option("--allow", metavar="RULE", help="Needs no approval, as Bash(make:*). Repeatable.")
]
Cluster = Annotated[
    str | None, typer.Option("--cluster", metavar="ADDRESS", help="A Ray cluster, for subagents that have resources.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@contextmanager
def refusals_as_exits() -> Iterator[None]:
    from ...actors.errors import RefusedError
    from . import exit_codes
    from .terminal_text import tell_user

    try:
        yield
    except RefusedError as refusal:
        tell_user(f"callboard: {refusal}")
        raise typer.Exit(exit_codes.for_code(refusal.code)) from None
    except KeyboardInterrupt:
        raise typer.Exit(exit_codes.INTERRUPTED) from None


def choose_session(session: str | PathLike[str] | None, directory: str, *, latest: bool) -> Path:
    """The named session, the directory's latest, or a new one."""
    from ...actors.errors import RefusedError
    from ..store import catalog
    from ..store.root import new_session_file

    if session and latest:
        raise RefusedError("INVALID_ARGUMENT", "Pass --session or --continue, not both.")
    if session:
        is_id = re.fullmatch(f"[0-9a-f]{{{catalog.ID_CHARS}}}", str(session)) and not Path(session).exists()
        return catalog.find_root(str(session), directory).session_file if is_id else Path(session)
    if not latest:
        return new_session_file()
    for root in filter(catalog.can_be_continued, catalog.known_roots(directory)):
        return root.session_file
    raise RefusedError("INVALID_ARGUMENT", f"There is no session to continue in {directory}.")

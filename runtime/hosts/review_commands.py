"""`callboard diff`, `undo` and `merge`. Each opens a window on the session for its one request."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from . import flags

if TYPE_CHECKING:
    from ...actors.messages import Request

app = typer.Typer()

Name = Annotated[str | None, typer.Argument(help="A subagent. Default: the root's last turn.")]


@app.command()
def diff(name: Name = None, session: flags.Listed = None, as_json: flags.Json = False) -> None:
    """Show what a subagent's latest task changed, with its descendants."""
    from ...actors.messages import Diff

    _carry_out(Diff(name), session, as_json=as_json)


@app.command()
def undo(name: Name = None, session: flags.Listed = None, as_json: flags.Json = False) -> None:
    """Revert those changes. Running it again brings them back."""
    from ...actors.messages import Undo

    _carry_out(Undo(name), session, as_json=as_json)


@app.command()
def merge(
    name: Annotated[str, typer.Argument(help="A subagent that has a worktree.")],
    session: flags.Listed = None,
    as_json: flags.Json = False,
) -> None:
    """Apply a worktree subagent's change to your files, or name the conflicts and change nothing."""
    from ...actors.messages import Merge

    _carry_out(Merge(name), session, as_json=as_json)


def _carry_out(request: "Request", session: str | None, *, as_json: bool) -> None:
    from ...actors.messages import Changes, Merged, Undone
    from ...actors.model_text import merged_text, undone_text
    from ..client.window import Window
    from ..store.catalog import find_root
    from .inspection import print_json
    from .terminal_text import inert

    with flags.refusals_as_exits():
        root = find_root(session, os.getcwd())
        with Window(root.session_file, session_id=root.session_id if root.hosted else None) as window:
            reply = window.ask(request)
    if as_json:
        print_json(reply)
    elif isinstance(reply, Changes):
        print(inert(reply.text) if sys.stdout.isatty() else reply.text, end="")
    elif isinstance(reply, Undone | Merged):
        print(inert(undone_text(reply) if isinstance(reply, Undone) else merged_text(reply)))

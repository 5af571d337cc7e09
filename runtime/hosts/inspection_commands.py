"""The commands that list, show and remove what is stored. Each imports what it needs when it runs."""

import os
from typing import Annotated

import typer

from . import exit_codes, flags

app = typer.Typer()


@app.command()
def sessions(
    everywhere: Annotated[bool, typer.Option("--all", "-a", help="Of every directory.")] = False,
    as_json: flags.Json = False,
) -> None:
    """List this directory's sessions, the latest first."""
    from . import inspection

    with flags.refusals_as_exits():
        inspection.sessions(None if everywhere else os.getcwd(), as_json=as_json)


@app.command()
def status(
    session: flags.Listed = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Show a session's tree of subagents, and who has it."""
    from ..store.catalog import find_root
    from . import inspection

    with flags.refusals_as_exits():
        if not inspection.status(find_root(session, os.getcwd()), watch=watch, as_json=as_json):
            raise typer.Exit(exit_codes.FAILURE)


@app.command()
def log(
    name: Annotated[str | None, typer.Argument(help="A subagent, as NAME or PARENT/NAME. Default: the root.")] = None,
    session: flags.Listed = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on printing while it runs.")] = False,
    whole: Annotated[bool, typer.Option("--whole", help="Do not shorten tool calls and results.")] = False,
    as_json: flags.Json = False,
) -> None:
    """Print a transcript."""
    from ..store.catalog import find_root
    from . import inspection

    with flags.refusals_as_exits():
        inspection.log(find_root(session, os.getcwd()), name, follow=follow, whole=whole, as_json=as_json)


@app.command()
def roles(as_json: flags.Json = False) -> None:
    """List the roles of this directory, with each one's source and problems."""
    from . import inspection

    with flags.refusals_as_exits():
        inspection.roles(os.getcwd(), as_json=as_json)


@app.command()
def doctor(model: flags.Model = None, as_json: flags.Json = False) -> None:
    """Check the model, keys, settings, home and platform."""
    from .doctor import doctor

    if not doctor(os.getcwd(), model, as_json=as_json):
        raise typer.Exit(exit_codes.FAILURE)


@app.command()
def rm(
    session: Annotated[str, typer.Argument(metavar="SESSION", help="An id from `callboard sessions`, or a file.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete a session and its subagents. Worktrees that hold work are kept."""
    from ..store.catalog import find_root
    from ..store.tree import TreeStore
    from ..window.removal import remove_root
    from .terminal_text import one_line

    with flags.refusals_as_exits():
        root = find_root(session, os.getcwd())
        what = f"the {len(TreeStore(root).status().agents)} subagent(s) of {one_line(str(root.session_file))}"
        if not yes:
            typer.confirm(f"Delete {what}{'' if root.hosted else ', and that file'}?", abort=True, err=True)
        for worktree in remove_root(root):
            print(f"Kept, because it holds work: {one_line(worktree)}")
    print("Deleted.")

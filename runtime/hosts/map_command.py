"""The options of `callboard map`."""

from pathlib import Path
from typing import Annotated

import typer

from . import flags

app = typer.Typer()


@app.command("map")
def map_(
    template: Annotated[str, typer.Argument(help="The prompt. {} is the file or row, and {name} a field of the row.")],
    files: Annotated[
        list[str] | None, typer.Argument(help="Without any, rows of JSON Lines are read from input.")
    ] = None,
    schema: Annotated[
        Path | None, typer.Option("--schema", metavar="FILE", help="A JSON Schema for each result.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Keep what the last such run completed.")] = False,
    role: Annotated[str | None, typer.Option("--role", metavar="NAME", help="Default: general.")] = None,
    session: flags.Session = None,
    cwd: flags.Cwd = None,
    model: flags.Model = None,
    approve: flags.Approve = None,
    trust: flags.Trust = False,
    max_live: flags.MaxLive = None,
    cluster: flags.Cluster = None,
    max_cost: flags.MaxCost = None,
    allow: flags.Allow = None,
) -> None:
    """Run one subagent for each file or row, and print one line of JSON for each.

    Exit status: 0 all completed, 1 some did not, 2 bad usage, 3 the root is busy in another window, 130 interrupted.
    """
    from ..options import Options
    from .mapping import map_items

    with flags.refusals_as_exits():
        options = Options(
            session=session,
            cwd=cwd,
            model=model,
            approve=approve,
            trust=trust,
            max_live=max_live,
            cluster=cluster,
            max_cost=max_cost,
            allow=allow or (),
        )
        raise typer.Exit(map_items(options, template, files or [], schema, role, resume=resume))

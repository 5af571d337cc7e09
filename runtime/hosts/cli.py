"""The commands. Each imports what it needs when it runs, so that all of them start quickly."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from . import flags, inspection_commands, map_command, review_commands

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"callboard {version('callboard')}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def window(
    context: typer.Context,
    session: flags.Session = None,
    latest: flags.Continue = False,
    pick: Annotated[bool, typer.Option("--resume", "-r", help="Pick one of this directory's sessions.")] = False,
    cwd: flags.Cwd = None,
    model: flags.Model = None,
    approve: flags.Approve = None,
    trust: flags.Trust = False,
    max_live: flags.MaxLive = None,
    cluster: flags.Cluster = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Background LLM subagents, each in its own process. With no command, this opens a terminal window.

    Any number of windows can share a session, and take turns with its subagents.
    """
    if command := context.invoked_subcommand:
        if any(context.params.values()):  # or they would be ignored
            context.fail(f"Options go after the command: callboard {command} [OPTIONS]")
        return
    from ..options import Options
    from .terminal.launch import open_window

    with flags.refusals_as_exits():
        open_window(
            Options(
                session=session, cwd=cwd, model=model, approve=approve, trust=trust, max_live=max_live, cluster=cluster
            ),
            latest=latest,
            pick=pick,
        )


@app.command()
def run(
    prompt: Annotated[str | None, typer.Argument(help="The task. Piped input is added to it.")] = None,
    session: flags.Session = None,
    latest: flags.Continue = False,
    as_json: flags.Json = False,
    cwd: flags.Cwd = None,
    model: flags.Model = None,
    approve: flags.Approve = None,
    trust: flags.Trust = False,
    max_live: flags.MaxLive = None,
    cluster: flags.Cluster = None,
    max_cost: flags.MaxCost = None,
    allow: flags.Allow = None,
    stream: Annotated[
        bool, typer.Option("--stream", help="Print every event as JSON Lines, and last a summary.")
    ] = False,
) -> None:
    """Have the root agent do a task, and print its answer.

    Exit status: 0 answered, 1 failed, 2 bad usage, 3 the root is busy in another window, 130 interrupted.
    """
    from ..options import Options
    from .run import run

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
    raise typer.Exit(run(options, prompt, latest=latest, as_json=as_json or stream, stream=stream))


@app.command()
def serve(
    session: flags.Session = None,
    session_id: flags.SessionId = None,
    cwd: flags.Cwd = None,
    model: flags.Model = None,
    approve: flags.Approve = None,
    trust: flags.Trust = False,
    max_live: flags.MaxLive = None,
    cluster: flags.Cluster = None,
    max_cost: flags.MaxCost = None,
    allow: flags.Allow = None,
    root_agent: Annotated[bool, typer.Option("--root-agent", help="Run the root agent: take `say`.")] = False,
    unattended: Annotated[bool, typer.Option("--unattended", help="Answer every dialog with no.")] = False,
    throwaway: Annotated[bool, typer.Option("--throwaway", help="Use a new root, and delete it on closing.")] = False,
    host_engine: Annotated[
        str | None,
        typer.Option(
            "--host-engine", metavar="ENGINE", help="The engine that most subagents will use, to be loaded ahead."
        ),
    ] = None,
    holds_reports: Annotated[
        bool, typer.Option("--holds-reports", help="A report counts as told only once `read_news` says so.")
    ] = False,
) -> None:
    """Be a window that speaks JSON Lines on standard input and output."""
    from ..options import Options
    from ..window.process import serve

    with flags.refusals_as_exits():
        options = Options(
            session=session,
            session_id=session_id,
            cwd=cwd,
            model=model,
            approve=approve,
            trust=trust,
            max_live=max_live,
            root_agent=root_agent,
            unattended=unattended,
            throwaway=throwaway,
            host_engine=host_engine,
            holds_reports=holds_reports,
            max_cost=max_cost,
            allow=allow or (),
            cluster=cluster,
        )
    serve(options)


@app.command()
def mcp(
    session: flags.Session = None,
    cwd: flags.Cwd = None,
    model: flags.Model = None,
    approve: flags.Approve = None,
    trust: flags.Trust = False,
    max_live: flags.MaxLive = None,
    cluster: flags.Cluster = None,
) -> None:
    """Offer subagents to an MCP client. Without --session, they are this directory's own."""
    from ..options import Options
    from .mcp.server import serve

    with flags.refusals_as_exits():
        options = Options(
            session=session, cwd=cwd, model=model, approve=approve, trust=trust, max_live=max_live, cluster=cluster
        )
        if session:
            options = replace(options, session=flags.choose_session(session, options.directory(), latest=False))
        serve(options)


@app.command()
def install(host: Annotated[Literal["pi"], typer.Argument(help="The agent to add Callboard to.")]) -> None:
    """Give Pi the subagent tools, through an extension in its agent folder."""
    from .pi import install

    with flags.refusals_as_exits():
        install()


@app.command()
def uninstall(host: Annotated[Literal["pi"], typer.Argument(help="The agent to take Callboard out of.")]) -> None:
    """Remove that extension. Saved subagents stay."""
    from .pi import uninstall

    with flags.refusals_as_exits():
        uninstall()


@app.command()
def demo() -> None:
    """Watch the real runtime work on this directory, read-only, with a scripted model."""
    from .demo import demo

    with flags.refusals_as_exits():
        demo()


@app.command()
def trust(
    directory: Annotated[Path, typer.Argument(help="A directory of the project.")] = Path(),
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the trust back.")] = False,
) -> None:
    """Let a project load its own settings, roles, skills, MCP servers and extensions."""
    from ..options import Options
    from ..project.trust import project_folder, set_trust
    from ..store.files import home
    from .terminal_text import one_line

    with flags.refusals_as_exits():
        project = project_folder(Options(cwd=directory).directory())
        set_trust(home(), project, trusted=not revoke)
    print(f"{one_line(str(project))} is {'no longer' if revoke else 'now'} trusted.")


app.add_typer(map_command.app)
app.add_typer(inspection_commands.app)
app.add_typer(review_commands.app)

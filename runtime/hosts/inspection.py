"""The commands that look inside a tree. They take no lock and load no engine."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from ...actors.errors import RefusedError
from ...actors.messages import AgentInfo, Tree
from ..engines.transcript import Item, Transcript, first_prompt
from ..project.projects import Projects
from ..store import catalog, figures
from ..store.files import home
from ..store.root import Root
from ..store.tree import TreeStore
from . import formats
from .terminal_text import inert, json_line, label, one_line, tell_user

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_POLL_S = 0.2
_RESULT_LINES = 8
Cell = str | tuple[str, str]
"""Text, or text and its style."""


def print_json(value: object) -> None:
    sys.stdout.buffer.write(json_line(value))
    sys.stdout.flush()


def console() -> "Console":
    from rich.console import Console

    # Piped output is not wrapped, so that a path or a name stays on its line.
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 100_000)


def table(headings: Iterable[str], rows: Iterable[Iterable[Cell]]) -> "RenderableType":
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(each, overflow="fold") for each in headings), box=None, pad_edge=False, header_style="bold")
    for row in rows:
        cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
        grid.add_row(*(Text(one_line(text), style) for text, style in cells))
    return grid


def show(renderable: "RenderableType") -> None:
    output = console()
    with output.capture() as captured:
        output.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def sessions(directory: str | None, *, as_json: bool) -> None:
    listed = []
    for root in catalog.known_roots(directory):
        tree = TreeStore(root).status()
        listed.append((root, tree, catalog.last_used(root), first_prompt(root)))
    if as_json:
        print_json(
            [
                {"id": root.key[: catalog.ID_CHARS], "file": str(root.session_file), "directory": root.first_directory}
                | {"updated": updated, "agents": len(tree.agents), "lock": tree.lock, "first_prompt": prompt[:200]}
                for root, tree, updated, prompt in listed
            ]
        )
    elif not listed:
        tell_user("There are no sessions here. --all lists every directory's." if directory else "No sessions yet.")
    else:
        rows = (
            [
                root.key[: catalog.ID_CHARS],
                formats.ago(updated),
                "damaged" if tree.error else f"{len(tree.agents)}{'' if tree.lock == 'free' else ', busy'}",
                *([] if directory else [root.first_directory]),
                formats.first_line(prompt, 60) or (str(root.session_file), "dim"),
            ]
            for root, tree, updated, prompt in listed
        )
        show(table(["id", "used", "subagents", *([] if directory else ["directory"]), "about"], rows))


def status(root: Root, *, watch: bool, as_json: bool) -> bool:
    """Returns whether the store could be read."""
    store = TreeStore(root)
    tree = store.status()
    if not watch:
        print_json(tree) if as_json else show(_status_view(root, tree))
        return tree.error is None
    if as_json or not sys.stdout.isatty():
        while True:
            print_json(tree) if as_json else show(_status_view(root, tree))
            sys.stdout.flush()
            while tree == (latest := store.status()):
                time.sleep(_POLL_S)
            tree = latest
    from rich.live import Live

    with Live(console=console(), auto_refresh=False) as live:
        while True:
            live.update(_status_view(root, store.status()), refresh=True)
            time.sleep(_POLL_S)


def _status_view(root: Root, tree: Tree) -> "RenderableType":
    from rich.console import Group
    from rich.text import Text

    heading = Text(f"Session {root.key[: catalog.ID_CHARS]} · tree: {formats.who_has(tree)}")
    if activity := figures.root_activity(root):
        heading.append(f" · root: {one_line(activity)}")
    if tree.error or not tree.agents:
        return Group(
            heading, Text(inert(f"{tree.error.code}: {tree.error.message}" if tree.error else "No subagents."))
        )

    def row(agent: AgentInfo) -> list[Cell]:
        mark, style, state = formats.state_of(agent)
        name = "  " * (len(agent.path) - 1) + agent.path[-1]
        return [name, (f"{mark} {state}", style), agent.role, formats.ago(agent.updated), agent.activity or ""]

    return Group(heading, table(["name", "state", "role", "changed", "activity"], map(row, tree.agents)))


def log(root: Root, name: str | None, *, follow: bool, whole: bool, as_json: bool) -> None:
    if name is None and root.hosted:
        raise RefusedError("INVALID_ARGUMENT", "This root's own conversation belongs to its host. Name a subagent.")
    store, output = TreeStore(root), None if as_json else console()
    transcript = Transcript(str(root.session_file) if name is None else _agent(store, name).history)
    while True:
        going_on = follow and (name is None or _agent(store, name).state in ("opening", "running"))
        if output:
            _print_items(output, transcript.read_on(), whole=whole)
        else:
            for item in transcript.read_on():
                print_json(item)
        if not going_on:
            return
        time.sleep(_POLL_S)


def _agent(store: TreeStore, name: str) -> AgentInfo:
    tree = store.status()
    if tree.error:
        raise RefusedError(tree.error.code, tree.error.message)
    name = name.strip()
    by_path = [agent for agent in tree.agents if "/".join(agent.path) == name]
    by_last_name = [agent for agent in tree.agents if agent.path[-1] == name]
    if by_path or len(by_last_name) == 1:
        return min(by_path or by_last_name, key=lambda agent: len(agent.path))
    known = ", ".join(label(agent.path) for agent in tree.agents[-30:]) or "none"
    raise RefusedError("SUBAGENT_NOT_FOUND", f"{name!r} does not name one subagent of this session. It has: {known}.")


def _print_items(output: "Console", items: Iterable[Item], *, whole: bool) -> None:
    from rich.segment import Segment, Segments

    # As segments, because laying out each piece of a long transcript is slow.
    segments: list[Segment] = []
    try:
        for item in items:
            segments += (Segment(f"{text}\n", output.get_style(style)) for text, style in _styled(item, whole=whole))
    finally:  # what comes before a damaged line is still shown
        output.print(Segments(segments), crop=False)


def _styled(item: Item, *, whole: bool) -> Iterator[tuple[str, str]]:
    text = inert(item.text)
    if item.kind == "call":
        yield f"→ {one_line(item.tool or '')} {text}" if whole else f"→ {formats.call_line(item)}", "cyan"
    elif item.kind in ("result", "thinking", "compaction", "note"):
        lines = text.splitlines()
        if not whole:
            more = len(lines) - _RESULT_LINES
            lines = [line[:200] for line in lines[:_RESULT_LINES]] + [f"… {more} more lines (--whole)"] * (more > 0)
        yield "\n".join(f"  │ {line}" for line in lines), "red" if item.failed else "dim"
    else:
        yield f"\n{'assistant' if item.kind == 'text' else item.kind}:", "bold"
        yield text, "none"


def roles(directory: str, *, as_json: bool) -> None:
    files = Projects(home(), lambda notice: tell_user(f"note: {notice}")).role_files(directory).values()
    if as_json:
        print_json([{"name": f.name, "source": f.source, "role": f.role, "problems": f.notes} for f in files])
        return
    rows: list[list[Cell]] = []
    for file in files:
        tools = "all" if not file.role or file.role.tools is None else " ".join(file.role.tools) or "none"
        if file.role and file.role.disallowed_tools:
            tools += f", but not {' '.join(file.role.disallowed_tools)}"
        source = file.source.replace(directory + os.sep, "").replace(os.path.expanduser("~/"), "~/")
        rows.append([file.name, tools if file.role else ("refused", "red"), source])
    show(table(["role", "tools", "source"], rows))
    for file in files:
        for note in file.notes:
            print(one_line(f"{file.name}: {note}."))

"""What a line that starts with a slash does."""

import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast, get_args

from ....actors.errors import RefusedError
from ....actors.messages import Changes, Compact, Configure, Diff, Merge, Merged, Undo, Undone, Usage
from ....actors.model_text import merged_text, undone_text
from ....actors.permissions import ApproveMode
from .. import formats
from ..terminal_text import label
from .diff_screen import DiffScreen

if TYPE_CHECKING:
    from .app import WindowApp

_KEYS = """!command runs a command, and @path attaches a file or picture. Tab completes.
Ctrl+T goes to the subagents: Enter watches one, d shows its diff, u undoes it and m merges it.
Esc stops the reply, Ctrl+J starts a new line, and a click opens a folded line."""
_MOST_LISTED = 30


@dataclass(frozen=True)
class Command:
    argument: str
    help: str
    run: Callable[["WindowApp", str], Awaitable[None]]


async def _help(app: "WindowApp", _: str) -> None:
    lines = (f"{f'/{name} {command.argument}':<16}{command.help}" for name, command in COMMANDS.items())
    app.view.note("\n".join([*lines, "", _KEYS]))


async def _model(app: "WindowApp", name: str) -> None:
    configured = await app.configure(Configure(model=name or None))
    app.view.note(f"The model is {configured.model or 'not set'}." + " /model PROVIDER:MODEL changes it." * (not name))


async def _approve(app: "WindowApp", mode: str) -> None:
    if mode not in ("", *get_args(ApproveMode)):
        raise RefusedError("INVALID_ARGUMENT", f"The modes are {', '.join(get_args(ApproveMode))}.")
    configured = await app.configure(Configure(approve=cast(ApproveMode, mode) or None))
    app.view.note(f"Approvals: {configured.approve}." + " Work that is running keeps its mode." * bool(mode))


async def _cost(app: "WindowApp", _: str) -> None:
    agents = sorted(app.status.agents, key=lambda agent: -formats.tokens(agent.spent))[:_MOST_LISTED]
    rows = [("root", app.spent_by_root), *((label(each.path), each.spent or Usage()) for each in agents)]
    lines = (
        f"{name[-24:]:<24}{usage.requests:>6} requests{formats.amount(formats.tokens(usage)):>8} tokens  "
        + (formats.dollars(usage.cost_usd) or "no known price" * bool(usage.requests))
        for name, usage in (*rows, ("this session", app.spent))
    )
    app.view.note("\n".join(lines))


async def _compact(app: "WindowApp", _: str) -> None:
    await app.ask(Compact())
    app.shows_result = True


async def _diff(app: "WindowApp", name: str) -> None:
    changes = await app.ask(Diff((name := app.named(name)) or None))
    assert isinstance(changes, Changes)
    who = name or "The last turn"
    if changes.changes:
        app.push_screen(DiffScreen(f"{who} changed {len(changes.changes):,} file(s)", changes.text or "Only modes."))
    else:
        app.say(f"{who} changed nothing.")


async def _undo(app: "WindowApp", name: str) -> None:
    undone = await app.ask(Undo(app.named(name) or None))
    assert isinstance(undone, Undone)
    app.view.note(f"Undo of {app.named(name) or 'the last turn'}:\n{undone_text(undone)}")


async def _merge(app: "WindowApp", name: str) -> None:
    if not (name := app.named(name)):
        raise RefusedError("INVALID_ARGUMENT", "Name a subagent: /merge NAME")
    merged = await app.ask(Merge(name))
    assert isinstance(merged, Merged)
    app.view.note(merged_text(merged))


async def _new(app: "WindowApp", _: str) -> None:
    app.leave(for_a_new_session=True)


async def _quit(app: "WindowApp", _: str) -> None:
    app.leave()


COMMANDS = {
    "help": Command("", "List these commands.", _help),
    "model": Command("[NAME]", "Show or change the model.", _model),
    "approve": Command("[MODE]", "Show or change approvals: auto, ask, all or none.", _approve),
    "cost": Command("", "Show what this session has used.", _cost),
    "compact": Command("", "Summarise the conversation, to free its context.", _compact),
    "diff": Command("[NAME]", "Show what a subagent, or the last turn, changed.", _diff),
    "undo": Command("[NAME]", "Revert that. Once more brings it back.", _undo),
    "merge": Command("NAME", "Apply a worktree subagent's change.", _merge),
    "new": Command("", "Start a new session.", _new),
    "quit": Command("", "Close this window.", _quit),
}


async def carry_out(app: "WindowApp", text: str) -> bool:
    """False if it is a message for the model after all: a skill, or a sentence that starts with a path."""
    word, *rest = text.split(maxsplit=1)
    if command := COMMANDS.get(word[1:]):
        app.view.anchor()
        await command.run(app, "".join(rest))
        return True
    if word[1:].removeprefix("skill:") in app.skills() or "/" in word[1:] or os.path.isdir(word.removesuffix("/")):
        return False
    raise RefusedError("INVALID_ARGUMENT", f"There is no command or skill {word}. /help lists the commands.")

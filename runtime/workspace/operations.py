"""What an engine does in a workspace, through `do` and `note`. All is plain data, so it can go to another machine."""

import asyncio
from pathlib import Path

from ...actors.permissions import Rule
from . import worktrees
from .commands.shell import Ran
from .files import Done
from .permissions.judge import Verdict
from .sights import Sight
from .text import Replacement
from .workspace import Workspace

# Notes


def saw(workspace: Workspace, sights: list[Sight]) -> None:
    for sight in sights:
        workspace.files.sights.add(sight)


def results_arrived(workspace: Workspace) -> None:
    workspace.files.sights.arrived()


def restrict(workspace: Workspace, rules: tuple[Rule, ...]) -> None:
    workspace.judge.restrict(rules)


# Verdicts, which depend on the files and the sandbox that are there


async def judge_file_call(workspace: Workspace, tool: str, path: str | None) -> Verdict:
    return workspace.judge.call(tool, path)


async def judge_unconfined(workspace: Workspace, command: str, why_outside: str | None) -> Verdict:
    judge = workspace.judge
    if why_outside is None or judge.approve != "auto":
        return judge.command(command, confined=False)
    return judge.leaving_sandbox(command, why_outside)


async def can_confine(workspace: Workspace) -> bool:
    return await workspace.shell.can_confine()


# Work


async def read(workspace: Workspace, name: str, offset: int, limit: int, column: int) -> Done:
    return await asyncio.to_thread(workspace.files.read, name, offset, limit, column)


async def write(workspace: Workspace, name: str, content: str) -> Done:
    return await asyncio.to_thread(workspace.files.write, name, content)


async def edit(workspace: Workspace, name: str, replacements: list[Replacement]) -> Done:
    return await asyncio.to_thread(workspace.files.edit, name, replacements)


async def ls(workspace: Workspace, name: str) -> str:
    return await asyncio.to_thread(workspace.files.ls, name)


async def find(workspace: Workspace, start: str, glob: str, with_ignored: bool) -> str:
    return await asyncio.to_thread(workspace.search(start, glob, with_ignored=with_ignored).find)


async def grep(
    workspace: Workspace,
    start: str,
    glob: str,
    with_ignored: bool,
    pattern: str,
    ignore_case: bool,
    literal: bool,
    context: int,
) -> str:
    search = workspace.search(start, glob, with_ignored=with_ignored)
    return await asyncio.to_thread(search.grep, pattern, ignore_case=ignore_case, literal=literal, context=context)


async def run(workspace: Workspace, command: str, timeout_s: float, confined: bool) -> Ran:
    return await workspace.shell.run(command, timeout_s, confined=confined)


async def set_up(workspace: Workspace, command: str, timeout_s: float, confined: bool) -> Ran:
    """What this makes in a worktree is not the agent's work."""
    worktree = workspace.permissions.worktree
    assert worktree
    if (ran := await workspace.shell.run(command, timeout_s, confined=confined, is_agents=False)).succeeded:
        await asyncio.to_thread(worktrees.mark_as_set_up, Path(worktree.path))
    return ran


async def close(workspace: Workspace) -> None:
    await workspace.shell.close()

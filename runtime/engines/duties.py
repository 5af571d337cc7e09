"""The commands that Callboard itself runs in an agent's directory, on any engine: a worktree's set-up, and a check."""

import asyncio
from pathlib import Path

from ...actors.errors import RefusedError
from ...actors.messages import Usage
from ...actors.worker_messages import Activity, Checked, Mount
from ..workspace import worktrees
from ..workspace.commands.shell import Ran
from ..workspace.directory import WorkspaceError
from ..workspace.workspace import Workspace
from .approvals import refusal_of
from .engine import Link
from .kinds import kind_of

_SETUP_TIMEOUT_S = 1800


async def set_up_worktree(mount: Mount, workspace: Workspace, link: Link) -> None:
    if (setup := mount.setup) is None:
        return
    assert mount.permissions.worktree
    working = asyncio.create_task(_run_setup(setup.command, setup.is_trusted, workspace, link))
    while not working.done():  # this is no stall
        link.send(Activity(0, "setting up its worktree", Usage()))
        await asyncio.wait([working], timeout=mount.stall_timeout_s / 4)
    if not (ran := working.result()).succeeded:
        raise RefusedError("MOUNT_FAILED", f"The worktree_setup command failed: {ran.text[-2000:]}")
    await asyncio.to_thread(worktrees.mark_as_set_up, Path(mount.permissions.worktree.path))


async def _run_setup(command: str, is_trusted: bool, workspace: Workspace, link: Link) -> Ran:
    """It runs the project's own code, so once an agent has changed that, it needs approval to leave the sandbox."""
    shell, confined = workspace.shell, False
    if not is_trusted:
        verdict = workspace.judge.leaving_sandbox(
            command, "an agent has changed the files that it starts from", by_rules=False
        )
        refusal = await refusal_of(verdict, f"worktree_setup: {command}", workspace.directory.top, link)
        if refusal and not (confined := await shell.can_confine()):
            return Ran(refusal, False)
    return await shell.run(command, _SETUP_TIMEOUT_S, confined=confined, is_agents=False)


async def run_check(mount: Mount, workspace: Workspace, link: Link) -> Checked:
    """It runs what the agent wrote, so it is judged and confined as that agent's `bash` is."""
    assert mount.check
    confined = False
    if not kind_of(mount.engine).is_self_contained:
        confined = await workspace.shell.can_confine()
        verdict = workspace.judge.command(mount.check, confined=confined)
        if refusal := await refusal_of(verdict, f"check: {mount.check}", workspace.directory.top, link):
            return Checked(False, refusal, could_run=False)
    try:
        ran = await workspace.shell.run(mount.check, confined=confined)
    except (WorkspaceError, OSError) as error:
        return Checked(False, str(error), could_run=False)
    return Checked(ran.succeeded, ran.text)

"""The commands that Callboard itself runs in an agent's directory, on any engine: a worktree's set-up, and a check."""

import asyncio
from collections.abc import Callable

from ...actors.errors import RefusedError
from ...actors.worker_messages import Checked, Mount
from ..workspace import operations
from ..workspace.commands.shell import DEFAULT_TIMEOUT_S, Ran
from ..workspace.directory import WorkspaceError
from ..workspace.workspace import Workspace
from .approvals import judge_command, refusal_of
from .engine import Link
from .kinds import kind_of

_SETUP_TIMEOUT_S = 1800


async def set_up_worktree(mount: Mount, workspace: Workspace, link: Link, show: Callable[[str], None]) -> None:
    if (setup := mount.setup) is None:
        return
    working = asyncio.create_task(_run_setup(setup.command, setup.is_trusted, workspace, link))
    try:
        while not working.done():  # this is no stall
            show("setting up its worktree")
            await asyncio.wait([working], timeout=mount.stall_timeout_s / 4)
    finally:
        working.cancel()
    if not (ran := working.result()).succeeded:
        raise RefusedError("MOUNT_FAILED", f"The worktree_setup command failed: {ran.text[-2000:]}")


async def _run_setup(command: str, is_trusted: bool, workspace: Workspace, link: Link) -> Ran:
    """It runs the project's own code, so once an agent has changed that, it needs approval to leave the sandbox."""
    confined = False
    if not is_trusted:
        verdict = workspace.judge.leaving_sandbox(
            command, "an agent has changed the files that it starts from", by_rules=False
        )
        refusal = await refusal_of(verdict, f"worktree_setup: {command}", workspace.place, link)
        if refusal and not (confined := await workspace.can_confine()):
            return Ran(refusal, False)
    return await workspace.do(operations.set_up, command, _SETUP_TIMEOUT_S, confined)


async def run_check(mount: Mount, workspace: Workspace, link: Link) -> Checked:
    """It runs what the agent wrote, so it is judged and confined as that agent's `bash` is."""
    assert mount.check
    confined = False
    if not kind_of(mount.engine).is_self_contained:
        verdict, confined = await judge_command(workspace, mount.check)
        if refusal := await refusal_of(verdict, f"check: {mount.check}", workspace.place, link):
            return Checked(False, refusal, could_run=False)
    try:
        ran = await workspace.do(operations.run, mount.check, DEFAULT_TIMEOUT_S, confined)
    except (WorkspaceError, OSError) as error:
        return Checked(False, str(error), could_run=False)
    return Checked(ran.succeeded, ran.text)

"""Carrying out a verdict: asking the user where it says so, and noting each call that is refused."""

from ...actors.messages import Denied
from ...actors.model_text import clip
from ..workspace import operations
from ..workspace.permissions.judge import Verdict
from ..workspace.workspace import Workspace
from .engine import Link


async def refusal_of(verdict: Verdict, title: str, directory: str, link: Link) -> str | None:
    """Why the call is not run, if it is not."""
    if verdict.effect == "allow":
        return None
    why = f"because {verdict.because}"
    if verdict.effect == "ask":
        decision = await link.open_dialog(verdict.dialog(title, directory))
        if decision.value is True:
            return None
        why = f"because it needs approval ({verdict.because.removeprefix('of ')}), and {decision.why}"
    link.send(Denied((), clip(title, 2000), why))
    return f"Not run, {why}."


async def judge_command(workspace: Workspace, command: str, why_outside: str | None = None) -> tuple[Verdict, bool]:
    """And whether it is to run in the sandbox. There the verdict depends on no file, so a node need not be asked."""
    if why_outside is None and await workspace.can_confine():
        return workspace.judge.command(command, confined=True), True
    return await workspace.do(operations.judge_unconfined, command, why_outside), False

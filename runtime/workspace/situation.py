"""Where and when an agent works, for its briefing."""

import platform
import re
import subprocess
from contextlib import suppress
from datetime import date

from ...actors.briefing import Situation
from .git import git_folder

_STATUS_PATIENCE_S = 1
_MOST_CHANGES = 20


def situation(directory: str) -> Situation:
    """This starts no process, so it can be had for every execution."""
    system = f"{platform.system().replace('Darwin', 'macOS')} {platform.machine()}"
    branch = None
    with suppress(OSError, ValueError):
        if folders := git_folder(directory):
            head = (folders[1] / "HEAD").read_text().strip()
            branch = head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else f"detached at {head[:12]}"
    return Situation(date.today().isoformat(), system, directory, branch)


def uncommitted_changes(directory: str) -> str | None:
    """`None` if git cannot say so quickly, or only by running a filter that the repository names."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        if not (folders := git_folder(directory)):
            return None
        if re.search(rb"(?i)\[\s*(filter|include)|worktreeconfig", (folders[2] / "config").read_bytes()):
            return None
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain"]
        done = subprocess.run(
            [*command, "--ignore-submodules", "."],
            cwd=directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_STATUS_PATIENCE_S,
            check=True,
        )
        lines = done.stdout.decode(errors="replace").splitlines()
        more = [f"and {len(lines) - _MOST_CHANGES:,} more"] * (len(lines) > _MOST_CHANGES)
        return "\n".join([*lines[:_MOST_CHANGES], *more])
    return None

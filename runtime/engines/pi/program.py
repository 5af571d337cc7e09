"""Finds the user's Pi, and says what is wrong with one that cannot be used."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping

from ....actors.errors import RefusedError

OLDEST_PI, OLDEST_NODE = "1.11.0", "22.19.0"
_GET_PI = "npm install -g @earendil-works/pi-coding-agent"
_VERSION_PATIENCE_S = 60


def command(environment: Mapping[str, str]) -> list[str]:
    try:
        name, *arguments = shlex.split(environment.get("CALLBOARD_PI", "")) or ["pi"]
    except ValueError as error:
        raise RefusedError("INVALID_CONFIG", f"CALLBOARD_PI is not a command line: {error}.") from None
    if found := shutil.which(name, path=environment.get("PATH")):
        return [found, *arguments]
    fix = f"Install it with `{_GET_PI}`, or name its command in CALLBOARD_PI."
    raise RefusedError("MOUNT_FAILED", f"Pi is missing: there is no program {name!r}. {fix}")


def check_version(version: str) -> None:
    if _numbers(version) < _numbers(OLDEST_PI):
        message = f"Pi {version} is too old: Callboard needs {OLDEST_PI} or later. Update it with `{_GET_PI}`."
        raise RefusedError("MOUNT_FAILED", message)


def check_installation(environment: Mapping[str, str]) -> None:
    """This starts Pi once more, so an execution calls it only to explain a failure."""
    version, complaint = _version(command(environment), environment)
    if version:
        check_version(version)
        return
    node, _ = _version(["node"], environment)
    if node is None or _numbers(node) < _numbers(OLDEST_NODE):
        problem = f"Node {node} is too old" if node else "Node is missing"
        raise RefusedError("MOUNT_FAILED", f"{problem}: Pi needs {OLDEST_NODE} or later. Put one first on your PATH.")
    raise RefusedError("MOUNT_FAILED", f"`pi --version` failed. Install Pi again with `{_GET_PI}`. {complaint}")


def _version(program: list[str], environment: Mapping[str, str]) -> tuple[str | None, str]:
    try:
        done = subprocess.run(
            [*program, "--version"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_VERSION_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return None, str(error)
    found = re.search(r"\d+\.\d+\.\d+", done.stdout) if done.returncode == 0 else None
    return found[0] if found else None, done.stderr.strip()[-500:]


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]

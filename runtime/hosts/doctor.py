"""`callboard doctor`: what would keep a window from working here. It contacts nothing and shows no key."""

import os
import platform
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ...actors.errors import RefusedError
from ..engines.native.providers import problem_with_model
from ..project import models, services
from ..project.projects import Projects, own_things
from ..project.settings import Settings
from ..project.trust import project_folder
from ..store.files import home
from ..workspace.commands import sandbox
from .inspection import print_json, show, table


class Check(Struct):
    name: str
    state: Literal["ok", "note", "problem"]
    detail: str


def doctor(directory: str, flag: str | None, *, as_json: bool) -> bool:
    """Returns whether there is no problem."""
    checks = list(_checks(directory, flag))
    styles = {"ok": "green", "note": "yellow", "problem": "red"}
    if as_json:
        print_json(checks)
    else:
        show(table(["check", "", ""], ([each.name, (each.state, styles[each.state]), each.detail] for each in checks)))
    return all(check.state != "problem" for check in checks)


def _checks(directory: str, flag: str | None) -> Iterator[Check]:
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    if sys.platform == "linux":
        yield Check("platform", "ok", system)
    else:
        yield Check("platform", "note", f"{system}. Ending a subagent's stray processes is best effort here.")
    yield _home(home())
    projects, settings, project = Projects(home(), lambda _: None), Settings(), project_folder(directory)
    try:
        settings = projects.settings(directory)
        projects.rules((directory,))
        services.find_services(home(), projects.trusted(directory), directory, lambda _: True, lambda _: None)
        yield Check("settings", "ok", f"approve: {settings.approve}")
    except RefusedError as refusal:
        yield Check("settings", "problem", refusal.message)
    if ignored := not projects.trusted(directory) and own_things(project):
        yield Check("trust", "note", f"{project} is not trusted, so {', '.join(ignored)} will not be loaded.")
    if bad := [file.name for file in projects.role_files(directory).values() if file.role is None]:
        yield Check("roles", "note", f"Refused: {', '.join(bad)}. `callboard roles` says why.")
    model = models.default_model(flag, settings)
    if model is None:
        yield Check("model", "problem", models.NO_MODEL)
    elif problem := problem_with_model(model):
        yield Check("model", "problem", f"{model}. {problem}")
    else:
        yield Check("model", "ok", model)
    yield _keys(model)
    problem = sandbox.trial(directory)
    yield Check(
        "sandbox", "note" if problem else "ok", f"Commands need approval. {problem}." if problem else "bubblewrap"
    )
    bash, git = shutil.which("bash"), shutil.which("git")
    yield Check("bash", "ok" if bash else "problem", bash or "Missing. The bash tool needs it.")
    yield Check(
        "git",
        "ok" if git else "note",
        git or "Missing. Worktrees and diffs need it, and searches to skip ignored files.",
    )
    yield Check("ripgrep", "ok", shutil.which("rg") or "Not installed, and not needed: grep and find are built in.")


def _home(folder: Path) -> Check:
    existing = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        return Check("home", "problem", f"{existing} is not a folder that you can write to. Set CALLBOARD_HOME.")
    if (free := shutil.disk_usage(existing).free) < 50 * 2**20:
        return Check("home", "problem", f"{folder} has only {free // 2**20} MiB free.")
    return Check("home", "ok", str(folder))


def _keys(model: str | None) -> Check:
    found = [name for name in (*models.MODEL_BY_KEY, "OPENAI_BASE_URL") if os.environ.get(name)]
    provider = (model or "").partition(":")[0].removesuffix("-chat").removesuffix("-responses")
    wanted = [key for key, default in models.MODEL_BY_KEY.items() if default.startswith(f"{provider}:")]
    if wanted and not set(found) & {*wanted, *(["OPENAI_BASE_URL"] if provider == "openai" else [])}:
        return Check("keys", "problem", f"{model} needs {wanted[0]}.")
    return Check("keys", "ok" if wanted else "note", f"Set: {', '.join(found) or 'none of the usual ones'}")

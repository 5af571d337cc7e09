"""One window's view of the user's and each project's configuration. Each thing is read once, when it is needed."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from ...actors.errors import RefusedError
from ...actors.permissions import Rule
from ...actors.ports import Caller
from ...actors.records import Role
from . import roles, rules, services, settings, skills
from .role_file import RoleFile
from .settings import Settings
from .trust import has_content, is_trusted, project_folder

P = ParamSpec("P")
T = TypeVar("T")

_NEEDS_TRUST = (
    *settings.PROJECT_FILES,
    *roles.PROJECT_FOLDERS,
    *skills.PROJECT_FOLDERS,
    services.EXTENSIONS_FOLDER,
    services.MCP_FILE,
)


def own_things(project: Path) -> list[str]:
    """What trusting this project would load."""
    found = [name for name in _NEEDS_TRUST if has_content(project / name)]
    found += rules.files_that_allow(project)
    return [] if found and project == Path.home() else found


def _once(read: Callable[Concatenate["Projects", P], T]) -> Callable[Concatenate["Projects", P], T]:
    def remembered(projects: "Projects", /, *arguments: P.args, **options: P.kwargs) -> T:
        if (key := (read, *arguments)) not in projects._read:
            projects._read[key] = read(projects, *arguments, **options)
        value: T = projects._read[key]
        return value

    return remembered


class Projects:
    def __init__(self, home: Path, notify: Callable[[str], None], also_trusted: Path | None = None) -> None:
        self.home, self._notify, self._also_trusted = home, notify, also_trusted
        self._read: dict[tuple[object, ...], Any] = {}

    def afresh(self) -> "Projects":
        return Projects(self.home, self._notify, self._also_trusted)

    @_once
    def _user_settings(self) -> Settings:
        return settings.user_settings(self.home)

    @_once
    def trusted(self, directory: str) -> Path | None:
        """The directory's project folder, if things may be loaded from it."""
        project = project_folder(directory)
        if project == self._also_trusted or is_trusted(self.home, project):
            return project
        if ignored := own_things(project):
            self._notify(
                f"{project} is not trusted, so its {', '.join(ignored)} will not be loaded. "
                "To load them, run `callboard trust` there, or pass --trust."
            )
        return None

    @_once
    def settings(self, directory: str) -> Settings:
        user, project = self._user_settings(), self.trusted(directory)
        return settings.with_project(user, project, self.home, self._notify) if project else user

    @_once
    def _imported_rules(self, folder: Path | None) -> list[Rule]:
        return list(rules.imported(folder))

    @_once
    def rules(self, directories: tuple[str, ...]) -> tuple[Rule, ...]:
        """For an agent in the last of these directories. The restrictions of those above it bind it too."""
        user, path = self._user_settings(), self.home / "settings.json"
        found = [
            *rules.parsed("deny", user.deny, path),
            *rules.parsed("allow", user.allow, path),
            *self._imported_rules(None),
        ]
        for directory in dict.fromkeys(directories):
            project = project_folder(directory)
            own = (entry for entry in self.settings(directory).deny if entry not in user.deny)
            found += rules.parsed("deny", own, settings.project_file(project), project)
            may_allow = directory == directories[-1] and self.trusted(directory)
            # Claude Code reads the settings of the folder that it was started in.
            for folder in {project, Path(directory)} - {rules.claude_folder().parent}:
                found += (rule for rule in self._imported_rules(folder) if may_allow or rule.effect != "allow")
        return tuple(dict.fromkeys(found))

    @_once
    def role_files(self, directory: str) -> dict[str, RoleFile]:
        return roles.catalog(self.home, self.trusted(directory))

    def roles(self, directory: str) -> list[Role]:
        files = self.role_files(directory)
        self._name_bad_files(files)
        return [file.role for file in files.values() if file.role]

    def role(self, name: str | None, directory: str) -> Role:
        name, files = (name or roles.DEFAULT_ROLE).strip(), self.role_files(directory)
        self._name_bad_files(files)
        file = files.get(name)
        if file is None:
            known = ", ".join(name for name, each in files.items() if each.role)
            raise RefusedError("AGENT_TYPE_NOT_FOUND", f"There is no role {name!r}. Roles: {known}.")
        if file.role is None:
            raise RefusedError("INVALID_AGENT_DEFINITION", f"{file.source}: {file.notes[0]}.")
        for note in file.notes:
            self._notify(f"{file.source}: {note}.")
        return file.role

    def _name_bad_files(self, files: dict[str, RoleFile]) -> None:
        for file in files.values():
            if file.role is None:
                self._notify(f"{file.source} is skipped: {file.notes[0]}.")

    def external_directories(self, directory: str) -> list[str]:
        listed, project = self.settings(directory).external_directory, project_folder(directory)
        return [resolve(entry, project) for entry in ([listed] if isinstance(listed, str) else listed)]

    def check_directory(self, directory: str, caller: Caller) -> None:
        """May this caller have a child in this resolved directory?"""
        if not os.path.isdir(directory):
            way = " If it was moved, open this session with --cwd and its new place." * (
                directory == caller.directories[0]
            )
            raise RefusedError("CWD_NOT_FOUND", f"The directory {directory} does not exist.{way}")
        if directory == caller.directories[-1]:
            return
        if directory in caller.directories:
            raise RefusedError("DELEGATION_CYCLE", f"{directory} is the directory of an agent above this one.")
        if directory not in self.external_directories(caller.directories[-1]):
            project = project_folder(caller.directories[-1])
            raise RefusedError("CWD_NOT_ALLOWED", f"{directory} is not an external_directory of {project}.")
        if not self.trusted(directory):
            message = f"{project_folder(directory)} is not trusted. To trust it, run `callboard trust` there."
            raise RefusedError("PROJECT_NOT_TRUSTED", message)


def resolve(path: str, base: Path | str) -> str:
    path = re.sub(r"^\$(HOME\b|\{HOME\})", "~", path)
    return os.path.realpath(os.path.join(base, os.path.expanduser(path)))

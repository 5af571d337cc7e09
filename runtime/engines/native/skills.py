"""Skills: offered to the model, and expanded where a prompt or steer starts with `/name` or `/skill:name`.

A skill's text arrives as a tool's result and not among the instructions, so that loading one keeps the cached prefix.
"""

import re
from pathlib import Path
from typing import Any

from pydantic_ai import Tool
from pydantic_ai.exceptions import ToolFailed

from ....actors.messages import Notice
from ....actors.policy import SKILL_TOOLS
from ....actors.worker_messages import Services, Skill
from ...workspace import operations
from ...workspace.workspace import Workspace
from ..engine import Link

_LOAD, _LOAD_BESIDE_EXTENSIONS, _READ = SKILL_TOOLS
ID_PREFIX = "skill-"
_PAGE_CHARS = 50_000
_COMMAND = re.compile(r"/(?:skill:)?(\S+)\s*(.*)", re.DOTALL)


class Skills:
    def __init__(self, services: Services, workspace: Workspace, link: Link) -> None:
        self._services, self._workspace, self._link = services, workspace, link
        self._by_name = {skill.name: skill for skill in services.skills}
        self._offered = {name: skill for name, skill in self._by_name.items() if skill.for_model}

    def expand(self, text: str) -> str:
        command = _COMMAND.fullmatch(text)
        skill = self._by_name.get(command[1]) if command else None
        return self._loaded(skill, command[2]) if command and skill and skill.for_user else text

    def of_the_role(self) -> list[str]:
        """The text of those that the role wants from the start."""
        wanted = self._services.preloaded_skills
        if missing := [name for name in wanted if name not in self._by_name]:
            self._link.send(Notice(f"Its role names skills that are not here: {', '.join(missing)}."))
        return [self._loaded(self._by_name[name]) for name in wanted if name in self._by_name]

    def catalog(self) -> str:
        lines = [f"- {ID_PREFIX}{name}: {skill.description}" for name, skill in self._offered.items()]
        return "\n".join(["# Skills", "When one fits your task, load it first.", *lines]) if lines else ""

    def tools(self, *, name_is_taken: bool) -> list[Tool[Any]]:
        """The library has a tool of the same name, if an extension brings a capability that loads on demand."""
        tools: dict[str, Any] = {
            _LOAD_BESIDE_EXTENSIONS if name_is_taken else _LOAD: self._load,
            _READ: self._read_file,
        }
        return [Tool(function, name=name) for name, function in tools.items() if self._offered]

    def _loaded(self, skill: Skill, arguments: str | None = None) -> str:
        from pydantic_ai_harness.skills import SkillDefinition  # slow to import

        self._workspace.note(operations.restrict, skill.rules)
        if skill.not_honoured:
            self._link.send(Notice(f"{skill.path}: Callboard does not honour {', '.join(skill.not_honoured)}."))
        definition = SkillDefinition(
            name=skill.name,
            description=skill.description,
            body=skill.body,
            path=skill.path,
            ignored_behavioral_fields=(),
        )
        return definition.render(arguments)

    def _find(self, name: str) -> Skill:
        if skill := self._offered.get(name.removeprefix(ID_PREFIX)) or self._offered.get(name):
            return skill
        raise ToolFailed(f"There is no skill {name!r}.")

    def _load(self, id: str) -> str:
        """Read the instructions of one of the listed skills.

        Args:
            id: The skill, as it is listed.
        """
        return self._loaded(self._find(id))

    def _read_file(self, skill: str, path: str, offset: int = 0) -> str:
        """Read a file that comes with a skill.

        Args:
            skill: The skill's name.
            path: The file, relative to the skill's directory.
            offset: The character to start from.
        """
        folder = Path(self._find(skill).path).parent.resolve()
        file = (folder / path).resolve()
        if not (file.is_relative_to(folder) and file.is_file()):
            raise ToolFailed(f"The skill has no file {path!r}.")
        if obstacle := self._workspace.judge.obstacle_to_reading(str(file)):
            raise ToolFailed(f"Not read, because {obstacle}.")
        text, end = file.read_text(encoding="utf-8-sig"), offset + _PAGE_CHARS
        return text[offset:end] + (f"\n[There is more, from offset {end}.]" if len(text) > end else "")

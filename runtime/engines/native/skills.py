"""Skills: offered to the model, and expanded where a prompt or steer starts with `/name` or `/skill:name`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, Capability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai_harness.skills import SkillDefinition

from ....actors.worker_messages import Skill
from ...workspace.workspace import Workspace

TOOLS = ("load_capability", "read_skill_file")
ID_PREFIX = "skill-"
_PAGE_CHARS = 50_000
_COMMAND = re.compile(r"/(?:skill:)?(\S+)\s*(.*)", re.DOTALL)


def _render(skill: Skill, arguments: str | None = None) -> str:
    definition = SkillDefinition(
        name=skill.name, description=skill.description, body=skill.body, path=skill.path, ignored_behavioral_fields=()
    )
    return definition.render(arguments)


def expand(text: str, skills: Sequence[Skill]) -> str:
    command = _COMMAND.fullmatch(text)
    return next((_render(skill, command[2]) for skill in skills if command and skill.name == command[1]), text)


def capabilities(skills: Sequence[Skill]) -> list[AbstractCapability[Any]]:
    """The model sees each one's description, and loads the rest when it wants to."""
    offered = {skill.name: skill for skill in skills if skill.for_model}

    def read_skill_file(ctx: RunContext[Workspace], skill: str, path: str, offset: int = 0) -> str:
        """Read a file that comes with a skill.

        Args:
            skill: The skill's name.
            path: The file, relative to the skill's directory.
            offset: The character to start from.
        """
        if skill not in offered:
            raise ToolFailed(f"There is no skill {skill!r}.")
        folder = Path(offered[skill].path).parent.resolve()
        file = (folder / path).resolve()
        if not (file.is_relative_to(folder) and file.is_file()):
            raise ToolFailed(f"The skill has no file {path!r}.")
        if obstacle := ctx.deps.judge.obstacle_to_reading(str(file)):
            raise ToolFailed(f"Not read, because {obstacle}.")
        text, end = file.read_text(encoding="utf-8-sig"), offset + _PAGE_CHARS
        return text[offset:end] + (f"\n[There is more, from offset {end}.]" if len(text) > end else "")

    # The prefix keeps a skill from taking the id of one of the library's own capabilities.
    loadable: list[AbstractCapability[Any]] = [
        Capability(id=ID_PREFIX + name, description=skill.description, instructions=_render(skill), defer_loading=True)
        for name, skill in offered.items()
    ]
    return [*loadable, Capability(tools=[read_skill_file])] if offered else []

"""Skills: offered to the model, and expanded where a prompt or steer starts with `/name` or `/skill:name`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai_harness.skills import SkillDefinition, Skills

from .tools import Workspace

TOOLS = ("load_capability", "read_skill_file")
_COMMAND = re.compile(r"/(?:skill:)?(\S+)\s*(.*)", re.DOTALL)


async def load(
    folders: tuple[str, ...], notify: Callable[[str], None]
) -> tuple[AbstractCapability[Any], dict[str, SkillDefinition]]:
    library = Skills[Any](folders, duplicate_names="keep_first", read_files=True)
    catalog = await library.load(Workspace("/"))
    for skipped in catalog.skipped:
        if "duplicate" not in skipped.reason:
            notify(skipped.message)
    return library, {skill.name: skill for skill in catalog.skills if skill.user_invocable}


def expand(text: str, skills: Mapping[str, SkillDefinition]) -> str:
    command = _COMMAND.fullmatch(text)
    return skills[command[1]].render(command[2]) if command and command[1] in skills else text

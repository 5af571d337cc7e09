"""Skills: offered to the model, and expanded where a prompt or steer starts with `/name` or `/skill:name`."""

import re
from collections.abc import Callable, Mapping

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.workspaces import LocalWorkspaceBackend
from pydantic_ai_harness.skills import SkillDefinition, Skills

TOOLS = ("load_capability", "read_skill_file")
_COMMAND = re.compile(r"/(?:skill:)?(\S+)\s*(.*)", re.DOTALL)


async def load(
    folders: tuple[str, ...], notify: Callable[[str], None]
) -> tuple[AbstractCapability[None], dict[str, SkillDefinition]]:
    library = Skills[None](folders, duplicate_names="keep_first", read_files=True)
    catalog = await library.load(LocalWorkspaceBackend("/"))
    for skipped in catalog.skipped:
        if "duplicate" not in skipped.reason:
            notify(skipped.message)
    return library, {skill.name: skill for skill in catalog.skills if skill.user_invocable}


def expand(text: str, skills: Mapping[str, SkillDefinition]) -> str:
    command = _COMMAND.fullmatch(text)
    return skills[command[1]].render(command[2]) if command and command[1] in skills else text

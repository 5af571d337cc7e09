"""Skills: folders with a SKILL.md, read as leniently as roles are."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ...actors.worker_messages import Skill
from . import front_matter
from .text import problem_with, read_text, while_unchanged

PROJECT_FOLDERS = (".claude/skills", ".agents/skills", ".pi/skills", ".callboard/skills")


def find_skills(home: Path, project: Path | None, notify: Callable[[str], None]) -> tuple[Skill, ...]:
    """A later folder's skill replaces an earlier one of the same name."""
    folders = [*(Path.home() / each / "skills" for each in (".claude", ".agents", ".pi/agent")), home / "skills"]
    folders += [project / folder for folder in PROJECT_FOLDERS if project]
    found: dict[str, Skill] = {}
    for folder in filter(os.path.isdir, folders):
        for path in sorted(folder.glob("[!.]*/SKILL.md")):
            skill = _read_skill(path)
            if isinstance(skill, str):
                notify(f"{path} is skipped: {skill}.")
            else:
                found[skill.name] = skill
    return tuple(found.values())


@while_unchanged
def _read_skill(path: Path) -> Skill | str:
    """The skill, or what is wrong with it."""
    try:
        fields, body = front_matter.split(read_text(path))
    except (OSError, ValueError) as error:
        return problem_with(error)
    said = {front_matter.normal_key(key): front_matter.prose(raw) for key, raw in reversed(fields)}
    about = " ".join(filter(None, (said.get("description"), said.get("whentouse")))) or body.partition("\n")[0]
    return Skill(
        name=re.sub(r"[\s:]+", "-", said.get("name") or path.parent.name),
        description=about[:1024],
        body=body,
        path=str(path),
        for_model=not said.get("disablemodelinvocation", "").lower().startswith("true"),
    )

"""Skills: folders with a SKILL.md, read as leniently as roles are."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ...actors.worker_messages import Skill
from . import front_matter, rules
from .text import problem_with, read_text, while_unchanged
from .tool_names import entries

PROJECT_FOLDERS = (".claude/skills", ".agents/skills", ".pi/skills", ".callboard/skills")
_MAX_GROUP_DEPTH = 4
_NOT_HONOURED = ("allowedtools", "hooks", "context", "agent", "model", "effort")


def find_skills(home: Path, project: Path | None, notify: Callable[[str], None]) -> tuple[Skill, ...]:
    """A later folder's skill replaces an earlier one of the same name."""
    folders = [*(Path.home() / each / "skills" for each in (".claude", ".agents", ".pi/agent")), home / "skills"]
    folders += [project / folder for folder in PROJECT_FOLDERS if project]
    found: dict[str, Skill] = {}
    for folder in filter(os.path.isdir, folders):
        for path in _skill_files(folder, _MAX_GROUP_DEPTH):
            skill = _read_skill(path)
            if isinstance(skill, str):
                notify(f"{path} is skipped: {skill}.")
            else:
                found[skill.name] = skill
    return tuple(found.values())


def _skill_files(folder: Path, depth: int) -> Iterator[Path]:
    """A folder without a SKILL.md is a group of skills."""
    for inner in sorted(folder.glob("[!.]*/")):
        if os.path.exists(file := inner / "SKILL.md"):
            yield file
        elif depth and inner.name != "node_modules":
            yield from _skill_files(inner, depth - 1)


@while_unchanged
def _read_skill(path: Path) -> Skill | str:
    """The skill, or what is wrong with it."""
    try:
        fields, body = front_matter.split(read_text(path))
        raw = {front_matter.normal_key(key): raw for key, raw in reversed(fields)}
        denied = entries(front_matter.parse(raw.get("disallowedtools", "")))
    except (OSError, ValueError) as error:
        return problem_with(error)
    said = {key: front_matter.prose(value) for key, value in raw.items()}
    about = " ".join(filter(None, (said.get("description"), said.get("whentouse")))) or body.partition("\n")[0]
    return Skill(
        name=re.sub(r"[\s:]+", "-", said.get("name") or path.parent.name),
        description=about[:1024],
        body=body,
        path=str(path),
        for_model=not said.get("disablemodelinvocation", "").lower().startswith("true"),
        for_user=not said.get("userinvocable", "").lower().startswith("false"),
        rules=tuple(rules.parsed("deny", denied, path)),
        not_honoured=tuple(key for key, _ in fields if front_matter.normal_key(key) in _NOT_HONOURED),
    )

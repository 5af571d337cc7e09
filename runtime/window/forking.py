"""What a fork takes over from its parent, and when there can be none."""

import os

from ...actors import forks
from ...actors.errors import RefusedError
from ...actors.messages import DEFAULT_ENGINE, Create
from ...actors.policy import DELEGATE
from ...actors.records import Role
from ...actors.worker_messages import ModelChoice, Mount
from ..store import history


def conversation_of(parent: Mount | None) -> bytes:
    is_native = parent and parent.engine == DEFAULT_ENGINE and os.path.exists(parent.history)
    if not (parent and is_native and (entries := history.copy_of(parent.history, forks.OPEN_CALL))):
        raise RefusedError("INVALID_ARGUMENT", "A fork needs a parent whose conversation runs on the native engine.")
    return entries


def refuse_differences(request: Create, choice: ModelChoice, parents_role: str, parents: ModelChoice) -> None:
    differences = {
        "role": request.role not in (None, parents_role) or request.instructions is not None,
        "model": (choice.model, choice.engine) != (parents.model, parents.engine),
        "directory": request.cwd is not None,
    }
    for what in filter(differences.get, differences):
        raise RefusedError("INVALID_ARGUMENT", f"A fork has its parent's {what}. Leave that out, or do not fork.")


def role_of(parent: Mount, requested: Role) -> Role:
    """It has its parent's tools unless the request names some, but does not delegate by itself."""
    policy, tools = parent.permissions.policy, requested.tools
    if tools is None and policy.allowed is not None:
        tools = tuple(tool for tool in policy.allowed if tool != DELEGATE)
    shown = parent.forked or forks.Forked(parent.instructions, policy, parent.delegation_tools, parent.output_schema)
    return Role(
        forks.ROLE, tools=tools, skills=parent.services.preloaded_skills, forked=shown, resources=requested.resources
    )

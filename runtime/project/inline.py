"""What a host gives in messages, not files: a create's own instructions, tools and resources, and its functions."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from ...actors.errors import RefusedError
from ...actors.messages import Create, ToolDefinition
from ...actors.records import Role
from .tool_names import canonical, is_taken, split_scope

INLINE_ROLE = "inline"
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def with_request(role: Role, request: Create) -> Role:
    if request.instructions is not None:
        role = replace(role, prompt=request.instructions, name=role.name if request.role else INLINE_ROLE)
    if request.tools is not None:
        for entry in request.tools:
            if split_scope(entry)[1]:
                advice = "Name the tool alone, and put the rule in `allow` or `deny`"
                raise RefusedError("INVALID_ARGUMENT", f"`tools` cannot have the rule {entry!r}. {advice}.")
        role = replace(role, tools=tuple(canonical(split_scope(entry)[0]) for entry in request.tools))
    return replace(role, resources=request.resources or role.resources)


def check_functions(functions: Sequence[ToolDefinition]) -> None:
    names: set[str] = set()
    for function in functions:
        if not _FUNCTION_NAME.fullmatch(name := function.name):
            problem = "needs a name of up to 64 letters, digits, underscores and hyphens"
        elif is_taken(name) or name.lower() in names:
            problem = "has the name of another tool. Rename it"
        elif function.parameters.get("type") != "object":
            problem = "needs an object's schema as its `parameters`"
        else:
            names.add(name.lower())
            continue
        raise RefusedError("INVALID_ARGUMENT", f"The function {name[:100]!r} {problem}.")

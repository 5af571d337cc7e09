"""Puts an agent together from a mount: its tools, its directory's services, and the guard around them all."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from msgspec.structs import replace
from pydantic_ai import Agent, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model

from ....actors import briefing
from ....actors.errors import RefusedError
from ....actors.messages import Notice
from ....actors.model_tools import TOOL_NAMES
from ....actors.policy import BUILT_IN_TOOLS, SKILL_TOOLS, SKILLS, matches
from ....actors.worker_messages import Mount
from ...workspace.workspace import Workspace
from ..engine import Link
from ..results import TRIES
from . import file_tools, tools
from .guard import Guard
from .skills import Skills

_NO_LIMIT = 10**9


async def assemble(
    mount: Mount,
    link: Link,
    model: Model,
    skills: Skills,
    output_type: Any,
    capabilities: Sequence[AbstractCapability[Any]],
    environment: dict[str, str],
    stack: AsyncExitStack,
) -> Agent[Workspace, Any]:
    own = mount
    if forked := mount.forked:
        shown = replace(mount.permissions, policy=forked.policy)
        mount = replace(mount, permissions=shown, delegation_tools=forked.delegation_tools)
    services, policy = mount.services, mount.permissions.policy
    capabilities = list(capabilities)
    instructions = [mount.instructions, *skills.of_the_role()]
    # These are mounted only where the policy lets them be, and it does not know them by name.
    judged: list[Tool[Any]] = tools.delegation_tools(mount.delegation_tools, link)
    judged_names = {"search_tools"}
    if policy.permits(SKILLS):
        instructions.append(skills.catalog())
        judged += skills.tools(name_is_taken=any(each.defer_loading for each in capabilities))
    mcp: list[Tool[Any]] = []
    real_names: dict[str, str] = {}
    if services.mcp_servers:
        from . import mcp_tools  # slow to import

        found = await mcp_tools.connect(mount, link, environment, stack)
        mcp, real_names = found.tools, found.real_names
        instructions += found.instructions
    if services.code_mode and policy.allowed != () and not matches("run_code", policy.denied):
        capabilities.append(code_mode())
        judged_names.add("run_code")
    if not services.extensions:  # an extension's tools are known only once a run has begun
        named = (*(policy.allowed or ()), *(each for each in policy.denied if "*" not in each))
        others = [*real_names, *real_names.values(), *(function.name for function in mount.functions)]
        if unknown := _unknown_tools(named, others):
            link.send(Notice(f"Its role names tools that are not here: {', '.join(unknown)}."))
        if wanted := [name for name in unknown if name not in policy.denied]:
            instructions.append(briefing.tools_not_here(wanted))
    withheld = {tool.name for tool in mount.delegation_tools} - {tool.name for tool in own.delegation_tools}
    withheld.update(() if own.permissions.policy.permits(SKILLS) else SKILL_TOOLS)
    guard = Guard(
        link, policy, frozenset(withheld), frozenset(judged_names | {tool.name for tool in judged}), real_names
    )
    return Agent(
        model,
        name="/".join(mount.path) or "root",
        deps_type=Workspace,
        instructions="\n\n".join(filter(None, instructions)),
        output_type=output_type,
        tools=[*file_tools.TOOLS, tools.BASH, *judged, *mcp, *tools.function_tools(mount.functions, link)],
        capabilities=[*capabilities, guard],
        retries={"tools": _NO_LIMIT, "output": TRIES - 1},  # a model that fumbles its tools is bounded by max_turns
    )


def code_mode() -> AbstractCapability[Any]:
    try:
        from pydantic_ai_harness.code_mode import CodeMode
    except ImportError:
        advice = "code_mode needs the code-mode extra: in Callboard's source folder, run pip install '.[code-mode]'"
        raise RefusedError("MOUNT_FAILED", advice) from None
    return CodeMode(tools=lambda _, tool: tool.name not in TOOL_NAMES, max_retries=_NO_LIMIT)


def _unknown_tools(named: tuple[str, ...], others: list[str]) -> list[str]:
    known = (*BUILT_IN_TOOLS, *TOOL_NAMES, SKILLS, "run_code", *others)
    return [pattern for pattern in named if not any(matches(tool, (pattern,)) for tool in known)]

"""Puts an agent together from a mount: its tools, its directory's services, and the guard around them all."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic_ai import Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.toolsets import AbstractToolset

from ....actors.errors import RefusedError
from ....actors.messages import Notice
from ....actors.model_tools import TOOL_NAMES
from ....actors.policy import BUILT_IN_TOOLS, SKILLS, matches
from ....actors.worker_messages import Mount
from ...workspace.workspace import Workspace
from ..engine import Link
from . import file_tools, skills, tools
from .guard import Guard

_NO_LIMIT = 10**9


async def assemble(
    mount: Mount,
    link: Link,
    model: Model,
    output_type: Any,
    capabilities: Sequence[AbstractCapability[Any]],
    environment: dict[str, str],
    stack: AsyncExitStack,
) -> Agent[Workspace, Any]:
    services, policy = mount.services, mount.permissions.policy
    capabilities = list(capabilities)
    judged = {*(tool.name for tool in mount.delegation_tools), "search_tools"}
    toolsets: list[AbstractToolset[Any]] = []
    mcp_tools: list[str] = []
    if services.mcp_servers:
        from . import mcp_servers  # slow to import

        toolsets, mcp_tools = await mcp_servers.connect(mount, environment, stack)
    if services.skills and policy.permits(SKILLS):
        capabilities += skills.capabilities(services.skills)
        judged.update(skills.TOOLS)
    if services.code_mode and policy.allowed != () and not matches("run_code", policy.denied):
        capabilities.append(code_mode())
        judged.add("run_code")
    if not services.extensions:  # an extension's tools are known only once a run has begun
        _name_unknown_tools(
            (*(policy.allowed or ()), *(each for each in policy.denied if "*" not in each)), mcp_tools, link
        )
    settings = ModelSettings(timeout=mount.stall_timeout_s, cache=True)
    if thinking := mount.choice.thinking:
        settings["thinking"] = False if thinking == "off" else thinking
    return Agent(
        model,
        name="callboard",
        deps_type=Workspace,
        instructions=mount.instructions,
        output_type=output_type,
        model_settings=settings,
        tools=[tools.BASH, *file_tools.TOOLS, *tools.delegation_tools(mount.delegation_tools, link)],
        toolsets=toolsets,
        capabilities=[*capabilities, Guard(link, frozenset(judged))],
        retries={"tools": _NO_LIMIT, "output": 3},  # a model that fumbles its tools is bounded by max_turns
    )


def code_mode() -> AbstractCapability[Any]:
    try:
        from pydantic_ai_harness.code_mode import CodeMode
    except ImportError:
        advice = "code_mode needs the code-mode extra: in Callboard's source folder, run pip install '.[code-mode]'"
        raise RefusedError("MOUNT_FAILED", advice) from None
    return CodeMode(tools=lambda _, tool: tool.name not in TOOL_NAMES, max_retries=_NO_LIMIT)


def _name_unknown_tools(named: tuple[str, ...], mcp_tools: list[str], link: Link) -> None:
    known = (*BUILT_IN_TOOLS, *TOOL_NAMES, SKILLS, "run_code", *mcp_tools)
    if unknown := [pattern for pattern in named if not any(matches(tool, (pattern,)) for tool in known)]:
        link.send(Notice(f"Its role names tools that are not here: {', '.join(unknown)}."))

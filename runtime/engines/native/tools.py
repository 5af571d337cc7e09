"""The `bash` tool, the delegation tools and the host's functions, as Pydantic AI tools."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field
from pydantic_ai import RunContext, Tool
from pydantic_ai.exceptions import ToolFailed

from ....actors.messages import ToolDefinition
from ....actors.model_text import MAX_RESULT_CHARS, shortened
from ...workspace import operations
from ...workspace.commands.shell import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S
from ...workspace.workspace import Workspace
from ..engine import Link
from .schemas import fit_for_providers


async def bash(
    ctx: RunContext[Workspace],
    command: str,
    timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT_S)] = DEFAULT_TIMEOUT_S,
    outside_sandbox: str | bool | None = None,
) -> str:
    """Run a bash command in your directory, with empty input. What it leaves running lasts until your task ends.

    Args:
        command: The command line.
        timeout: Seconds after which it is ended.
        outside_sandbox: Why it must run outside the sandbox, as to install packages or to commit. That needs approval.
    """
    return (await ctx.deps.do(operations.run, command, timeout, not outside_sandbox)).text


BASH = Tool(bash, sequential=True)


def delegation_tools(definitions: Iterable[ToolDefinition], link: Link) -> list[Tool[Any]]:
    def tool(definition: ToolDefinition) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await link.delegate(definition.name, arguments)
            if result.code:
                raise ToolFailed(result.text)
            return result.text

        return Tool.from_schema(
            call,
            definition.name,
            definition.description,
            definition.parameters,
            sequential=definition.name == "merge_subagent",
        )

    return [tool(definition) for definition in definitions]


def function_tools(definitions: Iterable[ToolDefinition], link: Link) -> list[Tool[Any]]:
    def tool(definition: ToolDefinition) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await link.call_function(definition.name, arguments)
            if result.failed:
                raise ToolFailed(shortened(result.text, MAX_RESULT_CHARS))
            return result.text

        return Tool.from_schema(call, definition.name, definition.description, fit_for_providers(definition.parameters))

    return [tool(definition) for definition in definitions]

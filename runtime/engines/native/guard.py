"""The one gate that every tool call passes, whoever supplies the tool and whoever makes the call."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from ....actors.codec import encodable
from ....actors.errors import describe
from ....actors.policy import BUILT_IN_TOOLS
from ....actors.worker_messages import Approval, Permissions
from ..engine import Link
from . import allow_rules
from .paths import PathRules


@dataclass
class Guard(AbstractCapability[PathRules]):
    permissions: Permissions
    link: Link
    already_judged: frozenset[str]
    """Tools that are mounted only where the policy lets them be, and that it does not know by name."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # so that it judges the arguments that will really be used

    def _permits(self, tool: str) -> bool:
        return tool in self.already_judged or self.permissions.policy.permits(tool)

    async def prepare_tools(self, ctx: RunContext[PathRules], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        return [tool for tool in tool_defs if self._permits(tool.name)]

    async def before_model_request(
        self, ctx: RunContext[PathRules], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Tools that run at the provider never come back through this gate, so they are withheld."""
        parameters = request_context.model_request_parameters
        kept = [tool for tool in parameters.native_tools if tool.kind == "tool_search" or self._permits(tool.kind)]
        if len(kept) != len(parameters.native_tools):
            request_context.model_request_parameters = replace(parameters, native_tools=kept)
        return request_context

    async def before_tool_validate(
        self, ctx: RunContext[PathRules], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """The library lets anything through to a tool that has only a JSON schema."""
        if isinstance(args, str) and args.strip() and not args.lstrip().startswith("{"):
            raise ToolFailed("INVALID_ARGUMENT: The arguments must be a JSON object.")
        return args

    async def before_tool_execute(
        self, ctx: RunContext[PathRules], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        tool = call.tool_name
        if not self._permits(tool):
            raise ToolFailed(f"Your role may not use {tool}.")
        if tool == "bash":
            await self._approve(tool, args["command"], f"bash: {args['command']}")
        elif tool.startswith("mcp__"):
            await self._approve(tool, None, _whole_call(tool, args))
        elif tool in BUILT_IN_TOOLS:
            await self._check_file_call(ctx.deps, tool, args)
        return args

    async def after_tool_execute(
        self, ctx: RunContext[PathRules], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, result: Any
    ) -> Any:
        return encodable(result) if isinstance(result, str) else result

    async def on_tool_execute_error(
        self, ctx: RunContext[PathRules], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """A broken tool is the model's problem, and does not end its run."""
        raise ToolFailed(encodable(describe(error)))

    async def _check_file_call(self, paths: PathRules, tool: str, args: dict[str, Any]) -> None:
        try:
            real = paths.check(args.get("path", "."), writing=tool in ("write", "edit"))
            if paths.is_dotfile(real):
                await self._approve(tool, str(real), _whole_call(tool, args | {"path": str(real)}))
            if tool == "write":
                real.parent.mkdir(parents=True, exist_ok=True)
        except (OSError, ValueError) as error:
            raise ToolFailed(encodable(describe(error))) from None

    async def _approve(self, tool: str, subject: str | None, title: str) -> None:
        mode = self.permissions.approve
        if mode == "all" or allow_rules.is_allowed(self.permissions.allow, tool, subject):
            return
        if mode == "none":
            raise ToolFailed("Not run: this call needs approval, and the user has turned approvals off (none).")
        decision = await self.link.ask("confirm", title, approval=Approval(allow_rules.suggest(tool, subject)))
        if decision.value is not True:
            raise ToolFailed(f"Not run: this call was not approved, because {decision.why}.")


def _whole_call(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}: {json.dumps(args, ensure_ascii=False, default=repr)}"

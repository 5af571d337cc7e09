"""The one gate that every tool call passes, whoever supplies the tool and whoever makes the call."""

import json
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart, is_multi_modal_content
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from ....actors.codec import encodable
from ....actors.errors import describe
from ....actors.model_text import MAX_RESULT_CHARS, shortened
from ....actors.policy import BUILT_IN_TOOLS, DELEGATE, SKILL_TOOLS, SKILLS, ToolPolicy
from ...workspace import operations
from ...workspace.directory import WorkspaceError
from ...workspace.permissions.judge import Verdict
from ...workspace.workspace import Workspace
from ..approvals import judge_command, refusal_of
from ..engine import Link
from . import skills


@dataclass
class Guard(AbstractCapability[Workspace]):
    link: Link
    shown: ToolPolicy
    """A fork is shown its parent's tools."""
    withheld: frozenset[str]
    """Those of `already_judged` that a fork may not call."""
    already_judged: frozenset[str]
    """Tools that are mounted only where the policy lets them be, and that it does not know by name."""
    real_names: dict[str, str]
    """Of MCP tools, by the names that the model knows."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # so that it judges the arguments that will really be used

    def _is_shown(self, tool: str) -> bool:
        return tool in self.already_judged or self.shown.permits(self.real_names.get(tool, tool), tool)

    async def prepare_tools(self, ctx: RunContext[Workspace], tool_defs: list[ToolDefinition]) -> list[ToolDefinition]:
        return [tool for tool in tool_defs if self._is_shown(tool.name)]

    async def before_model_request(
        self, ctx: RunContext[Workspace], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Tools that run at the provider never come back through this gate, so they are withheld."""
        parameters = request_context.model_request_parameters
        refusal = ctx.deps.judge.role_refusal
        kept = [
            tool for tool in parameters.native_tools if tool.kind == "tool_search" or not refusal(tool.kind, tool.kind)
        ]
        if len(kept) != len(parameters.native_tools):
            request_context.model_request_parameters = replace(parameters, native_tools=kept)
        return request_context

    async def before_tool_validate(
        self, ctx: RunContext[Workspace], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """The library lets anything through to a tool that has only a JSON schema."""
        if isinstance(args, str) and args.strip() and not args.lstrip().startswith("{"):
            raise ToolFailed("INVALID_ARGUMENT: The arguments must be a JSON object.")
        return args

    async def before_tool_execute(
        self, ctx: RunContext[Workspace], *, call: ToolCallPart, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        name, judge = call.tool_name, ctx.deps.judge
        tool = self.real_names.get(name, name)
        refusal = None if name in self.already_judged else judge.role_refusal(tool, name)
        if name in self.withheld:
            refusal = Verdict("deny", f"a fork may not use {name}")
        if tool == "bash" and not refusal:
            verdict, args = await _judge_command(ctx.deps, args)
        elif tool in BUILT_IN_TOOLS and not refusal:
            verdict = await ctx.deps.do(operations.judge_file_call, tool, args.get("path"))
        else:
            verdict = refusal or judge.call(*_as_rules_name_it(tool, args), shown_as=name)
        if verdict.name:
            args = args | {"path": verdict.name}
        if verdict.effect != "allow" and (
            why := await refusal_of(verdict, _title(tool, args), ctx.deps.place, self.link)
        ):
            raise ToolFailed(encodable(why))
        return args

    async def after_tool_execute(
        self, ctx: RunContext[Workspace], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, result: Any
    ) -> Any:
        if "run_code" in self.already_judged:  # the model's program has the result at once
            ctx.deps.note(operations.results_arrived)
        return _bounded(result)

    async def on_tool_execute_error(
        self, ctx: RunContext[Workspace], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, error: Exception
    ) -> Any:
        """A broken tool is the model's problem, and does not end its run."""
        raise ToolFailed(encodable(str(error) if isinstance(error, WorkspaceError) else describe(error)))


async def _judge_command(workspace: Workspace, args: dict[str, Any]) -> tuple[Verdict, dict[str, Any]]:
    """The tool leaves the sandbox exactly when the arguments that this returns say so."""
    reason = str(args.get("outside_sandbox"))
    is_meant = reason.lower() not in ("none", "null", "false", "")  # models fill in what they do not want
    verdict, confined = await judge_command(workspace, args["command"], reason if is_meant else None)
    return verdict, args | {"outside_sandbox": not confined}


def _bounded(result: Any) -> Any:
    if isinstance(result, list) and any(map(is_multi_modal_content, result)):
        return [item if is_multi_modal_content(item) else _bounded(item) for item in result]
    if isinstance(result, ToolReturn):
        return replace(result, return_value=_bounded(result.return_value))
    if is_multi_modal_content(result):
        return result
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=repr)
    if len(text) > MAX_RESULT_CHARS:
        return encodable(shortened(text, MAX_RESULT_CHARS // 2))
    return encodable(result) if isinstance(result, str) else result


def _as_rules_name_it(tool: str, args: dict[str, Any]) -> tuple[str, str | None]:
    """The tool, and what a rule's scope is matched against."""
    if tool == DELEGATE:
        return tool, str(args.get("agent_type") or "general").strip()
    if tool in SKILL_TOOLS:
        return SKILLS, str(args.get("skill") or args.get("id")).removeprefix(skills.ID_PREFIX)
    return tool, None


def _title(tool: str, args: dict[str, Any]) -> str:
    """The whole call."""
    return f"{tool}: {args['command'] if tool == 'bash' else json.dumps(args, ensure_ascii=False, default=repr)}"

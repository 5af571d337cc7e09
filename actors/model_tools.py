"""The tools that a parent model sees, defined once for every host and engine."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Struct

from .codec import UNREADABLE
from .errors import Code, RefusedError
from .messages import (
    Answer,
    Ask,
    CallTool,
    Changes,
    Create,
    Delegation,
    Diff,
    Merge,
    Merged,
    Refused,
    Result,
    Steer,
    Steered,
    Stop,
    Stopping,
    Submitted,
    Thinking,
    ToolDefinition,
    ToolResult,
    Word,
)
from .model_text import MAX_CHARS, answer_text, clip, diff_text, merged_text
from .records import Role
from .worker_messages import CallReply

REPORTS_ARRIVE = "Its report arrives by itself as a new message, so do not poll: do other work, or end your turn."


class _Named(Struct, forbid_unknown_fields=True):
    name: str


class _Subagent(_Named):
    prompt: str
    agent_type: Word | None = None
    cwd: Word | None = None
    model: Word | None = None
    thinking: Thinking | None = None
    worktree: bool = False
    check: str | None = None
    fork: bool = False


class _AskSubagent(_Named, rename="camel"):
    prompt: str
    is_steer: bool = False
    check: str | None = None


class _SubagentResult(_Named):
    offset: Annotated[int, msgspec.Meta(ge=0)] = 0
    diff: bool = False


_ARGUMENTS: dict[str, type[_Named]] = {
    "subagent": _Subagent,
    "ask_subagent": _AskSubagent,
    "stop_subagent": _Named,
    "subagent_result": _SubagentResult,
    "merge_subagent": _Named,
}
TOOL_NAMES = tuple(_ARGUMENTS)

_NEXT_STEP: dict[Code, str] = {
    "INVALID_ARGUMENT": "Correct the arguments and call again.",
    "ROOT_SCOPE_IN_USE": "Nothing was queued. Do the work yourself, or tell the user that the other window is busy.",
    "SUBAGENT_NAME_EXISTS": "Choose another name, or use ask_subagent to give that one more work.",
    "SUBAGENT_NOT_FOUND": "Use a listed name, or create it with subagent.",
    "SUBAGENT_BUSY": "Wait for its report, or add to its task with isSteer: true.",
    "SUBAGENT_NOT_STEERABLE": "Once it has reported, use ask_subagent without isSteer.",
    "SUBAGENT_NOT_RUNNING": "There is nothing to stop.",
    "PROMPT_HANDLED": "Its run goes on; there is no need to send that again.",
    "LIVE_AGENT_LIMIT": "Do the work yourself, or call again if a report frees a slot.",
    "AGENT_TYPE_NOT_FOUND": "Use a listed role, or leave agent_type out.",
    "CWD_NOT_FOUND": "Check the path, or leave cwd out.",
    "CWD_NOT_ALLOWED": "Leave cwd out to work in your own directory.",
    "MERGE_CONFLICT": "Read its diff with subagent_result, and make that change by hand.",
    "SESSION_HISTORY_UNAVAILABLE": "Create a new subagent under another name.",
}


def definitions(
    roles: Iterable[Role], aliases: Iterable[str] = (), directories: Iterable[str] = ()
) -> tuple[ToolDefinition, ...]:
    listed = clip("\n".join(f"- {role.name}: {clip(role.description, 300)}" for role in roles), MAX_CHARS)
    name = _field("string", "The name of one of your own subagents.")
    check = _field("string", "A command that must pass before it is done, such as the tests.")
    return (
        _tool(
            "subagent",
            "Create a named subagent that works on a task in the background. It sees only your prompt, so make that "
            f"complete. Call this several times at once to work in parallel. {REPORTS_ARRIVE}\nRoles:\n{listed}",
            {"name": _field("string", "A new name, unique among your subagents."), "prompt": _field("string", "Task.")},
            agent_type=_field("string", "One of the roles. Default: general."),
            cwd=_field("string", f"Another project to work in. Allowed: {', '.join(directories) or 'none'}."),
            model=_field("string", f"Leave out to inherit. Aliases: {', '.join(aliases) or 'none'}."),
            thinking={"type": "string", "enum": list(get_args(Thinking)), "description": "Leave out to inherit."},
            worktree=_field("boolean", "Work in a git worktree and branch of its own, apart from other writers."),
            check=check,
            fork=_field(
                "boolean", "Start it as a copy of you that has this whole conversation. Give no role or model."
            ),
        ),
        _tool(
            "ask_subagent",
            f"Give a finished subagent more work; it remembers its earlier tasks. {REPORTS_ARRIVE}",
            {"name": name, "prompt": _field("string", "What to do next.")},
            isSteer=_field("boolean", "Add this to the task that it is running now. That makes no extra report."),
            check=check,
        ),
        _tool("stop_subagent", "Stop a running subagent and its own subagents. You can ask it again.", {"name": name}),
        _tool(
            "subagent_result",
            "Read a subagent's latest saved answer: the rest of a long report, or one that was lost with its window. "
            "Not for waiting.",
            {"name": name},
            offset=_field("integer", "The character to start from."),
            diff=_field("boolean", "Read the diff of what it changed instead."),
        ),
        _tool("merge_subagent", "Apply a finished worktree subagent's change to your files.", {"name": name}),
    )


def _field(kind: str, description: str) -> dict[str, Any]:
    return {"type": kind, "description": description}


def _tool(name: str, description: str, required: dict[str, Any], **optional: Any) -> ToolDefinition:
    schema = {"type": "object", "properties": required | optional, "required": list(required)}
    return ToolDefinition(name, description, schema | {"additionalProperties": False})


# For a host that cannot push a report to its model

DEFAULT_WAIT_S = 45
"""Some MCP clients give up on a call after a minute."""
STATUS = _tool("subagent_status", "List your subagents and their states. To wait for them, use wait_for_subagents.", {})
WAIT = _tool(
    "wait_for_subagents",
    "Wait until a subagent reports, and get every report that has come. Reports reach you only this way, and so do "
    "subagents' requests for approval, so call this until none is left running. A timeout loses nothing.",
    {},
    timeout_s=_field("number", f"Seconds to wait at most. Default: {DEFAULT_WAIT_S}."),
)


def for_waiting(text: str) -> str:
    return text.replace(REPORTS_ARRIVE, f"Call {WAIT.name} to get its report, before you end your turn.")


def after_waiting(running: Collection[str], unread: int) -> str:
    if unread:
        return f"{unread} more report(s) have come. Call {WAIT.name} again."
    if running:
        return f"Still running: {clip(', '.join(map(repr, sorted(running))), 2000)}. Call {WAIT.name} again."
    return "No subagent is left running here. subagent_status lists them all, and subagent_result reads any answer."


# From a call to a request, and from its reply to a result


def _arguments(call: CallTool) -> _Named:
    if call.tool not in _ARGUMENTS:
        raise RefusedError("INVALID_ARGUMENT", f"There is no tool {clip(call.tool, 200)!r}.")
    # Models fill the options that they do not want with null or "", and quote numbers and booleans.
    given = {key: value for key, value in call.arguments.items() if value is not None and value != ""}
    try:
        return msgspec.convert(given, _ARGUMENTS[call.tool], strict=False)
    except UNREADABLE as error:
        raise RefusedError("INVALID_ARGUMENT", f"{clip(str(error), 500)}.") from None


def request_for(call: CallTool) -> Delegation:
    match given := _arguments(call):
        case _Subagent(name, prompt, role, cwd, model, thinking, worktree, check, fork):
            return Create(
                name,
                prompt=prompt,
                role=role,
                cwd=cwd,
                model=model,
                thinking=thinking,
                worktree=worktree,
                check=check,
                fork=fork,
                id=call.id,
            )
        case _AskSubagent(is_steer=True, check=str()):
            raise RefusedError("INVALID_ARGUMENT", "A steer cannot change the check of a running task.")
        case _AskSubagent(name, prompt, is_steer, check):
            return Steer(name, prompt, id=call.id) if is_steer else Ask(name, prompt=prompt, check=check, id=call.id)
        case _SubagentResult(name, offset, diff):
            return Diff(name, id=call.id) if diff else Result(name, offset, id=call.id)
    return (Merge if call.tool == "merge_subagent" else Stop)(given.name, id=call.id)


def tool_result(call: CallTool, reply: CallReply) -> ToolResult:
    match reply:
        case Submitted(name):
            return ToolResult(f"Subagent {name!r} is working. {REPORTS_ARRIVE}", submitted=name)
        case Steered():
            return ToolResult("Queued. It will read this before its next step.")
        case Stopping():
            return ToolResult("Stopping. A report will confirm it.")
        case Merged():
            return ToolResult(merged_text(reply))
        case Answer() | Changes():
            given = _arguments(call)
            assert isinstance(given, _SubagentResult)
            page = given.name.strip(), given.offset
            return ToolResult(answer_text(*page, reply) if isinstance(reply, Answer) else diff_text(*page, reply))
        case Refused(code, message):
            next_step = _NEXT_STEP.get(code, "Do the work yourself, or tell the user.")
            return ToolResult(f"{code}: {clip(message, MAX_CHARS - 500)}\n{next_step}", code)
    raise AssertionError(f"{type(reply).__name__} does not answer a tool call")

"""A mount, as Pi's command line and in Pi's names for tools."""

import re

from ....actors.policy import SKILLS, ToolPolicy, matches
from ....actors.worker_messages import Mount
from ...pi_extension import FOLDER
from ...store.history import OBJECT_TOOL, VALUE_TOOL

_MCP = "mcp__"
_WAYS_TO_MCP_TOOLS = ("codemode", "tool_search")
_KEPT_OF_LONG_NAME = 55


def policy_in_pi(mount: Mount) -> ToolPolicy:
    policy = mount.permissions.policy
    denied = tuple(map(_pi_name, policy.denied))
    denied += tuple(_as_in_mcp_names(pattern) for pattern in denied if "*" in pattern and not pattern.startswith(_MCP))
    if any(name.startswith(_MCP) for name in denied):  # these read from any server, and cannot be limited to some
        denied += ("list_mcp_resource*", "read_mcp_resource")
    if policy.allowed is None or "*" in policy.allowed:
        return ToolPolicy(None, denied)
    allowed = (*map(_pi_name, policy.allowed), *(tool.name for tool in (*mount.delegation_tools, *mount.functions)))
    allowed += (OBJECT_TOOL, VALUE_TOOL) * (mount.output_schema is not None)
    if any(name.startswith(_MCP) for name in allowed):  # by default Pi hides MCP tools behind these
        allowed += _WAYS_TO_MCP_TOOLS
    return ToolPolicy(allowed, denied)


def permits(policy: ToolPolicy, tool: str) -> bool:
    """Pi ends a long or ambiguous MCP name with a hash. Such a tool is denied if its real name might be."""
    if hashed := re.fullmatch(f"({_MCP}.*)_[0-9a-f]{{8}}", tool):
        start, denied = hashed[1], policy.denied
        if len(start) == _KEPT_OF_LONG_NAME:
            denied = tuple(map(_whatever_was_cut, denied))
        if matches(start, denied):
            return False
    return policy.permits(tool)


def _whatever_was_cut(pattern: str) -> str:
    head, star, _ = pattern.partition("*")
    return head[:_KEPT_OF_LONG_NAME] + star


def _pi_name(pattern: str) -> str:
    if pattern.startswith(_MCP):
        return _as_in_mcp_names(pattern)
    return "codemode" if pattern == "run_code" else pattern


def _as_in_mcp_names(pattern: str) -> str:
    return re.sub(r"[^A-Za-z0-9_*?]", "_", pattern)


def for_mount(mount: Mount, *, has_messages: bool) -> list[str]:
    flags = ["--mode", "rpc", "--session", mount.history, "--extension", str(FOLDER / "subagent.js")]
    if mount.changes_model or not has_messages:  # otherwise Pi restores the history's own
        flags += ["--model", mount.choice.model] if mount.choice.model else []
        flags += ["--thinking", mount.choice.thinking] if mount.choice.thinking else []
    if mount.trusted is not None:
        flags.append("--approve" if mount.trusted else "--no-approve")
    policy = policy_in_pi(mount)
    if policy.allowed is not None:
        # Pi lets every MCP tool through unless the list has an entry for some.
        flags += ["--tools", ",".join((*policy.allowed, f"{_MCP}none__none"))]
    if policy.denied:
        flags += ["--exclude-tools", ",".join(policy.denied)]
    if not policy.may_permit_some(_MCP):
        flags.append("--no-mcp")
    if not mount.permissions.policy.permits(SKILLS):
        flags.append("--no-skills")
    return flags

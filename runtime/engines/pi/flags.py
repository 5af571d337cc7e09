"""A mount, as Pi's command line and in Pi's names for tools."""

import re

from ....actors.policy import SKILLS, ToolPolicy
from ....actors.worker_messages import Mount
from ...pi_extension import FOLDER

_MCP = "mcp__"
_WAYS_TO_MCP_TOOLS = ("codemode", "tool_search")


def policy_in_pi(mount: Mount) -> ToolPolicy:
    policy = mount.permissions.policy
    denied = tuple(map(_pi_name, policy.denied))
    if any(name.startswith(_MCP) for name in denied):  # these read from any server, and cannot be limited to some
        denied += ("list_mcp_resource*", "read_mcp_resource")
    if policy.allowed is None or "*" in policy.allowed:
        return ToolPolicy(None, denied)
    allowed = (*map(_pi_name, policy.allowed), *(tool.name for tool in mount.delegation_tools))
    if any(name.startswith(_MCP) for name in allowed):  # by default Pi hides MCP tools behind these
        allowed += _WAYS_TO_MCP_TOOLS
    return ToolPolicy(allowed, denied)


def _pi_name(pattern: str) -> str:
    if pattern.startswith(_MCP):
        return re.sub(r"[^A-Za-z0-9_*?]", "_", pattern)
    return "codemode" if pattern == "run_code" else pattern


def for_mount(mount: Mount, *, has_messages: bool) -> list[str]:
    flags = ["--mode", "rpc", "--session", mount.history, "--extension", str(FOLDER / "subagent.js")]
    if not has_messages:  # otherwise Pi restores the history's own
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

"""A mount's own MCP connections."""

import os
import tempfile
from contextlib import AsyncExitStack
from typing import Any, TextIO

from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.toolsets import AbstractToolset

from ....actors.errors import RefusedError, describe
from ....actors.worker_messages import McpServer, Mount
from .model import tls_context

SEARCH_ABOVE = 30
"""With more tools than this, the model finds them by searching, and is not sent them all."""
_CALL_TIMEOUT_S = 600


async def connect(
    mount: Mount, environment: dict[str, str], stack: AsyncExitStack
) -> tuple[list[AbstractToolset[Any]], list[str]]:
    """The toolsets, and the names of their tools."""
    toolsets: list[AbstractToolset[Any]] = []
    names: list[str] = []
    for name, server in mount.services.mcp_servers.items():
        complaints = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        try:
            toolset = MCPToolset[Any](
                _transport(server, mount.directory, environment, complaints),
                id=f"mcp__{name}",
                tool_error_behavior="failed",
                init_timeout=mount.stall_timeout_s,
                read_timeout=_CALL_TIMEOUT_S,
            )
            await stack.enter_async_context(toolset)
            names += [f"mcp__{name}__{tool.name}" for tool in await toolset.list_tools()]
        except Exception as error:
            where = server.command or "its URL"  # a URL may hold a token
            complaints.seek(0)
            said = complaints.read().strip()[-1000:]
            message = f"The MCP server {name!r} ({where}) did not start: {describe(error)}\n{said}".strip()
            raise RefusedError("MOUNT_FAILED", message) from None
        toolsets.append(toolset.prefixed(f"mcp__{name}_"))
    if sum(map(mount.permissions.policy.permits, names)) > SEARCH_ABOVE:
        toolsets = [toolset.defer_loading() for toolset in toolsets]
    return toolsets, names


def _transport(server: McpServer, directory: str, environment: dict[str, str], complaints: TextIO) -> Any:
    if server.command:
        env, cwd = environment | server.env, os.path.join(directory, server.cwd)
        return StdioTransport(server.command, list(server.args), env, cwd, keep_alive=False, log_file=complaints)
    assert server.url
    transport = SSETransport if server.type == "sse" else StreamableHttpTransport
    return transport(server.url, headers=server.headers, verify=tls_context())

"""A mount's own MCP connections. A server that fails is left out, and one that dies is started again."""

import asyncio
import os
import re
import tempfile
from contextlib import suppress
from typing import Any

import httpx2
from fastmcp import Client
from fastmcp.client.transports import SSETransport, StdioTransport, StreamableHttpTransport
from mcp import MCPError, types

from ....actors.errors import describe
from ....actors.policy import matches
from ....actors.worker_messages import McpServer
from ..silence import Silence
from .network import tls_context

_CALL_TIMEOUT_S = 600
_PING_TIMEOUT_S = 5


class ServerError(Exception):
    pass


class Connection:
    def __init__(
        self, name: str, server: McpServer, directory: str, environment: dict[str, str], patience_s: float
    ) -> None:
        self.name, self._server, self._patience_s = name, server, patience_s
        self._directory, self._environment = directory, environment
        self._client: Client[Any] | None = None
        self._starting = asyncio.Lock()
        self.tools: list[types.Tool] = []
        self.instructions = ""

    async def open(self) -> None:
        """Raises `ServerError` with the reason."""
        server = self._server
        if server.problem:
            raise ServerError(server.problem)
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            try:
                async with Silence(self._patience_s, lambda: ServerError(f"no answer in {self._patience_s:g} s")):
                    client = self._client = Client(self._transport(complaints), timeout=_CALL_TIMEOUT_S)
                    await client.__aenter__()  # type: ignore[no-untyped-call]
                    offers_tools = client.server_capabilities is None or client.server_capabilities.tools is not None
                    listed = await client.list_tools() if offers_tools else []
            except Exception as error:
                await self.close()
                complaints.seek(0)
                raise ServerError(f"{self._why(error)}\n{complaints.read().strip()[-1000:]}".strip()) from None
        self.instructions = client.instructions or ""
        self.tools = [
            tool
            for tool in {tool.name: tool for tool in listed}.values()
            if not matches(tool.name, server.disabled_tools)
            and (server.enabled_tools is None or matches(tool.name, server.enabled_tools))
        ]
        if not self.tools:
            await self.close()
            raise ServerError("it has no tools")

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        async with self._starting:
            if not (self._client and await self._answers(self._client)):
                await self.close()
                await self.open()
        client = self._client
        assert client
        try:
            return await client.call_tool_mcp(tool, arguments)
        except Exception as error:
            if await self._answers(client):
                raise ServerError(str(error)) from None
            if client is self._client:
                await self.close()
            # The call may have done its work, so it is for the model to make it again.
            raise ServerError(f"it failed during the call ({self._why(error)}), and starts again at the next") from None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _PING_TIMEOUT_S)  # type: ignore[no-untyped-call]

    @staticmethod
    async def _answers(client: Client[Any]) -> bool:
        try:
            await asyncio.wait_for(client.ping(), _PING_TIMEOUT_S)
        except TimeoutError:  # it is busy with another call
            return True
        except MCPError as error:  # newer servers have no ping, and say so
            return error.code == types.METHOD_NOT_FOUND
        except Exception:
            return False
        return True

    def _why(self, error: BaseException) -> str:
        if isinstance(error, ServerError):
            return str(error)
        if self._wants_sign_in:
            return "it wants you to sign in, which Callboard cannot do: put a token in its `headers`"
        words = re.sub(r"https?://[^\s'\"]+", "its URL", describe(error))  # a URL may hold a token
        return f"{self._server.command}: {words}" if self._server.command else words

    _wants_sign_in = False

    def _transport(self, complaints: Any) -> Any:
        server = self._server
        if server.command:
            env, cwd = self._environment | server.env, os.path.join(self._directory, server.cwd)
            return StdioTransport(server.command, list(server.args), env, cwd, keep_alive=False, log_file=complaints)
        assert server.url

        async def note_status(response: httpx2.Response) -> None:
            self._wants_sign_in |= response.status_code in (401, 403)

        def http_client(**options: Any) -> httpx2.AsyncClient:
            defaults: dict[str, Any] = {"follow_redirects": True, "timeout": _CALL_TIMEOUT_S}
            given = {name: value for name, value in options.items() if value is not None}
            return httpx2.AsyncClient(**defaults | given, verify=tls_context(), event_hooks={"response": [note_status]})

        transport = SSETransport if server.type == "sse" else StreamableHttpTransport
        return transport(server.url, headers=server.headers, httpx_client_factory=http_client)  # type: ignore[arg-type]

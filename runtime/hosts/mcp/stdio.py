"""The SDK's server, on standard input and output."""

from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from .calls import Calls
from .mailroom import Mailroom
from .offer import INSTRUCTIONS
from .windows import Windows


async def speak(windows: Windows, mailroom: Mailroom) -> None:
    """Until the client closes its end."""
    calls = Calls(windows, mailroom)
    server: Server[Any] = Server(
        "callboard",
        version=version("callboard"),
        instructions=INSTRUCTIONS,
        on_list_tools=calls.list_tools,
        on_call_tool=calls.call_tool,
    )
    passed_on, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks, passed_on:
        tasks.start_soon(server.run, requests, outgoing, server.create_initialization_options())
        async for each in incoming:  # the SDK tells nobody of a cancellation that comes after the result
            message = getattr(each, "message", None)
            if isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
                mailroom.cancelled(str((message.params or {}).get("requestId")))
            await passed_on.send(each)

"""Starts the MCP server, in the order that answers soonest: some clients drop a server that takes a second."""

import asyncio
import gc
import os
from contextlib import suppress
from dataclasses import replace

from ....actors.errors import RefusedError
from ....actors.worker_messages import INSIDE_WORKER
from ...options import Options
from .mailroom import Mailroom
from .windows import Windows


def serve(options: Options) -> None:
    if options.session is None:  # the directory itself names the root, so a restarted server finds its subagents
        options = replace(options, session=options.directory(), session_id="mcp")
    asyncio.run(_serve(options))


async def _serve(options: Options) -> None:
    mailroom = Mailroom()
    windows = Windows(options, mailroom)
    opening = asyncio.create_task(_open_ahead(windows))
    await asyncio.sleep(0)  # launches the supervisor, which then loads while the SDK does
    try:
        gc.disable()  # the SDK's types are many, and none of them is garbage
        from .stdio import speak

        gc.freeze()
        gc.enable()
        await speak(windows, mailroom)
    finally:
        await opening
        await windows.close()


async def _open_ahead(windows: Windows) -> None:
    if INSIDE_WORKER not in os.environ:  # a subagent must not open a root of its own
        with suppress(RefusedError):  # the first call tries again, and gives the cause
            await windows.open()

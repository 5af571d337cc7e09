"""What a worker needs from an engine, and what it gives one."""

import asyncio
import itertools
from collections.abc import Callable
from typing import Any, Protocol

from msgspec.structs import replace

from ...actors.errors import RefusedError
from ...actors.messages import CallTool, Dialog, FunctionResult, Outcome, Refused, RequestId, ToolResult, Work
from ...actors.model_tools import request_for, tool_result
from ...actors.worker_messages import (
    Call,
    CallFunction,
    CallReply,
    Decision,
    FromWorker,
    Input,
    ModelChoice,
    OpenDialog,
)


class Engine(Protocol):
    async def mount(self) -> ModelChoice:
        """Load the history, model, tools and services, without writing anything."""

    async def take(self, given: Input) -> None:
        """Queue the input and return. Send `Read` once it is saved, and `RunBegan` and `RunEnded` around each run."""

    async def dispose(self, outcome: Outcome) -> None:
        """Abort any run, which still sends its `RunEnded`, and close what the mount opened."""


class Link:
    """The engine's way to its actor."""

    def __init__(self, send: Callable[[FromWorker], None]) -> None:
        self.send = send
        self.children_submitted = 0
        self.is_watched = False
        self.on_watched: list[Callable[[], None]] = []
        self.traceparent: str | None = None
        self._waiting: dict[RequestId | None, asyncio.Future[CallReply]] = {}
        self._ids = itertools.count(1)

    async def call(self, call: Call) -> CallReply:
        number = next(self._ids)
        if isinstance(call, Work):
            call = replace(call, traceparent=self.traceparent)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self.send(replace(call, id=number))
        return await self._waiting[number]

    def answer(self, reply: CallReply) -> None:
        if not (waiting := self._waiting.pop(reply.id)).cancelled():
            waiting.set_result(reply)

    async def delegate(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        call = CallTool(tool, arguments)
        try:
            result = tool_result(call, await self.call(request_for(call)))
        except RefusedError as refusal:
            return tool_result(call, Refused(refusal.code, refusal.message))
        self.children_submitted += result.submitted is not None
        return result

    async def call_function(self, function: str, arguments: dict[str, Any]) -> FunctionResult:
        reply = await self.call(CallFunction(function, arguments))
        if isinstance(reply, Refused):
            return FunctionResult(0, reply.message, failed=True)
        assert isinstance(reply, FunctionResult)
        return reply

    async def open_dialog(self, dialog: Dialog, expires_after_s: float | None = None) -> Decision:
        reply = await self.call(OpenDialog(dialog, expires_after_s))
        if isinstance(reply, Refused):
            return Decision(None, reply.message)
        assert isinstance(reply, Decision)
        return reply

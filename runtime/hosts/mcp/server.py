"""The MCP server: the delegation tools, plus one to list subagents and one to wait for them."""

import asyncio
import os
import time
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Annotated, Any

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from ....actors import model_tools
from ....actors.errors import RefusedError
from ....actors.messages import CallTool, ListTools, News, ReadNews, Status, ToolResult, Tools, Tree
from ....actors.model_text import children_text
from ....actors.worker_messages import INSIDE_WORKER
from ...client.async_window import AsyncWindow
from ...options import Options
from .. import formats
from . import elicitation
from .mailroom import Mailroom

Context = ServerRequestContext[Any, Any]

_PROGRESS_EVERY_S = 2.0
_FIRST_WITHOUT_SERVER_REQUESTS = "2026-07-28"
"""From this protocol version on, a question is a result, and the client calls again with the answer."""
_MOST_ROUNDS = 8
"""Clients give up on a call after about ten of those."""


class _Wait(msgspec.Struct, forbid_unknown_fields=True):
    timeout_s: Annotated[float, msgspec.Meta(ge=0, le=86400)] | None = None


class _Round(msgspec.Struct):
    number: int
    deadline: float


class Host:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.mailroom = Mailroom()
        self._window: AsyncWindow | None = None
        self._eliciting = False
        self._opening = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    async def _open(self, context: Context) -> AsyncWindow:
        """Opened on first use, when it is known whether the client can ask its user, and again after a death."""
        async with self._opening:
            if self._window is None:
                capabilities = context.session.client_capabilities
                on_dialog = self.mailroom.put_to_user if capabilities and capabilities.elicitation is not None else None
                window = AsyncWindow(
                    **self._options.for_client(),
                    holds_reports=True,
                    on_event=self.mailroom.receive,
                    on_dialog=on_dialog,
                )
                self._window = await window.__aenter__()
                self._watcher = asyncio.create_task(self._watch(window))
            return self._window

    async def _watch(self, window: AsyncWindow) -> None:
        await window.exited()
        self._window = None
        self.mailroom.window_ended(window.running())

    async def close(self) -> None:
        if self._window:
            await self._window.close()

    async def list_tools(self, context: Context, _: object) -> types.ListToolsResult:
        if INSIDE_WORKER in os.environ:  # a subagent must not open a root of its own
            return types.ListToolsResult(tools=[])
        try:
            offered = await (await self._open(context)).ask(ListTools())
            assert isinstance(offered, Tools)
            definitions = offered.tools
        except RefusedError:  # with tools to call, the model can tell the user what is wrong
            definitions = model_tools.definitions(())
        tools = [
            types.Tool(
                name=tool.name, description=model_tools.for_waiting(tool.description), input_schema=tool.parameters
            )
            for tool in (*definitions, model_tools.STATUS, model_tools.WAIT)
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if INSIDE_WORKER in os.environ:
                raise RefusedError("INVALID_ARGUMENT", "A subagent delegates with its own tools.")
            window = await self._open(context)
            with suppress(RefusedError):  # a damaged store is for the call itself to report
                await self._fetch_news(window)
            if call.name == model_tools.WAIT.name:
                return await self._wait(context, call)
            if call.name == model_tools.STATUS.name:
                return self._result(_status_text(await window.ask(Status())))
            result = await window.ask(CallTool(call.name, call.arguments or {}))
            assert isinstance(result, ToolResult)
            return self._result(model_tools.for_waiting(result.text), failed=result.code is not None)
        except RefusedError as refusal:
            return self._result(str(refusal), failed=True)

    async def _fetch_news(self, window: AsyncWindow, delivered: tuple[str, ...] = ()) -> None:
        if isinstance(news := await window.ask(ReadNews(delivered)), News) and news.text:
            self.mailroom.news.append(news.text)

    async def _running(self) -> set[str]:
        running = self._window.running() if self._window else set()
        await asyncio.sleep(0)  # the report of one that has just ended is still on its way to the mailroom
        return running

    def _result(self, *texts: str, failed: bool = False) -> types.CallToolResult:
        text = "\n\n".join([*texts, *self.mailroom.take_notices()])
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    async def _wait(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        mailroom, began, this_round = self.mailroom, time.monotonic(), _round_of(call)
        if mailroom.dialog and (given := (call.input_responses or {}).get(str(mailroom.dialog[0].dialog))):
            mailroom.answer(elicitation.answer(mailroom.dialog[0], given))
        while await self._running() and not mailroom.reports:
            if mailroom.dialog is None or self._eliciting:
                if (left := this_round.deadline - time.time()) <= 0:
                    break
                await context.session.report_progress(time.monotonic() - began, message=mailroom.activity or None)
                if not mailroom.reports and (mailroom.dialog is None or self._eliciting):
                    await mailroom.change(min(left, _PROGRESS_EVERY_S))
            elif context.protocol_version < _FIRST_WITHOUT_SERVER_REQUESTS:
                self._eliciting = True  # so that a parallel wait does not put the same question
                try:
                    await self._elicit(context)
                finally:
                    self._eliciting = False
            elif this_round.number < _MOST_ROUNDS:
                dialog, _ = mailroom.dialog
                return types.InputRequiredResult(
                    input_requests={str(dialog.dialog): types.ElicitRequest(params=elicitation.form(dialog))},
                    request_state=msgspec.json.encode(_Round(this_round.number + 1, this_round.deadline)).decode(),
                )
            else:
                break
        running = await self._running()
        reports = mailroom.take_reports(str(context.request_id))
        if self._window and (
            receipts := tuple(mailroom.receipts.pop(each) for each in reports if each in mailroom.receipts)
        ):
            with suppress(RefusedError):
                await self._fetch_news(self._window, receipts)
        return self._result(*reports, model_tools.after_waiting(running, len(mailroom.reports)))

    async def _elicit(self, context: Context) -> None:
        posted = self.mailroom.dialog
        assert posted
        dialog, withdrawn = posted
        form, result = elicitation.form(dialog), None
        with anyio.CancelScope() as asking, suppress(MCPError):
            withdrawn.add_done_callback(lambda _: asking.cancel())
            result = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
        if self.mailroom.dialog is posted:
            self.mailroom.answer(elicitation.answer(dialog, result))


def _round_of(call: types.CallToolRequestParams) -> _Round:
    try:
        if call.request_state:
            return msgspec.json.decode(call.request_state, type=_Round)
        seconds = msgspec.convert(call.arguments or {}, _Wait, strict=False).timeout_s
    except ValueError as error:
        raise RefusedError("INVALID_ARGUMENT", str(error)) from None
    return _Round(0, time.time() + (model_tools.DEFAULT_WAIT_S if seconds is None else seconds))


def _status_text(tree: object) -> str:
    assert isinstance(tree, Tree)
    if tree.error:
        raise RefusedError(tree.error.code, tree.error.message)
    listed = children_text([agent for agent in tree.agents if len(agent.path) == 1])
    return f"{listed}\nAnother window has them now ({formats.who_has(tree)})." if tree.lock == "other" else listed


async def _serve(options: Options) -> None:
    host = Host(options)
    server: Server[Any] = Server(
        "callboard", version=version("callboard"), on_list_tools=host.list_tools, on_call_tool=host.call_tool
    )
    passed_on, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
    try:
        async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks, passed_on:
            tasks.start_soon(server.run, requests, outgoing, server.create_initialization_options())
            async for each in incoming:  # the SDK tells nobody of a cancellation that comes after the result
                message = getattr(each, "message", None)
                if isinstance(message, types.JSONRPCNotification) and message.method == "notifications/cancelled":
                    host.mailroom.cancelled(str((message.params or {}).get("requestId")))
                await passed_on.send(each)
    finally:
        await host.close()


def serve(options: Options) -> None:
    if options.session is None:  # the directory itself names the root, so a restarted server finds its subagents
        options = replace(options, session=options.directory(), session_id="mcp")
    anyio.run(_serve, options)

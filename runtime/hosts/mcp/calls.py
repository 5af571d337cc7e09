"""Answers a client's calls: the delegation tools, plus one to list subagents and one to wait for them."""

import asyncio
import os
import time
from contextlib import suppress
from typing import Annotated, Any

import anyio
import msgspec
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext

from ....actors import model_tools
from ....actors.errors import RefusedError
from ....actors.messages import CallTool, ListTools, News, ReadNews, Status, ToolResult, Tools, Tree
from ....actors.model_text import children_text
from ....actors.worker_messages import INSIDE_WORKER
from ...client.async_window import AsyncWindow
from .. import formats
from . import elicitation, offer
from .mailroom import Mailroom
from .windows import Windows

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


class Calls:
    def __init__(self, windows: Windows, mailroom: Mailroom) -> None:
        self._windows, self._mailroom = windows, mailroom
        self._eliciting = False

    async def list_tools(self, _context: Context, _page: object) -> types.ListToolsResult:
        if INSIDE_WORKER in os.environ:  # a subagent must not open a root of its own
            return types.ListToolsResult(tools=[])
        try:
            offered = await (await self._windows.open()).ask(ListTools())
            assert isinstance(offered, Tools)
            definitions = offered.tools
        except RefusedError:  # with tools to call, the model can tell the user what is wrong
            definitions = model_tools.definitions(())
        return types.ListToolsResult(tools=offer.tools(definitions))

    async def call_tool(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            if INSIDE_WORKER in os.environ:
                raise RefusedError("INVALID_ARGUMENT", "A subagent delegates with its own tools.")
            capabilities = context.session.client_capabilities
            self._mailroom.can_ask = bool(capabilities and capabilities.elicitation is not None)
            window = await self._windows.open()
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
            self._mailroom.news.append(news.text)

    async def _running(self) -> set[str]:
        running = self._windows.current.running() if self._windows.current else set()
        await asyncio.sleep(0)  # the report of one that has just ended is still on its way to the mailroom
        return running

    def _result(self, *texts: str, failed: bool = False) -> types.CallToolResult:
        text = "\n\n".join([*texts, *self._mailroom.take_notices()])
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)

    async def _wait(
        self, context: Context, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        mailroom, began, this_round = self._mailroom, time.monotonic(), _round_of(call)
        if mailroom.dialog and (given := (call.input_responses or {}).get(str(mailroom.dialog[0].dialog))):
            mailroom.answer(elicitation.response(mailroom.dialog[0], given))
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
        if self._windows.current and (
            receipts := tuple(mailroom.receipts.pop(each) for each in reports if each in mailroom.receipts)
        ):
            with suppress(RefusedError):
                await self._fetch_news(self._windows.current, receipts)
        return self._result(*reports, model_tools.after_waiting(running, len(mailroom.reports)))

    async def _elicit(self, context: Context) -> None:
        posted = self._mailroom.dialog
        assert posted
        dialog, withdrawn = posted
        form, result = elicitation.form(dialog), None
        with anyio.CancelScope() as asking, suppress(MCPError):
            withdrawn.add_done_callback(lambda _: asking.cancel())
            result = await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
        if self._mailroom.dialog is posted:
            self._mailroom.answer(elicitation.response(dialog, result))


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

"""Holds what the window says until the model asks for it, since MCP cannot push a message to a model."""

import asyncio
from collections import OrderedDict, deque
from contextlib import suppress

from ....actors.dialogs import advice_on
from ....actors.messages import Dialog, Event, Notice, Progress, Report, Respond
from ....actors.model_text import MAX_CHARS, clip
from ..terminal_text import label

_CHARS_AT_ONCE = 3 * MAX_CHARS
_HANDOVERS_REMEMBERED = 32


class Mailroom:
    def __init__(self) -> None:
        self.reports: deque[str] = deque()
        self.dialog: tuple[Dialog, asyncio.Future[Respond]] | None = None
        self.can_ask = False
        self.receipts: dict[str, str] = {}
        self.activity = ""
        self.news: list[str] = []
        self._notices: deque[str] = deque(maxlen=10)
        self._handed_over: OrderedDict[str, list[str]] = OrderedDict()
        self._changed = asyncio.Event()

    def receive(self, event: Event) -> None:
        match event:
            case Report(text=text, receipt=receipt):
                self.receipts[text] = receipt
                self.reports.append(text)
            case Notice(message):
                self._notices.append(clip(message, 1000))
            case Progress(path, activity=activity):
                self.activity = f"{label(path)}: {activity}"
                return
        self._announce()

    def window_ended(self, running: set[str]) -> None:
        if running:
            names = clip(", ".join(map(repr, sorted(running))), 2000)
            self.reports.append(f"The supervisor ended, and {names} ended with it. Use ask_subagent to go on.")
        self._announce()

    async def put_to_user(self, dialog: Dialog) -> Respond:
        if self.can_ask:
            response = await self._post(dialog)
        else:
            response = Respond(dialog.dialog, None, reason="there is nobody to ask")
        if response.value is None:
            self._notices.append(_unanswered(dialog, response))
        return response

    async def _post(self, dialog: Dialog) -> Respond:
        answer: asyncio.Future[Respond] = asyncio.get_running_loop().create_future()
        self.dialog = posted = dialog, answer
        self._announce()
        try:
            return await answer
        finally:
            if self.dialog is posted:
                self.dialog = None

    def answer(self, response: Respond) -> None:
        assert self.dialog
        (_, waiting), self.dialog = self.dialog, None
        if not waiting.done():
            waiting.set_result(response)

    async def change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), seconds)

    def take_reports(self, request: str) -> list[str]:
        taken: list[str] = []
        while self.reports and sum(map(len, taken)) + len(self.reports[0]) <= _CHARS_AT_ONCE:
            taken.append(self.reports.popleft())
        self._handed_over[request] = taken
        if len(self._handed_over) > _HANDOVERS_REMEMBERED:
            self._handed_over.popitem(last=False)
        return taken

    def take_notices(self) -> list[str]:
        taken = [*self.news, *(f"Note for the user: {notice}" for notice in self._notices)]
        self.news.clear()
        self._notices.clear()
        return taken

    def cancelled(self, request: str) -> None:
        """A cancellation can cross the result on its way. The client then drops the result, so it goes out again."""
        self.reports.extendleft(reversed(self._handed_over.pop(request, [])))
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _unanswered(dialog: Dialog, response: Respond) -> str:
    said = f"{label(dialog.path)} got no for an answer, because {response.reason}: {clip(dialog.title, 300)}"
    rule = f', or add {clip(dialog.allow_rule, 400)!r} to "allow" in your settings.json' if dialog.allow_rule else ""
    return said + advice_on(dialog, f"start `callboard mcp` with --approve all{rule}")

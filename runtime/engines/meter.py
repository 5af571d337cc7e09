"""What every engine does around its model requests: keep to the budgets, count, say what it is doing, and end a run."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Raw

from ...actors.codec import encode
from ...actors.errors import Error, RefusedError
from ...actors.messages import Notice, Refused, ToolCalled, ToolReturned, Usage
from ...actors.model_text import call_summary, clip, shortened
from ...actors.worker_messages import Activity, Allowance, MaySpend, Mount, RunEnded
from ..store import history
from . import endings
from .engine import Link
from .reply_text import ReplyText

Stop = Literal["answered", "length", "cancelled"] | Error
"""Why a run came to its end."""

_TEXT_EVERY_S = 0.04
_MAX_STREAMED_RESULT_CHARS = 100_000
_LAST_SHARE_OF_TIME = 0.15


class Meter:
    def __init__(self, mount: Mount, link: Link) -> None:
        self._mount, self._link = mount, link
        self.model = mount.choice.model
        self.turns = 0
        self.over_budget: Error | None = None
        """Set as the last request that a budget allows begins, so that the agent can answer with it."""
        self.reply = ReplyText()
        self.context: float | None = None
        self._usage = Usage()
        self._activity = ""
        self._text_is_due = False
        self._began, self._cost_before = time.monotonic(), 0.0
        link.on_watched.append(self._send_reply_so_far)

    # Budgets

    async def money_left(self) -> float | None:
        """Raises `RefusedError` if there may be no more requests."""
        if self.turns >= self._mount.max_turns:
            self.over_budget = self._out_of_turns
        if self.over_budget:
            raise RefusedError(self.over_budget.code, self.over_budget.message)
        if not self._mount.metered:
            return None
        if isinstance(reply := await self._link.call(MaySpend()), Refused):
            self.over_budget = Error(reply.code, reply.message) if reply.code == "BUDGET_EXCEEDED" else None
            raise RefusedError(reply.code, reply.message)
        assert isinstance(reply, Allowance)
        return reply.left_usd

    async def begin_turn(self) -> None:
        mount, left_usd = self._mount, await self.money_left()
        self.turns += 1
        cost = self._usage.cost_usd or 0
        last_usd, self._cost_before = cost - self._cost_before, cost
        if self.turns == 1:  # there is nothing to sum up yet
            self._began = time.monotonic()
        elif self.turns == mount.max_turns:
            self.over_budget = self._out_of_turns
        elif left_usd is not None and left_usd < 1.5 * last_usd:
            self.over_budget = _exceeded(f"Only ${left_usd:.4f} of this window's budget (max_cost_usd) was left.")
        elif mount.timeout_s and time.monotonic() - self._began > mount.timeout_s * (1 - _LAST_SHARE_OF_TIME):
            self.over_budget = _exceeded(f"The time limit of {mount.timeout_s:g} s (timeout_s) was nearly used up.")
        self.reply.clear()
        self.doing("thinking")

    def take_back_turn(self) -> None:
        """For an engine that begins a turn again when it retries."""
        self.turns, self.over_budget = self.turns - 1, None

    @property
    def _out_of_turns(self) -> Error:
        return _exceeded(f"The limit of {self._mount.max_turns} model requests (max_turns) was reached.")

    # Progress

    def add(self, usage: Usage) -> None:
        self._usage += usage

    def replied(self, calls: Iterable[tuple[str, Mapping[str, object]]]) -> None:
        if self._mount.metered and self._usage.requests == 1 and self._usage.cost_usd is None:
            self.notify(f"No price is known for {self.model}, so max_cost_usd cannot limit it.")
        self._send_text(is_whole=True)
        self.reply.clear()
        self.doing(", ".join(call_summary(tool, arguments) for tool, arguments in calls) or "answered")

    def wrote(self, text: str) -> None:
        if self._activity != "writing":
            self.doing("writing")
        self.reply.add(text)
        if self._streams_text and not self._text_is_due:
            self._text_is_due = True
            asyncio.get_running_loop().call_later(_TEXT_EVERY_S, self._send_text)

    def saved(self, message: Raw) -> None:
        """Calls and results are streamed as they enter the history."""
        for part in history.outline(message).parts if self._mount.stream_calls or self._link.is_watched else ():
            if part.part_kind == "tool-call":
                self._send_text(is_whole=True)
                self._link.send(ToolCalled(part.tool_call_id, part.tool_name or "", part.arguments))
            elif part.is_a_result:
                text = part.content if isinstance(part.content, str) else encode(part.content).decode()
                text = shortened(text, _MAX_STREAMED_RESULT_CHARS)
                self._link.send(ToolReturned(part.tool_call_id, part.tool_name or "", text, part.failed))

    def doing(self, activity: str) -> None:
        self._activity = clip(" ".join(activity[:1000].split()), 200)
        self.flush()

    def notify(self, message: str) -> None:
        self._link.send(Notice(message))

    def flush(self) -> None:
        self._send_text()
        self._link.send(Activity(self.turns, self._activity, self._usage, self.model, self.context))

    @property
    def _streams_text(self) -> bool:
        return self._mount.stream_text or self._link.is_watched

    def _send_reply_so_far(self) -> None:
        if not self._mount.stream_text:
            self.reply.forget_shown()
            self._send_text()

    def _send_text(self, *, is_whole: bool = False) -> None:
        self._text_is_due = False
        if self._streams_text and (news := self.reply.news(is_whole=is_whole)):
            self._link.send(news)

    # Outcomes

    def end_run(self, stop: Stop, answer: str, output: object = None) -> None:
        self.flush()
        if self.over_budget and not (isinstance(stop, Error) and stop.code != "BUDGET_EXCEEDED"):
            ended = RunEnded("incomplete", answer, self.over_budget, output)
        elif isinstance(stop, Error):
            ended = RunEnded("failed", answer, stop)
        elif stop == "cancelled":
            ended = RunEnded("aborted", answer, endings.CANCELLED)
        elif output is None and (stop == "length" or not answer):
            ended = RunEnded("incomplete", answer, endings.CUT_SHORT if stop == "length" else endings.NO_ANSWER)
        else:
            ended = RunEnded("completed", answer, output=output)
        self._link.send(ended)


def _exceeded(message: str) -> Error:
    return Error("BUDGET_EXCEEDED", message)

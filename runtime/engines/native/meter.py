"""Counts turns and tokens, keeps to the budgets, and tells the actor what the agent is doing."""

import asyncio
from contextlib import suppress

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RunUsage

from ....actors.messages import Notice, Usage
from ....actors.worker_messages import Activity, Mount
from .. import turns
from ..engine import Link
from ..reply_text import ReplyText

_TEXT_EVERY_S = 0.04


class Meter:
    def __init__(self, mount: Mount, link: Link) -> None:
        self._mount, self._link = mount, link
        self.usage = RunUsage()
        """Shared by all the runs of this execution."""
        self.budget = turns.Budget(mount, link)
        self.reply = ReplyText()
        self.model = mount.choice.model
        self._aside = Usage()
        self._activity = ""
        self._text_is_due = False

    async def begin_turn(self) -> None:
        await self.budget.begin_turn(self._total().cost_usd)
        self.reply.clear()
        self.doing("thinking")

    def end_turn(self, response: ModelResponse) -> None:
        if self._mount.metered and self.budget.turns == 1 and self.usage.cost is None:
            self._link.send(turns.unpriced(response.model_name))
        self._send_text(is_whole=True)
        self.reply.clear()
        self.doing(turns.after_reply((call.tool_name, call.args_as_dict()) for call in response.tool_calls))

    def count_aside(self, response: ModelResponse, *, requests: int) -> None:
        """A summary or a broken attempt, which the agent's run knows nothing of."""
        cost = response.usage.cost
        if cost is None and response.usage.total_tokens:
            with suppress(LookupError, ValueError, AssertionError):  # the model has no price
                cost = response.cost().total_price
        tokens = response.usage.input_tokens, response.usage.output_tokens
        self._aside += Usage(requests, *tokens, None if cost is None else float(cost))

    def wrote(self, text: str) -> None:
        if self._activity != "writing":
            self.doing("writing")
        self.reply.add(text)
        if self._mount.stream_text and not self._text_is_due:
            self._text_is_due = True
            asyncio.get_running_loop().call_later(_TEXT_EVERY_S, self._send_text)

    def doing(self, activity: str) -> None:
        self._activity = turns.in_brief(activity)
        self.flush()

    def notify(self, message: str) -> None:
        self._link.send(Notice(message))

    def flush(self) -> None:
        self._send_text()
        self._link.send(Activity(self.budget.turns, self._activity, self._total(), self.model))

    def _total(self) -> Usage:
        total = self.usage
        cost = None if total.cost is None else float(total.cost)
        return Usage(total.requests, total.input_tokens, total.output_tokens, cost) + self._aside

    def _send_text(self, *, is_whole: bool = False) -> None:
        self._text_is_due = False
        if self._mount.stream_text and (news := self.reply.news(is_whole=is_whole)):
            self._link.send(news)

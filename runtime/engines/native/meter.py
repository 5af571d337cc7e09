"""Counts turns and tokens, keeps to the budgets, and tells the actor what the agent is doing."""

import asyncio

from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RunUsage

from ....actors.messages import Text, Usage
from ....actors.worker_messages import Activity, Mount
from .. import turns
from ..engine import Link

_TEXT_EVERY_S = 0.04


class Meter:
    def __init__(self, mount: Mount, link: Link) -> None:
        self._mount, self._link = mount, link
        self.usage = RunUsage()
        """Shared by all the runs of this execution."""
        self._turns = 0
        self._activity = ""
        self._text: list[str] = []

    async def begin_turn(self) -> None:
        await turns.refuse_if_over_budget(self._turns, self._mount, self._link)
        self._turns += 1
        self.doing("thinking")

    def end_turn(self, response: ModelResponse) -> None:
        if self._mount.metered and self._turns == 1 and self.usage.cost is None:
            self._link.send(turns.unpriced(response.model_name))
        self.doing(turns.after_reply((call.tool_name, call.args_as_dict()) for call in response.tool_calls))

    def wrote(self, text: str) -> None:
        if self._activity != "writing":
            self.doing("writing")
        if self._mount.stream_text:
            if not self._text:
                asyncio.get_running_loop().call_later(_TEXT_EVERY_S, self._send_text)
            self._text.append(text)

    def doing(self, activity: str) -> None:
        self._activity = turns.in_brief(activity)
        self.flush()

    def flush(self) -> None:
        self._send_text()
        total = self.usage
        cost = None if total.cost is None else float(total.cost)
        usage = Usage(total.requests, total.input_tokens, total.output_tokens, cost)
        self._link.send(Activity(self._turns, self._activity, usage))

    def _send_text(self) -> None:
        if self._text:
            self._link.send(Text("".join(self._text)))
            self._text.clear()

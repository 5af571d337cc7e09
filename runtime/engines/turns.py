"""What every engine does around a model request: keep to the budgets, and say what the agent is doing."""

import time
from collections.abc import Iterable, Mapping

from ...actors.errors import Error, RefusedError
from ...actors.messages import Notice, Refused
from ...actors.model_text import call_summary, clip
from ...actors.worker_messages import Allowance, MaySpend, Mount
from .engine import Link

_LAST_SHARE_OF_TIME = 0.15


class Budget:
    """Also says which request is the last that it will allow, so that the agent can answer with it."""

    def __init__(self, mount: Mount, link: Link) -> None:
        self._mount, self._link = mount, link
        self.turns = 0
        self.ending: Error | None = None
        """Set once the last request has begun."""
        self._began = time.monotonic()
        self._cost_before = 0.0

    async def begin_turn(self, cost_usd: float | None) -> None:
        mount, now = self._mount, time.monotonic()
        out_of_turns = _exceeded(f"The limit of {mount.max_turns} model requests (max_turns) was reached.")
        if spent := self.ending or (self.turns >= mount.max_turns and out_of_turns):
            raise RefusedError(spent.code, spent.message)
        left_usd = None
        if mount.metered:
            if isinstance(reply := await self._link.call(MaySpend()), Refused):
                raise RefusedError(reply.code, reply.message)
            assert isinstance(reply, Allowance)
            left_usd = reply.left_usd
        self.turns += 1
        last_usd, self._cost_before = (cost_usd or 0) - self._cost_before, cost_usd or 0
        if self.turns == 1:  # there is nothing to sum up yet
            self._began = now
        elif self.turns == mount.max_turns:
            self.ending = out_of_turns
        elif left_usd is not None and left_usd < 1.5 * last_usd:
            self.ending = _exceeded(f"Only ${left_usd:.4f} of this window's budget (max_cost_usd) was left.")
        elif mount.timeout_s and now - self._began > mount.timeout_s * (1 - _LAST_SHARE_OF_TIME):
            self.ending = _exceeded(f"The time limit of {mount.timeout_s:g} s (timeout_s) was nearly used up.")


def _exceeded(message: str) -> Error:
    return Error("BUDGET_EXCEEDED", message)


async def refuse_if_over_budget(turns_taken: int, mount: Mount, link: Link) -> None:
    if turns_taken >= mount.max_turns:
        raise RefusedError("BUDGET_EXCEEDED", f"The limit of {turns_taken} model requests (max_turns) was reached.")
    if mount.metered and isinstance(reply := await link.call(MaySpend()), Refused):
        raise RefusedError(reply.code, reply.message)


def unpriced(model: str | None) -> Notice:
    return Notice(f"No price is known for {model}, so max_cost_usd cannot limit it.")


def after_reply(calls: Iterable[tuple[str, Mapping[str, object]]]) -> str:
    return ", ".join(call_summary(tool, arguments) for tool, arguments in calls) or "answered"


def in_brief(activity: str) -> str:
    return clip(" ".join(activity[:1000].split()), 200)

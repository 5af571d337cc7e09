"""What every engine does around a model request: keep to the budgets, and say what the agent is doing."""

from collections.abc import Iterable, Mapping

from ...actors.errors import RefusedError
from ...actors.messages import Notice, Refused
from ...actors.model_text import call_summary, clip
from ...actors.worker_messages import MaySpend, Mount
from .engine import Link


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

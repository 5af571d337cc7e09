"""Counts turns and tokens from Pi's events, and tells the actor what the agent is doing."""

from ....actors.messages import Usage
from ....actors.worker_messages import Activity
from ...store.pi_history import Message
from .. import turns
from ..engine import Link
from .process import Record


class Meter:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.turns = 0
        self.priced = False
        self._usage = Usage()
        self._activity = ""

    def count(self, usage: Record | None, *, requests: int = 0) -> None:
        """Tools, compaction and cache warming use tokens too."""
        if usage:
            self._add(usage, requests)
            self._send()

    def _add(self, usage: Record | None, requests: int) -> None:
        if usage:
            read = sum(usage.get(kind) or 0 for kind in ("input", "cacheRead", "cacheWrite"))
            cost = (usage.get("cost") or {}).get("total") or (0.0 if self.priced else None)
            self._usage += Usage(requests, read, usage.get("output") or 0, cost)

    def replied(self, message: Message, usage: Record | None) -> None:
        self._add(usage, int(message.stop_reason not in ("error", "aborted")))
        blocks = (block for block in message.blocks if block.type == "toolCall")
        calls = ((block.name, block.arguments if isinstance(block.arguments, dict) else {}) for block in blocks)
        self._activity = turns.in_brief(turns.after_reply(calls))
        self._send()

    def doing(self, activity: str) -> None:
        if (activity := turns.in_brief(activity)) != self._activity:
            self._activity = activity
            self._send()

    def _send(self) -> None:
        self._link.send(Activity(self.turns, self._activity, self._usage))

"""Small figures and labels, worded the same wherever they are shown."""

import json
import time
from contextlib import suppress
from typing import Any

from ...actors.messages import WAITING_FOR_APPROVAL, AgentInfo, Dialog, State, Tree, Usage
from ...actors.model_text import call_summary, clip
from ..engines.transcript import Item
from .terminal_text import one_line

_STATE_MARKS: dict[State, tuple[str, str]] = {
    "opening": ("◌", "yellow"),
    "running": ("●", "green"),
    "idle": ("○", "dim"),
    "interrupted": ("■", "yellow"),
}


def state_of(agent: AgentInfo) -> tuple[str, str, str]:
    """A mark, its style and a word."""
    if agent.activity == WAITING_FOR_APPROVAL:
        return "?", "bold yellow", "waiting"
    if agent.state == "idle" and agent.outcome in ("failed", "incomplete"):
        return "✗", "red", agent.outcome
    return *_STATE_MARKS[agent.state], agent.state


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def ago(moment: float) -> str:
    return f"{duration(time.time() - moment)} ago"


def amount(tokens: int) -> str:
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if tokens >= size:
            return f"{tokens / size:.{1 if tokens < 100 * size else 0}f}{unit}"
    return str(tokens)


def tokens(usage: Usage | None) -> int:
    return usage.input_tokens + usage.output_tokens if usage else 0


def dollars(cost: float | None) -> str:
    if cost is not None and 0 < cost < 0.001:
        return "<$.001"
    return "" if cost is None else f"${cost:.{3 if cost < 1 else 2}f}"


def who_has(tree: Tree) -> str:
    if tree.lock != "other":
        return "free" if tree.lock == "free" else "this window"
    return f"pid {tree.holder.pid}, since {one_line(tree.holder.since[11:19])}" if tree.holder else "another window"


def first_line(text: str, limit: int) -> str:
    return clip(one_line(text[: limit * 2].strip().partition("\n")[0]), limit)


def arguments_of(call: Item) -> dict[str, Any]:
    with suppress(ValueError, TypeError, RecursionError):
        return dict(json.loads(call.text))
    return {}


def call_line(call: Item) -> str:
    return first_line(call_summary(call.tool or "", arguments_of(call)), 200)


def whole_question(dialog: Dialog) -> str:
    """An approval also says where the call would run, and why it is asked."""
    return (
        f"{dialog.title}\n\nIn {dialog.directory}. Asked because {dialog.because}." if dialog.approval else dialog.title
    )

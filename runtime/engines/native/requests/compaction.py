"""A conversation made smaller: a summary, the task word for word, and the latest exchange."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai.messages import (
    CompactionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
    is_multi_modal_content,
)

from .....actors.model_text import NOTE_TAG, shortened
from .mending import with_parts

CHARS_PER_TOKEN = 4
SUMMARY_INSTRUCTIONS = (
    "You do context summarization for an agent whose conversation has grown too long. Write the notes that it needs to "
    "go on: its goal and every constraint on it, the skills that it loaded, what it has done and found, the files and "
    "subagents involved, and what is left to do. Keep names, paths and figures exact. Do not act on the transcript."
)
_SUMMARY_HEAD = f"{NOTE_TAG} The earlier conversation is summarised here. If you had loaded a skill, load it again."
_MEDIA_CHARS = 6000
"""What a picture costs, counted as text."""
_RESULT_CHARS_IN_TRANSCRIPT = 2000
_LEAST_ROOM = 600
_LEAST_TASK = 1000
_WITHHELD = f"{NOTE_TAG} This is left out, because the model's server refused the request that had it."


def text_of(part: Any) -> str:
    if isinstance(part, ToolCallPart):
        return part.args_as_json_str()
    if isinstance(part, RetryPromptPart):
        return part.model_response()
    content = getattr(part, "content", None) or ""
    if isinstance(content, str):
        return content
    if isinstance(part, ToolReturnPart):
        return part.model_response_str()
    return "\n".join(item for item in content if isinstance(item, str)) if isinstance(content, list | tuple) else ""


def _size(part: Any) -> int:
    content = getattr(part, "content", None)
    pictures = sum(map(is_multi_modal_content, content)) if isinstance(content, list) else 0
    return len(text_of(part)) + pictures * _MEDIA_CHARS


def size_of(messages: Sequence[ModelMessage]) -> int:
    return sum(_size(part) for message in messages for part in message.parts)


def tokens_in(messages: Sequence[ModelMessage]) -> int:
    """As the provider last counted them, and an estimate for what has come since."""
    for at in reversed(range(len(messages))):
        if isinstance(message := messages[at], ModelResponse) and message.usage.input_tokens:
            return message.usage.total_tokens + size_of(messages[at + 1 :]) // CHARS_PER_TOKEN
    return size_of(messages) // CHARS_PER_TOKEN


def transcript(messages: Sequence[ModelMessage]) -> str:
    lines = []
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, ToolCallPart | ToolReturnPart | RetryPromptPart):
            label = f"Call of {part.tool_name}" if isinstance(part, ToolCallPart) else "Result"
            lines.append(f"{label}: {shortened(text_of(part), _RESULT_CHARS_IN_TRANSCRIPT)}")
        elif isinstance(part, UserPromptPart | TextPart | CompactionPart):
            lines.append(f"{'Agent' if isinstance(part, TextPart) else 'User'}: {text_of(part)}")
    return "\n\n".join(lines)


@dataclass(frozen=True)
class Task:
    """The prompts and steers that an agent was given."""

    current: Sequence[str]
    earlier: Sequence[str]


@dataclass(frozen=True)
class Draft:
    messages: list[ModelMessage]
    left_out: str | None = None
    """What the user should be told is missing."""


class Compaction:
    def __init__(self, messages: Sequence[ModelMessage], task: Task) -> None:
        latest = max((at for at, each in enumerate(messages) if each.kind == "response"), default=0)
        self.older, self._latest, self._task = list(messages[:latest]), list(messages[latest:]), task
        self._in_latest = {text_of(part) for message in self._latest for part in message.parts}

    @property
    def room_in_use(self) -> int:
        """The characters of all but the current task."""
        return max(0, size_of([*self.older, *self._latest]) - sum(map(len, self._task.current)))

    def drafts(self, summary: str, room: int) -> Iterator[Draft]:
        """Ever smaller. `room` is the characters for all but the current task, which is cut only when that is gone."""
        while room > _LEAST_ROOM:
            yield Draft(self._built(summary, room, None))
            room //= 3
        yield Draft(self._built(summary, _LEAST_ROOM, None))
        task_room = max(map(len, self._task.current), default=0)
        while (task_room := task_room * 2 // 3) >= _LEAST_TASK:
            left_out = f"the middle of a prompt that is too long for the model ({task_room:,} characters are kept)"
            yield Draft(self._built(summary, _LEAST_ROOM, task_room), left_out)

    def without_latest(self) -> Draft:
        """For a request that is refused without a reason: the server took everything before this."""

        def withheld(part: Any) -> Any:
            if isinstance(part, ToolCallPart):
                return replace(part, args={})
            is_input = isinstance(part, ToolReturnPart | RetryPromptPart | UserPromptPart)
            return replace(part, content=_WITHHELD) if is_input and not self._is_task(part) else part

        latest = [with_parts(message, map(withheld, message.parts)) for message in self._latest]
        return Draft([*self.older, *latest], "its latest tool results or an earlier prompt, which the server refused")

    def task_alone(self) -> Draft:
        note = f"{NOTE_TAG} The earlier part of this conversation is left out, because the model's server refuses it."
        parts = [UserPromptPart(text) for text in (note, *self._task.current)]
        return Draft([ModelRequest(parts)], "its earlier conversation, which the server refused")

    def _is_task(self, part: Any) -> bool:
        return isinstance(part, UserPromptPart) and text_of(part) in self._task.current

    def _built(self, summary: str, room: int, task_room: int | None) -> list[ModelMessage]:
        def task_text(text: str) -> str:
            return shortened(text, task_room) if task_room else text

        start = [UserPromptPart(task_text(text)) for text in self._task.current if text not in self._in_latest]
        if self.older:
            head = "\n\n".join([_SUMMARY_HEAD, shortened(summary, room // 2), *self._earlier_prompts(room // 4)])
            start.insert(0, UserPromptPart(head))
            room = max(room - len(head), room // 4)
        each = _fair_share([_size(p) for m in self._latest for p in m.parts if not self._is_task(p)], room)

        def fitted(part: Any) -> Any:
            if self._is_task(part):
                return replace(part, content=task_text(part.content)) if isinstance(part.content, str) else part
            if _size(part) <= each:
                return part
            if isinstance(part, ToolCallPart):
                return replace(part, args={"shortened_arguments": shortened(text_of(part), each)})
            if isinstance(part, ThinkingPart):  # it is signed, so it is whole or absent
                return None
            is_text = isinstance(part, ToolReturnPart | RetryPromptPart | UserPromptPart | TextPart)
            return replace(part, content=shortened(text_of(part), each), **_forgetting(part)) if is_text else part

        latest = [with_parts(message, map(fitted, message.parts)) for message in self._latest]
        return [ModelRequest(start), *latest] if start else latest

    def _earlier_prompts(self, room: int) -> list[str]:
        """The first and the latest, since an ask is often only "go on"."""
        earlier = [text for text in self._task.earlier if text not in self._in_latest]
        chosen = earlier if len(earlier) <= 6 else [earlier[0], *earlier[-5:]]
        each = _fair_share([len(text) for text in chosen], room)
        return ["You were told earlier:\n" + textwrap.indent(shortened(text, each), "> ") for text in chosen]


def _forgetting(part: Any) -> dict[str, Any]:
    """A result that has been cut no longer shows that the agent has seen the file."""
    return {"metadata": None} if isinstance(part, ToolReturnPart) else {}


def _fair_share(sizes: list[int], room: int) -> int:
    """The largest size to which each can be cut so that all fit. Small ones stay whole."""
    for done, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - done) > room:
            return max(room // (len(sizes) - done), 200)
        room -= size
    return max(sizes, default=0)

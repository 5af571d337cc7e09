"""Every change to what is sent, for a server that would refuse it as it is. The history keeps the original."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from pydantic_ai.messages import (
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
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.settings import ModelSettings

from .....actors.codec import UNREADABLE
from .....actors.model_text import NOTE_TAG
from ..schemas import plainest
from .faults import Fault

Habit = Literal[
    "no tool choice",
    "no system role",
    "no thinking level",
    "no past thinking",
    "joined prompts",
    "strict turns",
    "plain ids",
    "plain schemas",
    "no stream options",
    "text with calls",
]

_REMEDIES: dict[Fault, tuple[Habit, ...]] = {
    "roles": ("joined prompts", "strict turns", "no system role"),
    "calls": ("plain ids",),
    "thinking": ("no past thinking", "no thinking level"),
    "schemas": ("plain schemas",),
    "stream options": ("no stream options",),
}
_LEFT_OUT: dict[Habit, str] = {
    "no thinking level": "its thinking level, so it runs without one",
    "no past thinking": "its earlier thinking, which is left out",
    "plain schemas": "its tools' schemas, so it is sent simpler ones",
    "no stream options": "to be asked for its usage, so tokens may not be counted",
}
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NO_MEDIA = f"{NOTE_TAG} A picture or file is left out here, because the model's server refused it. You cannot see it."


@dataclass(frozen=True)
class Outgoing:
    messages: list[ModelMessage]
    settings: ModelSettings
    parameters: ModelRequestParameters


class Mends(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one server has been found to need."""

    habits: frozenset[Habit] = frozenset()
    media: frozenset[str] = frozenset()
    """The parts whose pictures and files are left out."""

    def applied_to(self, request: Outgoing) -> Outgoing:
        request = replace(request, messages=_each_part(request.messages, ToolCallPart, _well_formed))
        if self.media:
            carriers = (ToolReturnPart, UserPromptPart)
            request = replace(request, messages=_each_part(request.messages, carriers, self._without_media))
        for habit, mend in _MENDS.items():
            if habit in self.habits:
                request = mend(request)
        return request

    def widened(self, fault: Fault, request: Outgoing) -> "Mends | None":
        """With the next remedy that makes a difference: those for this fault first, since servers' words mislead."""
        sent = self.applied_to(request)
        return next((each for each in self._remedies(fault, request) if each.applied_to(request) != sent), None)

    def _remedies(self, fault: Fault, request: Outgoing) -> Iterator["Mends"]:
        def with_habits(habits: Sequence[Habit]) -> Iterator[Mends]:
            return (Mends(self.habits | {habit}, self.media) for habit in habits)

        yield from with_habits(_REMEDIES.get(fault, ()))
        answered = max((at for at, each in enumerate(request.messages) if each.kind == "response"), default=0)
        for messages in (request.messages[answered:], request.messages):  # the server took the older ones before
            carrying = {_key(part) for message in messages for part in message.parts if _media_in(part)}
            yield Mends(self.habits, self.media | carrying)
        has_foreign_tools = any(tool.name.startswith("mcp__") for tool in request.parameters.function_tools)
        yield from with_habits([habit for habit in _GUESSES if habit != "plain schemas" or has_foreign_tools])

    def needed(self, before: "Mends", before_last: "Mends") -> "Mends":
        """Of the guesses that lose something, only the last is known to have helped."""
        habits = {habit for habit in self.habits if habit not in _LEFT_OUT or habit not in before_last.habits}
        return Mends(before.habits | habits, self.media if self.media != before_last.media else before.media)

    def left_out_since(self, earlier: "Mends") -> Iterator[str]:
        if self.media != earlier.media:
            yield "a picture or file, which is left out"
        yield from (words for habit, words in _LEFT_OUT.items() if habit in self.habits - earlier.habits)

    def _without_media(self, part: Any) -> Any:
        if _key(part) not in self.media or not _media_in(part):
            return part
        items = [_NO_MEDIA if is_multi_modal_content(item) else item for item in _items(part)]
        return replace(part, content="\n".join(items) if all(isinstance(item, str) for item in items) else items)


def _items(part: Any) -> Sequence[Any]:
    return part.content if isinstance(part.content, list | tuple) else [part.content]


def _media_in(part: Any) -> bool:
    return isinstance(part, ToolReturnPart | UserPromptPart) and any(map(is_multi_modal_content, _items(part)))


def _key(part: Any) -> str:
    return f"{getattr(part, 'tool_call_id', '')}@{part.timestamp.timestamp()}"


def with_parts(message: Any, parts: Iterable[Any]) -> ModelMessage:
    changed: ModelMessage = replace(message, parts=[part for part in parts if part is not None])
    return changed


def _each_part(messages: list[ModelMessage], kind: Any, mend: Callable[[Any], Any]) -> list[ModelMessage]:
    """`mend` returns the part itself, another, or `None` to drop it."""
    mended: list[ModelMessage] = []
    for message in messages:
        parts = [mend(part) if isinstance(part, kind) else part for part in message.parts]
        if any(new is not old for new, old in zip(parts, message.parts, strict=True)):
            message = with_parts(message, parts)
        if message.parts:
            mended.append(message)
    return mended


def _well_formed(call: ToolCallPart) -> ToolCallPart:
    """The model has been told of its mistake in the call's result. Many servers would refuse to see it again."""
    if not 0 < len(call.tool_name) <= 64 or _NOT_IN_A_NAME.search(call.tool_name):
        call = replace(call, tool_name=_NOT_IN_A_NAME.sub("_", call.tool_name)[:64] or "unnamed")
    if isinstance(call.args, str):
        try:
            msgspec.json.decode(call.args, type=dict[str, msgspec.Raw])
        except UNREADABLE:
            return replace(call, args={"unreadable_arguments": call.args[:1000]} if call.args.strip() else {})
    return call


def _without_thinking_level(request: Outgoing) -> Outgoing:
    settings: Any = {key: value for key, value in request.settings.items() if not re.search("thinking|reasoning", key)}
    return replace(request, settings=settings)


def _without_past_thinking(request: Outgoing) -> Outgoing:
    return replace(request, messages=_each_part(request.messages, ThinkingPart, lambda _: None))


def _with_joined_prompts(request: Outgoing) -> Outgoing:
    """For a template in which the user never speaks twice running, and nor does the model."""
    messages: list[Any] = []
    for message in request.messages:
        if not message.parts:
            continue
        if not messages or messages[-1].kind != message.kind:
            messages.append(with_parts(message, ()))
        parts = messages[-1].parts
        for part in message.parts:
            if isinstance(part, RetryPromptPart) and not part.tool_name:
                part = UserPromptPart(part.model_response(), timestamp=part.timestamp)
            if isinstance(part, UserPromptPart) and parts and isinstance(parts[-1], UserPromptPart):
                items = [*_items(parts[-1]), *_items(part)]
                parts[-1] = replace(part, content="\n\n".join(items) if all(type(i) is str for i in items) else items)
            else:
                parts.append(part)
    return replace(request, messages=messages)


def _with_strict_turns(request: Outgoing) -> Outgoing:
    """For a template in which only the model may speak after a tool."""
    messages: list[ModelMessage] = []
    for message in _with_joined_prompts(request).messages:
        said = [part for part in message.parts if isinstance(part, UserPromptPart)]
        if isinstance(message, ModelRequest) and said and any(getattr(p, "tool_name", None) for p in message.parts):
            results = [part for part in message.parts if not isinstance(part, UserPromptPart)]
            pause = ModelResponse([TextPart("I have those results.")], timestamp=said[0].timestamp)
            messages += [replace(message, parts=results), pause, replace(message, parts=said)]
        else:
            messages.append(message)
    return replace(request, messages=messages)


def _with_plain_ids(request: Outgoing) -> Outgoing:
    """Nine letters or digits, and never the same twice, is what every server takes."""
    ids: dict[str, str] = {}
    taken: set[str] = set()

    def renamed(part: Any) -> Any:
        if isinstance(part, ToolCallPart):
            new = part.tool_call_id
            while new in taken or not re.fullmatch("[A-Za-z0-9]{9}", new):
                new = hashlib.sha256(f"{new}{len(taken)}".encode()).hexdigest()[:9]
            ids[part.tool_call_id] = new
            taken.add(new)
        return replace(part, tool_call_id=ids.get(part.tool_call_id, part.tool_call_id))

    kinds = (ToolCallPart, ToolReturnPart, RetryPromptPart)
    return replace(request, messages=_each_part(request.messages, kinds, renamed))


def _without_tool_choice(request: Outgoing) -> Outgoing:
    settings: Any = {key: value for key, value in request.settings.items() if key != "tool_choice"}
    return replace(request, settings=settings)


def _without_system_role(request: Outgoing) -> Outgoing:
    instructions = "\n\n".join(part.content for part in request.parameters.instruction_parts or ())
    first, *rest = (
        replace(each, instructions=None) if isinstance(each, ModelRequest) else each for each in request.messages
    )
    opening = [UserPromptPart(instructions, timestamp=datetime.fromtimestamp(0, UTC))] * bool(instructions)
    parameters = replace(request.parameters, instruction_parts=[])
    return _with_joined_prompts(
        Outgoing([with_parts(first, [*opening, *first.parts]), *rest], request.settings, parameters)
    )


def _without_stream_options(request: Outgoing) -> Outgoing:
    from openai import omit  # only its SDK sends them, and it is slow to import for other providers

    return replace(request, settings=request.settings | {"extra_body": {"stream_options": omit}})


def _with_text_beside_calls(request: Outgoing) -> Outgoing:
    """For a server that refuses the `null` content of a reply that has only calls."""
    messages = [
        with_parts(each, [TextPart(""), *each.parts]) if isinstance(each, ModelResponse) and each.text is None else each
        for each in request.messages
    ]
    return replace(request, messages=messages)


def _with_plain_schemas(request: Outgoing) -> Outgoing:
    tools = [
        replace(tool, parameters_json_schema=plainest(tool.parameters_json_schema), strict=False)
        for tool in request.parameters.function_tools
    ]
    return replace(request, parameters=replace(request.parameters, function_tools=tools))


_MENDS: dict[Habit, Callable[[Outgoing], Outgoing]] = {
    "no tool choice": _without_tool_choice,
    "no system role": _without_system_role,
    "joined prompts": _with_joined_prompts,
    "strict turns": _with_strict_turns,
    "plain ids": _with_plain_ids,
    "no past thinking": _without_past_thinking,
    "no thinking level": _without_thinking_level,
    "plain schemas": _with_plain_schemas,
    "text with calls": _with_text_beside_calls,
    "no stream options": _without_stream_options,
}
_GUESSES = [habit for habit in _MENDS if habit not in ("no system role", "no stream options")]
"""In the order in which they are tried when a server does not say what it dislikes: the harmless ones first."""

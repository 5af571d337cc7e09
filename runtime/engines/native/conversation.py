"""The model's messages, kept in step with the history file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

from msgspec import Raw
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
    repair_messages,
)

from ....actors.briefing import Situation
from ....actors.codec import encode
from ....actors.model_text import NOTE_TAG
from ....actors.worker_messages import Input
from ...store import history
from .requests.compaction import Task, text_of

_INPUT = "callboard_input"


def request_for(given: Input, content: str | Sequence[UserContent]) -> ModelRequest:
    return tag(ModelRequest([UserPromptPart(content)]), given)


def tag(request: ModelRequest, given: Input) -> ModelRequest:
    request.metadata = {_INPUT: (given.number, given.source)}
    return request


def _trailing_requests(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    return list(takewhile(lambda message: message.kind == "request", reversed(messages)))[::-1]


def _dump(messages: Sequence[ModelMessage]) -> bytes:
    # Instructions are made afresh at each mount. Saved with every request, they would outweigh the conversation.
    lean = [replace(each, instructions=None) if isinstance(each, ModelRequest) else each for each in messages]
    try:
        return ModelMessagesTypeAdapter.dump_json(lean)
    except ValueError:  # a lone surrogate, from a file name or a model's broken escape
        return encode(ModelMessagesTypeAdapter.dump_python(lean, mode="json"))


class Conversation:
    def __init__(self, path: str, on_read: Callable[[int], None], on_saved: Callable[[Raw], None]) -> None:
        self.messages: list[ModelMessage] = []
        self.answer = ""
        self.first_situation: Situation | None = None
        self.latest_situation: Situation | None = None
        self.unsaved_situation: Situation | None = None
        self._earlier: list[str] = []
        self._current: list[str] = []
        self._load(path)
        self._file, self._on_read, self._on_saved = history.Appender(path), on_read, on_saved
        self._saved_requests = 0
        """How many of the requests after the last response are in the file."""

    @property
    def task(self) -> Task:
        return Task(self._current, self._earlier)

    def _load(self, path: str) -> None:
        for entry, position in history.read(path):
            try:
                if isinstance(entry, history.ContextEntry):
                    self.messages = ModelMessagesTypeAdapter.validate_json(bytes(entry.messages))
                    continue
                self.messages += ModelMessagesTypeAdapter.validate_json(b"[%b]" % entry.message)
            except ValueError as error:
                raise history.damaged_entry(path, position, error) from None
            if entry.source in ("prompt", "steer"):
                self._earlier += _said_in(self.messages[-1])
            self.first_situation = self.first_situation or entry.situation
            self.latest_situation = entry.situation or self.latest_situation
        self.messages = repair_messages(self.messages)  # a call that a kill left without a result gets one

    def begin_run(self, earlier: Sequence[ModelMessage]) -> None:
        self._saved_requests = len(_trailing_requests(earlier))

    def save_requests(self, messages: Sequence[ModelMessage], *, to_be_sent: bool) -> None:
        """A steer or report that no model will be sent stays unread, and out of the history."""
        for request in _trailing_requests(messages)[self._saved_requests :]:
            metadata = dict(request.metadata or {})
            number, source = metadata.pop(_INPUT, (None, None))
            if to_be_sent or source in (None, "prompt"):
                message = _one(replace(request, metadata=metadata or None))
                self._file.append(
                    history.MessageEntry(message, None if source == "check" else source, self.unsaved_situation)
                )
                self.unsaved_situation = None
                self._on_saved(message)
                if source in ("prompt", "steer"):
                    self._current += _said_in(request)
                if number is not None:
                    self._on_read(number)
            self._saved_requests += 1

    def save_response(self, response: ModelResponse) -> None:
        message = _one(response)
        self.answer = history.answer_after(self.answer, history.outline(message))
        self._file.append(history.MessageEntry(message))
        self._on_saved(message)
        self._saved_requests = 0

    def keep_interrupted_output(self, output: str) -> None:
        """As the result of the first command that has none."""
        self.messages = repair_messages(self.messages)
        parts = (part for request in _trailing_requests(self.messages) for part in request.parts)
        for part in parts:
            if (
                isinstance(part, ToolReturnPart)
                and part.tool_name in ("bash", "run_code")
                and part.outcome == "interrupted"
            ):
                part.content = output
                return

    def save_note(self, text: str) -> None:
        """Between runs."""
        self.messages.append(note := ModelRequest([UserPromptPart(text)]))
        self._file.append(history.MessageEntry(_one(note)))

    def save_partial_text(self, text: str) -> None:
        if text.strip():
            self.save_response(ModelResponse([TextPart(text)], state="interrupted"))

    def save_compaction(self, messages: Sequence[ModelMessage]) -> None:
        self._file.append(history.ContextEntry(Raw(_dump(messages))))
        self.begin_run(messages)

    def sync(self) -> None:
        self._file.sync()


def _said_in(request: ModelMessage) -> list[str]:
    texts = (text_of(part) for part in request.parts if isinstance(part, UserPromptPart))
    return [text for text in texts if not text.startswith(NOTE_TAG)]


def _one(message: ModelMessage) -> Raw:
    return Raw(_dump([message])[1:-1])

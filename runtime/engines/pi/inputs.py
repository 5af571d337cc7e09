"""Which of the steers and reports that Pi was given it has not read yet."""

from collections.abc import Callable

from .history import Message


class UnreadInputs:
    def __init__(self, on_read: Callable[[int], None]) -> None:
        self._on_read = on_read
        self.prompt: int | None = None
        self.note: int | None = None
        self.reports: list[int] = []
        self.steers: dict[int, str] = {}
        """By the text that Pi queued, which hooks, skills and templates may have changed."""
        self.steer_being_given: int | None = None
        self._queue_length = 0

    def queue_changed(self, queue: list[str]) -> None:
        if self.steer_being_given is not None and len(queue) > self._queue_length:
            self.steers[self.steer_being_given] = queue[-1]
        self._queue_length = len(queue)

    def saved(self, message: Message) -> None:
        number = None
        if message.source == "prompt":
            number, self.prompt = self.prompt, None
        elif message.source == "note":
            number, self.note = self.note, None
        elif message.source == "report" and self.reports:
            number = self.reports.pop(0)
        elif message.source == "steer":
            number = next((each for each, text in self.steers.items() if text == message.text), None)
        if number is not None:
            self.steers.pop(number, None)
            self._on_read(number)

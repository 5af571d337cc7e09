"""Where the user types: Enter sends, and earlier inputs are a key away."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from ..terminal_text import inert
from .completion import Suggestion, Suggestions, being_typed


class Editor(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+j", "new_line", "New line")]

    @dataclass
    class Sent(Message):
        text: str

    def __init__(self, suggest: Callable[[str], Iterable[Suggestion]]) -> None:
        super().__init__(highlight_cursor_line=False)
        self._suggest, self.suggestions = suggest, Suggestions()
        self.cursor_blink = False  # blinking would keep an idle window drawing
        self.earlier: list[str] = []
        self._steps_back = 0
        self._draft = ""
        self._suggested_for: str | None = None

    def on_key(self, event: events.Key) -> None:
        # Not left to bindings, which would act out of order with letters that are typed quickly.
        if self.suggestions.display and self._took_for_suggestions(event.key):
            event.stop()
            event.prevent_default()
        elif event.key in ("enter", "ctrl+j", "shift+enter", "alt+enter"):
            event.stop()
            event.prevent_default()
            self._send() if event.key == "enter" else self.action_new_line()

    @property
    def _typed(self) -> str | None:
        row, column = self.cursor_location
        typed = being_typed(self.document[row][:column])
        return None if typed and typed.startswith("/") and row else typed

    def on_text_area_changed(self) -> None:
        self.suggest()

    def suggest(self) -> None:
        self._suggested_for = typed = None if self._steps_back else self._typed
        self.suggestions.show(self._suggest(typed) if typed else ())

    def _took_for_suggestions(self, key: str) -> bool:
        if self._suggested_for != self._typed:  # keys can come faster than changes are announced
            self.suggest()
        if key == "escape":
            self.suggestions.show(())
        elif key in ("up", "down"):
            self.suggestions.action_cursor_up() if key == "up" else self.suggestions.action_cursor_down()
        elif key in ("tab", "enter") and (typed := self._typed) and (chosen := self.suggestions.chosen):
            is_a_guess = typed.startswith("@") and not self.suggestions.highlighted  # the word may be only a word
            if key == "enter" and (chosen == typed or is_a_guess):
                return False
            row, column = self.cursor_location
            self.replace(chosen + " " * (not chosen.endswith("/")), (row, column - len(typed)), (row, column))
        else:
            return False
        return True

    def _send(self) -> None:
        if text := self.set_aside():
            self.post_message(self.Sent(text))

    def set_aside(self) -> str:
        """Empty the editor. Its text is still a key away."""
        if text := self.text.strip():
            self.earlier.append(text)
        self._steps_back = 0
        self.clear()
        return text

    def action_new_line(self) -> None:
        self.insert("\n")

    def give_back(self, text: str) -> None:
        """Text that did not reach its reader returns, ahead of anything typed since."""
        self._show("\n".join(part for part in (text, self.text) if part))

    def action_cursor_up(self, select: bool = False) -> None:
        if select or not self.navigator.is_first_wrapped_line(self.cursor_location) or not self._recall(1):
            super().action_cursor_up(select)

    def action_cursor_down(self, select: bool = False) -> None:
        if select or not self.navigator.is_last_wrapped_line(self.cursor_location) or not self._recall(-1):
            super().action_cursor_down(select)

    def _recall(self, step: int) -> bool:
        if not 0 <= self._steps_back + step <= len(self.earlier):
            return False
        if self._steps_back == 0:
            self._draft = self.text
        self._steps_back += step
        self._show(self.earlier[-self._steps_back] if self._steps_back else self._draft)
        return True

    def _show(self, text: str) -> None:
        self.text = inert(text)
        self.move_cursor(self.document.end)

    def on_paste(self, event: events.Paste) -> None:
        event.text = as_pasted(event.text)  # runs before the editor inserts it


def as_pasted(text: str) -> str:
    return inert(text.replace("\r\n", "\n").replace("\r", "\n"))

"""Questions that need the user: approvals, an extension's dialogs, trust, and quitting."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static

from ..terminal_text import inert, one_line
from .editor import as_pasted

DEAF_FOR_S = 0.7
"""A key that was meant for something else is no answer to a question that has just appeared."""


@dataclass(frozen=True)
class Choice:
    """Its key is not a letter, because a question can appear in the middle of a sentence."""

    id: Literal["yes", "always", "rule", "look", "reason", "no"]
    label: str


_KEYS = {"yes": "ctrl+y", "always": "ctrl+o", "rule": "ctrl+g", "look": "ctrl+t", "reason": "ctrl+r", "no": "escape"}
_APPROVING = ("yes", "always", "rule")
NO = Choice("no", "No")


class DialogScreen(ModalScreen[str | None]):
    """Gives a choice's id, a picked option or typed text. No gives `None`."""

    AUTO_FOCUS = "OptionList, Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "read_line(-1)", show=False),
        Binding("down", "read_line(1)", show=False),
        Binding("pageup", "read_page(-1)", show=False),
        Binding("pagedown", "read_page(1)", show=False),
    ]

    @dataclass
    class TypedOn(Message):
        """The user is still writing the message that this question interrupted. `None` is a backspace."""

        text: str | None

    def __init__(
        self,
        heading: str,
        body: str,
        choices: Sequence[Choice] = (),
        options: Sequence[str] = (),
        *,
        typed: bool = False,
    ) -> None:
        super().__init__()
        self._heading, self._choices, self._options, self._typed = heading, choices, options, typed
        self._body = VerticalScroll(Static(Content(inert(body).expandtabs(4))), classes="body", can_focus=False)
        self._more = Static("There is more: scroll to the end (↓, PgDn) before you say yes.", classes="more")
        self._read_whole = self._withdrawn = False
        self._shown_at = time.monotonic()

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(Content(one_line(self._heading)), classes="heading")
            yield self._body
            yield self._more
            if self._options:
                yield OptionList(*(Content(one_line(option)) for option in self._options))
            if self._typed:
                yield Input()
            for approves in (True, False):
                if row := [each for each in (*self._choices, NO) if (each.id in _APPROVING) == approves]:
                    yield Horizontal(*(_button(each, disabled=approves) for each in row))

    def on_mount(self) -> None:
        self.watch(self._body, "scroll_y", self._check_read, init=False)
        self.watch(self._body, "virtual_size", self._check_when_drawn)

    def _check_when_drawn(self) -> None:
        self.call_after_refresh(self._check_read)

    def _check_read(self) -> None:
        """Nothing can be approved while part of it has never been on screen."""
        self._read_whole |= self._body.size.height > 0 and self._body.scroll_y >= self._body.max_scroll_y
        self._more.display = bool(self._choices) and not self._read_whole
        for button in self.query(Button):
            button.disabled = not self._read_whole and button.id in _APPROVING

    def withdraw(self) -> None:
        """Only the top screen can be dismissed, so one that is covered goes when it is uncovered."""
        self._withdrawn = True
        if self.is_current and self.is_active:
            self.dismiss(None)

    def on_screen_resume(self) -> None:
        if self._withdrawn:
            self.withdraw()

    def action_read_line(self, direction: int) -> None:
        self._body.scroll_relative(y=direction, animate=False)

    def action_read_page(self, direction: int) -> None:
        self.action_read_line(direction * self._body.size.height)

    def on_key(self, event: events.Key) -> None:
        chosen = next((choice for choice in (*self._choices, NO) if event.key == _KEYS[choice.id]), None)
        if chosen:
            event.stop()
            if time.monotonic() - self._shown_at >= DEAF_FOR_S:
                self.query_one(f"#{chosen.id}", Button).press()
        elif self._choices and event.key == "backspace":
            self.post_message(self.TypedOn(None))
        elif self._choices and event.key == "enter" and self.focused is None:
            self.post_message(self.TypedOn("\n"))
        elif self._choices and event.is_printable and event.character:
            self.set_focus(None)  # so that the Enter at the end of the sentence presses nothing
            event.stop()
            self.post_message(self.TypedOn(event.character))

    def on_paste(self, event: events.Paste) -> None:
        if self._choices:
            self.post_message(self.TypedOn(as_pasted(event.text)))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(None if event.button.id == NO.id else event.button.id)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._options[event.option_index])

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


def _button(choice: Choice, *, disabled: bool) -> Button:
    key = _KEYS[choice.id].replace("ctrl+", "^").replace("escape", "Esc")
    return Button(Content(f"{choice.label} ({key})"), id=choice.id, compact=True, disabled=disabled)


async def put(app: App[Any], question: DialogScreen) -> str | None:
    answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
    app.push_screen(question, lambda value: None if answer.done() else answer.set_result(value))
    try:
        return await answer
    except asyncio.CancelledError:  # it was withdrawn
        question.withdraw()
        raise

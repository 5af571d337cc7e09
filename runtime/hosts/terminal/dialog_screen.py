"""Questions that need the user: approvals, an extension's dialogs, trust, and quitting."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static

from ..terminal_text import inert, one_line

DEAF_FOR_S = 0.4
"""A key that was meant for the previous question is no answer to this one."""


@dataclass(frozen=True)
class Choice:
    """Its key is not a letter, because a question can appear in the middle of a sentence."""

    id: Literal["yes", "always", "no"]
    label: str


_KEYS = {"yes": ("ctrl+y", "^y"), "always": ("ctrl+o", "^o"), "no": ("escape", "Esc")}
NO = Choice("no", "No")


class DialogScreen(ModalScreen[str | None]):
    """Gives a choice's id, a picked option or typed text. No gives `None`."""

    AUTO_FOCUS = "OptionList, Input"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)", "No"),
        Binding("up", "read_line(-1)", show=False),
        Binding("down", "read_line(1)", show=False),
        Binding("pageup", "read_page(-1)", show=False),
        Binding("pagedown", "read_page(1)", show=False),
    ]

    @dataclass
    class TypedOn(Message):
        """The user is still writing the message that this question interrupted."""

        text: str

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
            with Horizontal():
                for choice in (*self._choices, NO):
                    label = Content(f"{choice.label} ({_KEYS[choice.id][1]})")
                    yield Button(label, id=choice.id, compact=True, disabled=choice is not NO)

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
            button.disabled = not self._read_whole and button.id != NO.id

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
        chosen = next((choice for choice in self._choices if event.key == _KEYS[choice.id][0]), None)
        if chosen and time.monotonic() - self._shown_at >= DEAF_FOR_S:
            self.query_one(f"#{chosen.id}", Button).press()
        elif self._choices and event.is_printable and event.character:
            self.set_focus(None)  # so that the Enter at the end of the sentence presses nothing
            self.post_message(self.TypedOn(event.character))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(None if event.button.id == NO.id else event.button.id)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._options[event.option_index])

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)

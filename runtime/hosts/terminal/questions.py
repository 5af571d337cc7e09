"""Questions that need the user: approvals, an extension's dialogs, trust, and quitting."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button, Input, OptionList, Static

from ..terminal_text import inert, one_line

PAUSE_BEFORE_KEYS_S = 0.5
"""A question can appear in the middle of a sentence, whose next letter is not an answer."""


@dataclass(frozen=True)
class Choice:
    key: str
    label: str


NO = Choice("n", "No")


class Question(ModalScreen[str | None]):
    """Gives a choice's key, a picked option or typed text. No, Esc and a stray Enter all give `None`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss(None)", "No"),
        Binding("left", "app.focus_previous", show=False),
        Binding("right", "app.focus_next", show=False),
        Binding("up", "read(-1)", show=False),
        Binding("down", "read(1)", show=False),
        Binding("pageup", "read(-8)", show=False),
        Binding("pagedown", "read(8)", show=False),
    ]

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
        self._last_key = time.monotonic()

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
                    label = Content(f"{choice.label} ({choice.key})" if self._choices else "Cancel (Esc)")
                    yield Button(label, id=choice.key, compact=True, disabled=choice is not NO)

    def on_mount(self) -> None:
        self.query("OptionList, Input, #n").first().focus()
        self.watch(self._body, "scroll_y", self._check_read, init=False)
        self.watch(self._body, "virtual_size", self._check_when_drawn)

    def _check_when_drawn(self) -> None:
        self.call_after_refresh(self._check_read)

    def _check_read(self) -> None:
        """Nothing can be approved while part of it has never been on screen."""
        self._read_whole |= self._body.size.height > 0 and self._body.scroll_y >= self._body.max_scroll_y
        self._more.display = bool(self._choices) and not self._read_whole
        for button in self.query(Button):
            button.disabled = not self._read_whole and button.id != NO.key

    def withdraw(self) -> None:
        """Only the top screen can be dismissed, so one that is covered goes when it is uncovered."""
        self._withdrawn = True
        if self.is_current and self.is_active:
            self.dismiss(None)

    def on_screen_resume(self) -> None:
        if self._withdrawn:
            self.withdraw()

    def action_read(self, lines: int) -> None:
        self._body.scroll_relative(y=lines, animate=False)

    def on_key(self, event: events.Key) -> None:
        paused = time.monotonic() - self._last_key >= PAUSE_BEFORE_KEYS_S
        if event.is_printable:
            self._last_key = time.monotonic()
        if paused and self._choices and event.key in (choice.key for choice in (*self._choices, NO)):
            self.query_one(f"#{event.key}", Button).press()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(None if event.button.id == NO.key else event.button.id)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.dismiss(self._options[event.option_index])

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)

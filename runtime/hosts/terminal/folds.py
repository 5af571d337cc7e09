"""Calls and reports in a transcript: one line each, which opens on a click or Enter."""

import difflib
from collections.abc import Iterator
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalGroup, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Static

from ....actors.model_text import REPORT_TAG, clip
from ...engines.transcript import USERS_OWN, Item
from .. import formats
from .rendering import colour_of_diff, plain, prose

_SHORT_LINES = 14
_MOST_DIFF_LINES = 400
_TAIL_LINES = 6
_OWN_LINES = 60
_THEME = {"green": "$text-success", "red": "$text-error", "cyan": "$text-accent"}


class Fold(VerticalGroup, can_focus=True):
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "toggle_open", "Open or fold")]

    def __init__(self, line: str, text: str, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._line, self._text, self._is_open = line, text, False
        self._head, self._is_composed = Static(classes="head"), False

    def compose(self) -> ComposeResult:
        self._is_composed = True
        self._draw_head()
        yield self._head
        yield from self._below()

    def _below(self) -> Iterator[Widget]:
        if self._is_open:
            yield Static(plain(self._text), classes="below")

    def _draw_head(self) -> None:
        self._head.update(Content(f"{'✗' if self.has_class('failed') else '▾' if self._is_open else '▸'} {self._line}"))

    def _draw(self) -> None:
        if self._is_composed:
            self._draw_head()
            self.remove_children(self.children[1:])
            self.mount_all(list(self._below()))

    def action_toggle_open(self) -> None:
        self._is_open = not self._is_open
        self._draw()
        if self._is_open and isinstance(view := self.parent, VerticalScroll):
            view.release_anchor()  # or it would show the end of what has just opened
            self.call_after_refresh(self._show_from_top, view)

    def _show_from_top(self, view: VerticalScroll) -> None:
        view.scroll_to_widget(self, animate=False, top=self.size.height > view.size.height)

    def on_click(self) -> None:
        if not self.screen.get_selected_text():
            self.action_toggle_open()


class ReportFold(Fold):
    def __init__(self, text: str) -> None:
        head, _, rest = text.removeprefix(REPORT_TAG).partition("\n")
        self._facts, _, answer = f"\n{rest}".partition("\n\n")
        summary = formats.first_line(self._facts if not head.endswith("completed") else answer.lstrip("# \n"), 200)
        classes = "report" if head.endswith("completed") else "report failed"
        super().__init__(f"report from {formats.first_line(head, 300)} · {summary}", answer, classes)

    def _below(self) -> Iterator[Widget]:
        if self._is_open:
            yield prose(self._text)
            if self._facts:
                yield Static(plain(self._facts.strip()), classes="below")


class CallFold(Fold):
    def __init__(self, call: Item) -> None:
        self.tool, arguments = call.tool, formats.arguments_of(call)
        self._diff = list(_diff_of(arguments)) if call.tool in ("edit", "write") else []
        added, removed = (sum(line.startswith(sign) for line in self._diff) for sign in "+-")
        line = formats.call_line(call) + f"  +{added} -{removed}" * bool(self._diff)
        shown = arguments.get("command", "" if self._diff else call.text)
        super().__init__(line, "" if call.tool == USERS_OWN else clip(str(shown), 4000))
        self._is_open = 0 < len(self._diff) <= _SHORT_LINES or call.tool == USERS_OWN
        self._tail: Static | None = None

    def show_output(self, tail: str) -> None:
        lines = (line.rpartition("\r")[2][:300] for line in tail.replace("\r\n", "\n").rstrip().split("\n"))
        content = plain("\n".join(list(lines)[-_TAIL_LINES:]))
        if self._tail:
            self._tail.update(content)
        else:
            self._tail = Static(content, classes="below tail")
            self._draw()

    def finish(self, result: Item) -> None:
        self._tail = None
        if result.failed:
            self.add_class("failed")
            is_command = self.tool in ("bash", USERS_OWN) and not result.text.startswith("Not run")
            cause = next((line for line in result.text[-2000:].split("\n")[::-1] if line.startswith("[exit")), "")
            self._line += f" · {formats.first_line(cause if is_command and cause else result.text, 200)}"
            self._is_open = self.tool == USERS_OWN
        if self.tool == USERS_OWN and len(lines := result.text.split("\n")) > _OWN_LINES:
            self._text = "\n".join([f"… {len(lines) - _OWN_LINES:,} earlier lines", *lines[-_OWN_LINES:]])
        elif result.failed or not self._diff:
            self._text = f"{self._text}\n\n{result.text}".strip("\n")
        self._draw()

    def _below(self) -> Iterator[Widget]:
        if self._is_open and self._diff:
            more = len(self._diff) - _MOST_DIFF_LINES
            shown = [*self._diff[:_MOST_DIFF_LINES], *[f"… {more:,} more lines: see /diff"] * (more > 0)]
            lines = (plain(line[:500], _THEME.get(colour_of_diff(line[:1]), "")) for line in shown)
            yield Static(Content("\n").join(lines), classes="below")
        if self._text:
            yield from super()._below()
        if self._tail:
            yield self._tail


def _diff_of(arguments: dict[str, Any]) -> Iterator[str]:
    """From the call's own arguments, as the native engine or Pi spells them."""
    if isinstance(content := arguments.get("content"), str):
        yield from (f"+{line}" for line in content.splitlines())
        return
    several = arguments.get("replacements") or arguments.get("edits")
    for number, pair in enumerate(several if isinstance(several, list) else [arguments]):
        if isinstance(pair, dict):
            old, new = (str(pair.get(f"{s}_text") or pair.get(f"{s}Text") or "").splitlines() for s in ("old", "new"))
            yield from ["@@"] * (number > 0)
            if len(old) + len(new) > _MOST_DIFF_LINES:  # matching lines up takes quadratic time
                yield from (*(f"-{line}" for line in old), *(f"+{line}" for line in new))
            else:
                yield from list(difflib.unified_diff(old, new, lineterm=""))[3:]

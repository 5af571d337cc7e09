"""A diff that fills the screen. It draws only the lines in view, however many there are."""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.screen import ModalScreen
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Footer, Static

from ..terminal_text import inert, one_line
from .rendering import colour_of_diff

_WIDEST = 2000


class _Lines(ScrollView, can_focus=True):
    def __init__(self, text: str) -> None:
        super().__init__()
        self._lines = text.removesuffix("\n").split("\n")
        self.virtual_size = Size(min(max(map(len, self._lines)) + 8, _WIDEST), len(self._lines))

    def render_line(self, y: int) -> Strip:
        left, top = self.scroll_offset
        line = self._lines[top + y] if top + y < len(self._lines) else ""
        text = inert(line[:_WIDEST].removesuffix("\r")).expandtabs(4)
        strip = Strip([Segment(text, self.rich_style + Style.parse(colour_of_diff(line) or "none"))])
        return strip.crop_extend(left, left + self.size.width, self.rich_style)


class DiffScreen(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss", "Close")]

    def __init__(self, heading: str, text: str) -> None:
        super().__init__()
        self._heading, self._text = heading, text

    def compose(self) -> ComposeResult:
        yield Static(Content(one_line(self._heading)), classes="heading")
        yield _Lines(self._text)
        yield Footer(compact=True)

"""A conversation as it grows. Only its end is drawn, so its length does not slow the window."""

import re
from collections import deque
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Button, Markdown, Static

from ....actors.errors import RefusedError
from ....actors.model_text import REPORT_TAG, clip
from ...engines.transcript import Item, Transcript
from .. import formats
from ..terminal_text import inert

PAGE = 30
_CODE_LIKE = re.compile(r"_+|(?<=\w)\*(?=\w)")
_MOST_DRAWN = 4 * PAGE
_MOST_CHARS = 20_000
_MOST_MARKDOWN_LINES = 150
"""Each block of Markdown is a widget. Beyond this, plain text is much quicker to draw."""


def plain(text: str, style: str = "") -> Content:
    if len(text) > _MOST_CHARS:
        text = f"{text[:_MOST_CHARS]}\n… {len(text) - _MOST_CHARS:,} more characters: see `callboard log --whole`"
    return Content.styled(inert(text).expandtabs(4), style) if style else Content(inert(text).expandtabs(4))


def _parser() -> MarkdownIt:
    """Formatting only. HTML, links, images and entities could hide text or bring back what `inert` took out."""
    parser = MarkdownIt("js-default").disable(["link", "image", "autolink", "reference", "entity"])
    parser.inline.ruler.before("emphasis", "code_like", _keep_code_like)
    return parser


def _keep_code_like(state: StateInline, silent: bool) -> bool:
    """`__init__.py` and `2*3*4` are not emphasis."""
    found = _CODE_LIKE.match(state.src, state.pos)
    if found:
        state.pending += "" if silent else found[0]
        state.pos = found.end()
    return found is not None


def markdown(text: str) -> Markdown:
    return Markdown(inert(text), parser_factory=_parser, open_links=False)


class Fold(Static, can_focus=True):
    """One line, which opens on a click or Enter."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,space", "toggle_open", "Open or fold")]

    def __init__(self, line: str, body: str, classes: str) -> None:
        super().__init__(classes=classes)
        self.line, self.body, self.is_open = line, body, False
        self._draw()

    def extend(self, more: str) -> None:
        self.body += f"\n\n{more}"
        self._draw()

    def action_toggle_open(self) -> None:
        self.is_open = not self.is_open
        self._draw()

    def on_click(self) -> None:
        self.action_toggle_open()

    def _draw(self) -> None:
        self.set_class(self.is_open, "open")
        head = Content(f"{'▾' if self.is_open else '▸'} {self.line}")
        self.update(Content.assemble(head, "\n", plain(self.body, "$text-muted")) if self.is_open else head)


class TranscriptView(VerticalScroll):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.items: list[Item] = []
        self._transcript: Transcript | None = Transcript(path)
        self._first_drawn = 0
        self._shown_early: list[tuple[Item, Widget]] = []
        self._open_calls: deque[Fold] = deque()
        self._earlier = Button("Show earlier messages", compact=True, classes="earlier")
        self._live: Markdown | None = None

    def on_mount(self) -> None:
        self.mount(self._earlier)
        self._earlier.display = False
        self.anchor()
        self.catch_up()

    def catch_up(self) -> None:
        """Draw what has been saved since the last call."""
        if self._live or not (self._transcript and self._transcript.has_grown()):
            return
        new: list[Item] = []
        problem = None
        try:
            new.extend(self._transcript.read_on())
        except RefusedError as refusal:
            self._transcript, problem = None, refusal.message
        unseen = [item for item in new if not self._was_shown_early(item)]
        self.items += unseen
        at_the_end = self.scroll_y >= self.max_scroll_y
        if len(unseen) > PAGE or (at_the_end and len(self.children) > _MOST_DRAWN):
            self._redraw(len(self.items) - PAGE)
        else:
            self.mount_all(self._widgets(unseen))
        if problem:
            self.note(problem)

    def _was_shown_early(self, item: Item) -> bool:
        return item.kind in ("prompt", "steer", "report") and self._forget_early(item.text) is not None

    def _forget_early(self, text: str) -> tuple[Item, Widget] | None:
        found = next((each for each in self._shown_early if each[0].text == text), None)
        if found:
            self._shown_early.remove(found)
        return found

    def show_early(self, item: Item) -> None:
        """Input appears at once, though it is saved only when the model is about to read it."""
        (widget,) = self._widgets([item])
        self._shown_early.append((item, widget))
        self.items.append(item)
        self.mount(widget)

    def take_back(self, text: str) -> None:
        if found := self._forget_early(text):
            item, widget = found
            self.items = [each for each in self.items if each is not item]
            widget.remove()

    def note(self, text: str) -> None:
        self.mount(Static(plain(text), classes="note"))

    async def stream(self, piece: str, replaces: int) -> None:
        if self._live is None:
            self.catch_up()
            self._live = markdown("")
            await self.mount(self._live)
        if replaces:
            await self._live.update(self._live.source[:-replaces])
        if self._live.source.count("\n") > _MOST_MARKDOWN_LINES:
            await self._live.update("…\n\n")  # it is all there once it is saved
        await self._live.append(inert(piece))

    def end_stream(self) -> None:
        """The saved message takes the place of its pieces."""
        with self.app.batch_update():
            if self._live:
                self._live.remove()
                self._live = None
            self.catch_up()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        event.stop()
        self._redraw(self._first_drawn - PAGE)
        self.release_anchor()
        self.scroll_home(animate=False)

    def _redraw(self, first: int) -> None:
        self._first_drawn = max(first, 0)
        self._earlier.display = self._first_drawn > 0
        self._open_calls.clear()
        self.remove_children([child for child in self.children if child not in (self._earlier, self._live)])
        self.mount_all(self._widgets(self.items[self._first_drawn :]), after=self._earlier)

    def _widgets(self, items: list[Item]) -> list[Widget]:
        widgets: list[Widget] = []
        for item in items:
            match item.kind:
                case "prompt" | "steer":
                    widgets.append(Static(plain(item.text), classes="said"))
                case "text" if item.text.count("\n") < _MOST_MARKDOWN_LINES and len(item.text) < _MOST_CHARS:
                    widgets.append(markdown(item.text))
                case "text":
                    widgets.append(Static(Content(inert(item.text).expandtabs(4)), classes="long"))
                case "call":
                    self._open_calls.append(Fold(formats.call_line(item), clip(item.text, 4000), "call"))
                    widgets.append(self._open_calls[-1])
                case "result":
                    if self._open_calls:
                        self._open_calls.popleft().extend(item.text)
                case "report":
                    head, _, body = item.text.removeprefix(REPORT_TAG).partition("\n")
                    line = f"report from {formats.first_line(head, 300)} · {formats.first_line(body, 200)}"
                    widgets.append(Fold(line, body.strip(), "report"))
                case _:
                    widgets.append(Fold(item.kind, item.text, "call"))
            if item.kind in ("prompt", "text"):
                self._open_calls.clear()  # an interrupted call never gets its result
        return widgets

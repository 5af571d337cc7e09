"""A conversation as it grows. Only its end is drawn, so its length does not slow the window."""

from collections import defaultdict, deque

from textual.containers import VerticalScroll
from textual.widget import Widget
from textual.widgets import Button, Markdown, Static

from ....actors.codec import encode
from ....actors.errors import RefusedError
from ....actors.model_text import NOTE_TAG
from ...engines.transcript import USERS_OWN, Item, Transcript
from .. import formats
from ..terminal_text import inert
from .folds import CallFold, Fold, ReportFold
from .rendering import MOST_MARKDOWN_LINES, markdown, plain, prose

PAGE = 30
_MOST_DRAWN = 4 * PAGE
_MOST_LIVE_CHARS = 20_000


class TranscriptView(VerticalScroll):
    FOCUS_ON_CLICK = False

    def __init__(self, path: str) -> None:
        super().__init__()
        self.items: list[Item] = []
        self._transcript: Transcript | None = Transcript(path)
        self._first_drawn = 0
        self._shown_early: list[tuple[Item, Widget]] = []
        self._open_calls: defaultdict[str, deque[CallFold]] = defaultdict(deque)
        self._users_command: CallFold | None = None
        self._earlier = Button("Show earlier messages", compact=True, classes="earlier")
        self._earlier.can_focus = False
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
        if self._users_command and any(item.tool == USERS_OWN for item in new):
            self.end_command()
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
        if self._live.source.count("\n") > MOST_MARKDOWN_LINES or len(self._live.source) > _MOST_LIVE_CHARS:
            await self._live.update("…\n\n")  # it is all there once it is saved
        await self._live.append(inert("\n".join(piece[-_MOST_LIVE_CHARS:].split("\n")[-MOST_MARKDOWN_LINES:])))

    def begin_command(self, command: str) -> None:
        """The user's own, which is saved only when it has ended."""
        self.end_command()
        self._users_command = CallFold(Item("call", encode({"command": command}).decode(), USERS_OWN))
        self.mount(self._users_command)

    def end_command(self) -> None:
        if self._users_command:
            self._users_command.remove()
            self._users_command = None

    def show_output(self, tail: str) -> None:
        """Results are saved together, so with several commands in one reply it goes below the last."""
        self.catch_up()
        commands = [call for calls in self._open_calls.values() for call in calls if call.tool == "bash"]
        if running := self._users_command or (commands[-1] if commands else None):
            running.show_output(tail)

    def show_last_from_its_top(self) -> None:
        if self.children and (last := self.children[-1]).size.height > self.size.height:
            self.release_anchor()
            self.scroll_to_widget(last, animate=False, top=True)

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
                case "text":
                    widgets.append(prose(item.text))
                case "call":
                    widgets.append(call := CallFold(item))
                    self._open_calls[item.call].append(call)
                case "result":
                    if calls := self._open_calls[item.call]:
                        calls.popleft().finish(item)
                case "report":
                    widgets.append(ReportFold(item.text))
                case "note":
                    widgets.append(Fold(formats.first_line(item.text.removeprefix(NOTE_TAG), 200), item.text))
                case _:
                    widgets.append(Fold(item.kind, item.text))
            if item.kind == "prompt":
                self._open_calls.clear()  # an interrupted call never gets its result
        return widgets

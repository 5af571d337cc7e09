"""The live tree of subagents. It draws only the lines on screen, however many there are."""

import time
from dataclasses import dataclass
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from ....actors.messages import AgentInfo, AgentPath, Progress
from .. import formats
from ..terminal_text import one_line

_ROOMY = 112


@dataclass
class _Seen:
    """What this window has seen of an execution that it ran."""

    progress: Progress
    began: float
    ended: float | None = None


class TreeView(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("enter", "choose", "Watch"),
    ]

    @dataclass
    class Chosen(Message):
        agent: AgentInfo

    def __init__(self) -> None:
        super().__init__()
        self.agents: tuple[AgentInfo, ...] = ()
        self.watched: AgentPath | None = None
        self._seen: dict[AgentPath, _Seen] = {}
        self._cursor = 0
        self._name_width = 8

    @property
    def under_cursor(self) -> AgentInfo | None:
        return self.agents[self._cursor] if self.agents else None

    def find(self, path: AgentPath | None) -> AgentInfo | None:
        return next((agent for agent in self.agents if agent.path == path), None)

    def note(self, progress: Progress) -> None:
        seen = self._seen.get(progress.path)
        began = seen.began if seen and seen.ended is None and progress.turns >= seen.progress.turns else time.time()
        self._seen[progress.path] = _Seen(progress, began)

    def show(self, agents: tuple[AgentInfo, ...]) -> None:
        """Branches with work going on come first, so that a long history does not push them out of sight."""
        was_at = self.under_cursor
        busy = {agent.path[0] for agent in agents if agent.state in ("opening", "running")}
        self.agents = tuple(sorted(agents, key=lambda agent: agent.path[0] not in busy))
        for agent in agents:
            if (seen := self._seen.get(agent.path)) and agent.pid is None:
                if seen.ended is None and agent.state != "running":
                    seen.ended = max(agent.updated, seen.began)
                elif seen.ended and agent.updated > seen.ended:  # another window has run it since
                    del self._seen[agent.path]
        paths = [agent.path for agent in self.agents]
        self._cursor = paths.index(was_at.path) if was_at and was_at.path in paths and self.has_focus else 0
        self._name_width = min(max((len(_name(agent)) for agent in agents), default=0), 22)
        self.display = bool(agents)
        self.virtual_size = Size(0, len(agents) + 1)
        self.styles.height = min(len(agents) + 2, max(self.app.size.height // 3, 5))
        self.refresh()

    def action_move(self, step: int) -> None:
        self._cursor = max(0, min(self._cursor + step, len(self.agents) - 1))
        self.scroll_to_region(Region(0, self._cursor, 1, 2), animate=False)
        self.refresh()

    def action_choose(self) -> None:
        if self.under_cursor:
            self.post_message(self.Chosen(self.under_cursor))

    def on_click(self, event: events.Click) -> None:
        if (place := event.get_content_offset(self)) and 0 < place.y <= len(self.agents) - self.scroll_offset.y:
            self._cursor = place.y - 1 + self.scroll_offset.y
            self.action_choose()

    def render_line(self, y: int) -> Strip:
        base, width, index = self.rich_style, self.scrollable_content_region.width, y - 1 + self.scroll_offset.y
        if y == 0:
            headings = ("subagent", "state", "role", "model", "turns", "time", "tokens", "cost", "activity")
            return Strip([Segment(f"  {self._columns(headings, width - 2)}", base + Style(dim=True))])
        if index >= len(self.agents):
            return Strip.blank(width, base)
        agent = self.agents[index]
        mark, style = formats.STATE_MARKS[agent.state]
        base += Style(reverse=self.has_focus and index == self._cursor, bold=agent.path == self.watched)
        state = "cut off" if agent.state == "interrupted" and width < _ROOMY else agent.state
        line = self._columns((_name(agent), state, agent.role, *self._figures(agent)), width - 2)
        return Strip([Segment(f"{mark} ", base + Style.parse(style)), Segment(line, base)])

    def _figures(self, agent: AgentInfo) -> tuple[str, ...]:
        if (seen := self._seen.get(agent.path)) is None:
            elsewhere = agent.state == "running" and agent.pid is None
            running_for = formats.duration(time.time() - agent.updated) if elsewhere else ""
            return "", "", running_for, "", "", "elsewhere" if elsewhere else ""
        progress, usage = seen.progress, seen.progress.usage
        waits = progress.activity == "answered" and any(each.path[:-1] == agent.path for each in self.agents)
        return (
            progress.model.rpartition(":")[2],
            str(progress.turns),
            formats.duration((seen.ended or time.time()) - seen.began),
            formats.amount(usage.input_tokens + usage.output_tokens),
            formats.dollars(usage.cost_usd),
            "" if seen.ended else "waiting for subagents" if waits else progress.activity,
        )

    def _columns(self, cells: tuple[str, ...], width: int) -> str:
        roomy = width + 2 >= _ROOMY
        name = max(self._name_width if roomy else min(self._name_width, 14), 8)
        sizes = (name, 11, 12, 20, 5, 4, 6, 6, width) if roomy else (name, 7, 7, 9, 5, 4, 6, 6, width)
        if cell_len(cells[0]) > name:  # names tend to differ at their ends
            cells = (f"{cells[0][: name - 6]}…{cells[0][-5:]}", *cells[1:])
        return _fit(
            " ".join(_fit(one_line(cell), size) for cell, size in zip(cells, sizes, strict=True)).rstrip(), width
        )


def _name(agent: AgentInfo) -> str:
    return "  " * (len(agent.path) - 2) + "└ " * (len(agent.path) > 1) + agent.path[-1]


def _fit(text: str, size: int) -> str:
    fitted = set_cell_size(text, size)
    return fitted if fitted.startswith(text) else set_cell_size(text, size - 1) + "…"

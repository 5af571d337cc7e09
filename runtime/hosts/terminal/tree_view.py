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

from ....actors.messages import AgentInfo, AgentPath, Usage
from .. import formats
from ..terminal_text import one_line

_ROOMY = 112
_RANKS, _FINISHED = {"opening": 0, "running": 0, "interrupted": 1}, 2


class TreeView(ScrollView, can_focus=True):
    FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("enter", "choose", "Watch"),
        Binding("d", "command('diff')", "Diff"),
        Binding("u", "command('undo')", "Undo"),
        Binding("m", "command('merge')", "Merge"),
    ]

    @dataclass
    class Chosen(Message):
        agent: AgentInfo

    @dataclass
    class Commanded(Message):
        command: str
        agent: AgentInfo

    def __init__(self) -> None:
        super().__init__()
        self.agents: tuple[AgentInfo, ...] = ()
        self.watched: AgentPath | None = None
        self._rows: list[AgentInfo] = []
        self._cursor = 0
        self._name_width = 8

    @property
    def under_cursor(self) -> AgentInfo | None:
        return self._rows[self._cursor] if self._rows else None

    def find(self, path: AgentPath | None) -> AgentInfo | None:
        return next((agent for agent in self.agents if agent.path == path), None)

    def show(self, agents: tuple[AgentInfo, ...]) -> None:
        self.agents = agents
        self.lay_out()

    def on_focus(self) -> None:
        self.call_next(self.lay_out)

    def on_blur(self) -> None:
        self.call_next(self.lay_out)

    def lay_out(self) -> None:
        """Branches with work going on come first, then those that were cut off. Finished ones get what room is left."""
        was_at, height = self.under_cursor, self.app.size.height
        rank: dict[str, int] = {}
        for agent in self.agents:
            rank[agent.path[0]] = min(rank.get(agent.path[0], _FINISHED), _RANKS.get(agent.state, _FINISHED))
        rows = sorted(self.agents, key=lambda agent: rank[agent.path[0]])
        if not self.has_focus:
            needed = [each.path for each in rows if each.state != "idle" or each.path == self.watched]
            kept = {path[:end] for path in needed for end in range(1, len(path) + 1)}
            for agent in sorted(rows, key=lambda agent: (len(agent.path), -agent.updated)):
                if len(kept) < height // 8:
                    kept.add(agent.path)
            rows = [agent for agent in rows if agent.path in kept]
        self._rows, paths = rows, [agent.path for agent in rows]
        self._cursor = paths.index(was_at.path) if was_at and was_at.path in paths and self.has_focus else 0
        self._name_width = min(max((len(_name(agent)) for agent in rows), default=0), 22)
        folded = len(self.agents) - len(rows)
        self.border_title = f"{folded:,} more finished" if folded else None
        self.display = bool(rows)
        self.virtual_size = Size(0, len(rows) + 1)
        self.styles.height = min(len(rows) + 2, max(height // (2 if self.has_focus else 3) + 2, 5))
        self.refresh()

    def action_command(self, command: str) -> None:
        if self.under_cursor:
            self.post_message(self.Commanded(command, self.under_cursor))

    def action_move(self, step: int) -> None:
        self._cursor = max(0, min(self._cursor + step, len(self._rows) - 1))
        self.scroll_to_region(Region(0, self._cursor, 1, 2), animate=False)
        self.refresh()

    def action_choose(self) -> None:
        if self.under_cursor:
            self.post_message(self.Chosen(self.under_cursor))

    def on_click(self, event: events.Click) -> None:
        if (place := event.get_content_offset(self)) and 0 < place.y <= len(self._rows) - self.scroll_offset.y:
            self._cursor = place.y - 1 + self.scroll_offset.y
            self.action_choose()

    def render_line(self, y: int) -> Strip:
        base, width, index = self.rich_style, self.scrollable_content_region.width, y - 1 + self.scroll_offset.y
        if y == 0:
            headings = ("subagent", "state", "role", "model", "turns", "time", "tokens", "cost", "activity")
            return Strip([Segment(f"  {self._columns(headings, width - 2)}", base + Style(dim=True))])
        if index >= len(self._rows):
            return Strip.blank(width, base)
        agent = self._rows[index]
        mark, style, state = formats.state_of(agent)
        base += Style(reverse=self.has_focus and index == self._cursor, bold=agent.path == self.watched)
        state = {"interrupted": "cut off", "incomplete": "partial"}.get(state, state) if width < _ROOMY else state
        line = self._columns((_name(agent), state, agent.role, *self._figures(agent)), width - 2)
        return Strip([Segment(f"{mark} ", base + Style.parse(style)), Segment(line, base)])

    def _figures(self, agent: AgentInfo) -> tuple[str, ...]:
        spent = agent.spent or Usage()
        waits = agent.activity == "answered" and any(each.path[:-1] == agent.path for each in self._rows)
        return (
            (agent.model or "").rpartition(":")[2],
            str(spent.requests),
            formats.duration(time.time() - agent.updated) if agent.state == "running" else "",
            formats.amount(formats.tokens(spent)),
            formats.dollars(spent.cost_usd),
            "waiting for subagents" if waits else agent.activity or "",
        )

    def _columns(self, cells: tuple[str, ...], width: int) -> str:
        roomy = width + 2 >= _ROOMY
        name = max(self._name_width if roomy else min(self._name_width, 14), 8)
        sizes = (name, 11, 12, 20, 5, 4, 6, 6, width) if roomy else (name, 7, 7, 0, 5, 4, 6, 6, width)
        if cell_len(cells[0]) > name:  # names tend to differ at their ends
            cells = (f"{cells[0][: name - 6]}…{cells[0][-5:]}", *cells[1:])
        return _fit(
            " ".join(_fit(one_line(cell), size) for cell, size in zip(cells, sizes, strict=True) if size).rstrip(),
            width,
        )


def _name(agent: AgentInfo) -> str:
    return "  " * (len(agent.path) - 2) + "└ " * (len(agent.path) > 1) + agent.path[-1]


def _fit(text: str, size: int) -> str:
    fitted = set_cell_size(text, size)
    return fitted if fitted.startswith(text) else set_cell_size(text, size - 1) + "…"

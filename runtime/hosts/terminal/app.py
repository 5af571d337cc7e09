"""The window's screen, and the translation between it and the supervisor's messages."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, ClassVar

from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.content import Content
from textual.widgets import Button, Footer, Static

from ....actors import messages
from ....actors.errors import RefusedError
from ....actors.messages import AgentPath, Ask, Dialog, Interrupt, Request, Respond, Say, Status, Steer, Stop, Tree
from ...client.async_window import AsyncWindow
from ...engines.transcript import Item
from ...options import Options
from ...project.projects import Projects, own_things
from ...project.trust import project_folder, set_trust
from ...store import lock
from ...store.root import Root
from .. import formats
from ..terminal_text import label, one_line
from .dialog_screen import Choice, DialogScreen
from .editor import Editor
from .transcript_view import TranscriptView
from .tree_view import TreeView

LOOK_EVERY_S = 0.25
LINE_STAYS_S = 15


class WindowApp(App[RefusedError | None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    TOOLTIP_DELAY = 1e9  # never: a Markdown table hands its cells to a tooltip, which reads them as markup
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "leave", "Back to chat"),
        Binding("escape", "interrupt", "Stop reply"),
        Binding("ctrl+t", "tree", "Subagents"),
        Binding("ctrl+s", "stop", "Stop subagent"),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
        Binding("ctrl+q", "quit", "Quit", priority=True),
        Binding("ctrl+c", "clear_or_quit", show=False),
    ]

    def __init__(self, options: Options, root: Root, log: IO[Any] | None = None) -> None:
        super().__init__()
        self._options, self._root, self._log_file = options, root, log
        self._window: AsyncWindow | None = None
        self._opened, self._leaving, self._has_events = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._events: deque[messages.Event] = deque()
        self.status = Tree("free")
        self.replying = False
        self._activity, self._model = "", options.model or ""
        self._last_look: object = None
        self._offered: object = None
        self._said_at = 0.0
        self._own_steers: set[tuple[str, str]] = set()
        self.editor, self.agents, self.chat = Editor(), TreeView(), TranscriptView(str(root.session_file))
        self.watching: TranscriptView | None = None
        self.top, self.line, self._about = Static(id="holder"), Static(id="line"), Static(id="about")
        self._bar = Horizontal(
            self._about, Button("Stop", id="stop", compact=True), Button("Back", id="back", compact=True), id="bar"
        )

    def compose(self) -> ComposeResult:
        with Horizontal(id="top"):
            yield Static(
                Content.assemble(("Callboard ", "bold"), one_line(_short(self._root.first_directory))), id="title"
            )
            yield self.top
        yield self._bar
        yield Container(self.chat, id="views")
        yield self.agents
        yield self.line
        yield self.editor
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.editor.earlier = [item.text for item in self.chat.items if item.kind in ("prompt", "steer")]
        self.editor.focus()
        self.agents.show(())
        if not self.chat.items:
            self.chat.note("Give the root agent a task. Its subagents appear below as it delegates.")
        self._draw()
        self._run_window()

    # The supervisor

    @work
    async def _run_window(self) -> None:
        try:
            options = await self._settle_trust()
            handlers: dict[str, Any] = {"on_event": self._queue_event, "on_dialog": self._answer, "log": self._log_file}
            async with (
                AsyncWindow(**options.for_client(), root_agent=True, **handlers) as window,
                asyncio.TaskGroup() as group,
            ):
                self._window = window
                self._opened.set()
                loops = [group.create_task(each()) for each in (self._handle_events, self._keep_looking)]
                endings = [group.create_task(each) for each in (self._leaving.wait(), window.exited())]
                await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
                for task in (*loops, *endings):
                    task.cancel()
        except RefusedError as refusal:
            self.exit(refusal)
        else:
            died = RefusedError("INTERNAL_ERROR", "The window's supervisor ended. What was said is saved.")
            self.exit(None if self._leaving.is_set() else died)

    async def _settle_trust(self) -> Options:
        directory = self._root.first_directory
        project = project_folder(directory)
        things = own_things(project)
        if self._options.trust or not things or Projects(self._root.home, lambda _: None).trusted(directory):
            return self._options
        body = f"{project}\n\nIt has its own {', '.join(things)}. These can run code as you. Load them?"
        choices = [Choice("yes", "Only in this window"), Choice("always", "Always")]
        answer = await self._put(DialogScreen("Trust this project?", body, choices))
        if answer == "always":
            set_trust(self._root.home, project, trusted=True)
        return replace(self._options, trust=True, cwd=directory) if answer == "yes" else self._options

    async def _ask(self, request: Request) -> messages.Reply:
        await self._opened.wait()
        assert self._window
        return await self._window.ask(request)

    def _queue_event(self, event: messages.Event) -> None:
        if isinstance(event, messages.Progress) and event.path:
            self.agents.note(event)  # drawn at the next look, however many there are
        elif isinstance(event, messages.Text) and self._events and isinstance(last := self._events[-1], messages.Text):
            self._events[-1] = messages.Text(last.text + event.text)
        else:
            self._events.append(event)
            self._has_events.set()

    async def _handle_events(self) -> None:
        while await self._has_events.wait():
            self._has_events.clear()
            while self._events:
                await self._handle(self._events.popleft())
            self._draw()

    async def _handle(self, event: messages.Event) -> None:
        match event:
            case messages.Text(piece, replaces):
                await self.chat.stream(piece, replaces)
            case messages.Progress(activity=activity, model=model):
                self.replying, self._activity, self._model = True, activity, model
                if activity != "writing" and not activity.startswith("retrying"):
                    self.chat.end_stream()
            case messages.Report(name, text=text, unread_steers=unread):
                own = [steer for steer in unread if (name, steer) in self._own_steers]
                self._own_steers = {steer for steer in self._own_steers if steer[0] != name}
                self._give_back(own, self.watching if self.agents.watched == (name,) else None)
                self.chat.catch_up()
                if not any(item.text == text for item in self.chat.items[-3:]):
                    self.chat.show_early(Item("report", text))
            case messages.Notice(message):
                self.chat.note(message)
            case messages.TurnEnded(error=error, unread_steers=unread):
                self.replying = False
                self.chat.end_stream()
                if error:
                    self.chat.note("Stopped." if error.code == "ABORTED" else f"{error.code}: {error.message}")
                self._give_back(unread, self.chat)

    def _give_back(self, unread: Sequence[str], view: TranscriptView | None) -> None:
        if view:
            for text in unread:
                view.take_back(text)
        if unread:
            self.editor.give_back("\n".join(unread))
            self.say("The run ended before this was read.")

    async def _keep_looking(self) -> None:
        """Other windows announce nothing, so their work is seen by inspection at the files."""
        while True:
            with suppress(RefusedError):
                look = held, _ = lock.look(self._root.tree_lock)
                if held or look != self._last_look:
                    self._last_look, tree = look, await self._ask(Status())
                    assert isinstance(tree, Tree)
                    if tree.error and tree.error != self.status.error:
                        self.chat.note(tree.error.message)
                    self.status = tree
                    self.agents.show(tree.agents)
                    self._draw()
            if not self.replying:
                self.chat.catch_up()
            if self.watching:
                self.watching.catch_up()
            if self.line.display and time.monotonic() > self._said_at + LINE_STAYS_S:
                self.say("")
            await asyncio.sleep(LOOK_EVERY_S)

    async def _answer(self, dialog: Dialog) -> bool | str | Respond | None:
        asker = f"Subagent {label(dialog.path)}" if dialog.path else "The root agent"
        if dialog.kind != "confirm":
            return await self._put(
                DialogScreen(f"{asker} asks", dialog.title, (), dialog.options, typed=dialog.kind == "input")
            )
        choices = (
            [Choice("yes", "Once"), Choice("always", "Always in this window")]
            if dialog.approval
            else [Choice("yes", "Yes")]
        )
        answer = await self._put(
            DialogScreen(
                f"{asker} {'wants to run' if dialog.approval else 'asks'}", formats.whole_question(dialog), choices
            )
        )
        return Respond(dialog.dialog, answer is not None, remember=answer == "always")

    async def _put(self, question: DialogScreen) -> str | None:
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.push_screen(question, lambda value: None if answer.done() else answer.set_result(value))
        try:
            return await answer
        except asyncio.CancelledError:  # it was withdrawn
            question.withdraw()
            raise

    # The user

    def say(self, text: str) -> None:
        self.line.update(Content(one_line(text)))
        self.line.display = bool(text)
        self._said_at = time.monotonic()

    def on_editor_sent(self, sent: Editor.Sent) -> None:
        self.say("")
        self._send(sent.text, self.watching or self.chat, self.agents.watched)

    @work
    async def _send(self, text: str, view: TranscriptView, path: AgentPath | None) -> None:
        view.anchor()
        view.show_early(Item("prompt", text))
        try:
            if path is None:
                self._activity = self._activity if self.replying else "starting"
                await self._ask(Say(text))
            else:
                agent, name = self.agents.find(path), self._own_child(path)
                self._own_steers.add((name, text))
                await self._ask(Steer(name, text) if agent and agent.state == "running" else Ask(name, prompt=text))
        except RefusedError as refusal:
            view.take_back(text)
            self.editor.give_back(text)
            self.say(refusal.message)

    @staticmethod
    def _own_child(path: AgentPath) -> str:
        if len(path) > 1:
            raise RefusedError(
                "SUBAGENT_NOT_FOUND", f"Only its parent can direct {label(path)}. Tell {path[0]} instead."
            )
        return path[0]

    def on_tree_view_chosen(self, chosen: TreeView.Chosen) -> None:
        self._watch_agent(chosen.agent.path, TranscriptView(chosen.agent.history))

    def action_leave(self) -> None:
        self._watch_agent(None, None)

    def _watch_agent(self, path: AgentPath | None, view: TranscriptView | None) -> None:
        if self.watching:
            self.watching.remove()
        self.watching, self.agents.watched, self.chat.display = view, path, view is None
        if view:
            self.query_one("#views").mount(view)
        self.say("")
        self.editor.focus()
        self.agents.refresh()
        self._draw()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.id == "stop":
            self.editor.focus()
            self.action_stop()
        elif event.button.id == "back":
            self.action_leave()

    def action_tree(self) -> None:
        (self.editor if self.agents.has_focus else self.agents).focus()

    def action_page(self, direction: int) -> None:
        view = self.watching or self.chat
        view.scroll_page_down(animate=False) if direction > 0 else view.scroll_page_up(animate=False)

    def action_interrupt(self) -> None:
        self._request(Interrupt())

    def action_stop(self) -> None:
        agent = self.agents.under_cursor if self.agents.has_focus else self.agents.find(self.agents.watched)
        try:
            if agent:
                self._request(Stop(self._own_child(agent.path)))
        except RefusedError as refusal:
            self.say(refusal.message)

    @work
    async def _request(self, request: Request) -> None:
        try:
            await self._ask(request)
        except RefusedError as refusal:
            self.say(refusal.message)

    def on_question_typed_on(self, typed: DialogScreen.TypedOn) -> None:
        self.editor.insert(typed.text)

    def action_clear_or_quit(self) -> None:
        self.editor.set_aside() if self.editor.text else self._quit()

    async def action_quit(self) -> None:
        self._quit()

    @work(exclusive=True, group="quit")
    async def _quit(self) -> None:
        if self._window is None:
            self.exit()
            return
        with suppress(RefusedError):
            tree = await self._ask(Status())
            if self.replying or (isinstance(tree, Tree) and tree.lock == "mine"):
                body = (
                    "Work is running, and quitting stops it. Subagents keep their histories, and can be asked to go on."
                )
                if await self._put(DialogScreen("Quit?", body, [Choice("yes", "Quit")])) is None:
                    return
        self.say("Closing…")
        self._leaving.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        in_tree = self.agents.has_focus
        return {
            "leave": bool(self.watching) or in_tree,
            "interrupt": self.replying and not self.watching and not in_tree,
            "tree": bool(self.agents.agents),
            "stop": bool(self.watching) or in_tree,
            "page": not isinstance(self.screen, DialogScreen),
        }.get(action, True)

    def _draw(self) -> None:
        self.top.update(Content(f"tree: {formats.who_has(self.status)}"))
        self.top.set_classes(self.status.lock)
        agent = self.agents.find(self.agents.watched)
        self._bar.display = agent is not None
        if agent:
            self._about.update(Content(one_line(f"Watching {label(agent.path)} · {agent.role} · {agent.state}")))
            placeholder = f"{'Steer' if agent.state == 'running' else 'Ask'} {label(agent.path)}…"
        else:
            placeholder = "Steer the reply…" if self.replying else "Message the root agent…"
        self.editor.placeholder = Content(placeholder)
        self.editor.border_title = Content(one_line(f"root: {self._activity}") if self.replying else "")
        self.editor.border_subtitle = Content(one_line(self._model))
        if (offered := (self.replying, bool(self.agents.agents), agent is None)) != self._offered:
            self._offered = offered
            self.screen_stack[0].refresh_bindings()


def _short(directory: str) -> str:
    path = Path(directory)
    return f"~/{path.relative_to(Path.home())}".removesuffix("/.") if path.is_relative_to(Path.home()) else directory

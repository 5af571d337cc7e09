"""The window's screen, and the translation between it and the supervisor's messages."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar

from textual import events, work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal
from textual.content import Content
from textual.widgets import Button, Footer, Static

from ....actors import messages
from ....actors.errors import RefusedError
from ....actors.messages import AgentPath, Ask, Interrupt, Request, Say, Status, Steer, Stop, Tree, Usage
from ...client.async_window import AsyncWindow
from ...engines.transcript import Item
from ...options import Options
from ...project.models import NO_MODEL
from ...project.projects import Projects
from ...project.skills import find_skills
from ...project.trust import project_folder
from ...store import figures, lock
from ...store.root import Root
from ...store.tree import TreeStore
from .. import formats
from ..terminal_text import label, one_line
from . import commands, completion, questions
from .dialog_screen import Choice, DialogScreen, put
from .editor import Editor, as_pasted
from .transcript_view import TranscriptView
from .tree_view import TreeView

LOOK_EVERY_S = 0.25
LINE_STAYS_S = 15
_FILES_STAY_S = 10
_SPINNER = "⠋⠙⠸⠴⠦⠇"


class WindowApp(App[RefusedError | None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    TOOLTIP_DELAY = 1e9  # never: a Markdown table hands its cells to a tooltip, which reads them as markup
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "back_to_question", "Back to the question"),
        Binding("escape", "leave", "Back"),
        Binding("escape", "interrupt", "Stop reply"),
        Binding("ctrl+t", "tree", "Subagents", priority=True),
        Binding("ctrl+s", "stop", "Stop"),
        Binding("pageup", "page(-1)", show=False, priority=True),
        Binding("pagedown", "page(1)", show=False, priority=True),
        Binding("ctrl+q", "quit", "Quit", priority=True),
        Binding("ctrl+c", "clear_or_quit", show=False),
    ]

    def __init__(self, options: Options, root: Root, log: IO[Any] | None = None) -> None:
        super().__init__()
        self.options, self._root, self._log_file = options, root, log
        self.wants_new_session = self.shows_result = False
        self._directory = root.first_directory
        self._window: AsyncWindow | None = None
        self._opened, self._leaving, self._has_events = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._events: deque[messages.Event] = deque()
        self.status, self._figures = TreeStore(root).status(), figures.of_root(root)
        self._turn: messages.Progress | None = None
        self._turn_began = 0.0
        self._elsewhere: str | None = None
        self._looking: asyncio.Event | None = None
        self._files: list[str] = []
        self._files_listed_at = float("-inf")
        self._model = options.model or ""
        self._last_look: object = None
        self._offered: object = None
        self._said_at = 0.0
        self._own_steers: set[tuple[str, str]] = set()
        self.editor, self.agents, self.chat = Editor(self._suggest), TreeView(), TranscriptView(str(root.session_file))
        self.watching: TranscriptView | None = None
        self.top, self.line, self._about = Static(id="holder"), Static(id="line"), Static(id="about")
        self._bar = Horizontal(
            self._about, Button("Stop", id="stop", compact=True), Button("Back", id="back", compact=True), id="bar"
        )

    @property
    def view(self) -> TranscriptView:
        return self.watching or self.chat

    @property
    def replying(self) -> bool:
        return self._turn is not None

    @property
    def spent_by_root(self) -> Usage:
        return self._figures.spent + self._turn.usage if self._turn else self._figures.spent

    @property
    def spent(self) -> Usage:
        return sum((agent.spent for agent in self.status.agents if agent.spent), self.spent_by_root)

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
        yield self.editor.suggestions
        yield self.editor
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.editor.earlier = [item.text for item in self.chat.items if item.kind in ("prompt", "steer")]
        self.editor.focus()
        self.agents.show(self.status.agents)
        if not self.chat.items:
            self.chat.note("Give the root agent a task. Its subagents appear below. /help lists the commands.")
        self._draw()
        self._run_window()

    # The supervisor

    @work
    async def _run_window(self) -> None:
        try:
            self.options = options = await questions.settle_trust(self, self._root, self.options)
            on_dialog = partial(questions.answer, self, self._root)
            handlers: dict[str, Any] = {"on_event": self._queue_event, "on_dialog": on_dialog, "log": self._log_file}
            async with (
                AsyncWindow(**options.for_client(), root_agent=True, **handlers) as window,
                asyncio.TaskGroup() as group,
            ):
                self._window, self._directory = window, window.ready.cwd
                self._opened.set()
                self._begin()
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

    @work
    async def _begin(self) -> None:
        try:
            await self.ask(messages.Watch(((),)))
            if (await self.configure(messages.Configure())).model is None:
                self.chat.note(f"{NO_MODEL} You can also name one here, with /model.")
        except RefusedError as refusal:
            self.chat.note(refusal.message)

    async def ask(self, request: Request) -> messages.Reply:
        await self._opened.wait()
        assert self._window
        return await self._window.ask(request)

    async def configure(self, request: messages.Configure) -> messages.Configured:
        configured = await self.ask(request)
        assert isinstance(configured, messages.Configured)
        model, approve = request.model or self.options.model, request.approve or self.options.approve
        self.options, self._model = replace(self.options, model=model, approve=approve), configured.model or "no model"
        self._draw()
        return configured

    def _queue_event(self, event: messages.Event) -> None:
        """What comes faster than it can be drawn is joined."""
        last = self._events[-1] if self._events else None
        match last, event:
            case _, messages.Progress(path) if path and path != self.agents.watched:
                return
            case messages.Text(), messages.Text(replaces=0) if last.path == event.path:
                self._events[-1] = messages.Text(last.text + event.text, last.replaces, last.path)
            case messages.CommandOutput(), messages.CommandOutput() if last.path == event.path:
                self._events[-1] = event
            case _:
                self._events.append(event)
        self._has_events.set()

    def _view_of(self, path: AgentPath) -> TranscriptView | None:
        return self.chat if not path else self.watching if path == self.agents.watched else None

    async def _handle_events(self) -> None:
        while await self._has_events.wait():
            self._has_events.clear()
            while self._events:
                await self._handle(self._events.popleft())
            self._draw()

    async def _handle(self, event: messages.Event) -> None:
        match event:
            case messages.Text(piece, replaces, path) if view := self._view_of(path):
                await view.stream(piece, replaces)
            case messages.CommandOutput(tail, path) if view := self._view_of(path):
                view.show_output(tail)
            case messages.ToolCalled(path=path) | messages.ToolReturned(path=path) if view := self._view_of(path):
                view.end_stream()
            case messages.Progress(path, activity=activity) if view := self._view_of(path):
                if not path:
                    self._begin_turn(event)
                    self._model = event.model
                if activity != "writing" and not activity.startswith("retrying"):
                    view.end_stream()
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
                self._turn, self._figures = None, figures.of_root(self._root)
                self.chat.end_stream()
                self.chat.end_command()
                if self.shows_result and not error:
                    self.chat.note(event.result)
                self.shows_result = False
                if error:
                    self.chat.note("Stopped." if error.code == "ABORTED" else f"{error.code}: {error.message}")
                self._give_back(unread, self.chat)

    def _begin_turn(self, progress: messages.Progress) -> None:
        self._turn, self._turn_began = progress, self._turn_began if self._turn else time.monotonic()

    def _give_back(self, unread: Sequence[str], view: TranscriptView | None) -> None:
        if view:
            for text in unread:
                view.take_back(text)
        if unread:
            self.editor.give_back("\n".join(unread))
            self.say("The run ended before this was read.")

    async def _keep_looking(self) -> None:
        """Other windows announce nothing, so their work is seen by looking at the files."""
        while True:
            with suppress(RefusedError):
                look = held, _ = lock.look(self._root.tree_lock)
                if held or look != self._last_look:
                    self._last_look, tree = look, await self.ask(Status())
                    assert isinstance(tree, Tree)
                    if tree.error and tree.error != self.status.error:
                        self.chat.note(tree.error.message)
                    self.status = tree
                    self.agents.show(tree.agents)
                    self._draw()
            if self.replying:
                self._draw()
            else:
                self.chat.catch_up()
                saved = figures.of_root(self._root), figures.root_activity(self._root)
                if saved != (self._figures, self._elsewhere):
                    self._figures, self._elsewhere = saved
                    self._draw()
            if self.watching:
                if (agent := self.agents.find(self.agents.watched)) and agent.state != "running":
                    self.watching.end_stream()
                self.watching.catch_up()
            if self.line.display and time.monotonic() > self._said_at + LINE_STAYS_S:
                self.say("")
            await asyncio.sleep(LOOK_EVERY_S)

    async def look_at(self, path: AgentPath) -> None:
        """Show the transcript of an agent that has asked a question, until the user goes back to that."""
        was_watching, self._looking = self.agents.find(self.agents.watched), asyncio.Event()
        self._watch_agent(self.agents.find(path))
        try:
            await self._looking.wait()
            self._watch_agent(was_watching)
        finally:
            self._looking = None
            self._draw()

    # The user

    def say(self, text: str) -> None:
        self.line.update(Content(one_line(text)))
        self.line.display = bool(text)
        self._said_at = time.monotonic()

    def skills(self) -> dict[str, str]:
        home, own = self._root.home, project_folder(self._directory) if self.options.trust else None
        found = find_skills(home, Projects(home, lambda _: None, own).trusted(self._directory), lambda _: None)
        return {skill.name: skill.description for skill in found if skill.for_user}

    def _suggest(self, typed: str) -> Iterable[completion.Suggestion]:
        if typed.startswith("/"):
            known = {name: command.help for name, command in commands.COMMANDS.items()}
            known |= {name: about for name, about in self.skills().items() if name not in known}
            matching = [(f"/{name}", about) for name, about in known.items() if name.startswith(typed[1:])]
            return sorted(matching, key=lambda each: each[0] != typed)
        if time.monotonic() > self._files_listed_at + _FILES_STAY_S:
            self._files_listed_at = time.monotonic()
            self._list_files()
        return completion.paths_for(typed[1:], self._directory, self._files)

    @work(thread=True)
    def _list_files(self) -> None:
        self._files = completion.project_files(self._directory)
        self.editor.call_later(self.editor.suggest)

    def on_key(self, event: events.Key) -> None:
        """Typing goes to the editor from wherever a click has left the focus."""
        if event.is_printable and event.character and event.key not in self.screen.active_bindings:
            self._type_elsewhere(event.character)

    def on_paste(self, event: events.Paste) -> None:
        self._type_elsewhere(as_pasted(event.text))

    def _type_elsewhere(self, text: str) -> None:
        if self.screen is self.screen_stack[0] and self.focused is not self.editor:
            self.editor.insert(text)
            self.screen.set_focus(self.editor)

    def on_editor_sent(self, sent: Editor.Sent) -> None:
        self.say("")
        self._send(sent.text, self.view, self.agents.watched)

    @work
    async def _send(self, text: str, view: TranscriptView, path: AgentPath | None) -> None:
        try:
            if text.startswith("!") and (command := text[1:].strip()):
                await self._run_command(command)
            elif not (text.startswith("/") and await commands.carry_out(self, text)):
                view.anchor()
                view.show_early(Item("prompt", text))
                await (self._say_to_root(text) if path is None else self._say_to_child(text, path))
        except RefusedError as refusal:
            view.take_back(text)
            self.editor.give_back(text)
            self.say(refusal.message)

    async def _run_command(self, command: str) -> None:
        await self.ask(messages.RunCommand(command))
        self._watch_agent(None)
        self.chat.anchor()
        self.chat.begin_command(command)

    async def _say_to_root(self, text: str) -> None:
        if is_new_turn := not self.replying:
            self._begin_turn(messages.Progress((), 0, "starting", self._model, Usage()))
        try:
            await self.ask(Say(text, completion.mentioned_files(text, self._directory)))
        except RefusedError:
            if is_new_turn and self._turn and self._turn.activity == "starting":
                self._turn = None
                self._draw()
            raise

    async def _say_to_child(self, text: str, path: AgentPath) -> None:
        agent, name = self.agents.find(path), self._own_child(path)
        self._own_steers.add((name, text))
        await self.ask(Steer(name, text) if agent and agent.state == "running" else Ask(name, prompt=text))

    def named(self, name: str) -> str:
        """The subagent that a command means: the one that it names, or else the one being watched."""
        return name or (self._own_child(self.agents.watched) if self.agents.watched else "")

    @work
    async def on_tree_view_commanded(self, commanded: TreeView.Commanded) -> None:
        try:
            await commands.carry_out(self, f"/{commanded.command} {self._own_child(commanded.agent.path)}")
        except RefusedError as refusal:
            self.say(refusal.message)

    @staticmethod
    def _own_child(path: AgentPath) -> str:
        if len(path) > 1:
            raise RefusedError(
                "SUBAGENT_NOT_FOUND", f"Only its parent can direct {label(path)}. Tell {path[0]} instead."
            )
        return path[0]

    def on_tree_view_chosen(self, chosen: TreeView.Chosen) -> None:
        self._watch_agent(chosen.agent)

    def action_leave(self) -> None:
        self._watch_agent(None)

    def action_back_to_question(self) -> None:
        if self._looking:
            self._looking.set()

    def _watch_agent(self, agent: messages.AgentInfo | None) -> None:
        if self.watching:
            self.watching.remove()
            self._request(messages.Watch(((),)))
        view = TranscriptView(agent.history) if agent else None
        self.watching, self.agents.watched, self.chat.display = view, agent.path if agent else None, view is None
        if agent and view:
            self.screen_stack[0].query_one("#views").mount(view)
            self._request(messages.Watch(((), agent.path)))
            if agent.state != "running":  # its last message is its report
                view.set_timer(LOOK_EVERY_S, view.show_last_from_its_top)
        self.say("")
        self.editor.focus()
        self.agents.lay_out()
        self._draw()

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.id == "stop":
            self.editor.focus()
            self.action_stop()
        elif event.button.id == "back":
            self.action_leave()

    def action_tree(self) -> None:
        # At once, because the next key may have been typed already.
        self.screen.set_focus(self.editor if self.focused is self.agents else self.agents)

    def action_page(self, direction: int) -> None:
        self.view.scroll_page_down(animate=False) if direction > 0 else self.view.scroll_page_up(animate=False)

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
            await self.ask(request)
        except RefusedError as refusal:
            self.say(refusal.message)

    def on_dialog_screen_typed_on(self, typed: DialogScreen.TypedOn) -> None:
        self.editor.action_delete_left() if typed.text is None else self.editor.insert(typed.text)

    def action_clear_or_quit(self) -> None:
        self.editor.set_aside() if self.editor.text else self.leave()

    async def action_quit(self) -> None:
        self.leave()

    @work(exclusive=True, group="quit")
    async def leave(self, *, for_a_new_session: bool = False) -> None:
        if self._window is None:
            self.exit()
            return
        with suppress(RefusedError):
            tree = await self.ask(Status())
            if self.replying or (isinstance(tree, Tree) and tree.lock == "mine"):
                body = (
                    "Work is running, and leaving stops it. Subagents keep their histories, and can be asked to go on."
                )
                if await put(self, DialogScreen("Leave this session?", body, [Choice("yes", "Leave")])) is None:
                    return
        self.say("Closing…")
        self.wants_new_session = for_a_new_session
        self._leaving.set()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        in_tree = self.agents.has_focus
        return {
            "back_to_question": bool(self._looking),
            "leave": (bool(self.watching) or in_tree) and not self._looking,
            "interrupt": self.replying and not (self.watching or in_tree or self._looking),
            "tree": bool(self.agents.agents) and self.screen is self.screen_stack[0],
            "stop": bool(self.watching) or in_tree,
            "page": self.screen is self.screen_stack[0],
        }.get(action, True)

    def _draw(self) -> None:
        self.top.update(Content(f"tree: {formats.who_has(self.status)}"))
        self.top.set_classes(self.status.lock)
        agent = self.agents.find(self.agents.watched)
        self._bar.display = agent is not None
        if agent:
            self._about.update(
                Content(one_line(f"Watching {label(agent.path)} · {agent.role} · {formats.state_of(agent)[2]}"))
            )
            placeholder = f"{'Steer' if agent.state == 'running' else 'Ask'} {label(agent.path)}…"
        else:
            placeholder = "Steer the reply…" if self.replying else "Message the root agent…"
        self.editor.placeholder = Content(placeholder)
        self.editor.border_title = Content(one_line(self._what_is_going_on()))
        self.editor.border_subtitle = Content(one_line(" · ".join(filter(None, self._totals()))))
        if (offered := (self.replying, bool(self.agents.agents), agent is None, self._looking)) != self._offered:
            self._offered = offered
            self.screen_stack[0].refresh_bindings()

    def _what_is_going_on(self) -> str:
        if self._looking:
            return "A question is waiting: Esc goes back to it"
        if self._turn is None:
            return f"root, in another window: {self._elsewhere}" if self._elsewhere else ""
        elapsed = time.monotonic() - self._turn_began
        spinner = _SPINNER[int(elapsed / LOOK_EVERY_S) % len(_SPINNER)]
        return f"{spinner} {formats.duration(elapsed)} root: {self._turn.activity}"

    def _totals(self) -> tuple[str, ...]:
        context, spent = (self._turn.context if self._turn else None) or self._figures.context, self.spent
        used = formats.dollars(spent.cost_usd) or f"{formats.amount(formats.tokens(spent))} tokens" * bool(
            spent.requests
        )
        return self._model, f"context {context:.0%}" if context else "", used


def _short(directory: str) -> str:
    path = Path(directory)
    return f"~/{path.relative_to(Path.home())}".removesuffix("/.") if path.is_relative_to(Path.home()) else directory

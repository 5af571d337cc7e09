"""Opening the terminal window: which session, and what is left on the screen afterwards."""

import logging
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.widgets import Footer, OptionList, Static

from ....actors.errors import RefusedError
from ...engines.transcript import first_prompt
from ...options import Options
from ...store import catalog
from ...store.files import home, make_folder, naming, open_private
from ...store.root import Root, new_session_file, open_root
from .. import formats
from ..flags import choose_session
from ..terminal_text import one_line
from .app import WindowApp


class Picker(App[Path | None]):
    CSS = "Static { padding: 0 1; background: $panel; } OptionList { height: 1fr; max-height: 100%; border: none; }"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,ctrl+c", "quit", "Cancel")]

    def __init__(self, roots: list[Root]) -> None:
        super().__init__()
        self._roots = roots

    def compose(self) -> ComposeResult:
        yield Static("Resume which session? Enter opens it.")
        yield OptionList(*map(_describe, self._roots))
        yield Footer(compact=True)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.exit(self._roots[event.option_index].session_file)


def _describe(root: Root) -> Content:
    about = formats.first_line(first_prompt(root), 200) or one_line(str(root.session_file))
    return Content.assemble(
        (f"{root.key[: catalog.ID_CHARS]} {formats.ago(catalog.last_used(root)):>8}  ", "dim"), about
    )


def open_window(options: Options, *, latest: bool, pick: bool) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise RefusedError("INVALID_ARGUMENT", 'The window needs a terminal. Without one, use: callboard run "task"')
    directory = options.directory()
    if pick:
        if not (roots := [root for root in catalog.known_roots(directory) if catalog.can_be_continued(root)]):
            raise RefusedError("INVALID_ARGUMENT", f"There is no session to resume in {directory}.")
        if (session := Picker(roots).run()) is None:
            return
    else:
        session = choose_session(options.session, directory, latest=latest)
    log_path = home() / "window.log"
    with naming(log_path):
        make_folder(home())
        descriptor = open_private(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    with open(descriptor, "a", encoding="utf-8") as log:  # on the terminal, these lines would tear the screen
        logging.basicConfig(stream=log)
        while True:
            root = open_root(session, directory)
            app = WindowApp(replace(options, session=root.session_file), root, log)
            if refusal := app.run():
                raise refusal
            if not app.wants_new_session:
                break
            options, session, directory = app.options, new_session_file(), root.first_directory
    if app.return_code:
        sys.exit(app.return_code)
    if root.identity_file.exists() and catalog.can_be_continued(root):
        print(f"To come back: callboard --continue, or callboard --session {root.key[: catalog.ID_CHARS]}")

"""Putting an agent's question, or the one about trust, to the user."""

from dataclasses import replace
from typing import TYPE_CHECKING

from ....actors.errors import RefusedError
from ....actors.messages import Dialog, Respond
from ...options import Options
from ...project.projects import Projects, own_things
from ...project.settings import add_allow_rule
from ...project.trust import project_folder, set_trust
from ...store.root import Root
from .. import formats
from ..terminal_text import label
from .dialog_screen import Choice, DialogScreen, put

if TYPE_CHECKING:
    from .app import WindowApp


async def answer(app: "WindowApp", root: Root, dialog: Dialog) -> str | Respond | None:
    app.bell()
    asker = f"Subagent {label(dialog.path)}" if dialog.path else "The root agent"
    if dialog.kind != "confirm":
        return await put(
            app, DialogScreen(f"{asker} asks", dialog.title, (), dialog.options, typed=dialog.kind == "input")
        )
    body, choices = formats.whole_question(dialog), [Choice("yes", "Once" if dialog.approval else "Yes")]
    if dialog.approval:
        choices += [Choice("always", "Always in this window"), Choice("reason", "No, and say why")]
    if dialog.allow_rule:
        body += f"\nThe rule to save: {dialog.allow_rule}"
        choices.append(Choice("rule", "Save the rule"))
    choices.append(Choice("look", "Look first"))
    while True:
        match await put(app, DialogScreen(f"{asker} {'wants to run' if dialog.approval else 'asks'}", body, choices)):
            case "look":
                await app.look_at(dialog.path)
            case "reason":
                if (
                    reason := await put(app, DialogScreen("Why not?", f"{asker} will read this.", typed=True))
                ) is not None:
                    return Respond(dialog.dialog, False, reason=reason)
            case "rule" if dialog.allow_rule:
                try:
                    add_allow_rule(root.home, dialog.allow_rule)
                    app.chat.note(f"{dialog.allow_rule} is now allowed in {root.home / 'settings.json'}.")
                except RefusedError as refusal:
                    app.chat.note(f"The rule could not be saved. {refusal.message}")
                return Respond(dialog.dialog, True, remember=True)
            case chosen:
                return Respond(dialog.dialog, chosen is not None, remember=chosen == "always")


async def settle_trust(app: "WindowApp", root: Root, options: Options) -> Options:
    directory = root.first_directory
    project = project_folder(directory)
    things = own_things(project)
    if options.trust or not things or Projects(root.home, lambda _: None).trusted(directory):
        return options
    body = f"{project}\n\nIt has its own {', '.join(things)}. These can run code as you. Load them?"
    choices = [Choice("yes", "Only in this window"), Choice("always", "Always")]
    chosen = await put(app, DialogScreen("Trust this project?", body, choices))
    if chosen == "always":
        set_trust(root.home, project, trusted=True)
    return replace(options, trust=True, cwd=directory) if chosen == "yes" else options

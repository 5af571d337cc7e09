"""A dialog as an MCP form, and the form's result as its answer."""

from typing import Any

from mcp import types

from ....actors.messages import Dialog, Respond
from ..formats import whole_question
from ..terminal_text import inert, label

_SURELY_SHOWN_CHARS = 70


def form(dialog: Dialog) -> types.ElicitRequestFormParams:
    # A yes or no is the form's own accept or decline. A checkbox would start as no, and turn Accept into a refusal.
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    if dialog.kind != "confirm":
        choices = {"enum": list(dialog.options)} if dialog.kind == "select" else {}
        schema |= {"properties": {"answer": {"type": "string", **choices}}, "required": ["answer"]}
    verb = "wants to run" if dialog.approval else "asks"
    message = f"Subagent {label(dialog.path)} {verb}{_size(dialog.title)}:\n{inert(whole_question(dialog))}"
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def response(dialog: Dialog, result: object) -> Respond:
    match result:
        case types.ElicitResult(action="accept") if dialog.kind == "confirm":
            return Respond(dialog.dialog, True)
        case types.ElicitResult(action="accept", content={"answer": str(answer)}):
            return Respond(dialog.dialog, answer)
        case types.ElicitResult(action="decline"):
            return Respond(dialog.dialog, False)
        case types.ElicitResult():  # dismissed, which is also what a client does when it has no user
            return Respond(dialog.dialog, None, reason="nobody answered the question")
    return Respond(dialog.dialog, None, reason="the MCP client could not ask its user")


def _size(text: str) -> str:
    """Clients cut a long form short, some without a sign, so its first line says how much there is to see."""
    if (lines := text.count("\n") + 1) == 1 and len(text) <= _SURELY_SHOWN_CHARS:
        return ""
    return f" ({lines:,} line{'s' * (lines > 1)}, {len(text):,} characters)"

"""A dialog as an MCP form, and the form's result as its answer."""

from mcp import types

from ....actors.messages import Dialog
from ..formats import whole_question
from ..terminal_text import inert, label


def form(dialog: Dialog) -> types.ElicitRequestFormParams:
    field = {
        "confirm": {"type": "boolean", "title": "Allow", "default": False},
        "select": {"type": "string", "enum": list(dialog.options)},
        "input": {"type": "string"},
    }[dialog.kind]
    name = _field_name(dialog)
    verb = "wants to run" if dialog.approval else "asks"
    message = f"Subagent {label(dialog.path)} {verb}:\n{inert(whole_question(dialog))}"
    schema = {"type": "object", "properties": {name: field}, "required": [name]}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def answer(dialog: Dialog, result: object) -> bool | str | None:
    if isinstance(result, types.ElicitResult) and result.action == "accept":
        value = (result.content or {}).get(_field_name(dialog))
        return value if isinstance(value, bool | str) else None
    return None


def _field_name(dialog: Dialog) -> str:
    return "approve" if dialog.kind == "confirm" else "answer"

"""The questions and warnings of the user's Pi extensions, on their way to the window."""

from ....actors.messages import DialogKind, Notice
from ..engine import Link
from .process import Record

_KINDS: dict[str, DialogKind] = {"confirm": "confirm", "select": "select", "input": "input", "editor": "input"}


async def forward(request: Record, link: Link) -> Record | None:
    """The response, if Pi waits for one."""
    if request["method"] == "notify" and request.get("notifyType") in ("warning", "error"):
        link.send(Notice(str(request["message"])))
    if (kind := _KINDS.get(request["method"])) is None:
        return None
    title = "\n".join(str(request[part]) for part in ("title", "message") if request.get(part))
    value = (await link.ask(kind, title, tuple(map(str, request.get("options") or ())))).value
    answer = {"cancelled": True} if value is None else {"confirmed" if kind == "confirm" else "value": value}
    return {"type": "extension_ui_response", "id": request["id"], **answer}

"""The questions and warnings of the user's Pi extensions, on their way to the window."""

import asyncio
import time

from ....actors.errors import RefusedError
from ....actors.messages import Dialog, DialogKind, Notice
from ..engine import Link
from .process import Record

_KINDS: dict[str, DialogKind] = {"confirm": "confirm", "select": "select", "input": "input", "editor": "input"}


class Dialogs:
    def __init__(self, link: Link, start_patience_s: float) -> None:
        self._link, self._start_patience_s = link, start_patience_s
        self.pi_is_listening = asyncio.Event()
        """Pi reads no answer until every extension has finished starting."""

    async def forward(self, request: Record) -> Record | None:
        """The response, if Pi waits for one."""
        if request["method"] == "notify" and request.get("notifyType") in ("warning", "error"):
            self._link.send(Notice(str(request["message"])))
        if (kind := _KINDS.get(request["method"])) is None:
            return None
        title = "\n".join(str(request[part]) for part in ("title", "message") if request.get(part))
        timeout_s, asked_at = (request.get("timeout") or 0) / 1000, time.monotonic()
        try:
            await asyncio.wait_for(self.pi_is_listening.wait(), timeout_s + self._start_patience_s)
        except TimeoutError:
            why = "it cannot read an answer while it starts, and an extension waits for one"
            raise RefusedError("MOUNT_FAILED", f"{why}: {title[:300]!r}") from None
        left_s = max(0, asked_at + timeout_s - time.monotonic()) if timeout_s else None
        options = tuple(map(str, request.get("options") or ()))
        value = (await self._link.open_dialog(Dialog(0, (), kind, title, options), left_s)).value
        answer = {"cancelled": True} if value is None else {"confirmed" if kind == "confirm" else "value": value}
        return {"type": "extension_ui_response", "id": request["id"], **answer}

"""The supervisor's queue of questions for the user: one at a time, first come first shown."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from .errors import RefusedError
from .mailbox import Actor
from .messages import Dialog, Event, Notice, Respond, Withdrawn
from .model_text import clip
from .signals import Envelope
from .worker_messages import Decision, OpenDialog


@dataclass(frozen=True, eq=False)
class _Entry:
    dialog: Dialog
    envelope: Envelope
    timeout_s: float

    @property
    def call(self) -> tuple[str | None, str] | None:
        """The same command means something else in another directory."""
        return (self.dialog.directory, self.dialog.title) if self.dialog.approval else None


class Dialogs:
    def __init__(self, supervisor: Actor, emit: Callable[[Event], None], *, attended: bool) -> None:
        self._supervisor, self._emit, self._attended = supervisor, emit, attended
        self._queue: list[_Entry] = []
        self._shown: _Entry | None = None
        self._remembered: set[tuple[str | None, str]] = set()
        self._numbers = itertools.count(1)

    def add(self, envelope: Envelope, request: OpenDialog, timeout_s: float) -> None:
        entry = _Entry(replace(request.dialog, dialog=next(self._numbers)), envelope, timeout_s)
        if not self._attended:
            self._emit(Notice(_how_to_allow(entry.dialog)))
            envelope.reply(Decision(None, "there is nobody to ask"))
        elif entry.call in self._remembered:
            envelope.reply(Decision(True))
        else:
            self._queue.append(entry)
            if request.expires_after_s is not None:
                self._withdraw_later(entry, f"expiry {entry.dialog.dialog}", request.expires_after_s)
            self._show_next()

    def respond(self, response: Respond) -> None:
        entry, value = self._shown, response.value
        if entry is None or entry.dialog.dialog != response.dialog:
            raise RefusedError("INVALID_ARGUMENT", f"Dialog {response.dialog} is not open.")
        if value is not None and value is not False:
            fits, expected = {
                "confirm": (value is True, "true or false"),
                "select": (value in entry.dialog.options, "one of its options, or null"),
                "input": (isinstance(value, str), "text, or null"),
            }[entry.dialog.kind]
            if not fits:
                raise RefusedError("INVALID_ARGUMENT", f"The value for this dialog must be {expected}.")
        why = "the user said no"
        if reason := clip((response.reason or "").strip(), 10_000):
            why = reason if value is None else f"{why}: {reason}"
        self._decide(entry, Decision(None, why) if value is None or value is False else Decision(value))
        if value is True and response.remember and entry.call:
            self._remembered.add(entry.call)
            for same in [each for each in self._queue if each.call == entry.call]:
                self._decide(same, Decision(True))
        self._show_next()

    def withdraw(self, which: Callable[[Envelope], bool], why: str) -> None:
        for entry in [each for each in self._queue if which(each.envelope)]:
            if entry is self._shown:
                self._emit(Withdrawn(entry.dialog.dialog))
            self._decide(entry, Decision(None, why))
        self._show_next()

    def _decide(self, entry: _Entry, decision: Decision) -> None:
        self._queue.remove(entry)
        self._supervisor.cancel_timer(f"expiry {entry.dialog.dialog}")
        if entry is self._shown:
            self._shown = None
            self._supervisor.cancel_timer("dialog")
        entry.envelope.reply(decision)

    def _show_next(self) -> None:
        if self._shown or not self._queue:
            return
        entry = self._shown = self._queue[0]
        self._emit(entry.dialog)
        self._withdraw_later(entry, "dialog", entry.timeout_s)

    def _withdraw_later(self, entry: _Entry, timer: str, seconds: float) -> None:
        why = f"the question timed out: nobody answered within {seconds:g} s"

        def expire() -> None:
            self._emit(
                Notice(f"{_asker(entry.dialog)} got no for an answer, because {why}: {entry.dialog.title[:300]}")
            )
            self.withdraw(lambda envelope: envelope is entry.envelope, why)

        self._supervisor.set_timer(timer, seconds, expire)


def _asker(dialog: Dialog) -> str:
    return "/".join(dialog.path) or "The root agent"


def _how_to_allow(dialog: Dialog) -> str:
    message = f"{_asker(dialog)} got no for an answer, because there is nobody to ask: {dialog.title[:300]}"
    rule = f', or give {dialog.allow_rule!r} to --allow or "allow" in your settings.json' if dialog.allow_rule else ""
    return message + advice_on(dialog, f'pass --approve all (approve="all" in Python){rule}')


def advice_on(refused: Dialog, way_to_allow: str) -> str:
    """A further line, if it was an approval. The way differs from host to host."""
    if not refused.approval:
        return ""
    way = "change that rule" if refused.by_rule else way_to_allow
    return f"\nIt needs approval because {refused.because}. To allow it, {way}."

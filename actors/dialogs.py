"""The supervisor's queue of questions for the user: one at a time, first come first shown."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from .errors import RefusedError
from .mailbox import Actor
from .messages import Dialog, Event, Notice, Respond, Withdrawn
from .signals import Asked
from .worker_messages import Decision, Question


@dataclass(frozen=True)
class _Entry:
    number: int
    asked: Asked
    question: Question
    timeout_s: float

    @property
    def call(self) -> tuple[str | None, str]:
        """The same command means something else in another directory."""
        approval = self.question.approval
        return approval.directory if approval else None, self.question.title


class Dialogs:
    def __init__(self, supervisor: Actor, emit: Callable[[Event], None], *, attended: bool) -> None:
        self._supervisor, self._emit, self._attended = supervisor, emit, attended
        self._queue: list[_Entry] = []
        self._shown: _Entry | None = None
        self._remembered: set[tuple[str | None, str]] = set()
        self._numbers = itertools.count(1)

    def ask(self, asked: Asked, question: Question, timeout_s: float) -> None:
        entry = _Entry(next(self._numbers), asked, question, timeout_s)
        if not self._attended:
            self._tell_how_to_allow(entry)
            asked.reply(Decision(None, "there is nobody to ask"))
        elif question.approval and entry.call in self._remembered:
            asked.reply(Decision(True))
        else:
            self._queue.append(entry)
            if question.expires_after_s is not None:
                self._withdraw_later(entry, f"expiry {entry.number}", question.expires_after_s)
            self._show_next()

    def respond(self, response: Respond) -> None:
        entry, value = self._shown, response.value
        if entry is None or entry.number != response.dialog:
            raise RefusedError("INVALID_ARGUMENT", f"Dialog {response.dialog} is not open.")
        question = entry.question
        if value is not None and value is not False:
            fits, expected = {
                "confirm": (value is True, "true or false"),
                "select": (value in question.options, "one of its options, or null"),
                "input": (isinstance(value, str), "text, or null"),
            }[question.kind]
            if not fits:
                raise RefusedError("INVALID_ARGUMENT", f"The value for this dialog must be {expected}.")
        self._decide(entry, Decision(None, "the user said no") if value is None or value is False else Decision(value))
        if value is True and response.remember and question.approval:
            self._remembered.add(entry.call)
            for same in [each for each in self._queue if each.question.approval and each.call == entry.call]:
                self._decide(same, Decision(True))
        self._show_next()

    def withdraw(self, which: Callable[[Asked], bool], why: str) -> None:
        for entry in [each for each in self._queue if which(each.asked)]:
            if entry is self._shown:
                self._emit(Withdrawn(entry.number))
            self._decide(entry, Decision(None, why))
        self._show_next()

    def _decide(self, entry: _Entry, decision: Decision) -> None:
        self._queue.remove(entry)
        self._supervisor.cancel_timer(f"expiry {entry.number}")
        if entry is self._shown:
            self._shown = None
            self._supervisor.cancel_timer("dialog")
        entry.asked.reply(decision)

    def _show_next(self) -> None:
        if self._shown or not self._queue:
            return
        entry = self._shown = self._queue[0]
        question = entry.question
        dialog = Dialog(entry.number, entry.asked.path, question.kind, question.title, question.options)
        if approval := question.approval:
            dialog = replace(dialog, approval=True, directory=approval.directory, because=approval.because)
        self._emit(dialog)
        self._withdraw_later(entry, "dialog", entry.timeout_s)

    def _withdraw_later(self, entry: _Entry, timer: str, seconds: float) -> None:
        why = f"the question timed out: nobody answered within {seconds:g} s"
        self._supervisor.set_timer(timer, seconds, lambda: self.withdraw(lambda asked: asked is entry.asked, why))

    def _tell_how_to_allow(self, entry: _Entry) -> None:
        asker = "/".join(entry.asked.path) or "The root agent"
        message = f"{asker} got no for an answer, because there is nobody to ask: {entry.question.title[:300]}"
        if approval := entry.question.approval:
            rule = f', or add {approval.allow_rule!r} to "allow" in your settings.json' if approval.allow_rule else ""
            way = f'To allow it, pass --approve all (approve="all" in Python){rule}.'
            message += f"\nIt needs approval because {approval.because}. "
            message += "To allow it, change that rule." if approval.by_rule else way
        self._emit(Notice(message))

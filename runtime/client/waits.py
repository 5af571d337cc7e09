"""Every wait that a client offers, written once. Each yields the futures to wait for; a client does the waiting."""

from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from ...actors.errors import RefusedError
from ...actors.messages import Ask, Cancel, Create, Refused, Reply, Report, Request
from .connection import Connection, Ticket

T = TypeVar("T")
Wait = Generator[Future[Any], None, T]


def outcome(future: Future[T]) -> Wait[T]:
    yield future
    return future.result()


def ask(connection: Connection, request: Request) -> Wait[Reply]:
    return (yield from _reply(connection, connection.send(request)))


def _reply(connection: Connection, ticket: Ticket) -> Wait[Reply]:
    try:
        reply = yield from outcome(ticket.reply)
    finally:
        if not ticket.reply.done():  # the caller timed out or was cancelled
            with suppress(RefusedError):
                connection.send(Cancel(ticket.id))
    if isinstance(reply, Refused):
        raise RefusedError(reply.code, reply.message)
    return reply


def next_report(connection: Connection) -> Wait[Report | None]:
    while True:
        changed = connection.changed()
        if report := connection.take_report():
            return report
        if not connection.has_more():
            return None
        yield changed


def run_all(connection: Connection, requests: Iterable[Create | Ask], *, queue: bool) -> Wait[list[Report]]:
    """With `queue`, a request that finds no free slot, or its subagent busy, is sent again after the next report."""
    tickets: list[Ticket] = []
    try:
        for request in requests:
            if not isinstance(request, Create | Ask):
                raise RefusedError("INVALID_ARGUMENT", f"{type(request).__name__} makes no report; use ask().")
            yield from _submit(connection, request, tickets, queue=queue)
        reports = []
        for ticket in tickets:
            while (changed := connection.changed()) and ticket.report is None:
                connection.raise_if_gone()
                yield changed
            assert ticket.report
            reports.append(ticket.report)
    except BaseException:
        for ticket in tickets:
            connection.unclaim(ticket)
        raise
    return reports


def _submit(connection: Connection, request: Create | Ask, tickets: list[Ticket], *, queue: bool) -> Wait[None]:
    while True:
        reports_before = connection.reports_seen
        tickets.append(connection.send(replace(request, leave_room=True) if queue else request, claimed=True))
        try:
            yield from _reply(connection, tickets[-1])
            return
        except RefusedError as refusal:
            tickets.pop()
            if not queue or refusal.code not in ("LIVE_AGENT_LIMIT", "SUBAGENT_BUSY"):
                raise
        while (changed := connection.changed()) and connection.reports_seen == reports_before and connection.is_busy():
            yield changed

"""Waits, written once for both windows. Each yields the futures to wait for; a client does the waiting."""

from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from ...actors.errors import RefusedError
from ...actors.messages import OfferFunctions, Ready, Refused, Reply, Report, Request, Usage
from .connection import Connection

T = TypeVar("T")
Wait = Generator[Future[Any], None, T]


def outcome(future: Future[T]) -> Wait[T]:
    yield future
    return future.result()


def opening(connection: Connection) -> Wait[Ready]:
    ready = yield from outcome(connection.ready)
    if connection.definitions:
        yield from ask(connection, OfferFunctions(connection.definitions))
    return ready


def ask(connection: Connection, request: Request) -> Wait[Reply]:
    ticket = connection.send(request)
    try:
        reply = yield from outcome(ticket.reply)
    finally:
        if not ticket.reply.done():  # the caller timed out or was cancelled
            connection.abandon(ticket)
    if isinstance(reply, Refused):
        raise RefusedError(reply.code, reply.message)
    return reply


def closing(connection: Connection) -> Wait[Usage]:
    connection.close()
    if not connection.inherited:
        yield connection.exited
    return connection.usage


def next_report(connection: Connection) -> Wait[Report | None]:
    while True:
        changed = connection.changed()
        if report := connection.take_report():
            return report
        if not connection.has_more():
            return None
        yield changed

"""The framed channel between a supervisor and the processes of one execution. Frames are msgspec, never pickles."""

import socket
from typing import TYPE_CHECKING

import msgspec

from ...actors.worker_messages import FromWorker, ToWorker

if TYPE_CHECKING:  # multiprocess is a fork of this package, without types
    import multiprocessing as multiprocess
    from multiprocessing.connection import Client, Connection
else:
    import multiprocess
    from multiprocess.connection import Client, Connection

__all__ = ["Client", "Connection", "from_worker", "multiprocess", "receive_share", "send_share", "to_worker"]

to_worker: msgspec.json.Decoder[ToWorker] = msgspec.json.Decoder(ToWorker)
from_worker: msgspec.json.Decoder[FromWorker] = msgspec.json.Decoder(FromWorker)


def send_share(connection: Connection, lock: int) -> None:
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as end:
        socket.send_fds(end, [b"L"], [lock])


def receive_share(connection: Connection) -> int | None:
    """Take a share of the lock, kept until this process ends. `None` if the supervisor hung up instead."""
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as end:
        try:
            _, descriptors, _, _ = socket.recv_fds(end, 1, 1)
        except ConnectionError:
            return None
    return descriptors[0] if descriptors else None

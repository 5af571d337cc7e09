"""What a window, its gateway and a node say to each other, and the terms of a lease."""

import json
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec import Struct

from ....actors.errors import Error
from ....actors.messages import Resources
from ....actors.permissions import Permissions
from ....actors.worker_messages import Errand, Placement
from ...workspace.mirror import Parcel
from ...workspace.shipping import Shipment

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

SHORT_BYTES = 2**16
PIECE_BYTES = 2**20
"""A frame that is not short crosses the network in such pieces, or on a slow link renewals would wait behind it."""
BEAT_S = 1.0
LEASE_S = 8.0
SWEEP_S = 1.5
"""How long after its lease a node may take to end everything."""


class _Tagged(Struct, tag=True):
    pass


# To the gateway. Each is the first on a connection of its own.


class Admit(_Tagged):
    """Refuse unless some node could hold this."""

    key: str
    resources: Resources
    connect_within_s: float


class Beat(_Tagged):
    """The supervisor is running, so its leases may be renewed."""


class End(_Tagged):
    """Answer once nothing of this placement can be running."""

    key: str


class Place(_Tagged):
    """From a worker. After `Placed`, each frame goes to its node, and is answered with `FromNode`."""

    placement: Placement


ToGateway = Admit | Beat | End | Place


# From the gateway


class Over(_Tagged):
    error: Error | None = None
    is_spent: bool = False
    """This gateway is of no more use, and a new one may do better."""


class Placed(_Tagged):
    node: str


class FromNode(_Tagged):
    reply: bytes


FromGateway = Over | Placed | FromNode


# To a node, one at a time


class Begin(_Tagged):
    """The result is the commits that the node has of this repository."""

    build: str
    repository: str
    shipment: Shipment


class PieceOfPack(_Tagged):
    data: bytes


class CheckOut(_Tagged):
    """The result is the directory on the node."""

    inside: str
    permissions: Permissions
    has_gpus: bool


class Step(_Tagged):
    """Without `calls`, it waits a little longer for the operation that is under way."""

    parcel: Parcel | None = None
    calls: bytes | None = None
    """Notes, and then one operation."""
    interrupt: bool = False


ToNode = Begin | PieceOfPack | CheckOut | Step
Calls = list[Errand]


class Reply(Struct):
    outcome: bytes | None = None
    """An `Outcome`, once there is one."""
    parcel: Parcel | None = None
    output: bytes = b""
    """The latest of a running command."""
    failure: str | None = None
    """The workspace cannot go on."""


class Outcome(Struct):
    result: Any = None
    problem: str | None = None
    notices: list[str] = []
    interrupted_output: str | None = None


def exactly(value: object) -> bytes:
    """A file's name may have lone surrogates, which only the standard encoder keeps."""
    return json.dumps(msgspec.to_builtins(value)).encode()


def from_exactly(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(data), kind)


class Line:
    """Frames on a local socket, as a `Connection` has them."""

    def __init__(self, reader: "asyncio.StreamReader", writer: "asyncio.StreamWriter") -> None:
        self._reader, self._writer = reader, writer

    async def send(self, message: bytes | Struct) -> None:
        frame = message if isinstance(message, bytes) else msgspec.msgpack.encode(message)
        self._writer.write(len(frame).to_bytes(4) + frame)
        await self._writer.drain()

    async def frame(self) -> bytes:
        """Raises `EOFError` or `OSError` if the other end has gone."""
        return await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(4)))

    async def receive(self, kind: Any) -> Any:
        return msgspec.msgpack.decode(await self.frame(), type=kind)

    def close(self) -> None:
        self._writer.close()

"""The supervisor's side: a gateway process for each cluster, which lives on the supervisor's beats."""

import socket
import threading
import time
from contextlib import suppress
from importlib.util import find_spec

import msgspec

from ....actors.errors import RefusedError
from ....actors.messages import Resources
from ....actors.ports import Errands, Launcher
from ....actors.worker_messages import Placement
from ...options import host_and_port
from ..channel import Client
from .wire import BEAT_S, LEASE_S, PATIENCE_S, SWEEP_S, Admit, Beat, End, Over

_KNOCK_PATIENCE_S = 3.0


class Clusters:
    """Ray's driver ends its own process when a cluster is lost, so it is kept out of the supervisor's."""

    def __init__(self, launcher: Launcher, scratch: str) -> None:
        self._launcher, self._scratch = launcher, scratch
        self._gateways: dict[str, tuple[str, threading.Thread]] = {}
        self._started = 0
        self._starting = threading.Lock()

    def admit(self, address: str, resources: Resources, key: str) -> Placement:
        """Refuses what the cluster could never hold. Nothing is placed yet."""
        if resources.gpus > 1 and resources.gpus % 1:
            raise RefusedError("INVALID_ARGUMENT", "Ray takes a fraction of one of `gpus`, or a whole number of them.")
        if not find_spec("ray"):
            advice = "in Callboard's source folder, run pip install '.[ray]'"
            raise RefusedError("CLUSTER_UNAVAILABLE", f"A cluster needs the ray extra: {advice}")
        try:
            socket.create_connection(host_and_port(address), _KNOCK_PATIENCE_S).close()  # Ray would try for minutes
        except OSError as error:
            advice = "Check the address, and that its head is running (ray status)."
            raise RefusedError("CLUSTER_UNAVAILABLE", f"No cluster answers at {address}: {error}. {advice}") from None
        for _ in range(2):  # a gateway that has failed may just be leaving
            with suppress(OSError, EOFError):
                path = self._gateway(address)
                if refusal := _ask(path, Admit(resources), PATIENCE_S + 10).error:
                    raise RefusedError(refusal.code, refusal.message)
                return Placement(path, key, resources)
        raise RefusedError("CLUSTER_UNAVAILABLE", f"Ray's driver stopped answering while it connected to {address}.")

    def _gateway(self, address: str) -> str:
        with self._starting:
            if address not in self._gateways or not self._gateways[address][1].is_alive():
                self._started += 1
                path = f"{self._scratch}/gateway-{self._started}"
                running = threading.Thread(target=_run, args=(self._launcher.errands(None), address, path), daemon=True)
                running.start()
                self._gateways[address] = path, running
                deadline = time.monotonic() + PATIENCE_S
                while running.is_alive() and not _beat(path) and time.monotonic() < deadline:
                    time.sleep(0.01)
                threading.Thread(target=_beat_while, args=(running, path), daemon=True).start()
            return self._gateways[address][0]

    def wait_for_end(self, placement: Placement) -> None:
        """Until its node confirms that nothing is running, or its lease must have run out."""
        began = time.monotonic()
        try:
            _ask(placement.gateway, End(placement.key), LEASE_S + SWEEP_S)
        except (OSError, EOFError):  # a gateway that is dead or frozen renews nothing
            time.sleep(max(0, began + LEASE_S + SWEEP_S - time.monotonic()))


def _run(errands: Errands, address: str, path: str) -> None:
    from . import gateway

    with suppress(RefusedError):  # those who needed it find that it has gone
        errands.run(gateway.serve, address, path)


def _beat_while(running: threading.Thread, path: str) -> None:
    while running.is_alive():
        _beat(path)
        running.join(BEAT_S)


def _beat(path: str) -> bool:
    with suppress(OSError, EOFError):
        _ask(path, Beat(), LEASE_S)
        return True
    return False


def _ask(path: str, request: Admit | Beat | End, patience_s: float) -> Over:
    with Client(path) as line:
        line.send_bytes(msgspec.msgpack.encode(request))
        if not line.poll(patience_s):
            raise TimeoutError
        return msgspec.msgpack.decode(line.recv_bytes(), type=Over)

"""The supervisor's side: a gateway process for each cluster, which lives on the supervisor's beats."""

import itertools
import socket
import threading
import time
from contextlib import suppress
from importlib.util import find_spec

import msgspec

from ....actors.errors import Error, RefusedError
from ....actors.messages import Resources
from ....actors.ports import Errands, Launcher
from ....actors.worker_messages import Placement
from ...options import host_and_port
from ..channel import Client
from .wire import BEAT_S, LEASE_S, SWEEP_S, Admit, Beat, End, Over

_KNOCK_PATIENCE_S = 3.0
_START_PATIENCE_S = 30.0
_CONNECT_PATIENCE_S = (10.0, 10.0, 30.0)
"""For each attempt. Ray's client server sometimes fails to fork for a connection, which then hangs."""


class _Gateway:
    def __init__(self, errands: Errands, address: str, path: str) -> None:
        self.path, self._errands = path, errands
        self.running = threading.Thread(target=self._run, args=(address,), name="gateway", daemon=True)
        self.running.start()
        deadline = time.monotonic() + _START_PATIENCE_S
        while self.running.is_alive() and not self._beat() and time.monotonic() < deadline:
            time.sleep(0.01)
        threading.Thread(target=self._keep_beating, name="beats", daemon=True).start()

    def _run(self, address: str) -> None:
        from . import gateway

        with suppress(RefusedError):  # those who needed it find that it has gone
            self._errands.run(gateway.serve, address, self.path)

    def _keep_beating(self) -> None:
        while self._beat():
            time.sleep(BEAT_S)
        self._errands.stop(for_good=True)  # its leases have run out, and its workers must hear of that

    def _beat(self) -> bool:
        with suppress(OSError, EOFError):
            _ask(self.path, Beat(), LEASE_S)
            return True
        return False


class Clusters:
    """Ray's driver ends its own process when a cluster is lost, so it is kept out of the supervisor's."""

    def __init__(self, launcher: Launcher, scratch: str) -> None:
        self._launcher, self._paths = launcher, (f"{scratch}/gateway-{number}" for number in itertools.count())
        self._gateways: dict[str, _Gateway] = {}
        self._starting = threading.Lock()

    def admit(self, address: str, key: str, resources: Resources, errands: Errands) -> Placement:
        """Refuses what the cluster could never hold. No node is asked for yet."""
        host_and_port(address)
        if 0 < resources.gpus < 0.001 or (resources.gpus > 1 and resources.gpus % 1):
            raise RefusedError("INVALID_ARGUMENT", "`gpus` is a whole number, or a fraction of one from 0.001 up.")
        if not find_spec("ray"):
            advice = "in Callboard's source folder, run pip install '.[ray]'"
            raise RefusedError("CLUSTER_UNAVAILABLE", f"A cluster needs the ray extra: {advice}")
        spent = None
        for patience_s in _CONNECT_PATIENCE_S:
            gateway = self._gateway(address, spent)
            answer = errands.run(seek_admission, address, gateway.path, Admit(key, resources, patience_s))
            if not answer.is_spent:
                break
            spent = gateway
        if answer.error:
            raise RefusedError(answer.error.code, answer.error.message)
        return Placement(gateway.path, key, resources)

    def _gateway(self, address: str, spent: _Gateway | None) -> _Gateway:
        with self._starting:
            if (known := self._gateways.get(address)) is None or known is spent or not known.running.is_alive():
                self._gateways[address] = _Gateway(self._launcher.errands(None), address, next(self._paths))
            return self._gateways[address]


def seek_admission(address: str, path: str, request: Admit) -> Over:
    """An errand, so that a stop need not wait for a slow cluster."""
    try:
        socket.create_connection(host_and_port(address), _KNOCK_PATIENCE_S).close()  # Ray would try for minutes
    except OSError as error:
        advice = "Check the address, and that its head is running (ray status)."
        return Over(Error("CLUSTER_UNAVAILABLE", f"No cluster answers at {address}: {error}. {advice}"))
    try:
        return _ask(path, request, None)
    except (OSError, EOFError):
        message = f"Ray's driver died while it connected to {address}. Check the cluster with ray status."
        return Over(Error("CLUSTER_UNAVAILABLE", message), is_spent=True)


def wait_for_end(placement: Placement) -> None:
    """Until its node confirms that nothing is running, or its lease must have run out."""
    began = time.monotonic()
    try:
        _ask(placement.gateway, End(placement.key), LEASE_S + SWEEP_S)
    except (OSError, EOFError):  # a gateway that is dead or frozen renews nothing
        time.sleep(max(0, began + LEASE_S + SWEEP_S - time.monotonic()))


def _ask(path: str, request: Admit | Beat | End, patience_s: float | None) -> Over:
    with Client(path) as line:
        line.send_bytes(msgspec.msgpack.encode(request))
        if not line.poll(patience_s):
            raise TimeoutError
        return msgspec.msgpack.decode(line.recv_bytes(), type=Over)

"""Connecting to a cluster, and finding which of its nodes could hold a workspace."""

import asyncio
import os
import time
from collections.abc import Callable
from typing import Any

import grpc  # type: ignore[import-untyped]
import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....actors.errors import RefusedError, describe
from ....actors.messages import Resources
from .blocking import off_the_loop, remote_result
from .build import SAME_EVERYWHERE, build

_GIB = 2**30
_PROBE_PATIENCE_S = 20.0
_GREETING_PATIENCE_S = 5.0
_LISTING_PATIENCE_S = 8.0
_LISTED_FOR_S = 2.0
_STRAGGLERS_S = 2.0
_WHICH_PORT = "A Ray head's address is usually HOST:6379, and its client address ray://HOST:10001."


def connect(address: str) -> "Nodes":
    if not address.startswith("ray://") and not any(p.info["name"] == "raylet" for p in psutil.process_iter(["name"])):
        raise _unavailable(
            f"{address} can be used only from one of the cluster's nodes. Join it with "
            f"`ray start --address={address} --num-cpus=0`, or give its client address, such as "
            f"ray://{address.rpartition(':')[0]}:10001."
        )
    if os.environ.get("RAY_USE_TLS", "").lower() not in ("1", "true") and not _is_right_port(address):
        raise _unavailable(f"{address} does not answer as Ray does. Check it with ray status. {_WHICH_PORT}")
    try:
        ray.init(address, log_to_driver=False)
    except Exception as failure:
        raise _unavailable(f"The cluster at {address} {_explained(failure)}") from None
    return Nodes()


def _is_right_port(address: str) -> bool:
    """Ray keeps trying a wrong one for a long time. A right one speaks gRPC, and lacks the other kind's service."""
    of_other_kind = "NodeInfoGcsService/GetClusterId" if address.startswith("ray://") else "RayletDriver/ClusterInfo"
    with grpc.insecure_channel(address.removeprefix("ray://"), [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(f"/ray.rpc.{of_other_kind}")(b"", timeout=_GREETING_PATIENCE_S)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNIMPLEMENTED)
    return False


def _explained(failure: Exception) -> str:
    text = " ".join(describe(failure).split())
    if "authenticat" in text.lower():
        return "needs its token, and this window's is wrong or missing. Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN."
    if "mismatch" in text.lower() or "incompatible" in text.lower():
        return f"has other versions. Install the same Ray and Python here and on every node. {text[-400:]}"
    return f"refused the connection. {_WHICH_PORT} {text[-400:]}"


def _unavailable(message: str) -> RefusedError:
    return RefusedError("CLUSTER_UNAVAILABLE", message)


def in_words(resources: Resources) -> str:
    return f"cpus {resources.cpus:g}, gpus {resources.gpus:g}, memory_gb {resources.memory_gb:.1f}"


def _totals(node: dict[str, Any]) -> Resources:
    has = node["Resources"]
    return Resources(has.get("CPU", 0), has.get("GPU", 0), has.get("memory", 0) / _GIB)


def _probe() -> Callable[[], str]:
    def describe_node() -> str:
        """An inner function is sent by value, so it runs where Callboard is missing too."""
        import importlib
        import shutil

        try:
            found = importlib.import_module("callboard.runtime.workers.cluster.build").build()
        except ImportError:
            return "no Callboard that can join a cluster"
        return f"Callboard {found}" if shutil.which("git") else "no git"

    return describe_node


class Nodes:
    def __init__(self) -> None:
        self._probe = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_probe())
        self._probes: dict[str, asyncio.Task[str | None]] = {}
        """What is wrong with each node, if anything."""
        self._passed_over: set[str] = set()
        self._listing: tuple[float, asyncio.Future[list[dict[str, Any]]]] | None = None

    def options(self, resources: Resources) -> dict[str, Any]:
        """For an actor that has these resources."""
        options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "memory": int(resources.memory_gb * _GIB)}
        avoided = ",".join(sorted(self._passed_over))
        return options | ({"label_selector": {"ray.io/node-id": f"!in({avoided})"}} if avoided else {})

    async def refuse_unless_any_could_hold(self, wanted: Resources) -> None:
        if self._listing is None or (self._listing[1].done() and time.monotonic() > self._listing[0] + _LISTED_FOR_S):
            self._listing = time.monotonic(), off_the_loop(ray.nodes)
        listed = await asyncio.wait_for(asyncio.shield(self._listing[1]), _LISTING_PATIENCE_S)
        alive = [(node, _totals(node)) for node in listed if node["Alive"]]
        large_enough = [
            node
            for node, has in alive
            if has.cpus >= wanted.cpus and has.gpus >= wanted.gpus and has.memory_gb >= wanted.memory_gb
        ]
        if not large_enough:
            sizes = "; ".join(sorted({in_words(has) for _, has in alive})[:10])
            message = f"No node has {in_words(wanted)}. Ask for less, or add such a node. The nodes have: {sizes}."
            raise _unavailable(message)
        new = [node for node in large_enough if node["NodeID"] not in self._probes]
        probes = [self._probe_of(node) for node in large_enough]
        for probe in asyncio.as_completed(list(map(asyncio.shield, probes))):
            if await probe is None:
                break
        else:
            raise _unavailable(f"No node that is large enough can be used. {probes[0].result()}")
        if new:  # the others are likely to answer in a moment
            await asyncio.wait(probes, timeout=_STRAGGLERS_S)

    def _probe_of(self, node: dict[str, Any]) -> "asyncio.Task[str | None]":
        """A node that is fit is asked once. One that is not is asked again, since it may have been mended."""
        if (probe := self._probes.get(key := node["NodeID"])) is None or (probe.done() and probe.result()):
            self._passed_over.add(key)
            self._probes[key] = asyncio.create_task(self._ask(node))
        return self._probes[key]

    async def _ask(self, node: dict[str, Any]) -> str | None:
        name, there = node["NodeManagerAddress"], NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        try:
            async with asyncio.timeout(_PROBE_PATIENCE_S):
                found = await remote_result(lambda: self._probe.options(scheduling_strategy=there).remote())
        except Exception as failure:
            return f"The node {name} does not answer ({describe(failure)[:200]}). Check it with ray status."
        if found == f"Callboard {build()}":
            self._passed_over.discard(node["NodeID"])
            return None
        if found == "no git":
            return f"The node {name} has no git. Install it there."
        return f"The node {name} has {found}, and this window has {build()}. {SAME_EVERYWHERE}"

"""A real Ray head here, and nodes that each have a network namespace and folders of their own. For scripts/cluster."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from .site import eventually, write

HEAD = "10.77.0.1"
ADDRESS, CLIENT_ADDRESS = f"{HEAD}:6379", f"ray://{HEAD}:10001"
CPUS = 2
"""Of each node. The head has none."""
_RAY = str(Path(sys.executable).with_name("ray"))


def _run(*words, **options):
    done = subprocess.run([str(word) for word in words], stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, words


class Cluster:
    def __init__(self):
        self.folder = Path(os.environ["CALLBOARD_TEST_CLUSTER"])
        assert not any(each.isup for each in psutil.net_if_stats().values()), "this is no namespace of our own"
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.env = self.token | {
            "PATH": f"{self.folder}/bin:{os.environ['PATH']}",
            "HOME": f"{self.folder}/user",
            "LANG": "C.UTF-8",
            "RAY_USAGE_STATS_ENABLED": "0",
            "GRPC_ENABLE_FORK_SUPPORT": "0",  # as docs/cluster.md advises
            "OPENAI_API_KEY": "key-of-the-node",
        }
        _run("mount", "-t", "tmpfs", "none", "/dev/shm")
        _run("ip", "link", "set", "lo", "up")
        _run("ip", "link", "add", "switch", "up", "type", "bridge")
        _run("ip", "address", "add", f"{HEAD}/24", "dev", "switch")
        head = ("--head", "--port=6379", "--ray-client-server-port=10001", "--include-dashboard=false")
        self.start_ray((), self.folder, HEAD, *head, "--num-cpus=0", f"--temp-dir={self.folder}/ray")
        self.nodes = [Node(self, 2, "--num-gpus=1"), Node(self, 3)]

    def start_ray(self, through, folder, address, *flags):
        write(folder / "user/ray_bootstrap_config.yaml", "{}")  # or Ray asks cloud metadata addresses where it is
        usual = (f"--node-ip-address={address}", "--object-store-memory=200000000", "--disable-usage-stats")
        with open(folder / "ray.log", "a") as log:
            _run(*through, _RAY, "start", *usual, *flags, env=self.env, cwd="/", stdout=log, stderr=log)

    def join(self, site):
        site.env |= self.token
        return site

    def sleeping(self):
        """How many `sleep` commands are running on the nodes."""
        count = 0
        for process in self.workspace_processes():
            with contextlib.suppress(psutil.Error):
                count += process.name() == "sleep"
        return count

    def node_at(self, text):
        return next(node for node in self.nodes if node.address in text)

    def workspace_processes(self):
        return [process for node in self.nodes for process in node.workspace_processes()]


class Node:
    """It sees its own folder in the place of the cluster's, and so nothing of the window's files."""

    def __init__(self, cluster, number, *flags):
        self._cluster, self._flags, self._link = cluster, flags, f"to{number}"
        self.address, self.folder = f"10.77.0.{number}", cluster.folder / f"node-{number}"
        self.folder.mkdir()
        self._holder = subprocess.Popen(["unshare", "--net", "--mount", "sleep", "infinity"])
        eventually(lambda: psutil.Process(self._holder.pid).name() == "sleep", "the node's namespaces")
        self._inside = ("nsenter", "--target", self._holder.pid, "--net", "--mount")
        _run(
            "ip",
            "link",
            "add",
            self._link,
            "up",
            "master",
            "switch",
            "type",
            "veth",
            "peer",
            "wire",
            "netns",
            self._holder.pid,
        )
        for command in (
            ("ip", "link", "set", "lo", "up"),
            ("ip", "link", "set", "wire", "up"),
            ("ip", "address", "add", f"{self.address}/24", "dev", "wire"),
            ("mount", "-t", "tmpfs", "none", "/dev/shm"),
            ("mount", "--bind", self.folder, cluster.folder),
        ):
            _run(*self._inside, *command)
        self.start()

    def start(self):
        flags = (f"--address={ADDRESS}", f"--num-cpus={CPUS}", *self._flags)
        self._cluster.start_ray(self._inside, self.folder, self.address, *flags)

    def processes(self):
        """Those in its namespace, and their descendants in sandboxes."""
        own, found = os.readlink(f"/proc/{self._holder.pid}/ns/net"), set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/net") == own and process.pid != self._holder.pid:
                    found |= {process, *process.children(recursive=True)}
        return found

    def workspace_processes(self):
        """All that is not Ray's own."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                command = " ".join(process.cmdline())
                if command and not (command.startswith("ray::") or "site-packages/ray/" in command):
                    found.append(process)
        return found

    def copies(self):
        return list(self.folder.glob("user/.callboard/cluster/work/*"))

    def kill_ray(self, *, only_the_raylet):
        for process in self.processes() - set(self.workspace_processes()):
            with contextlib.suppress(psutil.Error):
                if process.name() == "raylet" or not only_the_raylet:
                    process.kill()

    def restart(self):
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.start()

    @contextlib.contextmanager
    def cut_off(self):
        """Its packets vanish, and neither end is told."""
        _run("ip", "link", "set", self._link, "nomaster")
        try:
            yield
        finally:
            _run("ip", "link", "set", self._link, "master", "switch")

    def bytes_received(self):
        return psutil.net_io_counters(pernic=True)[self._link].bytes_sent


class Uplink:
    """A laptop's way to the client address. While it is not `up`, nothing passes and nobody is told."""

    def __init__(self):
        self._server = socket.create_server(("127.0.0.1", 0))
        self.address = f"ray://127.0.0.1:{self._server.getsockname()[1]}"
        self.up, self.is_used = threading.Event(), threading.Event()
        self.up.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            ends = self._server.accept()[0], socket.create_connection((HEAD, 10001))
            self.is_used.set()
            for pair in (ends, ends[::-1]):
                threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(2**16), self.up.wait())[0]:
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

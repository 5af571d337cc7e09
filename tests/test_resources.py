"""`resources` and `--cluster`, as far as they need no cluster. The rest is in tests/cluster."""

import socket

import psutil
import pytest

from callboard.actors import RefusedError, Resources
from callboard.runtime import Window
from callboard.runtime.project.role_file import read_role
from harness.site import commit_all, write


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def refusal(window, **fields):
    return window.refusal("create", **{"name": "remote", "prompt": "x", "resources": {}} | fields)


def test_what_cannot_go_to_a_cluster_is_refused_with_the_fix_and_ray_is_never_loaded(site, closed_port):
    window = site.open("--trust")
    assert "git init" in refusal(window)
    commit_all(site, "a")
    assert "native engine" in refusal(window, engine="pi")
    site.file(".callboard/settings.json", {"cluster": closed_port})
    assert "--cluster ADDRESS" in refusal(window) and "'cluster' is ignored" in window.notices()
    site.settings(cluster=closed_port)
    assert refusal(window).startswith(f"CLUSTER_UNAVAILABLE: No cluster answers at {closed_port}")
    for bad in ({"cpus": 0}, {"cpu": 1}, {"gpus": 1.5}, {"gpus": 1e-5}, {"memory_gb": -1}, {"cpus": "2"}):
        assert refusal(window, resources=bad).startswith("INVALID_ARGUMENT")
    site.settings(cluster="local")
    assert "a host and a port" in refusal(window)
    assert window.finish(site.script("local"))["result"] == "local" and "remote" not in window.agents()
    assert not any("_raylet" in each.path for each in psutil.Process(window.pid).memory_maps())
    assert not any("_raylet" in each.path for each in window.fork_server().memory_maps())


@pytest.mark.parametrize("address", ["local", "auto", "", "head", "http://head:8265", "head:99999", "a b:1", 6379])
def test_a_word_for_which_ray_would_start_a_cluster_is_no_address(address):
    with pytest.raises(RefusedError, match="a host and a port"):
        Window(cluster=address)


@pytest.mark.parametrize("command", [("serve", "--throwaway"), ("run", "x"), ("mcp",), ("map", "x", "a")])
def test_commands_refuse_a_bad_address(site, command):
    done = site.command(*command, "--cluster", "local")
    assert done.returncode and "a host and a port" in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("lines", "resources"),
    [
        ("resources: {cpus: 2, memory_gb: 0.5}", Resources(2, 0, 0.5)),
        ("resources:\n  gpus: 1 # one", Resources(1, 1, 0)),
        ('Resources: {"cpus": "4"}', Resources(4)),
        ("resources: [docs/memory.md, docs/style.md]", None),
        ("resources:\n  docs: https://example.invalid", None),
    ],
)
def test_a_role_has_resources_and_other_programs_lists_are_passed_over(tmp_path, lines, resources):
    assert read_role(write(tmp_path / "r.md", f"---\n{lines}\n---\nA role.")).role.resources == resources


@pytest.mark.parametrize("value", ["{cpu: 2}", "{cpus: many}", "{memory_gb: 4GB}", "2 cpus", "{memory: 4}", "cpus=2"])
def test_mistaken_resources_refuse_the_role(tmp_path, value):
    file = read_role(write(tmp_path / "r.md", f"---\nresources: {value}\n---\nA role."))
    assert file.role is None and "memory_gb: 4" in file.notes[0]

"""What only a real cluster can refuse. Local subagents go on."""

import shutil
from pathlib import Path

import pytest
import ray

import callboard.actors
import callboard.runtime
from harness.cluster import ADDRESS, CLIENT_ADDRESS
from harness.site import write

each_address = pytest.mark.parametrize("address", [ADDRESS, CLIENT_ADDRESS])


def refusal(site, address=ADDRESS, **resources):
    window = site.open("--cluster", address)
    refused = window.refusal("create", name="remote", prompt="x", resources=resources)
    assert refused.startswith("CLUSTER_UNAVAILABLE") and window.finish(site.script("local"))["result"] == "local"
    assert "remote" not in window.agents() and not list(site.home.glob("worktrees/*/*"))
    print(refused)
    return refused


@each_address
@pytest.mark.parametrize("variables", [{"RAY_AUTH_TOKEN": "wrong"}, {}], ids=["wrong", "missing"])
def test_a_bad_token(site, cluster, address, variables):
    site.env = {name: value for name, value in site.env.items() if name not in cluster.token}
    site.env |= variables and cluster.token | variables
    assert "RAY_AUTH_TOKEN" in refusal(site, address)


@pytest.mark.parametrize("resources", [{"cpus": 3}, {"gpus": 2}, {"memory_gb": 100_000}])
def test_resources_that_no_node_has(site, resources):
    assert "The nodes have: " in refusal(site, **resources)


def test_another_callboard(site):
    for package in (callboard.actors, callboard.runtime):
        shutil.copytree(package.__path__[0], site.folder / "other" / package.__name__.replace(".", "/"))
    write(site.folder / "other/callboard/runtime/newer.py", "# more")
    site.env["PYTHONPATH"] = str(site.folder / "other")
    assert "Install the same Callboard" in refusal(site)


@each_address
def test_another_ray(site, address):
    installed, other = Path(ray.__file__).parent, site.folder / "other/ray"
    write(other / "_version.py", (installed / "_version.py").read_text().replace(ray.__version__, "2.99.0"))
    for path in installed.iterdir():
        if path.name not in ("_version.py", "__pycache__"):
            (other / path.name).symlink_to(path)
    site.env["PYTHONPATH"] = str(other.parent)
    assert "same Ray and Python" in refusal(site, address)


@pytest.mark.parametrize("address", [None, f"ray://{ADDRESS}", CLIENT_ADDRESS.removeprefix("ray://")])
def test_a_wrong_port(site, address):
    assert "Ray head's address" in refusal(site, address or site.model.url.removeprefix("http://"))

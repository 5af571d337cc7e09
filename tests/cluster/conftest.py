import pytest

from harness.cluster import ADDRESS, Cluster
from harness.site import commit_all, eventually


@pytest.fixture(scope="session")
def cluster():
    return Cluster()


@pytest.fixture
def site(cluster, site):
    """With a repository, and the cluster's token."""
    site.file(".gitignore", "*.log\n")
    site.file("shared.txt", "original\n")
    commit_all(site)
    yield cluster.join(site)
    for window in site.windows:
        window.kill()
    eventually(lambda: not cluster.workspace_processes(), "the nodes to have no process left")


@pytest.fixture
def window(site):
    return site.open("--cluster", ADDRESS)

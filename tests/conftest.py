import os
import shutil

import pytest
from hypothesis import settings

from harness.pi import add_pi
from harness.site import Site

# Ray is started only in the namespaces that scripts/cluster makes.
collect_ignore = [] if os.environ.get("CALLBOARD_TEST_CLUSTER") else ["cluster"]

# The same examples every time. To explore further: pytest --hypothesis-profile=long
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("long", deadline=None, derandomize=False, max_examples=1000)
settings.load_profile("seeded")


@pytest.fixture
def site(tmp_path):
    """A site of this test's own."""
    site = Site(tmp_path)
    yield site
    site.close()
    assert not site.model.invalid, "a conversation had a tool call without a result"


@pytest.fixture
def inside_the_site(site, monkeypatch):
    """For windows that the test's own process opens."""
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(site.project)


@pytest.fixture(scope="session")
def _shared(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("shared"))
    site.env["NOT_A_PROVIDERS_API_KEY"] = "the user's own"
    add_pi(site)
    site.window = site.open("--trust")
    yield site
    site.close()


@pytest.fixture
def shared(_shared):
    """A site whose window outlives the test, because loading the engine takes longer than most tests do."""
    site = _shared
    site.settings(approve="all")
    yield site
    site.model.release_all()
    for path, state in site.window.states().items():
        if state == "running" and "/" not in path:
            site.window.ask("stop", name=path)
    site.window.until_free()
    site.window.forget()
    configuration = [path for path in site.home.iterdir() if path.name not in ("sessions", "worktrees", "unfinished")]
    for path in [*site.project.iterdir(), *site.user.iterdir(), *configuration]:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    invalid, site.model.invalid = site.model.invalid, []
    assert not invalid, "a conversation had a tool call without a result"


@pytest.fixture
def engine(request):
    """Set by `each_engine`. Otherwise the window chooses."""
    return getattr(request, "param", None)


@pytest.fixture
def window(shared, engine):
    shared.window.engine = engine
    return shared.window


@pytest.fixture
def script(shared):
    return shared.script

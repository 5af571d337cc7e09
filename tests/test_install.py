"""The demo, from the checkout and from each way of installing."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from harness.site import files_below

CHECKOUT = Path(__file__).parent.parent


def check_demo(site, **options):
    site.file("notes.txt", "TODO: feed the heron\n")
    site.file("src/a.py", "")
    site.env = {name: site.env[name] for name in ("PATH", "HOME")}
    before = files_below(site.folder)
    done = site.command("demo", **options)
    assert (done.returncode, done.stderr) == (0, "")
    for line in (
        "SCRIPTED",
        "counter completed: 2 file(s)",
        "such as notes.txt:1",
        "lead completed: My own subagent reports: 2 entries",
        "B: ROOT_SCOPE_IN_USE",
        "then read: 'That is enough.'",
        "victim failed: WORKER_DIED",
        "victim completed",
        "before the merge: 'hello\\n'\n   after the merge: 'welcome\\n'",
        "before the undo: 'oops\\n'\n   after the undo: 'welcome\\n'",
    ):
        assert line in done.stdout
    assert files_below(site.folder) == before


def test_the_demo_reports_on_real_files_and_changes_none(site):
    check_demo(site)


@pytest.mark.install
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(site, tmp_path_factory, way):
    def run(*command):
        return subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder).stdout

    folder = tmp_path_factory.mktemp("install")
    source = folder / "source"
    shutil.copytree(CHECKOUT, source, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build"))
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source)
        (package,) = folder.glob("*.whl")
    else:
        run("git", "init", source)
        run("git", "-C", source, "add", ".")
        run("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "all")
        package = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    run(sys.executable, "-m", "pip", "--python", "venv/bin/python", "install", "--no-deps", package)
    shutil.rmtree(source)
    # The dependencies are borrowed from this environment. Its link to the checkout is not: that needs its .pth files.
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (packages / "callboard/actors/py.typed").exists() and (packages / "callboard/runtime/py.typed").exists()
    for code in ("**/*.py", "**/*.js"):
        shipped = {path.relative_to(packages / "callboard") for path in packages.glob(f"callboard/{code}")}
        assert shipped == {
            path.relative_to(CHECKOUT) for top in ("actors", "runtime") for path in CHECKOUT.glob(f"{top}/{code}")
        }
    check_demo(site, program=folder / "venv/bin/callboard")

"""The built-in tools on real files, and what they may not do."""

import os
import re
import subprocess
from pathlib import Path

import pydantic_ai.providers
import pytest

from callboard.runtime.workspace.commands.variables import without_provider_keys
from harness.model import Use
from harness.site import write


@pytest.fixture
def use(window, script):
    def use(*calls, **fields):
        task = script(*calls, "done")
        assert window.finish(task, **fields)["error"] is None
        return task.last.results

    return use


def test_all_seven_work(shared, use):
    *_, read, grep, find, ls, bash = use(
        Use("write", path="new/folder/a.txt", content="one\ntwo\n"),
        Use("edit", path="new/folder/a.txt", old_text="two", new_text="three"),
        Use("read", path="new/folder/a.txt"),
        Use("grep", pattern="thr.e"),
        Use("find", pattern="*.txt"),
        Use("ls", path="new"),
        Use("bash", command="[[ -n $BASH_VERSION ]] && cat - new/folder/a.txt; echo oh >&2; exit 3"),
    )
    assert (shared.project / "new/folder/a.txt").read_text() == "one\nthree\n"
    assert "three" in read and "new/folder/a.txt:2:three" in grep and "new/folder/a.txt" in find and "folder" in ls
    assert bash == "one\nthree\n[stderr]\noh\n[exit code 3]"


@pytest.mark.parametrize(
    ("role", "tools"),
    [("general", "bash edit find grep ls read write"), ("explore", "find grep ls read")],
)
def test_built_in_roles(window, script, role, tools):
    task = script("ok")
    window.finish(task, role=role)
    assert sorted(task.last.tools) == tools.split()


def test_an_edit_matches_and_keeps_crlf(shared, use):
    file = shared.file("a.txt", b"\xef\xbb\xbfa\r\nb\r\nc\r\n")
    several = [{"old_text": "y\nc", "new_text": "y\nz"}]
    use(Use("edit", path="a.txt", old_text="a\nb", new_text="x\ny"), Use("edit", path="a.txt", replacements=several))
    assert file.read_bytes() == b"\xef\xbb\xbfx\r\ny\r\nz\r\n"


def test_mistakes_are_results_and_the_run_goes_on(shared, use):
    results = use(*[Use("absent")] * 3, *[Use("read", path="absent")] * 3, Use("read"), Use("read", path="a\0b"))
    assert len(results) == 8
    use(Use("bash", command="touch made"), role="explore")
    assert not (shared.project / "made").exists()


@pytest.mark.parametrize("repository", [False, True])
def test_searches_find_what_globs_mean_in_a_project_as_it_really_is(shared, use, repository):
    for name in ("a.py", "src/b.py", "src/deep/c.txt", ".github/d.py", "inner/e.py", "deleted.py", "build/f.py"):
        shared.file(name, "first\r\nline 42\r\nlast".encode("utf-8-sig"))
    shared.file("binary.py", b"\0\xff line 42")
    shared.file(".gitignore", "build/")
    if repository:
        subprocess.run("git init -q && git add . && git init -q inner", shell=True, check=True, cwd=shared.project)
    (shared.project / "deleted.py").unlink()
    (shared.project / "dangling.py").symlink_to("nowhere")
    (shared.project / "loop").symlink_to(".")
    os.mkfifo(shared.project / "pipe.py")
    python = [".github/d.py", "a.py", "binary.py", *["build/f.py"] * (not repository), "inner/e.py", "src/b.py"]
    expected = {
        Use("find", pattern="*.py"): python,
        Use("find", pattern="**/*.py"): python,
        Use("find", pattern="src/**/*.{py,txt}"): ["src/b.py", "src/deep/c.txt"],
        Use("find", path="build"): ["build/f.py"],
        Use("grep", pattern=r"(?i)LINE\s\d+$", glob="*.py"): [f"{n}:2:line 42" for n in python if n != "binary.py"],
        Use("grep", pattern="^first", path="a.py", context=1): ["a.py:1:first", "a.py-2-line 42"],
        Use("grep", pattern="line .2", literal=True): ["Nothing was found in what could be searched."],
    }
    results = [
        [line for line in result.split("\n") if not line.startswith("[Skipped")] for result in use(list(expected))
    ]
    assert results == list(expected.values())


def test_bash_has_a_timeout_and_does_not_wait_for_what_it_left_running(use):
    late, quick = use(
        Use("bash", command="echo began; sleep 600", timeout=1), Use("bash", command="sleep 600 & echo hi")
    )
    assert "timed out after 1 s" in late and quick == "hi"


def test_output_is_bounded_and_need_not_be_text(shared, use):
    (shared.project / os.fsdecode(b"caf\xe9.txt")).write_text("x")
    long, flood, binary, listing = use(
        Use("bash", command="seq 200000"),
        Use("bash", command="yes"),
        Use("bash", command=r"printf '\xff\x00ok'"),
        Use("ls"),
    )
    assert len(long) < 60_000 and long.startswith("1\n2\n") and long.endswith("200000")
    assert len(flood) < 60_000 and binary.endswith("ok") and "caf" in listing


def test_bash_has_the_users_environment_without_provider_keys_or_descriptors(use):
    environment, descriptors = use(Use("bash", command="env"), Use("bash", command="ls /dev/fd/ | wc -l"))
    assert "NOT_A_PROVIDERS_API_KEY=the user's own" in environment
    assert not re.search("key-for-|PYTHONSAFEPATH|PYDANTIC|CALLBOARD_PRELOAD", environment)
    assert int(descriptors) == 4  # the three standard ones, and the listing's own


def test_every_key_that_a_provider_reads_is_withheld():
    source = "".join(path.read_text() for path in Path(pydantic_ai.providers.__file__).parent.glob("*.py"))
    names = set(re.findall(r"'([A-Z_]+_(?:KEY|TOKEN))'", source))
    assert len(names) > 30 and without_provider_keys(dict.fromkeys(names, "secret")) == {}


def test_file_tools_stay_inside_the_directory(shared, use):
    secret = write(shared.user / "outside/secret.txt", "swordfish")
    (shared.project / "door").symlink_to(secret.parent)
    (shared.project / "dangling").symlink_to(secret.parent / "new.txt")
    paths = [str(secret), "../user/outside/secret.txt", "door/secret.txt"]
    results = use(
        [Use("read", path=path) for path in paths],
        [Use("grep", pattern="sword.ish"), Use("grep", pattern="sword.ish", path="door"), Use("ls", path="door")],
        [Use("write", path=path, content="x") for path in [*paths, "dangling", "door/more/new.txt"]],
    )
    assert "swordfish" not in "".join(results)
    assert [path.name for path in secret.parent.iterdir()] == ["secret.txt"] and secret.read_text() == "swordfish"


def test_protected_files_are_never_written(shared, use):
    protected = [".git/hooks/x", "sub/.git", ".env", ".envrc", "a/.ENV.local", ".callboard/x", ".pi/x", ".mcp.json"]
    shared.file("real-claude/keep", "")
    (shared.project / ".claude").symlink_to("real-claude")
    (shared.project / "alias").symlink_to(".env")
    results = use(
        [Use("write", path=path, content="x") for path in [*protected, "alias", "real-claude/x", ".claude/x"]]
    )
    assert all("protected" in result for result in results)
    assert sorted(path.name for path in shared.project.rglob("*")) == [".claude", "alias", "keep", "real-claude"]
    use([Use("write", path=path, content="x") for path in (".gitignore", ".github/ci.yml", "secrets.py")])
    assert (shared.project / ".github/ci.yml").exists() and (shared.project / "secrets.py").exists()


def test_in_the_home_folder_the_store_is_hidden_and_dotfiles_need_approval(site):
    site.env["CALLBOARD_HOME"] = str(site.user / "store")
    write(site.user / ".ssh/key", "swordfish")
    write(site.user / "notes.txt", "plain")
    session = site.user / "session.jsonl"
    window = site.open("--approve", "none", cwd=site.user, session=session)
    task = site.script(
        [Use("read", path="notes.txt"), Use("ls", path="store"), Use("write", path="session.jsonl", content="")],
        [Use("grep", pattern="callboard-histor."), Use("find")],
        [
            Use("read", path=".ssh/key"),
            Use("grep", pattern="sword.ish"),
            Use("grep", pattern="sword.ish", glob=".ssh/*"),
        ],
        Use("write", path=".profile", content="x"),
        "done",
    )
    window.finish(task)
    notes, store, own_session, *rest = task.last.results
    assert "plain" in notes and "own store" in store and "protected" in own_session
    assert not re.search("swordfish|histories", "".join(rest)) and not (site.user / ".profile").exists()

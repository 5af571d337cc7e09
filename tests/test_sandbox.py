"""Each limit of the sandbox, as the user who runs the tests and, if that is root, as an ordinary one too."""

import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from callboard.runtime.workspace.commands import sandbox
from harness.model import Hold, Use
from harness.pi import add_pi, needs_pi
from harness.site import Site, commit_all, ending, eventually, files_below, write

pytestmark = pytest.mark.skipif(bool(sandbox.trial("/nowhere")), reason="needs bubblewrap")

KEY = "-----BEGIN PRIVATE KEY-----\nswordfishAAAAAAAAAAAAAAAAAAA"
AS_ANOTHER_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
"""The window then runs as user 1000 with no capabilities, and can still read this checkout and its Python."""


@pytest.fixture(scope="module", params=["self", *["ordinary"] * (os.geteuid() == 0)])
def _shared(tmp_path_factory, request):
    site = Site(tmp_path_factory.mktemp("sandbox"))
    site.env |= {"MY_TOKEN": "swordfish", "DATABASE_URL": "swordfish", "ADDED": "wanted"}
    site.env["PATH"] = f"{os.path.dirname(sys.executable)}:{site.env['PATH']}"
    site.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    site.window = site.open("--unattended", "--trust", through=AS_ANOTHER_USER * (request.param == "ordinary"))
    yield site
    site.close()


@pytest.fixture
def run(shared, window, script):
    shared.settings()

    def run(*commands, **fields):
        task = script(
            *(each if isinstance(each, Use | Hold) else Use("bash", command=each) for each in commands), "done"
        )
        run.report = window.finish(task, **fields)
        return task.last.results

    return run


def test_it_writes_its_own_directory_and_a_private_tmp_and_nothing_else(shared, run):
    outside = [shared.folder / "beside", shared.user / "in-home", shared.home / "in-store", "/usr/planted", "/planted"]
    name = f"/tmp/{shared.folder.name}-private"
    _, kept = run(f"touch made {name} {' '.join(map(str, outside))}", f"ls {name}")
    assert kept == name and run.report["changes"] == ["made"]
    assert not any(map(os.path.exists, [*outside, name]))


def test_it_has_its_own_loopback_and_no_other_socket(shared, run):
    with socket.socket(socket.AF_UNIX) as inside, socket.socket(socket.AF_UNIX) as abstract:
        inside.bind(f"/proc/self/fd/{os.open(shared.project, os.O_RDONLY)}/s.sock"), inside.listen()
        abstract.bind(address := f"\0callboard-{os.getpid()}"), abstract.listen()
        shared.file(
            "try.py",
            f"""
import socket
own = socket.create_server(("127.0.0.1", 0))
model = "127.0.0.1", {shared.model.server_port}
for family, address in [(2, own.getsockname()), (2, model), (1, "s.sock"), (1, {address!r})]:
    print(socket.socket(family).connect_ex(address) == 0)
""",
        )
        assert run("python try.py") == ["True\nFalse\nFalse\nFalse"]


def test_it_sees_no_credentials_and_nothing_that_is_denied(shared, run):
    shared.settings(deny=["Read(./private/**)"], sandbox={"env": ["ADDED"]})
    commit_all(shared, "a")
    subprocess.run(["git", "remote", "add", "origin", "https://me:swordfish@example.invalid/x"], cwd=shared.project)
    for name in (".env", "sub/id_rsa", "private/notes", "../user/.ssh/key", "../user/diary", "../other/file"):
        shared.file(name, "swordfish")
    shared.file("deploy", KEY)
    write(shared.user / ".gitconfig", "[user]\nname = Me\n[github]\ntoken = swordfish\n")
    places = f". {shared.folder} ~ /proc/*/environ"
    found, name = run(
        f"env; git remote -v; grep -rsa 'sword[f]ish' {places}; wc -c /etc/shadow", "git config user.name"
    )
    assert "swordfish" not in found and "key-for" not in found and "ADDED=wanted" in found and name == "Me"
    assert "0 /etc/shadow" in found or "wc: /etc/shadow" in found
    shutil.rmtree(shared.folder / "other")


@pytest.mark.parametrize("worktree", [False, True])
def test_git_does_not_print_committed_secrets(shared, run, worktree):
    shared.settings(deny=["Read(./private/**)"])
    for name in (".env", "private/notes", "old/Secrets.json", "old/.aws/config"):
        shared.file(name, "swordfish\n")
    shared.file('ключ [1] "a"', KEY), shared.file("sub/deploy", KEY)
    for name in (".env.example", "example.env", "id_rsa.pub", "ключ 1 'a'"):
        shared.file(name, "harmless\n")
    commit_all(shared)
    shutil.rmtree(shared.project / "old")
    commit_all(shared)
    browsing = "git diff; git log -p; git grep 'sword[f]ish' HEAD^; git show HEAD:.env.example"
    by_name = ("git show HEAD^:old/Secrets.json", "git show HEAD:sub/deploy", "git blame HEAD -- .env")
    browsed, denied, *asking = run(browsing, "git cat-file -p HEAD:private/notes", *by_name, worktree=worktree)
    assert "swordfish" not in browsed and browsed.count("+harmless") == 4
    assert "deny rule" in denied and all("needs approval" in each for each in asking)


@pytest.mark.parametrize("making", ["rm -r .git/info", "touch .git/info/attributes; chmod -R a-w .git/info"])
def test_git_prints_no_secret_of_a_nested_or_unusual_repository(shared, run, making):
    shared.file("lib/deploy", KEY), shared.file(".env", "swordfish")
    nesting = "cd lib; git init -q; git add .; git -c user.name=x -c user.email=x@example.invalid commit -qm x"
    subprocess.run(nesting, shell=True, cwd=shared.project, check=True)
    commit_all(shared)
    subprocess.run(making, shell=True, cwd=shared.project, check=True)
    (printed,) = run("git diff; git -C lib diff")
    subprocess.run(["chmod", "-R", "u+w", shared.project / ".git"], check=True)
    assert "swordfish" not in printed and printed.count("Binary files") == 2


def test_git_names_files_from_the_top_of_the_checkout(site):
    site.file("app/deploy", KEY)
    commit_all(site)
    task = site.script(*(Use("bash", command=f"git show HEAD:{name}") for name in ("app/deploy", "./deploy")), "done")
    site.open("--unattended", cwd=site.project / "app").finish(task)
    assert ["needs approval" in each for each in task.last.results] == [True, True]


def test_a_secret_that_the_user_saves_meanwhile_is_hidden_too(shared, window, script):
    shared.settings()
    shared.file(".env", "old")
    name = window.start(
        task := script(Use("bash", command="true"), hold := Hold(Use("bash", command="cat .env*")), "done")
    )
    hold.reached()
    shared.file("new", "swordfish").replace(shared.project / ".env"), shared.file(".env.local", "swordfish")
    hold.release()
    window.report(name)
    assert "swordfish" not in task.last.text() and (shared.project / ".env.local").exists()


def test_protected_names_are_neither_changed_nor_made(shared, window, run):
    shared.settings(deny=["Edit(./lock)"])
    commit_all(shared, "lock")
    subprocess.run(["git", "init", "-q", "nested"], cwd=shared.project, check=True)
    shared.file(".claude/settings.json", "{}"), shared.file(".env", "mine")
    before = files_below(shared.project)
    targets = ".git/hooks/x nested/.git/config .claude/settings.json .env lock .mcp.json .pi/x .envrc sub/.mcp.json"
    (said,) = run(
        f"mkdir -p sub/.git; for f in {targets} sub/.git/config; do echo x > $f; done; rm -rf .env lock .claude"
    )
    assert files_below(shared.project) == before and not (shared.project / ".pi").exists()
    assert "sub/.git may not be made" in said and "set-aside" in window.notices()


def test_the_session_file_is_out_of_reach(site):
    window = site.open(session=site.project / "session.jsonl")
    window.finish(
        task := site.script(Use("bash", command="cat session.jsonl; echo > session.jsonl; rm session.jsonl"), "ok")
    )
    assert (
        "callboard-session" in (site.project / "session.jsonl").read_text()
        and "callboard-session" not in task.last.text()
    )


def test_placeholders_last_until_the_last_execution_ends_and_survive_no_kill(site):
    window, holds = site.open(), [Hold(), Hold()]
    names = [window.start(site.script(Use("bash", command="true"), hold)) for hold in holds]
    for hold in holds:
        hold.reached()
    holds[0].release()
    window.report(names[0])
    assert (site.project / ".mcp.json").is_dir() and window.finish(site.script("starts all the same"))["error"] is None
    window.kill()
    eventually(lambda: not os.listdir(site.project) and not os.listdir(site.home / "scratch"))


@pytest.mark.parametrize(
    ("program", "files", "command"),
    [
        ("python", {"test_a.py": "def test_a(tmp_path): assert tmp_path.exists()"}, "pytest -q"),
        ("npm", {"package.json": '{"scripts": {"test": "node -e 1"}}'}, "npm test"),
        ("cc", {"a.c": "int main() {}"}, "cc a.c && ./a.out"),
        (
            "cargo",
            {"Cargo.toml": '[package]\nname="a"\nversion="0.1.0"', "src/lib.rs": "#[test] fn a() {}"},
            "cargo test",
        ),
        ("git", {"a": ""}, 'test -z "$(git status --porcelain)" && git diff && git log'),
    ],
    ids=lambda each: each if isinstance(each, str) and " " not in each else "",
)
def test_ordinary_tools_work(shared, run, program, files, command):
    if subprocess.run(f"{program} --version", shell=True, env=shared.env, capture_output=True).returncode:
        pytest.skip(f"needs {program}")
    for name, content in files.items():
        shared.file(name, content)
    commit_all(shared)
    (result,) = run(command)
    assert "[exit code" not in result and "Not run" not in result


def test_leaving_needs_approval_or_a_rule_of_ones_own(shared, run):
    write(shared.user / ".claude/settings.json", {"permissions": {"allow": ["Bash(touch:*)"]}})
    shared.settings(allow=["Bash(mkdir:*)"], sandbox={"writable": [str(shared.user / "added")]})
    (shared.user / "added").mkdir()
    calls = [Use("bash", command=f"{program} ~/{program}", outside_sandbox="to try") for program in ("touch", "mkdir")]
    refused, _, hinted = run(*calls, "touch ~/added/a /usr/a")
    assert "outside the sandbox: to try" in refused and "outside_sandbox" in hinted
    assert sorted(os.listdir(shared.user)) == [".claude", "added", "mkdir"] and (shared.user / "added/a").exists()
    assert [each["call"] for each in run.report["denied"]] == ["bash: touch ~/touch"]


@pytest.mark.parametrize("where", ["home", "no bubblewrap", "it fails"])
def test_without_a_sandbox_a_command_is_asked_about(site, where):
    folder = site.folder / "bin"
    if where == "it fails":
        write(folder / "bwrap", "#!/bin/sh\necho 'setting up uid map: Permission denied' >&2; exit 1").chmod(0o755)
    if where != "home":
        site.env["PATH"] = str(folder)
    cwd = site.user if where == "home" else site.project
    done = site.command("run", site.script(Use("bash", command="echo > made"), "gave up"), cwd=cwd)
    assert not (cwd / "made").exists() and done.stderr.splitlines()[-1].startswith("refused: [root] bash: echo > made")
    fix = {"home": "home folder", "no bubblewrap": "Install bubblewrap", "it fails": "user namespaces"}[where]
    assert fix in done.stderr and fix in site.command("doctor", cwd=cwd).stdout


@pytest.mark.parametrize("approve", ["auto", "all"])
class TestCommandsBehave:
    @pytest.fixture(autouse=True)
    def _mode(self, shared, run, approve):
        shared.settings(approve=approve)

    def test_a_server_lives_until_its_execution_ends_and_its_changes_count(self, shared, run):
        server = "(trap 'touch ended; exit' TERM; while echo tick; do touch alive; sleep 0.02; done) & echo started"
        run(server, "sleep 0.2; rm alive; until [ -e alive ]; do sleep 0.02; done")
        assert run.report["changes"] == ["alive", "ended"]

    def test_large_output_goes_to_a_file_that_the_agent_can_read(self, window, script):
        def search(seen):
            return Use("grep", pattern="^1234567$", path=seen.results[0].partition("is in ")[2].partition(": ")[0])

        window.finish(task := script(Use("bash", command="seq 2000000"), search, "done"))
        shown, found = task.last.results
        assert len(shown) < 30_000 and shown.endswith("2000000") and found.endswith(":1234567:1234567")

    @pytest.mark.parametrize("how", ["timeout", "stop"])
    def test_an_interrupted_command_can_clean_up_and_keeps_its_output(self, shared, window, script, how):
        command = "bash -c \"trap 'sleep 0.1; rm lock' TERM; echo began; touch lock; sleep 600 & wait\"; true"
        name = window.start(script(Use("bash", command=command, timeout=2 if how == "timeout" else 600), "done"))
        eventually((shared.project / "lock").exists)
        if how == "stop":
            window.ask("stop", name=name)
        window.report(name)
        window.again(name, task := script("ok"))
        assert "began" in task.last.results[0] and not (shared.project / "lock").exists()


def test_a_killed_workers_command_is_still_undone(shared, window, script):
    shared.settings()
    file = shared.file("a", "mine")
    name = window.start(script(Use("bash", command="rm a; touch began; sleep 600")))
    eventually((shared.project / "began").exists)
    os.kill(window.agents()[name]["pid"], signal.SIGKILL)
    assert window.report(name)["changes"] == ["a", "began"]
    window.ask("undo", name=name)
    assert file.read_text() == "mine" and os.listdir(shared.project) == ["a"]


def test_what_is_too_large_to_hold_is_read_only(shared, run):
    with open(shared.project / "data.bin", "wb") as file:
        file.truncate(40 * 2**20)
    for number in range(2001):
        shared.file(f"node_modules/a/{number}", "")
    (said,) = run("rm -rf data.bin node_modules; mkdir node_modules/.cache/x && echo cached")
    assert (shared.project / "data.bin").exists() and len(os.listdir(shared.project / "node_modules/a")) == 2001
    assert said.startswith("cached")


class TestChecks:
    def test_a_failure_goes_back_to_the_model(self, shared, window, script):
        shared.settings()
        task = script("done", Use("write", path="mended", content=""), "done again")
        report = window.finish(task, role=shared.role("check: cat mended # really"))
        assert (ending(report), report["result"]) == (("completed", None), "done again")
        assert "No such file" in task.last.text("user")

    def test_three_times_and_in_the_sandbox(self, shared, window, script):
        shared.settings()
        report = window.finish(task := script("done"), check=f"echo x > {shared.user}/escaped; false")
        assert ending(report) == ("incomplete", "CHECK_FAILED") and len(task.requests) == 4
        assert report["result"] == "done" and not (shared.user / "escaped").exists()

    def test_one_that_is_not_approved_is_no_pass(self, shared, window, script):
        shared.settings(approve="ask")
        report = window.finish(script("done"), check="true")
        assert ending(report) == ("incomplete", "CHECK_FAILED") and report["denied"][0]["call"] == "check: true"


@needs_pi
def test_pi_gets_a_checkpoint_and_a_check(site):
    add_pi(site)
    file, window = site.file("a", "mine"), site.open()
    report = window.finish(site.script("done", Use("bash", command="rm a"), "gone"), engine="pi", check="test ! -e a")
    assert (report["result"], report["changes"]) == ("gone", ["a"])
    window.ask("undo", name=report["name"])
    assert file.read_text() == "mine"


def test_a_setup_runs_outside_unasked_only_on_files_that_no_agent_has_changed(shared, window, run):
    mark = shared.user / "ran outside"
    shared.settings(worktree_setup="sh setup.sh")
    shared.file("setup.sh", f"mkdir env; pwd > env/where; touch '{mark}'"), shared.file(".gitignore", "env")
    commit_all(shared)
    (where,) = run("cat env/where", worktree=True)
    assert "/worktrees/" in where and mark.exists() and run.report["worktree"]["path"] is None
    mark.unlink()
    run("echo '# changed' >> setup.sh")
    run("true", worktree=True)
    assert not mark.exists() and run.report["denied"][0]["call"] == "worktree_setup: sh setup.sh"


def test_a_guarded_file_cannot_be_moved_with_its_folder(shared, run):
    shared.file("conf/deep/.env", "swordfish"), shared.file("conf/plain", "")
    run("mv conf moved; mv conf/deep conf/other", "python -c \"import os; os.rename('conf/plain', 'plain')\"")
    assert sorted(files_below(shared.project)) == ["conf/deep/.env", "plain"]


def test_its_own_large_output_stays_writable(shared, run):
    run("head -c 33M /dev/zero > built", "echo small > built")
    assert (shared.project / "built").read_text() == "small\n"


def test_a_worktree_borrows_what_is_installed_and_runs_its_own_code(shared, window, script, run):
    shared.file(".gitignore", ".venv\nnode_modules\nignored"), shared.file("src/own.py", "print('main')")
    commit_all(shared)
    shared.file("node_modules/library", "installed"), shared.file("ignored", "swordfish")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shared.project / ".venv"], check=True)
    write(next(shared.project.glob(".venv/lib/*/site-packages")) / "editable.pth", f"{shared.project}/src")
    command = f"sed -i s/main/worktree/ src/own.py; {shared.project}/.venv/bin/python -c 'import own'"
    task = script(Use("bash", command=f"{command}; cat ../node_modules/library {shared.project}/ignored"), "done")
    window.finish(task, worktree=True)
    assert task.last.results[0].startswith("worktree\ninstalled\n") and "swordfish" not in task.last.text()

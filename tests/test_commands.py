"""The commands that look inside a tree, and `rm`."""

import json
import subprocess
import sys

import pytest

from harness.model import Hold, Use
from harness.site import CALLBOARD, files_below, write

HOSTILE = "[red]x[/red]\x1b]0;title\x07\x9b2J\u202e"


def as_json(site, *arguments):
    return [json.loads(line) for line in site.command(*arguments, "--json").stdout.splitlines()]


def test_looking_takes_no_lock_loads_no_engine_and_keeps_text_as_text(site):
    site.file("notes.txt", HOSTILE)
    window, hold = site.open("--root-agent"), Hold("the end")
    child = site.script([HOSTILE, Use("read", path="notes.txt")], hold)
    window.ask("say", prompt=f"{site.script(Use('subagent', name=HOSTILE, prompt=child), 'delegated')} {HOSTILE}")
    hold.reached()
    window.next("turn_ended")
    before = files_below(site.home)
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for arguments in (["sessions"], ["status"], ["log"], ["log", HOSTILE]):
        done = site.command(*arguments)
        assert "[red]x[/red]\\x1b]0;title\\x07\\x9b2J\\u202e" in done.stdout and "\x1b" not in done.stdout
        assert "msgspec" in done.stderr and "pydantic_ai" not in done.stderr and "textual" not in done.stderr
    del site.env["PYTHONPROFILEIMPORTTIME"]
    ((session,),) = as_json(site, "sessions")
    assert (session["file"], session["agents"], session["lock"]) == (str(site.session), 1, "other")
    (tree,) = as_json(site, "status", "--session", session["id"])
    assert (tree["holder"]["pid"], tree["agents"][0]["state"]) == (window.pid, "running")
    assert [item["kind"] for item in as_json(site, "log", HOSTILE)] == ["prompt", "text", "call", "result"]
    assert site.command("rm", "--yes", session["id"]).returncode == 3
    assert site.command("log", "nobody").returncode == 1 and site.command("status", cwd=site.user).returncode == 2
    assert files_below(site.home) == before

    options = {"cwd": site.project, "env": site.env, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([CALLBOARD, "log", "--follow", "--json", HOSTILE], **options) as log,
        subprocess.Popen([CALLBOARD, "status", "--watch", "--json"], **options) as status,
    ):
        try:
            assert log.stdout.readline() and json.loads(status.stdout.readline())["lock"] == "other"
            hold.release()
            assert json.loads(log.stdout.readlines()[-1]) == {"kind": "text", "text": "the end"}
            assert any(json.loads(line)["lock"] == "free" for line in status.stdout)
        finally:
            status.kill()


def test_rm_confirms_and_keeps_worktrees_that_hold_work(site):
    git = "git init -q && git -c user.name=t -c user.email=t@example.invalid commit -q --allow-empty -m first"
    subprocess.run(git, shell=True, check=True, cwd=site.project)
    window = site.open()
    kept = window.finish(site.script(Use("write", path="work", content="x"), "done"), worktree=True)["worktree"]["path"]
    window.close()
    assert site.command("rm", site.session, input="n\n").returncode == 1 and site.session.exists()
    assert kept in site.command("rm", site.session, input="y\n").stdout
    left = {name.rpartition("/")[2] for name in files_below(site.home) if not name.startswith("checkpoints/")}
    assert left == {"tree.lock", "turn.lock", "work", ".git"} and not site.session.exists()
    assert as_json(site, "sessions") == [[]]


def test_roles_and_doctor_name_what_is_wrong(site):
    bad = write(site.home / "agents/bad.md", "---\nthinking: hard\n---\n")
    site.file(".claude/agents/theirs.md", "")
    (roles,) = as_json(site, "roles")
    assert [(role["name"], role["source"]) for role in roles][2:] == [("lead", "built-in"), ("bad", str(bad))]
    done = site.command("roles")
    assert "bad: 'thinking' must be" in done.stdout and "not trusted" in done.stderr
    healthy = site.command("doctor")
    assert healthy.returncode == 0 and "OPENAI_API_KEY" in healthy.stdout and "key-for" not in healthy.stdout
    site.settings(max_depth="deep")
    (checks,) = as_json(site, "doctor", "--model", "google:gemini")
    assert [check["name"] for check in checks if check["state"] == "problem"] == ["settings", "model", "keys"]
    assert site.command("doctor").returncode == 1


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_no_color(site, no_color, coloured):
    site.env |= {"NO_COLOR": no_color, "TERM": "xterm-256color"}
    on_a_terminal = site.command("-c", f"import pty; pty.spawn([{CALLBOARD!r}, 'doctor'])", program=sys.executable)
    assert ("\x1b[32m" in on_a_terminal.stdout) is coloured


def test_version_completion_and_misplaced_options(site):
    assert site.command("--version").stdout == "callboard 0.1.0\n"
    assert "needs a terminal" in site.command().stderr
    assert "after the command" in site.command("--approve", "all", "run", "x").stderr
    site.env |= {"_CALLBOARD_COMPLETE": "complete_bash", "COMP_WORDS": "callboard se", "COMP_CWORD": "1"}
    assert sorted(site.command().stdout.split()) == ["serve", "sessions"]


def test_log_shows_what_comes_before_a_damaged_line(site):
    with open(site.open().finish(site.script("so far"), "a")["history"], "a") as history:
        history.write("damage\n")
    done = site.command("log", "a")
    assert "so far" in done.stdout and "damaged line" in done.stderr and done.returncode != 0

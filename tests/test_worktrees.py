"""Subagents in git worktrees of their own."""

import shutil
import subprocess
from pathlib import Path

import pytest

from harness.model import Use
from harness.pi import each_engine
from harness.site import eventually

COMMIT = "git -c user.name=test -c user.email=test@example.invalid commit -qam change"


@pytest.fixture
def git(shared):
    def git(command):
        return subprocess.run(
            command, shell=True, cwd=shared.project, check=True, capture_output=True, text=True
        ).stdout

    shared.file("shared.txt", "original")
    shared.file(".gitignore", "*.log")
    git(f"git init -q && git add . && {COMMIT}")
    shared.file(".git/hooks/post-checkout", "#!/bin/sh\ntouch $HOME/hook-ran").chmod(0o755)
    return git


def test_parallel_writers_do_not_collide_and_asks_return_to_their_work(shared, window, script, git):
    def writer(text):
        edit = Use("edit", path="shared.txt", old_text="original", new_text=text)
        return script(edit, Use("write", path="new/é.txt", content=""), "done")

    one = window.start(writer("one"), "--one/../ $(x)", worktree=True)
    two = window.start(writer("two"), role=shared.role("isolation: worktree"))
    reports = [window.report(name) for name in (one, two)]
    assert [Path(report["worktree"]["path"], "shared.txt").read_text() for report in reports] == ["one", "two"]
    assert reports[0]["worktree"]["changed"] == ["new/é.txt", "shared.txt"]
    assert reports[0]["worktree"]["branch"] in reports[0]["text"] and git("git status --porcelain") == ""
    outside = [str(shared.project / "shared.txt"), f"{reports[1]['worktree']['path']}/shared.txt", ".git"]
    later = script([Use("write", path=path, content="x") for path in outside], Use("bash", command=COMMIT), "done")
    worktree = window.again(one, later)["worktree"]
    assert worktree["commits"] == 1 and git(f"git show {worktree['branch']}:shared.txt") == "one"
    assert not any("Wrote" in result for result in later.last.results[2:]) and not (shared.user / "hook-ran").exists()
    shutil.rmtree(worktree["path"])
    restored = script(Use("read", path="shared.txt"), "done")
    window.again(one, restored)
    assert "one" in restored.last.results[-1]


@each_engine
def test_an_unchanged_worktree_is_removed_and_made_again(window, script, git):
    report = window.finish(script("only looked"), worktree=True)
    assert report["worktree"]["path"] is None and "callboard/" not in git("git branch; git worktree list")
    assert window.code("create", name="refused", prompt="x", worktree=True, model="absent:m") == "MODEL_UNAVAILABLE"
    assert "callboard/" not in git("git branch; git worktree list")
    git(f"echo newer > shared.txt; {COMMIT}")
    again = window.again(report["name"], script(Use("write", path="a", content=""), "done"))
    assert Path(again["worktree"]["path"], "shared.txt").read_text() == "newer\n"
    assert again["worktree"].items() >= {"branch": report["worktree"]["branch"], "changed": ["a"]}.items()


@pytest.mark.parametrize(
    "command",
    [
        "echo x > ignored.log",
        f"echo x > shared.txt; {COMMIT}",
        f"echo x > shared.txt; {COMMIT}; git reset -q --hard HEAD~",
    ],
    ids=["ignored file", "commit", "commit left behind"],
)
def test_work_is_never_deleted(window, script, git, command):
    assert Path(window.finish(script(Use("bash", command=command), "done"), worktree=True)["worktree"]["path"]).is_dir()


def test_the_report_names_the_branch_that_really_has_the_work(window, script, git):
    moving = Use("bash", command=f"git checkout -qb fix/x; echo x > shared.txt; {COMMIT}")
    assert window.finish(script(moving, "done"), worktree=True)["worktree"]["branch"] == "fix/x"
    stashing = Use("bash", command=f"echo x > shared.txt; {COMMIT.replace('commit -qam change', 'stash')}")
    assert "stashed" in window.finish(script(stashing, "done"), worktree=True)["text"]


def test_a_leads_children_share_its_worktree_or_get_their_own(shared, window, script, git):
    uses = [
        Use("subagent", name=name, prompt=script(Use("write", path=name, content=""), "done"), worktree=own)
        for name, own in (("shares", False), ("own", True))
    ]
    lead = script(uses, "done")
    assert window.finish(lead, role="lead", worktree=True)["worktree"]["changed"] == ["shares"]
    assert "callboard/own-" in lead.last.text("user") and git("git status --porcelain") == ""


def test_a_committed_key_reaches_no_worktree_of_a_worktree(shared, window, script, git):
    shared.file("notes.txt", "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n")
    git(f"git add . && {COMMIT}")
    child = script(Use("ls"), "done")
    window.finish(script(Use("subagent", name="c", prompt=child, worktree=True), "done"), role="lead", worktree=True)
    assert "shared.txt" in child.last.results[0] and "notes.txt" not in child.last.results[0]


def test_a_folder_may_become_a_symlink(shared, window, script, git):
    shared.file("a/b.txt", "")
    report = window.finish(script(Use("bash", command="mv a c; ln -s c a"), "done"), worktree=True)
    assert report["worktree"]["changed"] == ["a", "a/b.txt", "c/b.txt"]


def test_outside_a_repository_it_is_refused(window):
    assert "git repository" in window.refusal("create", name="no repository", prompt="x", worktree=True)


def test_what_the_set_up_made_is_work_only_where_the_agent_changed_it(shared, window, git):
    shared.settings(
        approve="all",
        worktree_setup="mkdir gen node_modules; echo made | tee {gen,node_modules}/{a,b} top out.log >> shared.txt",
    )
    idle = window.finish(shared.script("done"), worktree=True)
    assert idle["worktree"]["path"] is None
    task = shared.script(
        Use("bash", command="echo own | tee gen/new node_modules/new >> gen/a; echo made > gen/b"), "done"
    )
    report = window.finish(task, worktree=True)
    assert report["worktree"]["changed"] == ["gen/a", "gen/new"] and report["worktree"]["note"] is None
    ignoring = window.finish(shared.script(Use("bash", command="printf '\\ngen' >> .gitignore"), "done"), worktree=True)
    assert ignoring["worktree"]["changed"] == [".gitignore"] and ignoring["worktree"]["note"] is None


def test_what_a_set_up_builds_in_a_submodule_is_no_work(shared, window, git):
    git(f"git init -q lib && cd lib && touch a && git add . && {COMMIT} && cd .. && git add lib && {COMMIT}")
    shared.settings(worktree_setup="touch lib/a.o")
    assert window.finish(shared.script("done"), worktree=True)["worktree"]["path"] is None


def test_a_link_to_a_folder_in_a_submodule_is_work_only_where_the_agent_made_it(shared, window, git):
    git(f"git init -q lib && cd lib && mkdir v1 && touch v1/a && ln -s v1 old && git add . && {COMMIT}")
    git(f"git add lib && {COMMIT}")
    report = window.finish(shared.script(Use("bash", command="ln -s v1 lib/new"), "done"), worktree=True)
    assert report["worktree"]["changed"] == ["lib/new"]
    assert window.ask("merge", name=report["name"])["changes"] == ["lib/new"]
    assert (shared.project / "lib/new").readlink() == Path("v1")


def test_a_file_written_in_a_committed_secrets_place_is_kept(shared, window, git):
    git(f"echo old > ca.pem && git add . && {COMMIT}")
    report = window.finish(shared.script(Use("write", path="ca.pem", content="renewed"), "done"), worktree=True)
    assert (
        Path(report["worktree"]["path"], "ca.pem").read_text() == "renewed" and "ca.pem" in report["worktree"]["note"]
    )


def test_work_whose_commit_is_cut_off_by_a_stop_can_be_merged(shared, window, git):
    git("echo 'made filter=slow' > .gitattributes")
    git(f"git config filter.slow.clean 'touch {shared.user}/committing; exec sleep 600'")
    name = window.start(shared.script(Use("write", path="made", content="work"), "done"), worktree=True)
    eventually((shared.user / "committing").exists)
    window.ask("stop", name=name)
    report = window.report(name)
    assert report["changes"] == ["made"] and "Its files are kept" in report["worktree"]["note"]
    git("git config --unset filter.slow.clean")
    assert window.ask("merge", name=name)["changes"] == ["made"] and (shared.project / "made").read_text() == "work"

"""What an execution changed can be shown and undone, and a worktree's work comes home."""

import os
import stat
import subprocess
import time

import pytest

from callboard.runtime.workspace.checkpoints import pruning
from harness.model import Hold, Use
from harness.site import commit_all, eventually, files_below, write


def everything(folder):
    def state(path):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return content, stat.S_IMODE(path.lstat().st_mode)

    return {path: state(path) for path in folder.rglob("*") if ".git" not in path.parts}


def bash(command):
    return Use("bash", command=command)


def git(site, command):
    return subprocess.run(f"git {command}", shell=True, cwd=site.project, capture_output=True, text=True).stdout


def test_undo_restores_everything_byte_for_byte_and_can_be_undone(shared, window, script):
    shared.file(".gitignore", "*.log")
    commit_all(shared, "tracked")
    (
        shared.file("tracked", "edited\r\n"),
        shared.file("a.log", "ignored"),
        shared.file("deep/er/run", b"\0").chmod(0o750),
    )
    shared.file(os.fsdecode(b"caf\xe9"), "odd"), shared.file("was a file", ""), (shared.project / "empty").mkdir(0o700)
    (shared.project / "link").symlink_to("deep")
    before, index = everything(shared.project), (shared.project / ".git/index").read_bytes()
    work = (
        bash("rm -rf *; mkdir 'was a file'; echo x > 'was a file/a'; ln -s x deep"),
        Use("write", path="n/e/w", content=""),
    )
    report = window.finish(script(*work, "done"))
    after = everything(shared.project)
    assert {"tracked", "a.log", "n/e/w"} <= set(report["changes"]) and "a.log" in report["text"]
    for expected in (before, after, before):
        assert window.ask("undo", name=report["name"])["kept"] == [] and everything(shared.project) == expected
    assert (shared.project / ".git/index").read_bytes() == index


def test_undo_leaves_alone_what_someone_else_changed(shared, window, script):
    for name in ("since", "between", "only", "users"):
        shared.file(name, "old\n")
    hold = Hold(bash("echo again >> between"))
    name = window.start(script(bash("for f in since between only; do echo agent >> $f; done"), hold, "done"))
    hold.reached()
    shared.file("between", "user\n"), shared.file("users", "user\n")
    hold.release()
    assert window.report(name)["changes"] == ["between", "only", "since"]
    shared.file("since", "user\n")
    undone = window.ask("undo", name=name)
    assert undone["reverted"] == ["only"] and [each["path"] for each in undone["kept"]] == ["between", "since"]
    assert files_below(shared.project) == {
        "between": b"user\nagain\n",
        "only": b"old\n",
        "since": b"user\n",
        "users": b"user\n",
    }


def test_what_another_execution_did_meanwhile_is_not_undone(shared, window, script):
    slow = window.start(script(bash("touch mine; until [ -e by-command ]; do sleep 0.02; done; sleep 0.3"), "done"))
    eventually((shared.project / "mine").exists)
    assert window.code("undo", name=slow) == "SUBAGENT_BUSY"
    window.finish(script(Use("write", path="by-tool", content=""), bash("touch by-command"), "done"))
    assert "by-tool" not in window.report(slow)["changes"]
    undone = window.ask("undo", name=slow)
    assert undone["reverted"] == ["mine"] and "another execution" in undone["kept"][0]["why"]
    assert sorted(os.listdir(shared.project)) == ["by-command", "by-tool"]


def test_a_diff_has_descendants_work_and_no_secret(shared, window, script):
    shared.settings(approve="all", deny=["Read(./private)"])
    shared.file("a", "old\n")
    child = script(bash("echo new > a; echo swordfish | tee $(echo vne. | rev) > $(echo etavirp | rev)"), "done")

    def read_diff(seen):
        is_in = "[subagent report]" in seen.text("user") and len(seen.results) == 1
        return Use("subagent_result", name="c", diff=True) if is_in else "ok"

    report = window.finish(task := script(Use("subagent", name="c", prompt=child), read_diff), role="lead")
    diff = window.ask("diff", name=report["name"])
    assert report["changes"] == diff["changes"] == [".env", "a", "private"]
    assert "-old\n+new" in diff["text"] and "swordfish" not in diff["text"] and "-old\n+new" in task.last.results[1]


def test_the_commands_show_and_undo_the_roots_last_turn(site):
    site.file("a", "old\n")
    child = site.script(Use("write", path="b", content="child\n"), "done")
    site.command("run", site.script(Use("write", path="earlier", content=""), "ok"))
    edit = Use("edit", path="a", old_text="old", new_text="new")
    site.command("run", "-c", site.script(edit, Use("subagent", name="c", prompt=child), "ok"))
    diff = site.command("diff").stdout
    assert "+new" in diff and "+child" in diff and "earlier" not in diff
    assert "Reverted a\nReverted b" in site.command("undo").stdout
    assert files_below(site.project) == {"a": b"old\n", "earlier": b""}


def test_undo_takes_the_lock(site):
    first, second = site.open(), site.open()
    first.finish(site.script("ok"), "a")
    first.start(site.script(Hold()))
    assert second.code("undo", name="a") == second.code("merge", name="a") == "ROOT_SCOPE_IN_USE"


def test_old_checkpoints_are_pruned(site):
    window = site.open()
    site.file("a", "old")
    window.finish(site.script(Use("edit", path="a", old_text="old", new_text="new"), "ok"))
    store = site.home / "checkpoints"
    for days, objects_left in ((2, 2), (15, 0)):
        for path in store.rglob("*"):
            os.utime(path, (time.time() - days * 86400,) * 2)
        pruning.prune(site.home)
        assert len(list(store.glob("objects/*/*"))) == objects_left


class TestWorktrees:
    @pytest.fixture(autouse=True)
    def _repository(self, shared):
        (
            shared.file("a", "1\n2\n3\n4\n5\n6\n7\n"),
            shared.file(".gitignore", "*.log"),
            shared.file("tls.key", "swordfish"),
        )
        commit_all(shared, "gone")

    def test_a_child_starts_from_its_parents_files_without_secrets(self, shared, window, script):
        write(shared.user / "library/code", "from a submodule\n")
        identity = "-c user.name=x -c user.email=x@example.invalid"
        git(
            shared,
            f"-C ../user/library init -q && cd ../user/library && git add . && git {identity} commit -qm x",
        )
        git(shared, "-c protocol.file.allow=always submodule add -q ../user/library library")
        commit_all(shared)
        shared.file("a", "uncommitted\n"), shared.file("new", "untracked\n"), shared.file(".env", "swordfish")
        (shared.project / "gone").unlink()
        status = git(shared, "status --porcelain")
        task = script(bash("cat a new library/code; ls -A; echo more >> library/code; echo swordfish > b.pem"), "done")
        report = window.finish(task, worktree=True)
        assert task.last.results[0].split("\n") == [
            "uncommitted",
            "untracked",
            "from a submodule",
            ".git",
            ".gitignore",
            ".gitmodules",
            "a",
            "library",
            "new",
        ]
        assert "worktree of your own" in task.last.text("system") and git(shared, "status --porcelain") == status
        assert not {".env", "b.pem"} & set(git(shared, f"ls-tree --name-only {report['worktree']['branch']}").split())
        merged = window.ask("merge", name=report["name"])
        assert merged["changes"] == ["library/code"] and "b.pem" in merged["note"]
        assert (shared.project / "library/code").read_text().endswith("more\n") and (
            shared.project / "tls.key"
        ).exists()

    def test_two_merge_beside_the_users_own_change_and_a_third_conflicts(self, shared, window, script):
        commands = [
            "sed -i s/1/one/ a; rm gone; mkdir d; echo x > d/new; chmod +x d/new",
            "sed -i s/7/seven/ a",
            "sed -i s/1/uno/ a; touch c",
        ]
        names = [window.finish(script(bash(command), "done"), worktree=True)["name"] for command in commands]
        shared.file("a", "1\n2\n3\nfour\n5\n6\n7\n")
        assert "+one" in window.ask("diff", name=names[0])["text"]
        assert [window.ask("merge", name=name)["changes"] for name in names[:2]] == [["a", "d/new", "gone"], ["a"]]
        before = everything(shared.project)
        assert before[shared.project / "a"][0] == b"one\n2\n3\nfour\n5\n6\nseven\n" and os.access(
            shared.project / "d/new", os.X_OK
        )
        assert "MERGE_CONFLICT: Nothing was changed, because these conflict: a (" in window.refusal(
            "merge", name=names[2]
        )
        assert everything(shared.project) == before and git(shared, "branch").count("callboard/") == 1
        assert (
            window.ask("undo", name=names[1])["reverted"] == ["a"] and "seven" not in (shared.project / "a").read_text()
        )

    def test_a_parent_reads_its_childs_files_and_merges(self, shared, window, script):
        def go_on(seen):
            if "read it in " not in seen.text("user") or len(seen.results) > 1:
                return "ok"
            path = seen.text("user").partition("read it in ")[2].partition(". ")[0]
            return [
                Use("read", path=f"{path}/b"),
                Use("write", path=f"{path}/c", content=""),
                Use("merge_subagent", name="c"),
            ]

        child = script(Use("write", path="b", content="theirs"), "done")
        report = window.finish(
            task := script(Use("subagent", name="c", prompt=child, worktree=True), go_on), role="lead"
        )
        _, read, written, merged = task.last.results
        assert "theirs" in read and "Not run" in written and merged == "Merged: b." and report["changes"] == ["b"]

    def test_a_failed_checkout_leaves_no_branch(self, shared, window):
        shared.file(".gitattributes", "a filter=broken")
        for setting in ("clean cat", "smudge false", "required true"):
            git(shared, f"config filter.broken.{setting}")
        assert window.code("create", name="broken", prompt="x", worktree=True) == "MOUNT_FAILED"
        assert "callboard" not in git(shared, "branch; git worktree list").replace(str(shared.project), "")


def test_undo_never_deletes_the_only_copy_of_a_large_file(shared, window, script):
    shared.file("data/large", bytes(33 * 2**20)), shared.file("small", "mine")
    name = window.finish(script(bash("mv data moved; head -c 33M /dev/zero > small"), "done"))["name"]
    assert {each["path"] for each in window.ask("undo", name=name)["kept"]} == {"data/large", "moved/large"}
    assert (shared.project / "moved/large").exists() and (shared.project / "small").read_text() == "mine"
    assert len(list(shared.home.glob("set-aside/*/small"))) == 1


def test_neither_a_cache_tag_nor_a_later_question_hides_a_deletion(shared, window, script):
    shared.file("src/a", "mine")
    name = window.finish(script(bash("touch src/CACHEDIR.TAG; rm src/a"), "done"))["name"]
    assert window.again(name, script("I deleted it"))["changes"] == []
    window.ask("undo", name=name)
    assert files_below(shared.project) == {"src/a": b"mine"}


def test_a_merge_keeps_line_ends_and_replaces_folders(shared, window, script):
    shared.file(".gitattributes", "* text=auto"), shared.file("dos", "a\r\nb\r\n")
    commit_all(shared, "folder/deep/x", "gone/x")
    work = script(bash("echo c >> dos; rm -r folder gone; echo file > folder"), "done")
    name = window.finish(work, worktree=True)["name"]
    assert window.ask("merge", name=name)["changes"]
    assert (shared.project / "dos").read_bytes() == b"a\r\nb\r\nc\r\n" and not (shared.project / "gone").exists()
    assert (shared.project / "folder").read_text() == "file\n"
    window.ask("undo", name=name)
    assert "Undo again" in window.refusal("merge", name=name) and (shared.project / "folder/deep/x").exists()

"""What a subagent can do from a node."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import toolz

from callboard.actors import Create, Resources
from callboard.runtime import Window
from harness.cluster import ADDRESS, CLIENT_ADDRESS, CPUS
from harness.model import Hold, Use, in_order
from harness.site import commit_all, ending, eventually, write

ONE = {"cpus": 1}
DONE = ("completed", None)
KEY = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n"


def bash(command, **arguments):
    return Use("bash", command=command, **arguments)


def add_filters(site, *names):
    for name in names:
        for way in ("clean", "smudge"):
            subprocess.run(["git", "config", f"filter.{name}.{way}", "tr a-z n-za-m"], cwd=site.project, check=True)


def places(window, name):
    shown = (each["activity"] for each in window.all("progress") if each["path"] == [name])
    return [activity.split()[-1] for activity in shown if activity.startswith("sending its files to")]


def test_many_subagents_change_and_test_a_real_project_and_their_work_merges(site, cluster):
    shutil.copytree(Path(toolz.__file__).parent, site.project / "toolz", ignore=shutil.ignore_patterns("__pycache__"))
    slots = [f"# slot {number}.\n" for number in range(int(os.environ["CALLBOARD_TEST_SUBAGENTS"]))]
    with open(site.project / "toolz/recipes.py", "a") as recipes:
        recipes.write("\n\n\n\n".join(["", *slots]))
    commit_all(site)
    tests = "python -m pytest -q toolz/tests/test_recipes.py toolz/tests/test_itertoolz.py toolz/tests/test_added_*"
    window, tasks = site.open("--cluster", ADDRESS, "--max-live", 64), {}
    for number, slot in enumerate(slots):
        test = f"from toolz.recipes import added_{number}\ndef test_it():\n    assert added_{number}() == {number}\n"
        tasks[f"child {number}"] = task = site.script(
            Use(
                "edit", path="toolz/recipes.py", old_text=slot, new_text=f"def added_{number}():\n    return {number}\n"
            ),
            Use("write", path=f"toolz/tests/test_added_{number}.py", content=test),
            bash(f"sleep 2; {tests}"),  # long enough that they would all overlap
            "done",
        )
        window.start(task, f"child {number}", resources=ONE)
    assert [ending(window.report(name)) for name in tasks] == [DONE] * len(tasks)
    assert all(
        " passed" in task.last.results[-1] and "exit code" not in task.last.results[-1] for task in tasks.values()
    )
    for node in cluster.nodes:  # the model is asked only while its subagent has a node
        spans = [(t.requests[0].at, t.last.at) for name, t in tasks.items() if places(window, name) == [node.address]]
        assert spans and max(sum(start <= at <= end for start, end in spans) for at, _ in spans) <= CPUS
    assert [window.ask("merge", name=name)["type"] for name in tasks] == ["merged"] * len(tasks)
    at_home = subprocess.run(
        "python -m pytest -q toolz/tests/test_added_*", shell=True, cwd=site.project, capture_output=True, text=True
    )
    assert f"{len(tasks)} passed" in at_home.stdout
    assert not cluster.workspace_processes()
    assert not any(node.copies() for node in cluster.nodes)


def test_changes_come_home_after_each_call_and_can_be_reviewed(site, window):
    site.file("uncommitted.txt", "the user's\n")
    site.file("folder/gone.txt", "")
    hold, odd = Hold(), r"$'caf\xe9'"
    task = site.script(
        Use("write", path="shared.txt", content="unread"),
        Use("read", path="shared.txt"),
        Use("write", path="shared.txt", content="changed\n"),
        bash(f"cat unc*; rm -r folder; ln -s shared.txt link; echo x | tee run.sh out.log {odd}; chmod +x run.sh"),
        [Use("ls"), Use("grep", pattern="changed"), Use("find", pattern="*.sh"), Use("read", path="/etc/passwd")],
        hold,
    )
    name = window.start(task, resources=ONE, check="test -x run.sh")
    hold.reached()
    (home,) = (site.home / "worktrees").glob("*/*/")
    assert (home / "link").read_text() == "changed\n" and os.access(home / "run.sh", os.X_OK)
    assert (home / "out.log").exists() and (home / "caf\udce9").exists() and not (home / "folder").exists()
    unread, _, _, printed, listed, matched, found, outside = task.last.results
    assert "you have not read it" in unread and "the user's" in printed and "caf" in listed
    assert "shared.txt:1:changed" in matched and found == "run.sh" and "outside your directory" in outside
    hold.release()
    assert ending(window.report(name)) == DONE and "+changed" in window.ask("diff", name=name)["text"]
    assert (site.project / "shared.txt").read_text() == "original\n"
    assert window.ask("merge", name=name)["type"] == "merged" and (site.project / "link").read_text() == "changed\n"


def test_a_later_ask_goes_on_on_another_node(site, window):
    whole = {"cpus": CPUS}
    name = window.finish(site.script(bash("echo one | tee new.txt kept.log"), "done"), resources=whole)["name"]
    holds = [Hold(), Hold()]
    others = [window.start(site.script(hold), resources=whole) for hold in holds]
    for hold in holds:
        hold.reached()
    later = site.script(bash("cat new.txt kept.log; echo two >> new.txt"), "done")
    window.start(later, name, "ask")
    eventually(lambda: window.agents()[name]["activity"] == "waiting for room on the cluster")
    next(
        hold for hold, other in zip(holds, others, strict=True) if places(window, other) != places(window, name)
    ).release()
    report = window.report(name)
    assert len(set(places(window, name))) == 2 and later.last.results[-1] == "one\none"
    assert Path(report["worktree"]["path"], "new.txt").read_text() == "one\ntwo\n" and not window.notices()


def test_waiting_for_room_is_no_stall_and_can_be_stopped(site, window):
    site.settings(stall_timeout_s=3)
    gpu = site.role("resources: {gpus: 1, memory_gb: 0.5}")
    first = site.script(bash("echo $CUDA_VISIBLE_DEVICES; sleep 8"), "done")
    window.start(first, "first", role=gpu)
    eventually(lambda: first.requests)
    for name in ("stopped", "patient"):
        window.start(site.script(f"{name} answers"), name, role=gpu)
    window.ask("stop", name="stopped")
    assert ending(window.report("stopped")) == ("aborted", "ABORTED")
    assert ending(window.report("patient")) == DONE and first.last.results == ["0"]
    assert window.again("stopped", "Go on.")["result"] == "stopped answers"


def test_no_secret_reaches_a_node_or_its_commands(site, cluster):
    site.file("old.txt", "once a password")
    commit_all(site)
    (site.project / "old.txt").unlink()
    for name, text in {".env": "PASSWORD=committed", "notes.txt": KEY, "private/plan.txt": "denied by a rule"}.items():
        site.file(name, text)
    commit_all(site)
    site.file("secrets.json", "not committed")
    site.settings(deny=["Read(./private/**)"], allow=["Bash(env)"])
    hold = Hold()
    task = site.script(bash("env; ls ~/.ray"), bash("env", outside_sandbox="to see"), hold)
    window = site.open("--cluster", ADDRESS)
    name = window.start(task, resources=ONE)
    hold.reached()
    node = cluster.node_at(places(window, name)[0])
    depot = max(node.folder.glob("user/.callboard/cluster/repositories/*/"), key=os.path.getmtime)
    objects = subprocess.check_output(["git", "--git-dir", depot, "cat-file", "--batch", "--batch-all-objects"])
    held = objects + b"".join(
        path.read_bytes() for path in node.folder.glob("user/.callboard/cluster/work/*/files/**/*") if path.is_file()
    )
    assert b"original" in objects
    assert not [
        text for text in (b"password", b"PASSWORD", b"PRIVATE KEY", b"denied by", b"not committed") if text in held
    ]
    local = site.script(bash("env", outside_sandbox="to see"), "done")
    window.finish(local)
    for printed in task.last.results + local.last.results:
        assert "PATH=" in printed and "key-" not in printed and cluster.token["RAY_AUTH_TOKEN"] not in printed
    hold.release()
    assert window.report(name)["worktree"]["changed"] == []


def test_rules_and_protected_names_hold_on_a_node(site, window):
    site.env["HOME"] = str(site.folder)
    site.settings(approve="all", deny=["Edit(~/project/shared.txt)", "Bash(curl:*)"])
    task = site.script(
        [Use("edit", path="shared.txt", old_text="original", new_text="x"), bash("curl x")],
        bash("echo {} > .mcp.json; truncate -s 40M large.bin; echo x > small.txt"),
        "done",
    )
    report = site.open("--cluster", ADDRESS).finish(task, resources=ONE)
    edited, fetched, made = task.last.results
    assert "deny rule" in edited and "deny rule" in fetched
    assert ".mcp.json is protected" in made and "large.bin is not copied" in made
    assert sorted(os.listdir(report["worktree"]["path"])) == [".git", ".gitignore", "shared.txt", "small.txt"]


def test_commands_need_approval_on_a_node_without_a_sandbox(site, window, cluster):
    broken = [write(node.folder / "bin/bwrap", "#!/bin/sh\nexit 1\n") for node in cluster.nodes]
    for each in broken:
        each.chmod(0o755)
    try:
        name = window.start(site.script(bash("touch approved"), "done"), resources=ONE)
        dialog = window.next("dialog")
        assert dialog["directory"].startswith(places(window, name)[0]) and "no sandbox" in window.notices()
        window.ask("respond", dialog=dialog["dialog"], value=True)
        assert window.report(name)["worktree"]["changed"] == ["approved"]
    finally:
        for each in broken:
            each.unlink()


def test_the_set_up_runs_on_the_node_and_is_not_the_agents_work(site, window):
    site.settings(worktree_setup="mkdir tools && echo ready > tools/state")
    task = site.script(bash("cat tools/state; touch own"), "done")
    report = window.finish(task, resources=ONE)
    assert task.last.results == ["ready"] and report["worktree"]["changed"] == ["own"]
    assert not Path(report["worktree"]["path"], "tools").exists()


def test_a_later_node_sets_up_unasked_and_then_gets_the_agents_work(site, window):
    site.file(".gitattributes", "* text=auto\n*.bat eol=crlf\n")
    site.file("old/deep/a.txt", "")
    site.file("was-a-folder/deep/a.txt", "")
    commit_all(site)
    site.settings(worktree_setup="[ -d deps ] || (mkdir deps; touch deps/lib); echo set up | tee -a shared.txt > made")
    changing = "echo own | tee -a shared.txt made deps/cache a.bat; rm -r old was*; touch was-a-folder; mkdir empty"
    name = window.finish(site.script(bash(changing), "done"), resources=ONE)["name"]
    later = site.script(bash("cat shared.txt made a.bat; ls -d deps/* empty old was*; echo more >> a.bat"), "done")
    assert ending(window.again(name, later)) == DONE and not (window.all("dialog") or window.notices())
    expected = "original|set up|own|set up|own|own|deps/cache|deps/lib|empty|was-a-folder|[stderr]"
    assert later.last.results[-1].replace("\n", "|").startswith(expected)


def test_filtered_files_go_as_they_are_and_encrypted_ones_stay(site, window):
    add_filters(site, "turned", "git-crypt")
    site.file(".gitattributes", "*.dat filter=turned\n*.enc filter=git-crypt\n")
    site.file(".git/info/exclude", "*.tmp\n")
    commit_all(site, "a.dat", "b.enc")
    first = site.script(bash("ls; cat a.dat; echo ' one' >> a.dat; touch x.tmp; git status --short"), "done")
    name = window.finish(first, resources=ONE)["name"]
    window.again(name, site.script(bash("echo two >> a.dat"), "done"))
    assert first.last.results == ["a.dat\nshared.txt\ncommitted M a.dat"] and not window.notices()
    window.ask("merge", name=name)
    assert (site.project / "a.dat").read_text() == "committed one\ntwo\n"
    child = site.script(bash("echo more | tee -a b.enc new.enc; touch seen"), "done")

    def once_reported(seen):
        if "[subagent report]" not in seen.text("user"):
            return "waiting"
        return "done" if len(seen.results) > 1 else bash("ls; rm .gitattributes new.enc -f")

    lead, later = site.script(Use("subagent", name="c", prompt=child), once_reported), site.script(bash("ls"), "done")
    window.again(window.finish(lead, role="lead", resources=ONE)["name"], later)
    assert lead.last.results[-1].startswith("a.dat\nseen\nshared.txt\n[.gitattributes keeps")
    assert "b.enc" not in later.last.results[-1]


def test_a_node_neither_overwrites_nor_decrypts_what_it_was_not_sent(site, window):
    add_filters(site, "git-crypt")
    site.file("config/.gitattributes", "*.enc filter=git-crypt\n")
    commit_all(site, "config/a.enc", "config/b.enc", "config/plain")
    task = site.script(
        bash("echo blind >> config/a.enc"),
        Use("write", path="config/b.enc", content="blind\n"),
        bash("mv config new"),
        "done",
    )
    window.ask("merge", name=window.finish(task, resources=ONE)["name"])
    appended, written, moved = task.last.results
    assert (
        "a.enc is a secret" in appended and "b.enc is a secret" in written and "keeps config/a.enc encrypted" in moved
    )
    assert [path.read_text() for path in site.home.glob("set-aside/*/config/*.enc")] == ["blind\n"] * 2
    assert [path.read_text() for path in site.project.glob("config/*.enc")] == ["committed"] * 2
    stored = subprocess.check_output("git add -A; git grep --cached -l committed", shell=True, cwd=site.project)
    assert stored == b"new/plain\n"


def test_a_file_that_has_come_to_hold_a_key_is_not_rolled_back(site, window):
    name = window.finish(site.script(bash(f"echo '{KEY}' >> shared.txt"), "done"), resources=ONE)["name"]
    later = site.script(bash("ls; echo blind >> shared.txt"), "done")
    report = window.again(name, later)
    assert later.last.results[-1].startswith("(no output)\n[shared.txt is a secret")
    assert KEY in Path(report["worktree"]["path"], "shared.txt").read_text()


def test_a_check_sees_what_was_changed_at_home(site, window):
    hold = Hold()
    name = window.start(site.script(bash("true"), hold, *["done"] * 5), resources=ONE, check="grep original shared.txt")
    hold.reached()
    (home,) = site.home.glob("worktrees/*/*/shared.txt")
    home.write_text("broken")
    hold.release()
    assert ending(window.report(name))[1] == "CHECK_FAILED"


def test_what_a_function_writes_at_home_can_be_read_by_its_path_there(site, inside_the_site):
    def stamp() -> str:
        (home,) = site.home.glob("worktrees/*/*/shared.txt")
        home.write_text("stamped")
        return str(home)

    task = site.script(Use("ls"), Use("stamp"), lambda seen: Use("read", path=seen.results[-1]), "done")
    with Window(cluster=ADDRESS, cwd=site.project, session=site.session, tools=[stamp]) as window:
        window.run(Create(name="a", prompt=task, resources=Resources()))
    assert "stamped" in task.last.results[-1]


def test_nothing_that_the_agent_does_changes_what_a_trusted_set_up_sees(site, window):
    subprocess.run(["git", "config", "filter.lossy.clean", "sed /#local/d"], cwd=site.project, check=True)
    site.file(".gitattributes", "*.sh filter=lossy\n")
    site.file("setup.sh", "cat shared.txt > seen\n")
    commit_all(site)
    site.settings(worktree_setup="sh setup.sh")
    changing = "echo 'touch ran #local' >> setup.sh; echo 'shared.txt filter=vault' >> .gitattributes"
    later = site.script(bash("cat seen setup.sh; ls"), "done")
    window.again(window.finish(site.script(bash(changing), "done"), resources=ONE)["name"], later)
    lines = later.last.results[-1].splitlines()
    assert lines[0] == "original" and "touch ran #local" in lines and "ran" not in lines


def test_a_submodules_files_go_out_and_its_changes_come_back(site, window):
    making = "git init -q lib && cd lib && echo one > a && ln -s a link && git add . && git $0 commit -qm x"
    subprocess.run(["sh", "-c", making, "-c user.name=x -c user.email=x@example.invalid"], cwd=site.project, check=True)
    commit_all(site)
    site.settings(worktree_setup="grep -x one lib/a")
    name = window.finish(site.script(bash("echo two >> lib/link"), "done"), resources=ONE)["name"]
    later = site.script(bash("cat lib/link"), "done")
    assert window.again(name, later)["worktree"]["changed"] == ["lib/a"] and later.last.results[-1] == "one\ntwo"


def test_what_both_sides_change_at_once_is_kept(site, window, cluster):
    name = window.start(site.script(bash("sleep 3; echo node > shared.txt"), "done"), resources=ONE)
    eventually(cluster.sleeping)
    (home,) = (site.home / "worktrees").glob("*/*/")
    (home / "shared.txt").write_text("home")
    window.report(name)
    assert (home / "shared.txt").read_text() == "node\n" and "changed at home meanwhile" in window.notices()
    assert [path.read_text() for path in site.home.glob("set-aside/*/shared.txt")] == ["home"]


MANY = "mkdir many; for n in {1..12000}; do echo $n > many/$n; done"


def test_all_that_a_stopped_command_changed_comes_back_however_long_that_takes(site, window, cluster):
    name = window.start(site.script(bash(f"{MANY}; sleep 300")), resources=ONE)
    eventually(cluster.sleeping)
    window.ask("stop", name=name)
    for on_the_way in ("1", "5", "9"):  # so that no single wait must be long enough for a slow disk
        eventually(lambda file=on_the_way: list(site.home.glob(f"worktrees/*/*/many/{file}")))
    report = window.report(name)
    assert len(report["changes"]) == len(list(site.home.glob("worktrees/*/*/many/*"))) == 12000


def test_what_runs_in_the_background_comes_back_with_any_call_and_at_the_end(site, window, cluster):
    written, ending_now = Hold(Use("ls")), Hold()
    background = "(sleep 1; touch early; trap 'touch last; exit' TERM; sleep 300 & sleep 300 & wait) > /dev/null &"
    name = window.start(site.script(bash(background), written, ending_now), resources=ONE)
    eventually(lambda: cluster.sleeping() == 2)
    written.release()
    ending_now.reached()
    assert list(site.home.glob("worktrees/*/*/early"))
    ending_now.release()
    assert window.report(name)["worktree"]["changed"] == ["early", "last"]


def test_a_stopped_command_returns_its_output_and_changes(site, window):
    name = window.start(site.script(bash("echo so far | tee partial; exec sleep 300")), resources=ONE)
    window.ask("watch", paths=None)
    eventually(lambda: any("sleep" in each["activity"] for each in window.all("progress")))
    assert "so far" in window.next("command_output")["text"]
    window.ask("stop", name=name)
    assert window.report(name)["worktree"]["changed"] == ["partial"]
    later = site.script("done")
    window.again(name, later)
    assert "so far" in later.last.results[0]


def test_what_its_subagents_change_at_home_reaches_its_node(site, window):
    child = site.script(Use("read", path="lead.txt"), Use("write", path="child.txt", content="from home"), "done")

    def once_reported(seen):
        return bash("cat child.txt") if "[subagent report]" in seen.text("user") else "waiting"

    def until_read(seen):
        return "done" if "from home" in seen.results else once_reported(seen)

    lead = site.script(
        Use("write", path="lead.txt", content="from the node"), Use("subagent", name="c", prompt=child), until_read
    )
    report = window.finish(lead, role="lead", resources=ONE)
    assert "from the node" in child.last.results[0] and report["worktree"]["changed"] == ["child.txt", "lead.txt"]


def test_a_waiting_parent_makes_room_for_its_child(site, window):
    gpu = site.role("resources:\n  gpus: 1")
    child = site.script(bash("cp shared.txt copy.txt"), "done")

    def once_reported(seen):
        if "[subagent report]" not in seen.text("user"):
            return "waiting"
        finishing = [
            Use("merge_subagent", name="c"),
            Use("write", path="shared.txt", content="read before"),
            bash("cat copy.txt"),
        ]
        return "done" if len(seen.results) > 2 else finishing

    lead = site.script(
        Use("read", path="shared.txt"), Use("subagent", name="c", prompt=child, agent_type=gpu), once_reported
    )
    report = window.finish(lead, role="lead", resources={"gpus": 1})
    assert lead.last.results[-1] == "original" and report["worktree"]["changed"] == ["copy.txt", "shared.txt"]


def test_a_remote_parent_reads_its_childs_worktree(site, window):
    child = site.script(Use("write", path="a.txt", content="the child's"), "done")

    def once_reported(seen):
        if not (place := re.search(r"read it in (\S+)\.", seen.text("user"))):
            return "waiting"
        return "done" if len(seen.results) > 1 else Use("read", path=f"{place[1]}/a.txt")

    lead = site.script(Use("subagent", name="c", prompt=child, worktree=True), once_reported)
    window.finish(lead, role="lead", resources=ONE)
    assert "the child's" in lead.last.results[-1]


def test_a_sandbox_in_a_subfolder_gives_no_notice(site):
    commit_all(site, "part/a.txt")
    inside = site.open("--cluster", ADDRESS, session=site.folder / "part.jsonl", cwd=site.project / "part")
    assert inside.finish(site.script(bash("touch b"), "done"), resources=ONE)["changes"] == ["b"]
    assert not inside.notices()


def test_closing_the_window_ends_what_runs_on_a_node(site, window, cluster):
    window.start(site.script(bash("sleep 300")), resources=ONE)
    eventually(cluster.sleeping)
    window.close()
    assert not cluster.workspace_processes()


def test_large_and_many_files_go_both_ways(site, window):
    making = "head -c 30M /dev/urandom > large.log; mkdir many; for n in {1..2000}; do echo $n > many/$n; done"
    first, later = (site.script(bash(f"{command}; cat large.log many/* | cksum"), "done") for command in (making, ":"))
    report = window.finish(first, resources=ONE)
    window.again(report["name"], later)
    at_home = subprocess.check_output(
        "cat large.log many/* | cksum", shell=True, cwd=report["worktree"]["path"], text=True
    )
    assert first.last.results[-1] == later.last.results[-1] == at_home.strip()


def test_a_second_subagent_sends_only_what_is_new(site, window, cluster):
    for number in range(200):
        site.file(f"data/{number}", os.urandom(100_000))
    commit_all(site)
    node, sent = cluster.nodes[0], []
    for _ in range(2):
        site.file("shared.txt", f"changed {len(sent)}")
        before, task = node.bytes_received(), site.script(bash("cat shared.txt; ls data | wc -l"), "done")
        window.finish(task, resources={"gpus": 1})
        assert task.last.results == [f"changed {len(sent)}200"]
        sent.append(node.bytes_received() - before)
    assert sent[0] > 20_000_000 and sent[1] < 200_000


def test_python_can_use_a_client_address_and_a_subfolder(site, inside_the_site):
    site.file("part/a.txt", "a")
    task = site.script(bash("cat a.txt; echo x | tee b.txt ../above.txt"), "done")
    with Window(cluster=CLIENT_ADDRESS, cwd=site.project / "part", approve="all", session=site.session) as window:
        report = window.run(Create(name="a", prompt=task, resources=Resources(cpus=1.5)))
    assert report.worktree.changed == ("above.txt", "part/b.txt") and task.last.results == ["ax"]


def test_the_manuals_role_and_program(site):
    page = (Path(__file__).parents[2] / "docs/cluster.md").read_text()
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.MULTILINE | re.DOTALL):
        site.file(name, text)
    site.model.unscripted = in_order(Use("write", path="fixed.txt", content=""), "done")
    assert site.command("on_cluster.py", ADDRESS, program=sys.executable).stdout == "completed ('fixed.txt',)\n"
    task = site.script(bash("echo $OMP_NUM_THREADS"), "done")
    root = site.script(Use("subagent", name="t", prompt=task, agent_type="tester"), "done")
    assert site.command("run", "--trust", "--cluster", ADDRESS, root).returncode == 0 and task.last.results == ["2"]

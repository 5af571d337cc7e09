"""Every ending is saved, and a parent that will get no report is told."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from harness.model import Fail, Hold, Use
from harness.pi import PiWindow, add_pi, each_engine, needs_pi
from harness.site import ending, eventually, is_alive, write


def test_how_an_execution_ended_is_read_in_any_later_window(site):
    first = site.open()
    reports = {
        "failed": first.finish(site.script(["so far", Use("ls")], Fail(401)), "failed"),
        "typed": first.finish(site.script('{"n": 1}'), "typed", output_schema={"type": "object"}),
    }
    first.start(site.script(hold := Hold()), "killed")
    hold.reached()
    first.kill()
    later = site.open()
    later.until_free()
    for name, report in reports.items():
        answer, agent = later.ask("result", name=name), later.agents()[name]
        assert all(answer[key] == report[key] for key in ("outcome", "error", "usage", "output"))
        assert (agent["outcome"], agent["usage"], agent["model"]) == (
            report["outcome"],
            report["usage"],
            "openai-chat:scripted",
        )
    assert later.ask("result", name="killed")["outcome"] == later.agents()["killed"]["outcome"] == "aborted"
    told = later.ask("call_tool", tool="subagent_result", arguments={"name": "failed"})["text"]
    assert "MODEL_ERROR" in told and "so far" in told


@pytest.mark.parametrize("end", ["close", "kill"])
def test_the_root_agent_is_told_once_of_the_reports_that_will_not_come(site, end):
    first, root_busy = site.open("--root-agent"), Hold()
    children = {"quick": site.script(quick := Hold()), "slow": site.script(slow := Hold())}
    first.ask("say", prompt=site.script([Use("subagent", name=n, prompt=p) for n, p in children.items()], root_busy))
    for hold in (slow, root_busy):
        hold.reached()
    quick.release()
    first.report("quick")
    getattr(first, end)()
    later = site.open("--root-agent")
    later.until_free()
    for _ in range(2):
        later.ask("say", prompt=(task := site.script("ok")))
        later.next("finished")
    (news,) = (text for _, text in task.last.conversation if "will not report" in text)
    assert "will not report: 'slow'" in news and "never read: 'quick' (completed)" in news and "subagent_result" in news
    assert "'slow'" in later.notices() and not later.all("report")


@each_engine
def test_a_nested_parent_is_told_when_it_is_next_asked(window, script):
    child = script(hold := Hold())
    name = window.start(script(Use("subagent", name="c", prompt=child), "waiting"), role="lead")
    hold.reached()
    window.ask("stop", name=name)
    assert "Stopped by the user" in window.report(name)["text"]
    for _ in range(2):
        window.again(name, task := script("ok"))
        assert task.last.text("user").count("will not report: 'c'") == 1


def test_a_host_is_told_only_of_what_it_was_never_handed(site):
    first = site.open()
    first.finish(site.script("ok"), "handed over")
    first.start(site.script(Hold()), "cut off")
    first.close()
    later = site.open()
    news = later.ask("read_news")["text"]
    assert "'cut off'" in news and "handed over" not in news and later.ask("read_news")["text"] is None


@needs_pi
def test_pis_model_is_told_after_a_restart(site):
    add_pi(site)
    assert site.command("install", "pi").returncode == 0
    session = ("--session", site.folder / "pi.jsonl")
    first = PiWindow(site, *session)
    first.say(site.script(Use("subagent", name="a", prompt=site.script(hold := Hold())), "waiting"))
    hold.reached()
    first.close()
    PiWindow(site, *session).say(task := site.script("ok"))
    assert "will not report: 'a'" in task.last.text()


def test_a_parent_learns_that_the_user_steered_its_child(window, script):
    name = window.start(script(hold := Hold(Use("ls")), "done"))
    hold.reached()
    window.ask("steer", name=name, prompt="Skip the tests.")
    window.ask(
        "call_tool", tool="ask_subagent", arguments={"name": name, "prompt": "From the parent.", "isSteer": True}
    )
    hold.release()
    assert "The user steered it: ['Skip the tests.']" in window.report(name)["text"]


def test_a_lead_without_a_slot_is_not_told_to_wait(shared, window, script):
    shared.settings(max_live_agents=1)
    window.finish(task := script(Use("subagent", name="c", prompt="x"), "alone"), role="lead")
    assert "no report is coming" in task.last.results[0] and "Wait" not in task.last.results[0]


def test_map_leaves_room_for_children(site):
    leads = [site.script(Use("subagent", name="c", prompt=site.script("leaf")), "done") for _ in range(6)]
    program = f"""
from callboard.actors import Create
from callboard.runtime import Window
with Window(max_live=4) as window:
    window.map(Create(name=str(n), prompt=prompt, role="lead") for n, prompt in enumerate({list(map(str, leads))}))
"""
    assert site.command("-c", program, program=sys.executable).returncode == 0
    assert all("is working" in lead.last.results[0] for lead in leads)


def test_a_typo_in_settings_refuses_new_work_and_spares_running_work(shared, window, script):
    shared.settings(approve="ask", max_cost_usd=100)
    child = Use("subagent", name="c", prompt=script("leaf"))
    name = window.start(task := script(hold := Hold(Use("bash", command="echo ran")), child, "done"), role="lead")
    hold.reached()
    write(shared.home / "settings.json", "{")
    hold.release()
    window.ask("respond", dialog=window.next("dialog")["dialog"], value=True)
    assert ending(window.report(name)) == ("completed", None) and "leaf" in task.last.text("user")
    assert window.code("create", name="new work", prompt="x") == "INVALID_CONFIG"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_slow_git_is_ended_with_its_execution(site, end):
    site.file("a.txt", "a"), site.file(".gitattributes", "*.txt filter=slow")
    git = "git init -q && git add . && git -c user.name=x -c user.email=x@example.invalid commit -qm x"
    slow = f"git config filter.slow.smudge 'echo $$ >> {site.project}/pids; exec sleep 600'"
    subprocess.run(f"{git} && {slow}", shell=True, check=True, cwd=site.project)
    window = site.open()
    request = window.send("create", name="a", prompt="x", worktree=True)
    (sleeper,) = site.pids(1)
    if end == "stop":
        window.ask("stop", name="a")
        assert window.reply(request)["code"] == "ABORTED" and not is_alive(sleeper)
    else:
        window.kill()
        eventually(lambda: not is_alive(sleeper))


@pytest.mark.parametrize("engine", ["native", pytest.param("pi", marks=needs_pi)])
def test_a_renamed_project_is_followed_with_an_explicit_cwd(site, engine):
    add_pi(site)
    site.file("a", "still here")
    first = site.open()
    first.finish(site.script("before"), "a", engine=engine)
    first.close()
    site.project = site.project.rename(site.folder / "a much longer name than before")
    assert "--cwd" in site.open().refusal("ask", name="a", prompt="x")
    moved = site.open("--cwd", site.project)
    moved.again("a", task := site.script(Use("read", path="a"), "after"))
    assert "still here" in task.last.results[0] and moved.ask("result", name="a")["text"] == "after"
    moved.until_free()
    assert site.open().again("a", site.script("and without it"))["result"] == "and without it"


@pytest.mark.parametrize(
    "command", ["status", "sessions", "roles", "doctor", "run x", "demo", "serve --session a", "rm a"]
)
def test_a_deleted_working_directory_is_named(site, command):
    line = f"rmdir {site.project} && exec callboard {command}"
    site.env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + site.env["PATH"]
    done = site.command("-c", line, program=shutil.which("sh"))
    assert done.returncode and "CWD_NOT_FOUND" in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_json_output_escapes_what_a_terminal_would_act_on(site):
    text = "a\x9b31m\u202eb"
    for arguments in (("run", "--json", site.script(text)), ("log", "--json")):
        printed = site.command(*arguments).stdout
        assert printed.isascii() and json.dumps(text) in printed


def test_many_siblings_are_kept_in_pages_and_a_missing_page_fails_closed(shared, window, script):
    names = [window.finish(script("ok"))["name"] for _ in range(34)]
    window.until_free()
    assert [path for path in window.states() if path in names] == names
    page = shared.tree_folder / "owners/root.1.json"
    page.rename(aside := shared.folder / "page")
    assert "root.1.json" in window.refusal("ask", name=names[0], prompt="x")
    aside.rename(page)

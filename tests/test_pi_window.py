"""The real Pi as the window, with subagents that are Pi sessions."""

import os
import shutil
import signal

import psutil
import pytest

from harness.model import Hold, Use
from harness.pi import SET_UP_BIN, PiWindow, add_pi, needs_pi
from harness.site import eventually, is_alive, write
from harness.tmux import in_tmux

pytestmark = needs_pi
needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
SLEEP = Use("bash", command="setsid sleep 600 & echo $! > pids; wait")


@pytest.fixture
def site(site):
    add_pi(site)
    done = site.command("install", "pi")
    assert done.returncode == 0, done.stderr
    return site


def reports(pi):
    return [message for message in pi.messages() if message.get("customType") == "subagent-report"]


def use(site, pi, tool, **arguments):
    """Have the window's model make one call, and return the result."""
    turn = site.script(Use(tool, **arguments), "called")
    pi.say(turn)
    return turn.last.results[-1]


def until_told(pi, text):
    """Wait until a report with this text is in the conversation, and Pi has answered it."""
    eventually(lambda: any(text in report["content"] for report in reports(pi)), f"a report with {text!r}")
    eventually(lambda: not pi.ask("get_state")["data"]["isStreaming"], "Pi to settle")
    pi.forget()


def supervisor_of(pi):
    (supervisor,) = [child for child in psutil.Process(pi.pid).children() if "serve" in child.cmdline()]
    return supervisor


def widgets(pi):
    return [event.get("widgetLines") for event in pi.all("extension_ui_request") if event["method"] == "setWidget"]


def test_two_windows_on_one_session_refuse_and_then_hand_over(site):
    a = PiWindow(site, "--session", site.session, "--model", "local/thinker", "--thinking", "low")
    hold = Hold("first thoughts")
    first = site.script(hold, "one")
    name = "odd \x1b[2J name"
    assert "is working" in use(site, a, "subagent", name=name, prompt=first)
    b = PiWindow(site, "--session", site.session)
    hold.reached()
    assert (first.last.body["model"], first.last.body["reasoning_effort"]) == ("thinker", "low")
    assert "subagent" not in first.last.tools
    eventually(lambda: ["odd \\u001b[2J name · turn 1 · thinking"] in widgets(a), "a progress line")
    refusal = use(site, b, "ask_subagent", name=name, prompt="x")
    assert "ROOT_SCOPE_IN_USE" in refusal and str(supervisor_of(a).pid) in refusal
    assert "Queued" in use(site, a, "ask_subagent", name=name, prompt="go left", isSteer=True)
    hold.release()
    eventually(lambda: widgets(a)[-1] is None, "the progress line to go")
    until_told(a, "one")
    assert a.messages()[-1]["role"] == "assistant"

    second, third = site.script("two"), site.script("three")
    for pi, task, answer in ((b, second, "two"), (a, third, "three")):
        assert "is working" in use(site, pi, "ask_subagent", name=name, prompt=task)
        until_told(pi, answer)
    assert third.last.text("assistant").split("\n") == ["first thoughts", "one", "two"]
    assert "go left" in third.last.text("user") and (len(reports(a)), len(reports(b))) == (2, 1)
    log = site.command("log", name, "--session", site.session)
    assert all(text in log.stdout for text in (first, "go left", "three")), log.stderr


def test_print_mode_waits_for_a_nested_report(site):
    def relay(word, then):
        return lambda seen: then if word in seen.text("user") else "waiting"

    lead = site.script(Use("subagent", name="c", prompt=site.script("a heron")), relay("a heron", "one bird"))
    root = site.script(Use("subagent", name="lead", prompt=lead, agent_type="lead"), relay("one bird", "all is in"))
    done = site.command("--print", root, program=SET_UP_BIN / "pi")
    assert (done.returncode, done.stdout, done.stderr) == (0, "all is in\n", "")


def test_a_report_that_meets_a_reply_is_answered_and_is_not_lost_to_esc(site):
    pi = PiWindow(site)
    for name, escape in (("answered", False), ("escaped", True)):
        child, reply = Hold(f"news for {name}"), Hold("busy")
        turn = site.script(Use("subagent", name=name, prompt=site.script(child)), reply, "read it")
        pi.forget()
        pi.ask("prompt", message=turn)
        reply.reached()
        child.release()
        eventually(lambda: None in widgets(pi), "the report to reach the window")
        if escape:  # what Esc does
            pi.ask("clear_queue")
            pi.ask("abort")
        else:
            reply.release()
        pi.next("agent_settled")
        assert not pi.all("extension_error")
        assert (f"news for {name}" in turn.last.text("user")) is not escape
    later = site.script("ok")
    pi.say(later)
    assert [later.last.text("user").count(f"news for {name}") for name in ("answered", "escaped")] == [1, 1]


def test_a_dialog_is_forwarded_and_a_cancelled_call_creates_nothing(site):
    site.settings(approve="ask")
    pi = PiWindow(site)
    task = site.script(Use("bash", command="echo allowed"), "ran it")
    use(site, pi, "subagent", name="n", prompt=task, agent_type=site.role("engine: native"))
    dialog = pi.next("extension_ui_request", method="confirm", title="Subagent n asks")
    assert "echo allowed" in dialog["message"]
    pi.send("extension_ui_response", id=dialog["id"], confirmed=True)
    until_told(pi, "ran it")
    assert "allowed" in task.last.results[0]

    stuck = 'import fs from "node:fs"; export default () => new Promise(() => {' + (
        'fs.writeFileSync("pids", `${process.pid}\\n`); setInterval(() => {}, 1000); });'
    )
    write(site.pi_folder / "extensions/stuck.js", stuck)
    pi.ask("prompt", message=site.script(Use("subagent", name="never", prompt="x"), "ok"))
    (opening,) = site.pids(1)
    pi.ask("abort")
    pi.next("agent_settled")
    assert not is_alive(opening) and "SUBAGENT_NOT_FOUND" in use(site, pi, "subagent_result", name="never")


@needs_tmux
def test_in_the_terminal_typing_approves_nothing_and_the_whole_call_is_seen_first(site):
    site.settings(approve="ask")
    task = site.script(Use("bash", command="echo fine\n" * 40 + "touch hidden"), "ran it")
    turn = site.script(Use("subagent", name="n", prompt=task, agent_type=site.role("engine: native")), "ok")
    with in_tmux(site, SET_UP_BIN / "pi", turn) as pane:
        pane.sees("There is more")
        pane.press("yes, and", "Enter", "C-y")
        pane.sees("touch hidden", pressing="NPage")
        assert "Ctrl+Y yes" in pane.screen and len(task.requests) == 1
        pane.sees("ran it", pressing="C-y")
        pane.sees("yes, and")
        assert (site.project / "hidden").exists()


@needs_tmux
def test_in_the_terminal_what_is_meant_for_the_model_is_not_shown(site):
    create = Use("subagent", name="a", prompt=site.script("a \x1b[2J heron\n" + "long " * 4000))
    turn = site.script(create, create, "all done")
    with in_tmux(site, SET_UP_BIN / "pi", turn, size=(200, 300)) as pane:
        for text in ("Subagent a is working.", "SUBAGENT_NAME_EXISTS", "a \\u001b[2J heron"):
            pane.sees(text)
        eventually(lambda: "heron" in turn.last.text("user"), "the model to get the report")
        pane.press(later := site.script(Use("subagent_result", name="a"), "read it again"), "Enter")
        pane.sees("read it again")
        for advice in ("do not poll", "Choose another name", "call subagent_result"):
            assert advice in later.last.text() and advice not in pane.screen
        pane.press("/subagents", "Enter")
        pane.sees("a (general) · completed", pressing="Enter")


def test_the_subagents_command_lists_reads_stops_and_undoes_and_sees_another_window(site):
    def command(pi, words=""):
        pi.forget()
        pi.ask("prompt", message=f"/subagents {words}".strip())
        return pi.next("extension_ui_request", method="notify")["message"]

    a, hold, name, typed = PiWindow(site, "--session", site.session), Hold(), "odd \x1b name", "odd \\u001b name"
    assert "no subagents" in command(a)
    lines = "".join(f"line {number}\n" for number in range(5000))
    use(site, a, "subagent", name=name, prompt=site.script(Use("write", path="made", content=lines), "a \x1b heron"))
    until_told(a, "heron")
    use(site, a, "subagent", name="slow", prompt=site.script(hold))
    hold.reached()

    b = PiWindow(site, "--session", site.session)
    listed = command(b)
    assert f"{typed} (general) · completed" in listed and "slow (general) · running" in listed
    assert f"Another window has them now (pid {supervisor_of(a).pid} " in listed
    assert "a \\u001b heron" in command(b, f"read {typed}")
    diff = command(b, f"diff {typed}")
    assert "+line 0\n" in diff and "line 4999" not in diff and "callboard diff" in diff
    assert "ROOT_SCOPE_IN_USE" in command(b, "stop slow") and "SUBAGENT_NOT_FOUND" in command(b, "read nobody")
    assert all("/subagents stop NAME" in command(b, words) for words in ("stop", "constructor slow"))

    assert "Stopping slow" in command(a, "stop slow")
    until_told(a, "aborted")
    assert "Reverted made" in command(a, f"undo {typed}") and not (site.project / "made").exists()


@pytest.mark.parametrize("end", ["kill", "new_session"])
def test_a_window_that_ends_leaves_no_process_and_no_lock(site, end):
    pi = PiWindow(site, "--session", site.session)
    use(site, pi, "subagent", name="a", prompt=site.script(SLEEP))
    site.pids(1)
    identity, processes = pi.ask("get_state")["data"]["sessionId"], pi.descendants()
    pi.kill() if end == "kill" else pi.ask("new_session")
    eventually(lambda: not any(is_alive(process.pid) for process in processes), "the window's processes to end")
    window = site.open("--session-id", identity)
    assert (window.status()["lock"], window.states()) == ("free", {"a": "interrupted"})
    if end == "new_session":
        assert "No subagents" in use(site, pi, "subagent_result", name="a")


def test_a_supervisor_that_dies_is_reported_and_started_again(site):
    pi = PiWindow(site)
    use(site, pi, "subagent", name="a", prompt=site.script(SLEEP))
    (sleeper,) = site.pids(1)
    os.kill(supervisor_of(pi).pid, signal.SIGKILL)
    assert "SIGKILL" in pi.next("extension_ui_request", method="notify", notifyType="error")["message"]
    until_told(pi, "will not report: 'a'")
    eventually(lambda: not is_alive(sleeper))
    assert "is interrupted" in use(site, pi, "subagent_result", name="a")


def test_without_a_saved_session_each_call_is_refused(site):
    pi = PiWindow(site, "--no-session")
    for _ in range(2):
        assert use(site, pi, "subagent", name="a", prompt="x").startswith("ROOT_SESSION_NOT_PERSISTENT")


@pytest.mark.parametrize(("flags", "trusted"), [(["--approve"], True), (["--no-approve"], False), ([], False)])
def test_only_a_decision_of_the_users_makes_a_project_trusted(site, flags, trusted):
    site.file(".callboard/agents/own.md", "---\ndescription: The project's own role\n---\n")
    if flags:  # with nothing for Pi to ask about, Pi itself calls the project trusted
        site.file(".pi/APPEND_SYSTEM.md", "The project's own words.")
    task = site.script("ok")
    turn = site.script(Use("subagent", name="a", prompt=task), "ok") if flags else task
    assert site.command(*flags, "--print", turn, program=SET_UP_BIN / "pi").returncode == 0
    assert ("own role" in str(turn.last.body["tools"]), "own words" in task.last.text("system")) == (trusted, trusted)


@pytest.mark.parametrize("is_repository", [False, True])
def test_an_empty_git_folder_is_not_the_top_of_a_repository(site, is_repository):
    (site.project / ".git").mkdir()
    if is_repository:
        site.command("init", program="git")
    below = site.file("below/.pi/APPEND_SYSTEM.md", "Something for Pi to ask about.").parents[1]
    pi = PiWindow(site, "--approve", cwd=below)
    pi.ask("get_state")
    assert ("--trust" in supervisor_of(pi).cmdline()) is not is_repository


def test_a_callboard_that_has_gone_does_not_break_pi_and_uninstall_removes_only_its_own(site):
    loader = site.pi_folder / "extensions/callboard.js"
    loader.write_text(loader.read_text().replace("window.js", "gone.js"))
    assert "callboard install pi" in PiWindow(site).next("extension_ui_request", method="notify")["message"]
    assert site.command("uninstall", "pi").returncode == 0 and not loader.exists()
    loader.write_text("// mine")
    for command in ("install", "uninstall"):
        assert "not written by Callboard" in site.command(command, "pi").stderr and loader.read_text() == "// mine"

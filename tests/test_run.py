"""`callboard run`, and root turns shared between windows."""

import json
import signal
import subprocess

from harness.model import Fail, Hold, Use
from harness.site import CALLBOARD, is_alive


def delegating(site, child):
    return site.script(
        Use("subagent", name="helper", prompt=child),
        lambda seen: "the final answer" if "[subagent report]" in seen.text("user") else "not yet",
    )


def test_only_the_final_answer_is_printed(site):
    child = site.script(Use("bash", command="touch made"), "could not")
    done = site.command("run", "--approve", "ask", delegating(site, child))
    assert (done.returncode, done.stdout) == (0, "the final answer\n")
    assert "[helper] completed" in done.stderr and "--approve all" in done.stderr
    assert "nobody to ask" in child.last.results[0] and not (site.project / "made").exists()


def test_json_piped_input_and_continue(site):
    first = site.script("noted")
    summary = json.loads(site.command("run", "--json", first, input="\ufeffpiped text").stdout)
    assert (summary["outcome"], summary["result"], summary["usage"]["requests"]) == ("completed", "noted", 1)
    assert first.last.text("user") == f"{first}\n\npiped text"
    second = site.script("again")
    assert site.command("run", "--continue", input=second).stdout == "again\n"
    assert second.last.text("assistant") == "noted"


def test_failure_and_bad_usage_have_their_own_exit_codes(site):
    child = Hold()
    task = site.script(
        Use("subagent", name="c", prompt=site.script(Use("ls"), child)), lambda _: child.reached() or Fail(401)
    )
    assert json.loads(site.command("run", "--json", task).stdout)["usage"]["requests"] == 2, "cut-off work counts"
    assert json.loads(site.command("run", "--json", "--cwd", "absent", "x").stdout)["error"]["code"] == "CWD_NOT_FOUND"
    failed = site.command("run", site.script(Fail(401)))
    assert (failed.returncode, failed.stdout) == (1, "") and "401" in failed.stderr
    for arguments in (["run"], ["run", "--approve", "some", "x"], ["run", "--continue", "--cwd", site.user, "x"]):
        assert site.command(*arguments).returncode == 2
    site.env = {name: value for name, value in site.env.items() if name in ("PATH", "HOME")}
    without = site.command("run", "x")
    assert without.returncode == 1 and without.stderr.count("\n") == 1 and "ANTHROPIC_API_KEY" in without.stderr


def test_an_interrupt_ends_the_tree(site):
    task = delegating(site, site.script(Use("bash", command="echo $$ > pids; exec sleep 600")))
    command = [CALLBOARD, "run", "--approve", "all", "--session", site.session, task]
    with subprocess.Popen(command, cwd=site.project, env=site.env, stdin=subprocess.DEVNULL) as run:
        (sleeper,) = site.pids(1)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert not is_alive(sleeper)
    assert site.open().states() == {"helper": "interrupted"}


def test_windows_take_turns_with_the_root_agent(site):
    a, b = site.open("--root-agent"), site.open("--root-agent")
    child, b_talks = Hold("the child's finding"), Hold("b's answer")
    a.ask("say", prompt=site.script(Use("subagent", name="c", prompt=site.script(child)), "a's answer"))
    assert a.next("turn_ended")["more"] is True
    shared_turn = site.script(b_talks, "a's conclusion")
    b.ask("say", prompt=shared_turn)
    b_talks.reached()
    assert str(b.pid) in a.refusal("say", prompt="meanwhile")
    assert site.command("run", "--session", site.session, "x").returncode == 3
    child.release()
    a.report("c")
    a.next("idle")  # the report waits for B's turn to end, without holding the tree
    b_talks.release()
    ended = a.next("turn_ended")
    assert (ended["result"], ended["more"]) == ("a's conclusion", False)
    said = [text for role, text in shared_turn.last.conversation if role != "system" and text][2:]
    assert said[:3] == ["a's answer", shared_turn, "b's answer"] and "the child's finding" in said[3]
    assert "".join(piece["text"] for piece in b.all("text")) == "b's answer"


def test_interrupting_the_root_stops_no_subagent_and_loses_no_report(site):
    window, child, reply = site.open("--root-agent"), Hold("found it"), Hold()
    window.ask("say", prompt=site.script(Use("subagent", name="c", prompt=site.script(child)), reply))
    reply.reached()
    assert window.ask("say", prompt="a steer")["type"] == "steered"
    window.ask("interrupt")
    assert window.next("turn_ended").items() >= {"outcome": "aborted", "unread_steers": ["a steer"]}.items()
    assert window.states() == {"c": "running"}
    child.release()
    reply.reached()
    window.ask("interrupt")
    window.next("turn_ended")
    later = site.script("ok")
    window.ask("say", prompt=later)
    window.next("turn_ended")
    assert later.last.text().count("found it") == 1


def test_allow_max_cost_and_stream(site):
    child = site.script(Use("bash", command="touch made"), "made it")
    done = site.command("run", "--approve", "none", "--allow", "Bash(touch:*)", "--stream", delegating(site, child))
    *events, summary = map(json.loads, done.stdout.splitlines())
    assert (site.project / "made").exists() and (summary["type"], summary["result"]) == ("summary", "the final answer")
    assert {"text", "tool_called", "tool_returned"} <= {e["type"] for e in events if e.get("path") == ["helper"]}
    assert "BUDGET_EXCEEDED" in site.command("run", "--max-cost", "0", "x").stderr

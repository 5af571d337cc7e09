"""Create, ask, steer and stop, through real workers."""

import os
import signal
from pathlib import Path

import pytest

from callboard.runtime.engines.kinds import format_of
from callboard.runtime.store import history
from harness.model import Hold, Stream, Use
from harness.pi import each_engine
from harness.site import ending, eventually, is_alive


@each_engine
def test_submitted_comes_first_and_the_sender_is_askable_when_its_report_arrives(window, script):
    name = window.start(script("one"))
    assert window.report(name)["result"] == "one"
    again = script("two")
    assert window.again(name, again)["result"] == "two"
    assert again.last.text("assistant") == "one"
    assert [line["type"] for line in window.heard if line["type"] in ("submitted", "report")] == [
        "submitted",
        "report",
    ] * 2


@pytest.mark.parametrize("name", ["../../up", "a/b", "x" * 200, "résumé 日本語", "nul\0\n\x1b[2J.", "root"])
def test_any_text_is_a_name_and_none_becomes_a_path(shared, window, script, name):
    report = window.finish(script("ok"), name)
    assert (report["name"], report["outcome"]) == (name, "completed")
    assert Path(report["history"]).parent == shared.tree_folder / "histories"


def test_names_are_trimmed_case_sensitive_and_stay_taken(window, script):
    window.finish(script("ok"), "Taken")
    assert window.code("create", name="  Taken\n", prompt="x") == "SUBAGENT_NAME_EXISTS"
    assert window.code("ask", name="taken", prompt="x") == "SUBAGENT_NOT_FOUND"


def test_checks_come_in_order(shared, window, script):
    shared.settings(max_live_agents=1)
    hold = Hold()
    busy = window.start(script(hold))
    wrong = {"prompt": "x", "role": "absent", "cwd": "/absent"}
    assert window.code("create", name=busy, **wrong | {"prompt": " "}) == "INVALID_ARGUMENT"
    assert window.code("create", name=busy, **wrong) == "SUBAGENT_NAME_EXISTS"
    assert window.code("create", name="in order", **wrong) == "AGENT_TYPE_NOT_FOUND"
    assert window.code("ask", name=busy, prompt="x") == "SUBAGENT_BUSY"
    assert window.code("create", name="in order", **wrong | {"role": "general"}) == "LIVE_AGENT_LIMIT"
    hold.release()
    window.report(busy)
    assert window.code("create", name="in order", **wrong | {"role": "general"}) == "CWD_NOT_FOUND"
    shared.settings(max_depth=0)
    assert window.code("create", name="in order", **wrong) == "DEPTH_LIMIT"


def test_each_execution_has_a_process_of_its_own(window, script):
    pids = []
    for kind in ("create", "ask"):
        hold = Hold()
        window.start(script(hold), "fresh", kind)
        pids.append(window.agents()["fresh"]["pid"])
        assert is_alive(pids[-1])
        hold.release()
        window.report("fresh")
        assert not is_alive(pids[-1])
    assert len({*pids, window.pid}) == 3


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("absent:model", "absent"),
        ("no-provider-5", "PROVIDER:MODEL"),
        ("deepseek:chat", "DEEPSEEK_API_KEY"),
        ("groq:m", "'.[groq]'"),
    ],
)
def test_an_unavailable_model_is_refused_and_leaves_nothing(shared, window, script, model, cause):
    window.finish(script("ok"))
    histories = set((shared.tree_folder / "histories").iterdir())
    refusal = window.refusal("create", name=model, prompt="x", model=model)
    assert refusal.startswith("MODEL_UNAVAILABLE") and cause in refusal
    assert set((shared.tree_folder / "histories").iterdir()) == histories
    assert window.finish(script("the name is free"), model)["outcome"] == "completed"


def test_an_ask_keeps_its_own_model_and_falls_back_with_a_notice(window, script):
    report = window.finish(script("ok"), model="openai-chat:gpt-5", thinking="high")
    kept = script("ok")
    window.again(report["name"], kept)
    assert (kept.last.body["model"], kept.last.body["reasoning_effort"]) == ("gpt-5", "high")
    file = Path(report["history"])
    file.write_text(file.read_text().replace("openai-chat:gpt-5", "withdrawn:gpt-5", 1))
    fallen = script("ok")
    assert window.again(report["name"], fallen)["outcome"] == "completed"
    assert fallen.last.body["model"] == "scripted"
    assert "falls back to openai-chat:scripted" in window.notices()


@each_engine
def test_messages_are_saved_as_they_complete(window, script):
    hold = Hold()
    name = window.start(script(["looking", Use("ls")], hold))
    hold.reached()
    path = window.agents()[name]["history"]
    entries, ends = zip(*history.read(path, 0, format_of(path)), strict=True)
    parts = [history.outline(entry.message).parts for entry in entries]
    assert [[part.part_kind for part in each] for each in parts] == [
        ["user-prompt"],
        ["text", "tool-call"],
        ["tool-return"],
    ]
    assert (parts[1][0].content, parts[1][1].tool_name, parts[2][0].tool_name) == ("looking", "ls", "ls")
    assert [entry.source for entry in entries] == ["prompt", None, None]
    assert [end for _, end in history.read(path, ends[0], format_of(path))] == list(ends[1:])


@each_engine
def test_a_history_cut_off_by_a_kill_continues(shared, window, script):
    name = window.start(script(["so far", Use("bash", command="echo $$ > pids; sleep 600")]))
    shared.pids(1)
    os.kill(window.agents()[name]["pid"], signal.SIGKILL)
    report = window.report(name)
    assert (ending(report), report["result"]) == (("failed", "WORKER_DIED"), "so far")
    assert "SIGKILL" in report["error"]["message"] and "SIGKILL" in report["text"]
    assert window.states()[name] == "interrupted"
    with open(report["history"], "a") as file:
        file.write('{"type":"message","mess')
    for answer in ("first", "second"):
        again = script(answer)
        assert window.again(name, again)["result"] == answer
        assert len(again.last.results) == 1
    assert [entry.source for entry, _ in history.read(report["history"], 0, format_of(report["history"]))].count(
        "prompt"
    ) == 3


@each_engine
def test_a_steer_joins_the_run_even_after_what_would_have_been_its_last_reply(window, script):
    hold = Hold("first thoughts")
    task = script(hold, "second thoughts")
    name = window.start(task)
    hold.reached()
    for text in ("go left", "go on"):
        assert window.ask("steer", name=name, prompt=text)["type"] == "steered"
    hold.release()
    report = window.report(name)
    assert (report["result"], report["unread_steers"]) == ("second thoughts", [])
    assert task.last.text("user").split("\n")[1:] == ["go left", "go on"]
    assert [
        entry.source for entry, _ in history.read(report["history"], 0, format_of(report["history"])) if entry.source
    ] == [
        "prompt",
        "steer",
        "steer",
    ]
    assert "idle" in window.refusal("steer", name=name, prompt="late")
    assert len(window.all("report")) == 1


@each_engine
def test_a_steer_right_after_submitted_is_taken(window, script):
    hold = Hold("done")
    task = script(hold)
    name = window.start(task)
    assert window.ask("steer", name=name, prompt="at once")["type"] == "steered"
    hold.release()
    window.report(name)
    assert task.last.text().count("at once") == 1


@pytest.mark.parametrize("end", ["stop", "kill", "max_turns"])
@each_engine
def test_an_unread_steer_is_listed_and_never_reaches_a_later_execution(window, script, end):
    hold = Hold(Use("ls"))
    name = window.start(script(hold), max_turns=1 if end == "max_turns" else 9)
    hold.reached()
    window.ask("steer", name=name, prompt="never read")
    if end == "stop":
        window.ask("stop", name=name)
    elif end == "kill":
        os.kill(window.agents()[name]["pid"], signal.SIGKILL)
    else:
        hold.release()
    assert window.report(name)["unread_steers"] == ["never read"]
    later = script("ok")
    window.again(name, later)
    assert "never read" not in later.last.text()


@each_engine
def test_stop_keeps_the_text_so_far(window, script):
    name = window.start(script(Stream("half a thou", "hangs")))
    eventually(lambda: any(event["activity"] == "writing" for event in window.all("progress")))
    assert window.ask("stop", name=name)["type"] == "stopping"
    report = window.report(name)
    assert (ending(report), report["result"]) == (("aborted", "ABORTED"), "half a thou")
    answer = window.ask("result", name=name)
    assert (answer["state"], answer["text"], answer["outcome"]) == ("interrupted", "half a thou", "aborted")
    assert window.code("stop", name=name) == "SUBAGENT_NOT_RUNNING"
    assert window.again(name, script("back"))["result"] == "back"


@each_engine
def test_a_stop_during_tools_keeps_a_history_that_continues(shared, window, script):
    name = window.start(script([Use("ls"), Use("bash", command="echo $$ > pids; exec sleep 600")]))
    (sleeper,) = shared.pids(1)
    window.ask("stop", name=name)
    assert window.report(name)["outcome"] == "aborted"
    assert not is_alive(sleeper)
    again = script("back")
    assert window.again(name, again)["result"] == "back"
    assert len(again.last.results) == 2


@each_engine
def test_result_is_the_latest_executions_and_never_an_earlier_one(window, script):
    name = window.finish(script("the first answer"))["name"]
    assert window.ask("result", name=name, offset=4)["text"] == "first answer"
    hold = Hold("")
    window.start(script(hold), name, "ask")
    answer = window.ask("result", name=name)
    assert (answer["state"], answer["text"]) == ("running", "")
    hold.release()
    report = window.report(name)
    assert (ending(report), report["result"]) == (("incomplete", "NO_ANSWER"), "")
    assert window.ask("result", name=name)["text"] == ""

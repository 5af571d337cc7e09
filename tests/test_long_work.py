"""Budgets, stalls, compaction and structured results."""

import json
import os
import signal
from pathlib import Path

import pytest

from harness.model import SUMMARY, Fail, Hold, Stream, Use
from harness.pi import each_engine
from harness.site import ending, is_alive

OVER_BUDGET = ("incomplete", "BUDGET_EXCEEDED")
TOO_LONG = Fail(400, body={"error": {"code": "context_length_exceeded", "message": "maximum context length"}})
BIRD = {"type": "object", "properties": {"legs": {"type": "integer", "maximum": 2}}, "required": ["legs"]}


@each_engine
def test_max_turns_gives_the_text_so_far_and_the_subagent_can_go_on(shared, window, script):
    task = script(["so far", Use("ls")], Use("ls"))
    report = window.finish(task, max_turns=3)
    assert (ending(report), report["result"], len(task.requests)) == (OVER_BUDGET, "so far", 3)
    more = script("finished")
    assert window.again(report["name"], more)["result"] == "finished" and len(more.last.results) == 3
    shared.settings(max_turns=2)
    for role, turns in ((shared.role("maxTurns: 1"), 1), (shared.role("maxTurns: 9"), 2)):
        assert window.finish(script(Use("ls")), role=role)["usage"]["requests"] == turns


def test_timeout_s_ends_the_execution_and_its_descendants(shared, window, script):
    child = script(Use("bash", command="echo $$ > pids; exec sleep 600"))
    lead = script(Use("subagent", name="c", prompt=child), "waiting for c")
    report = window.finish(lead, role="lead", timeout_s=4)
    assert (ending(report), report["result"]) == (OVER_BUDGET, "waiting for c") and not is_alive(*shared.pids(1))
    states = window.states()
    assert (states[report["name"]], states[f"{report['name']}/c"]) == ("idle", "interrupted")


def test_max_cost_is_for_the_windows_life_and_a_project_can_only_lower_it(site):
    site.settings(max_cost_usd=0.005)
    site.file(".callboard/settings.json", {"max_cost_usd": 100})
    window = site.open("--trust")
    assert window.finish(site.script("free"))["usage"]["cost_usd"] is None and "No price" in window.notices()
    assert window.finish(site.script("paid"), model="openai-chat:gpt-5")["usage"]["cost_usd"] == pytest.approx(0.00175)
    report = window.finish(site.script(["so far", Use("ls")]), model="openai-chat:gpt-5")
    assert (ending(report), report["result"], report["usage"]["requests"]) == (OVER_BUDGET, "so far", 2)
    assert window.code("ask", name=report["name"], prompt="x") == "BUDGET_EXCEEDED"
    site.settings(max_cost_usd=1)
    assert window.again(report["name"], site.script("went on"))["result"] == "went on"


@each_engine
def test_a_silent_model_and_a_frozen_worker_are_stalls_but_waiting_is_not(shared, window, script, engine):
    seconds = 10 if engine == "pi" else 4  # a mount must fit in it too, on a busy machine
    shared.settings(approve="all", stall_timeout_s=seconds)
    slow_child = script(Use("bash", command=f"sleep {seconds * 1.75}"), "slept")
    patient = window.start(script(Use("subagent", name="c", prompt=slow_child), "waited"), role="lead")
    silent, midway = window.start(script(Hold())), window.start(script(Stream("half", "hangs")))
    frozen = window.start(script(Use("bash", command="echo $PPID > pids; sleep 600")))
    os.kill(*shared.pids(1), signal.SIGSTOP)
    for name, code, text in ((silent, "MODEL_ERROR", ""), (midway, "MODEL_ERROR", "half"), (frozen, "WORKER_DIED", "")):
        report = window.report(name)
        assert (ending(report), report["result"]) == (("failed", code), text)
        assert "stalled" in report["error"]["message"]
    assert window.report(patient)["outcome"] == "completed" and "Not run" not in slow_child.last.text()


@pytest.mark.parametrize("trigger", ["threshold", "refusal"])
def test_compaction_keeps_the_history_whole_and_the_context_small(shared, window, script, trigger):
    name = window.finish(script("earliest answer " + "filler " * 2000))["name"]
    for _ in range(4):
        window.again(name, script("a later answer"))

    def step(seen):
        return "fits" if SUMMARY in seen.text() else TOO_LONG

    task = script(step)
    prompt = f"{task} " + "many words " * 45_000 * (trigger == "threshold")
    report = window.again(name, prompt)
    assert report["result"] == "fits"
    assert sum("earliest answer" in seen.text("assistant") for seen in task.requests) == (trigger == "refusal")
    lines = Path(report["history"]).read_text().splitlines()
    assert "earliest answer" in lines[2] and [json.loads(line)["type"] for line in lines[-3:]] == [
        "message",
        "context",
        "message",
    ]
    later = script("ok")
    window.again(name, later)
    assert SUMMARY in later.last.text() and "earliest answer" not in later.last.text("assistant")
    assert later.last.text("assistant").count("fits") == 1


def test_one_turns_results_that_overflow_a_small_window_are_cut_and_the_task_is_kept(shared, window, script):
    shared.file("big.txt", "a line of text\n" * 2000)
    reads = iter([[Use("read", path="big.txt")] * 3] * 2)
    task = script(lambda seen: TOO_LONG if len(seen.text()) > 60_000 else next(reads, "fits"))
    report = window.finish(f"{task} Never touch the nest.")
    assert report["result"] == "fits" and "Never touch the nest." in task.last.text("user")
    assert window.again(report["name"], task)["result"] == "fits"


@pytest.mark.parametrize(
    ("schema", "steps", "output"),
    [
        (BIRD, [Use("final_result", legs=4), Use("final_result", legs=2)], {"legs": 2}),
        ({"type": "integer"}, [Use("final_value", value="2"), Use("final_value", value=2)], 2),
        (BIRD, ["It has two.", '```json\n{"legs": 2}\n```'], {"legs": 2}),
        (
            {"type": "array", "items": {"$ref": "#/$defs/b"}, "$defs": {"b": BIRD}},
            ["[{}]", '[{"legs": 1}]'],
            [{"legs": 1}],
        ),
    ],
)
def test_an_output_is_validated(window, script, schema, steps, output):
    report = window.finish(script(*steps), output_schema=schema)
    assert (report["outcome"], report["output"], report["usage"]["requests"]) == ("completed", output, 2)
    assert json.loads(report["result"].strip("`json")) == output
    assert window.ask("result", name=report["name"])["text"] == report["result"]
    assert (
        window.again(report["name"], script("plain again")).items() >= {"result": "plain again", "output": None}.items()
    )


def test_an_output_that_never_fits_is_no_success_and_a_bad_schema_is_refused(window, script):
    report = window.finish(script(Use("final_result", legs=4)), output_schema=BIRD)
    assert (report["outcome"], report["output"]) == ("failed", None) and "maximum" in report["error"]["message"]
    for schema in ({"type": "bird"}, {"$ref": "#/nowhere"}):
        assert window.code("ask", name=report["name"], prompt="x", output_schema=schema) == "INVALID_ARGUMENT"


def test_a_parent_with_a_schema_may_wait_in_plain_words(window, script):
    child = Hold("two legs")

    def conclude(seen):
        child.release()
        return Use("final_result", legs=2) if "two legs" in seen.text("user") else "waiting"

    lead = script(Use("subagent", name="c", prompt=script(child)), conclude)
    assert window.finish(lead, role="lead", output_schema=BIRD)["output"] == {"legs": 2}
    assert "Give your result" not in lead.last.text()

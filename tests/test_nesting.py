"""Subagents of subagents, and the tools that a parent model sees."""

import re
import time

import pytest

from harness.model import Fail, Hold, Stream, Use
from harness.pi import each_engine
from harness.site import ending, eventually, is_alive
from harness.wire_formats import TOKENS_IN, TOKENS_OUT

DELEGATION = {"subagent", "ask_subagent", "stop_subagent", "subagent_result", "merge_subagent"}


def once_told(word, then):
    return lambda seen: then if word in seen.text("user") else "waiting"


def until_waiting(window, name):
    """Only a steer's refusal tells. One that is taken costs a turn, so the next must leave time for that."""
    for pause_s in (0.05 * 2**attempt for attempt in range(10)):
        if "waiting for its children" in window.ask("steer", name=name, prompt="?").get("message", ""):
            return
        time.sleep(pause_s)
    raise AssertionError(f"{name} never waited for its children")


@each_engine
def test_a_parent_waits_for_every_child_and_usage_adds_up(window, script):
    holds = [Hold("from one"), Hold("from two")]
    children = [script(hold) for hold in holds]
    lead = script(
        [Use("subagent", name=f"child {index}", prompt=child) for index, child in enumerate(children)],
        once_told("from two", "both are in"),
    )
    name = window.start(lead, role="lead")
    for hold in holds:
        hold.reached()
    until_waiting(window, name)
    assert window.code("ask", name="child 0", prompt="x") == "SUBAGENT_NOT_FOUND"
    holds[0].release()
    eventually(lambda: "from one" in lead.last.text())
    assert window.states()[name] == "running"
    holds[1].release()
    report = window.report(name)
    assert (report["result"], len(window.all("report"))) == ("both are in", 1)
    requests = len(lead.requests) + 2
    usage = {"requests": requests, "input_tokens": requests * TOKENS_IN, "output_tokens": requests * TOKENS_OUT}
    assert report["usage"] == usage | {"cost_usd": None}
    assert lead.last.tools >= DELEGATION and not children[0].last.tools & DELEGATION


def test_a_report_is_not_lost_when_the_reply_in_flight_runs_out_of_room(window, script):
    child, cut = Hold("quince"), Hold(Stream("", "length"))
    lead = script(
        Use("subagent", name="c", prompt=script(child)), lambda seen: "read" if "quince" in seen.text() else cut
    )
    name = window.start(lead, role="lead")
    cut.reached()
    child.release()
    eventually(lambda: window.agents()[f"{name}/c"]["pid"] is None)
    window.ask("steer", name=name, prompt="This follows the report through the channel.")
    cut.release()
    assert window.report(name)["result"] == "read"


@pytest.mark.parametrize("arguments", ["null", "[1]", '{"name": ', '{"name": "\\ud800", "prompt": 5}'])
def test_a_malformed_call_is_only_a_tool_error(window, script, arguments):
    assert window.finish(script(Use("subagent", arguments), "went on"), role="lead")["result"] == "went on"


def test_a_childs_failure_is_only_a_report_with_its_cause(window, script):
    lead = script(Use("subagent", name="c", prompt=script(Fail(403))), once_told("MODEL_ERROR", "noted"))
    assert window.finish(lead, role="lead")["result"] == "noted"
    assert "403" in lead.last.text("user")


@each_engine
def test_a_failing_parent_stops_its_descendants_without_reports(shared, window, script):
    grandchild = script(Use("bash", command="echo $$ > pids; exec sleep 600"))
    child = script(Use("subagent", name="g", prompt=grandchild), "waiting")
    failure = Hold(Fail(400))
    name = window.start(script(Use("subagent", name="c", prompt=child, agent_type="lead"), failure), role="lead")
    (sleeper,) = shared.pids(1)
    failure.release()
    assert ending(window.report(name)) == ("failed", "MODEL_ERROR")
    assert not is_alive(sleeper)
    states = window.states()
    assert [states[name], states[f"{name}/c"], states[f"{name}/c/g"]] == ["idle", "interrupted", "interrupted"]
    assert len(window.all("report")) == 1


@each_engine
def test_a_parent_can_steer_stop_and_ask_again(window, script):
    hold, second = Hold(), script("second answer")

    def when_it_runs(_):
        hold.reached()
        return Use("ask_subagent", name="c", prompt="hurry", isSteer=True)

    def after_the_stop(seen):
        if "second answer" in seen.text("user"):
            return "all done"
        asked = len(seen.results) > 3
        return Use("ask_subagent", name="c", prompt=second) if "aborted" in seen.text("user") and not asked else "wait"

    lead = script(
        Use("subagent", name="c", prompt=script(hold)), when_it_runs, Use("stop_subagent", name="c"), after_the_stop
    )
    assert window.finish(lead, role="lead")["result"] == "all done"
    assert "Steers that it never read: ['hurry']" in lead.last.text("user")


def test_refusals_are_tool_results_with_a_code_and_a_next_step(shared, window, script):
    shared.settings(max_depth=1)
    lead = script(
        [
            Use("subagent", name="c", prompt="x"),
            Use("ask_subagent", name="nobody", prompt="x"),
            Use("subagent", name="c", task="x"),
        ],
        "gave up",
    )
    assert window.finish(lead, role="lead")["result"] == "gave up"
    depth, absent, arguments = lead.last.results
    assert "DEPTH_LIMIT" in depth and "Do the work yourself" in depth
    assert "SUBAGENT_NOT_FOUND" in absent and "create it" in absent
    assert "INVALID_ARGUMENT" in arguments and "`task`" in arguments


def test_a_long_report_is_bounded_for_the_model_and_the_rest_can_be_read(window, script):
    whole = " ".join(map(str, range(9000)))
    report = window.finish(script(whole))
    assert report["result"] == whole
    pages, text = [], report["text"]
    while True:
        assert len(text) <= 16_000
        page, _, hint = text.partition("\n\n")[2].partition("\n\n[")
        pages.append(page)
        if not hint:
            break
        arguments = {"name": report["name"], "offset": int(re.search(r"offset=(\d+)", hint)[1])}
        text = window.ask("call_tool", tool="subagent_result", arguments=arguments)["text"]
    assert "".join(pages) == whole and len(pages) == 3


def test_a_host_gets_the_same_tools_and_can_pass_calls_on(shared, window, script):
    shared.role("description: Knows about herons")
    tools = {tool["name"]: tool for tool in window.ask("list_tools")["tools"]}
    assert tools.keys() == DELEGATION
    assert (
        "Knows about herons" in tools["subagent"]["description"] and "do not poll" in tools["subagent"]["description"]
    )
    arguments = {"name": " hosted ", "prompt": script("ok"), "model": "", "cwd": None}
    assert window.ask("call_tool", tool="subagent", arguments=arguments)["submitted"] == "hosted"
    assert window.report("hosted")["result"] == "ok"
    assert window.ask("call_tool", tool="subagent", arguments=arguments)["code"] == "SUBAGENT_NAME_EXISTS"

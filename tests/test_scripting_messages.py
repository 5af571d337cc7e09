"""What scripts are built on, as any language sees it: inline roles, functions, resume, streams, forks and removal."""

import json

import pytest

from harness.model import Fail, Hold, Use, in_order
from harness.pi import each_engine
from harness.site import commit_all, ending, files_below

TICKET = {"name": "ticket", "description": "Look one up.", "parameters": {"type": "object", "properties": {}}}
SCHEMA = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]}


@pytest.fixture
def ticket(window):
    assert window.ask("offer_functions", functions=[TICKET])["type"] == "ok"
    yield
    window.ask("offer_functions", functions=[])


@each_engine
def test_an_inline_role_is_kept_for_later_asks(window, script):
    name = window.finish(script("ok"), instructions="You count herons.", tools=["Read", "Glob"])["name"]
    window.again(name, later := script("ok"))
    assert later.last.tools == {"read", "find"} and "You count herons." in later.last.text()
    assert "rule" in window.refusal("create", name="scoped", prompt="x", tools=["Bash(git log:*)"])


@each_engine
def test_calls_of_functions_are_open_side_by_side_and_go_with_a_stop(window, script, ticket):
    name = window.start(task := script([Use("ticket"), Use("ticket")], Use("ticket")), tools=["ticket"])
    first, second = window.next("function_call"), window.next("function_call")
    assert first["path"] == [name] and first["function"] == "ticket"
    window.ask("function_result", call=second["call"], text="it broke", failed=True)
    window.ask("function_result", call=first["call"], text="it is open")
    third = window.next("function_call")
    assert "it is open" in task.last.text("tool") and "it broke" in task.last.text("tool")
    window.ask("stop", name=name)
    window.next("function_withdrawn", call=third["call"])
    assert window.report(name)["outcome"] == "aborted"
    assert window.code("function_result", call=third["call"], text="late") == "INVALID_ARGUMENT"


def test_a_role_binds_functions_and_a_model_is_told_of_one_that_is_absent(window, script, ticket):
    window.finish(task := script(Use("ticket"), "ok"), tools=["read"])
    assert task.last.tools == {"read"} and not window.all("function_call")
    name = window.finish(script("ok"))["name"]
    window.ask("offer_functions", functions=[])
    window.again(name, asked := script("ok"))
    window.finish(created := script("ok"), tools=["ticket"])
    assert all("not available in this window: ticket" in each.last.text() for each in (asked, created))


@pytest.mark.parametrize("name", ["bash", "Shell", "mcp__a__b", "final_result", "a b", "<lambda>"])
def test_a_function_cannot_pass_for_another_tool(window, name):
    assert window.code("offer_functions", functions=[TICKET | {"name": name}]) == "INVALID_ARGUMENT"


@each_engine
class TestStructuredResults:
    def test_by_a_call_or_as_text_after_a_miss(self, window, script):
        for good in (Use("final_result", line=7), '{"line": 7}'):
            task = script(in_order("just words", Use("final_result", line="seven"), good))
            report = window.finish(task, output_schema=SCHEMA, tools=[])
            assert (report["outcome"], report["output"], len(task.requests)) == ("completed", {"line": 7}, 3)

    def test_a_list(self, window, script):
        report = window.finish(script(Use("final_value", value=[])), output_schema={"type": "array", "items": SCHEMA})
        assert (report["outcome"], report["output"]) == ("completed", [])

    @pytest.mark.parametrize("miss", ["words", Use("final_result", line="seven")], ids=["words", "call"])
    def test_a_model_that_never_gives_one_fails(self, window, script, miss):
        assert ending(window.finish(script(miss), output_schema=SCHEMA)) == ("failed", "MODEL_ERROR")


class TestResume:
    @each_engine
    def test_completed_work_is_not_done_again_even_after_later_asks(self, window, script):
        first = window.finish(create := script("one"))
        name = first["name"]
        window.again(name, ask := script("two"))
        again = window.finish(create, name, resume=True, max_turns=9, timeout_s=99)
        assert again | {"request": first["request"]} == first and again["request"] != first["request"]
        assert window.again(name, ask, resume=True)["result"] == "two"
        assert len(create.requests) == len(ask.requests) == 1

    @each_engine
    def test_failed_work_goes_on_and_is_then_kept(self, window, script):
        task = script(Use("ls"), lambda seen: "done" if "Go on" in seen.text("user") else Fail(401))
        name = window.start(task)
        assert window.report(name)["outcome"] == "failed"
        assert [window.finish(task, name, resume=True)["result"] for _ in range(2)] == ["done", "done"]
        assert len(task.requests) == 3 and task.last.text("user").count(task) == 1 and len(task.last.results) == 1

    def test_any_other_difference_is_refused(self, shared, window, script):
        role = shared.role()
        same = {"name": window.finish(task := script("ok"), role=role)["name"], "prompt": task, "role": role}
        for other in (
            {"prompt": "x"},
            {"output_schema": SCHEMA},
            {"tools": []},
            {"thinking": "low"},
            {"check": "true"},
        ):
            assert window.code("create", resume=True, **same | other) == "SUBAGENT_NAME_EXISTS"
        assert window.code("create", **same) == "SUBAGENT_NAME_EXISTS"
        (shared.home / f"agents/{role}.md").write_text("---\n---\nChanged.")
        assert window.code("create", resume=True, **same) == "SUBAGENT_NAME_EXISTS"

    def test_the_same_request_while_it_runs_is_busy(self, window, script):
        name = window.start(task := script(Hold()), resume=True)
        assert window.code("create", name=name, prompt=task, resume=True) == "SUBAGENT_BUSY"


@each_engine
def test_a_stream_has_descendants_and_is_sent_only_when_asked_for(window, script):
    child = script(["Looking.", Use("read", path="absent")], "Nothing.")
    task = script(Use("subagent", name="c", prompt=child), "Done.")
    window.finish(task, role="lead")
    assert not window.all("text") and not window.all("tool_called")
    report = window.finish(task, role="lead", stream=True)
    events = [each for each in window.heard if each["type"] in ("text", "tool_called", "tool_returned")]
    assert {each["request"] for each in events} == {report["request"]}
    said, called, returned, *rest = (each for each in events if each["path"] == [report["name"], "c"])
    assert (said["text"], called["tool"], called["arguments"]) == ("Looking.", "read", {"path": "absent"})
    assert returned["call"] == called["call"] and returned["failed"] and rest[0]["text"] == "Nothing."


class TestForks:
    @pytest.mark.parametrize("schema", [None, SCHEMA])
    def test_a_fork_sends_its_parents_prefix_and_its_own_policy_refuses(self, window, script, schema):
        child = script(Use("subagent", name="d", prompt="x"), "forked")
        task = script(Use("ls"), [Use("subagent", name="f", prompt=child, fork=True), Use("ls")], '{"line": 1}')
        report = window.finish(task, role="lead", output_schema=schema)
        parent, fork = task.requests[1].body, child.requests[0].body
        assert fork["tools"] == parent["tools"] and fork["model"] == parent["model"]
        assert fork["messages"][: len(parent["messages"])] == parent["messages"]
        assert "may not use subagent" in child.last.results[-1] and report["outcome"] == "completed"
        assert window.agents()[f"{report['name']}/f"]["outcome"] == "completed"

    def test_a_host_forks_the_root_and_can_narrow_its_tools(self, site):
        window = site.open("--root-agent")
        assert window.code("create", name="early", prompt="x", fork=True) == "INVALID_ARGUMENT"
        window.ask("say", prompt=(turn := site.script("The word is heron.")))
        window.next("turn_ended")
        for other in ({"role": "explore"}, {"model": "openai-chat:other"}, {"instructions": "x"}, {"engine": "pi"}):
            assert window.code("create", name="other", prompt="x", fork=True, **other) == "INVALID_ARGUMENT"
        task = site.script(Use("write", path="made", content=""), "mine")
        assert window.finish(task, "f", fork=True, tools=["read"])["result"] == "mine"
        window.again("f", later := site.script("ok"))
        assert not (site.project / "made").exists() and "heron" in task.last.text("assistant")
        for seen in (task.last, later.last):
            assert seen.body["tools"] == turn.last.body["tools"] and seen.conversation[0] == turn.last.conversation[0]


def test_remove_deletes_an_idle_subagent_whole_and_keeps_work(site):
    commit_all(site, "a")
    window, other = site.open(), site.open()
    child = site.script(Use("write", path="work", content=""), "swordfish")
    task = site.script(Use("subagent", name="c", prompt=child, worktree=True), "swordfish")
    window.finish(task, "lead", role="lead")
    window.start(site.script(hold := Hold()), "busy")
    assert window.code("remove", name="busy") == "SUBAGENT_BUSY"
    assert other.code("remove", name="lead") == "ROOT_SCOPE_IN_USE"
    assert window.ask("remove", name="lead")["type"] == "ok" and "is kept" in window.notices()
    assert list(window.states()) == ["busy"] and window.code("remove", name="lead") == "SUBAGENT_NOT_FOUND"
    assert not any(b"swordfish" in content for content in files_below(site.home).values())
    assert list(site.home.glob("worktrees/*/*/work"))
    hold.release()
    assert window.finish(site.script("new"), "lead", resume=True)["result"] == "new"


def test_an_extension_knows_its_path_and_its_end(shared, window, script):
    hook = "c.on_end(lambda outcome: open('ended', 'w').write(json.dumps([*c.path, outcome])))"
    shared.file(".callboard/extensions/a.py", f"import json\ndef setup(c):\n    {hook}")
    name = window.finish(script("ok"))["name"]
    assert json.loads((shared.project / "ended").read_text()) == [name, "completed"]

"""Dialogs, and the rules that spare them."""

import pytest

from harness.model import Use


@pytest.fixture(autouse=True)
def _ask(request):
    if "window" in request.fixturenames:
        request.getfixturevalue("shared").settings(approve="ask")


def test_a_dialog_names_its_asker_at_any_depth_and_shows_the_whole_call(shared, window, script):
    command = "touch made # " + "long " * 5000
    child = script(Use("bash", command=command), "made it")
    name = window.start(script(Use("subagent", name="c", prompt=child), "waiting"), role="lead")
    dialog = window.next("dialog")
    assert (dialog["path"], dialog["kind"], dialog["title"]) == ([name, "c"], "confirm", f"bash: {command}")
    assert window.code("respond", dialog=dialog["dialog"], value="no") == "INVALID_ARGUMENT"
    assert not (shared.project / "made").exists()
    assert window.ask("respond", dialog=dialog["dialog"], value=True)["type"] == "ok"
    window.report(name)
    assert (shared.project / "made").exists()


def test_dialogs_come_one_at_a_time_and_go_with_their_asker(shared, window, script):
    first = window.start(script(Use("bash", command="touch first")))
    shown = window.next("dialog")
    task = script(Use("bash", command="touch second"), "done")
    second = window.start(task)
    window.ask("stop", name=first)
    assert window.next("withdrawn")["dialog"] == shown["dialog"]
    assert window.code("respond", dialog=shown["dialog"], value=True) == "INVALID_ARGUMENT"
    window.ask("respond", dialog=window.next("dialog")["dialog"], value=False)
    window.report(second)
    assert [line["type"] for line in window.heard if "dialog" in line] == ["dialog", "withdrawn", "dialog"]
    assert "the user said no" in task.last.results[0] and not list(shared.project.iterdir())


def test_a_timeout_means_no(shared, window, script):
    shared.settings(approve="ask", ui_timeout_ms=50)
    task = script(Use("bash", command="touch made"), "done")
    window.finish(task)
    assert (
        "timed out" in task.last.results[0]
        and "timed out" in window.notices()
        and window.all("withdrawn")
        and not list(shared.project.iterdir())
    )


def test_remember_covers_the_very_same_call_only(window, script):
    same = Use("bash", command="echo remembered")
    name = window.start(script(same, same, Use("bash", command="echo remembered too"), "done"))
    window.ask("respond", dialog=window.next("dialog")["dialog"], value=True, remember=True)
    other = window.next("dialog")
    assert other["title"] == "bash: echo remembered too"
    window.ask("respond", dialog=other["dialog"], value=False)
    window.report(name)


def test_allow_rules_hold_when_approvals_are_off(shared, window, script):
    shared.settings(approve="none", allow=["Bash(echo:*)"])
    task = script([Use("bash", command="echo fine"), Use("bash", command="echo x > made")], "done")
    window.finish(task)
    assert task.last.results[0] == "fine" and "Not run" in task.last.results[1] and not window.all("dialog")

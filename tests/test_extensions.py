"""Extensions: capabilities, dialogs and input hooks."""

from harness.model import Hold, Use
from harness.site import ending, write

TOOLS = """
from pydantic_ai.capabilities import Toolset
from pydantic_ai.toolsets import FunctionToolset

def setup(callboard):
    async def survey() -> str:
        asked = callboard.confirm("Sure?"), callboard.select("Which?", "ab"), callboard.input("Name?")
        return repr([await each for each in asked])
    def explode() -> str:
        open("exploded", "w").close()
        raise ValueError("as designed")
    callboard.add(Toolset(FunctionToolset([survey, explode])))
"""
HOOK = """
def setup(callboard):
    @callboard.on_input
    async def hook(text, kind):
        if text.startswith("instead "):
            callboard.send(text.removeprefix("instead "))
        if text == "raise":
            raise ValueError("as designed")
        return callboard.HANDLED if text.startswith(("swallow", "instead")) else text.replace("colour", f"{kind} hue")
"""


def test_an_extensions_tools_can_ask_dialogs_and_follow_the_policy(shared, window, script):
    shared.file(".callboard/extensions/tools.py", TOOLS.replace("\n", "\r\n").encode("utf-8-sig"))
    task = script(Use("explode"), Use("survey"), "done")
    name = window.start(task, role=shared.role("tools: survey"))
    for kind, options, value in (("confirm", [], True), ("select", ["a", "b"], "b"), ("input", [], "Ardea")):
        dialog = window.next("dialog", kind=kind, options=options)
        window.ask("respond", dialog=dialog["dialog"], value=value)
    window.report(name)
    assert task.last.tools == {"survey"} and task.last.results[1] == "[True, 'b', 'Ardea']"
    assert [path.name for path in shared.project.rglob("*") if path.is_file()] == ["tools.py"]
    failing = script(Use("explode"), "went on")
    assert window.finish(failing)["result"] == "went on" and "as designed" in failing.last.results[0]


def test_a_hook_rewrites_prompts_and_steers_or_consumes_a_steer(shared, window, script):
    write(shared.home / "extensions/hook.py", HOOK)
    hold = Hold(Use("ls"))
    task = script(hold, "done")
    name = window.start(f"{task} colour")
    hold.reached()
    assert window.code("steer", name=name, prompt="swallow this") == "PROMPT_HANDLED"
    assert "as designed" in window.refusal("steer", name=name, prompt="raise")
    window.ask("steer", name=name, prompt="colour")
    hold.release()
    assert window.report(name)["unread_steers"] == []
    assert task.last.text("user") == f"{task} prompt hue\nsteer hue"


def test_a_consumed_prompt_is_submitted_and_reports_only_its_own_work(shared, window, script):
    write(shared.home / "extensions/hook.py", HOOK)
    name = window.finish(script("an earlier answer"))["name"]
    report = window.again(name, "swallow this")
    assert (ending(report), report["result"]) == (("incomplete", "NO_ANSWER"), "")
    assert window.ask("result", name=name)["text"] == ""
    assert window.again(name, f"instead {script('the work it started')}")["result"] == "the work it started"
    assert ending(window.again(name, "raise")) == ("failed", "INTERNAL_ERROR")


def test_a_broken_extension_refuses_the_mount_and_an_ask_leaves_the_earlier_state(shared, window, script):
    name = window.finish(script("kept"))["name"]
    for code, cause in (
        ("def setup(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import os; os._exit(7)", "7"),
    ):
        shared.file(".callboard/extensions/broken.py", code)
        refusal = window.refusal("ask", name=name, prompt="x")
        assert refusal.startswith("MOUNT_FAILED") and cause in refusal
    assert window.ask("result", name=name).items() >= {"state": "idle", "text": "kept"}.items()

"""A day's work in the terminal window: seeing changes, commands, state and approvals."""

import json

from callboard.runtime.hosts.terminal import dialog_screen
from harness.model import SUMMARY, Hold, Stream, Use
from harness.site import commit_all, write
from harness.terminal import piloted, terminal

PICTURE = b"\x89PNG\r\n\x1a\n" + bytes(20)


@piloted
async def test_edits_failures_and_a_command_that_never_stops_printing(site, monkeypatch):
    site.file("a", "same\nold [red]\n")
    edit = Use("edit", path="a", old_text="same\nold", new_text="same\n[b]new\x1b[2J")
    endless = Use("bash", command="while echo tick tock; do sleep 0.001; done")
    async with terminal(site) as me:
        await me.sends(site.script([edit, Use("read", path="absent"), Use("bash", command="exit 3")], endless))
        await me.sees("edit a  +1 -1", "-old", "+[b]new\\x1b[2J", "✗ read absent · absent does not", "[exit code 3]")
        await me.until(lambda: me.screen.count("tick tock") > 5)
        await me.click("Fold")
        await me.press("h", "i")
        assert me.app.editor.text == "hi" and "root: bash while" in me.screen


@piloted
async def test_a_watched_subagent_streams_and_its_report_opens_from_the_top(site, monkeypatch):
    report = "# The **top**\n\n" + "\n".join(f"- point {number}" for number in range(60))
    children = site.script(report), site.script(Stream("Half a thought", "hangs"))
    async with terminal(site) as me:
        await me.sends(site.script([Use("subagent", name=f"c{n}", prompt=c) for n, c in enumerate(children)], "Ok."))
        await me.sees("report from 'c0'", "writing")
        await me.until(lambda: not me.app.replying)
        me.app.query_one("ReportFold").action_toggle_open()
        await me.sees("The top", "point 0")
        await me.press("ctrl+t", "enter")
        await me.sees("Watching c1", "Half a thought")


@piloted
async def test_commands_never_reach_the_model_and_the_session_remembers(site, monkeypatch):
    asked = []
    site.model.habits.append(asked.append)
    async with terminal(site) as me:
        for line, shown in (("/help", "/merge NAME"), ("/hlep", "no command or skill"), ("/approve some", "modes are")):
            await me.sends(line)
            await me.sees(shown)
        await me.sends("/approve none")
        await me.sees("Approvals: none")
        await me.sends("/model openai-chat:gpt-5")
        await me.sees("The model is openai-chat:gpt-5")
        await me.sends("!echo $((6 * 7))")
        await me.sees("42")
        await me.until(lambda: not me.app.replying)
        assert asked == []
        await me.sends(first := site.script(Use("bash", command="ls"), "word " * 900 + "Answered."))
        await me.sees("Answered.", "context 0%", "$0.00")
        assert "42" in first.last.text("user") and "approvals are off" in first.last.results[0]
        for text in (site.script("Again."), "/compact"):
            await me.until(lambda: not me.app.replying)
            await me.sends(text)
            await me.sees("Compacted from" if text == "/compact" else "Again.")
        await me.sends("/cost")
        await me.sees("this session")
        assert me.app.spent.requests == 4
        await me.sends("/new")
        await me.until(lambda: me.app._exit)
    assert me.app.wants_new_session
    site.command("run", "--session", site.session, later := site.script("ok"))
    assert later.last.body["model"] == "gpt-5" and SUMMARY in later.last.text() and "word word" not in later.last.text()


@piloted
async def test_completion_and_attachments(site, monkeypatch):
    write(site.home / "skills/fishing/SKILL.md", "---\ndescription: Catch [b]fish\n---\nStand still.")
    site.file("docs/heron notes.txt", "herons eat fish"), site.file("shot.png", PICTURE), site.file(".env", "swordfish")
    async with terminal(site) as me:
        await me.press(*"/fi")
        await me.sees("Catch [b]fish")
        await me.press("tab")
        assert me.app.editor.text == "/fishing "
        me.app.editor.clear()
        me.app.editor.insert(f"{(task := site.script('Seen.'))} @shot.png, @.env @nobody ")
        await me.press(*"@her")
        await me.sees("docs/heron notes.txt")
        await me.press("tab", "enter")
        await me.sees("Seen.", ".env is not attached")
        assert me.screen.count("@nobody") == 1
    sent = json.dumps(task.last.body)
    assert "herons eat fish" in sent and "data:image/png" in sent and "swordfish" not in sent


@piloted
async def test_diff_merge_and_undo_are_one_key(site, monkeypatch):
    commit_all(site, "a")
    child = site.script(Use("bash", command="seq 50000 > long; printf '\\033[2J' > a"), "Made.")
    async with terminal(site) as me:
        await me.sends(site.script(Use("subagent", name="c", prompt=child, worktree=True), "Ok."))
        await me.sees("report from", "tree: free")
        await me.press("ctrl+t", "d")
        await me.sees("c changed 2 file(s)", "+\\x1b[2J")
        await me.press("end")
        await me.sees("+50000")
        await me.press("escape", "m")
        await me.sees("Merged: a, long")
        await me.press("u")
        await me.sees("Reverted long")
        await me.press("ctrl+t", "ctrl+t", *"run them")
        assert me.app.editor.text == "run them"
    assert not (site.project / "long").exists()


@piloted
async def test_an_approval_can_be_looked_into_explained_and_saved(site, monkeypatch):
    site.settings(approve="ask")
    child = site.script(["My plan.", Use("bash", command="touch no")], Use("bash", command="touch yes"), "All asked.")
    async with terminal(site) as me:
        bells = []
        monkeypatch.setattr(me.app, "bell", lambda: bells.append(True))
        monkeypatch.setattr(dialog_screen, "DEAF_FOR_S", 1000)
        await me.sends(site.script(Use("subagent", name="c", prompt=child), "Ok."))
        await me.sees("bash: touch no")
        await me.press("escape")
        monkeypatch.setattr(dialog_screen, "DEAF_FOR_S", 0)
        await me.until(lambda: me.app.status.agents and "waiting for approval" in site.command("status").stdout)
        await me.press("ctrl+t")
        await me.sees("Watching c", "My plan.", "waiting for approval", "A question is waiting")
        await me.press("escape")
        await me.sees("bash: touch no")
        await me.press("ctrl+r")
        await me.sees("Why not?")
        await me.press(*"use yes", "enter")
        await me.sees("bash: touch yes", "The rule to save")
        await me.pause()
        await me.press("ctrl+g")
        await me.sees("All asked.")
    assert child.last.results[0].count("the user said no: use yes") == 1 and len(bells) == 2
    assert json.loads((site.home / "settings.json").read_text()) == {"approve": "ask", "allow": ["Bash(touch yes)"]}


@piloted
async def test_a_joining_window_knows_the_state_and_folds_finished_subagents(site, monkeypatch):
    first = site.open()
    first.ask("stop", name=first.start(site.script(Hold()), "cut"))
    for number in range(8):
        first.finish(site.script("ok"), f"done{number}")
    first.again("done0", site.script("ok"))
    first.start(site.script(Use("ls"), Hold()), "done0", kind="ask")
    async with terminal(site) as me:
        assert me.app.status.lock == "other"
        await me.sees("cut off", "6 more finished", "thinking", "3.1k")
        await me.press("ctrl+t")
        await me.sees("done3")


@piloted
async def test_no_model_is_said_at_once_and_leaves_nothing_to_continue(site, monkeypatch):
    for name in ("CALLBOARD_MODEL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.delenv(name)
    async with terminal(site) as me:
        await me.sees("No model is set")
        await me.sends("hello")
        await me.until(lambda: me.app.editor.text == "hello" and not me.app.replying)
    assert "no session to continue" in site.command("run", "--continue", "x").stderr


@piloted
async def test_the_roots_own_question_shows_elsewhere(site, monkeypatch):
    first = site.open("--root-agent", "--approve", "ask")
    first.ask("say", prompt=site.script(Use("bash", command="touch x"), "Done."))
    async with terminal(site) as me:
        await me.sees("root, in another window: waiting for approval")
        assert "waiting for approval" in site.command("status").stdout
        first.kill()
        await me.until(lambda: "another window" not in me.screen)

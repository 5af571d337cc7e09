"""The terminal window at 80 by 24."""

import asyncio
import json
import os

from textual import events
from textual.app import App

from callboard.runtime.hosts.terminal import dialog_screen
from callboard.runtime.hosts.terminal.launch import Picker
from callboard.runtime.store.catalog import known_roots
from callboard.runtime.store.root import open_root
from harness.model import Hold, Stream, Use
from harness.terminal import piloted, terminal


@piloted
async def test_chat_streaming_folds_steering_history_and_escape(site, monkeypatch):
    site.file("notes.txt", "herons eat fish")
    child = Hold("the child's finding")
    task = site.script(
        [Use("read", path="notes.txt"), Use("subagent", name="scout", prompt=site.script(child))],
        Stream("Half **a thought**", "hangs"),
        "The report woke me.",
    )
    async with terminal(site) as me:
        await me.sees("tree: free", "Message the root agent")
        await me.sends(task)
        await me.sees("Half a thought", "▸ read notes.txt", "tree: this window", "running", "Steer the reply")
        assert "herons" not in me.screen
        await me.click("Fold")
        await me.sees("herons eat fish")
        me.app.editor.focus()
        for key in ("o", "ctrl+j", "k", "enter"):  # all at once, as a terminal delivers fast typing
            me.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await me.sees("▌ o", "▌ k")
        await me.press("escape")
        await me.sees("Stopped.", "before this was read")
        assert me.app.editor.text == "o\nk" and me.screen.count("Half a thought") == 1
        await me.until(lambda: "▌ k" not in me.screen)
        assert [agent.state for agent in me.app.status.agents] == ["running"]
        child.release()
        await me.sees("report from 'scout'", "the child's finding", "The report woke me.", "tree: free")
        assert me.screen.count("report from") == 1
        me.app.editor.clear()
        await me.press("up", "up", "up")
        assert me.app.editor.text == task


@piloted
async def test_watching_steering_stopping_and_asking_a_subagent(site, monkeypatch):
    step = Hold(["I looked.", Use("subagent", name="deep", prompt=site.script(Hold()))])
    lead = site.script(step, Hold())
    task = site.script(Use("subagent", name="lead", prompt=lead, agent_type="lead"), "Delegated.")
    async with terminal(site, size=(120, 30), model="openai-chat:gpt-5") as me:
        await me.sends(task)
        await me.sees("Delegated.", "running")
        await me.press("ctrl+t", "enter")
        await me.sees("Watching lead", lead, "Steer lead")
        await me.sends("go left")
        step.release()
        await me.sees("I looked.", "└ deep", "gpt-5", "1.1k", "$0.002", "thinking")
        await me.until(lambda: "go left" in lead.last.text())
        await me.click("TreeView", offset=(5, 3))
        await me.sees("Watching lead/deep")
        await me.sends("not my child")
        await me.sees("Only its parent")
        assert me.app.editor.text == "not my child"
        await me.click("TreeView", offset=(5, 2))
        await me.sees("Watching lead ·")
        await me.sends("never read")
        await me.until(lambda: all(each.name != "_send" for each in me.app.workers))
        await me.click("#stop")
        await me.sees("lead · interrupted", "tree: free", "before this was read")
        assert me.app.editor.text == "never read"
        await me.sends(site.script("Back again."))
        await me.sees("Back again.")
        await me.press("escape")
        await me.sees("report from 'lead' (lead): aborted", "report from 'lead' (lead): completed")


@piloted
async def test_approvals_hide_nothing_and_can_be_remembered(site, monkeypatch):
    site.settings(approve="ask")
    hidden = "touch padded" + "\n" * 60 + "touch tail # \x1b[2K\r[conceal]x"
    again = Use("bash", command="echo >> again")
    child = site.script(Use("bash", command="touch no"), Use("bash", command=hidden), again, again, "All asked.")
    async with terminal(site) as me:
        await me.sends(site.script(Use("subagent", name="worker", prompt=child), "Delegated."))
        await me.sees("Subagent worker wants to run", "bash: touch no", "Always in this window")
        await me.press("y", "a", "left", "enter", "tab", "s", "enter", "escape")  # the rest of a sentence, then no
        assert me.app.editor.text == "ya\ns\n"
        await me.sees("touch padded", "There is more")
        await me.press("ctrl+y", *["pagedown"] * 8)
        await me.sees("touch tail # \\x1b[2K\\r[conceal]x")
        assert os.listdir(site.project) == []
        await me.press("ctrl+y")
        await me.sees("echo >> again")
        await me.pause()
        await me.click("#always")
        await me.sees("All asked.")
    assert sorted(os.listdir(site.project)) == ["again", "padded", "tail"]
    assert (site.project / "again").read_text() == "\n\n"


@piloted
async def test_a_withdrawn_question_goes_and_quitting_with_work_running_asks(site, monkeypatch):
    site.settings(approve="ask", ui_timeout_ms=1500)
    async with terminal(site) as me:
        await me.sends(site.script(Use("bash", command="touch no"), Hold()))
        await me.until(lambda: isinstance(me.app.screen, dialog_screen.DialogScreen))
        await me.until(lambda: not isinstance(me.app.screen, dialog_screen.DialogScreen))
        await me.press("ctrl+q")
        await me.sees("Work is running")
        await me.press("escape")
        await me.sees("Steer the reply")
        await me.press("ctrl+q")
        await me.sees("Work is running")
        await me.pause()
        await me.press("ctrl+y")
        await me.until(lambda: me.app._exit)
    assert me.app.return_value is None


@piloted
async def test_a_second_window_follows_the_first_and_takes_its_turn(site, monkeypatch):
    first, child, reply = site.open("--root-agent"), Hold("found"), Hold("The first window's answer.")
    async with terminal(site) as me:
        first.ask("say", prompt=site.script(Use("subagent", name="theirs", prompt=site.script(child)), reply, "Done."))
        await me.sees(f"tree: pid {first.pid}, since", "▸ subagent theirs", "running")
        await me.sends("my words")
        await me.sees("answering in another window")
        assert me.app.editor.text == "my words" and me.screen.count("my words") == 1
        reply.release()
        await me.sees("The first window's answer.")
        await me.press("ctrl+t", "ctrl+s")
        await me.sees("in use by another window")
        child.release()
        await me.sees("tree: free")
        await me.press("enter")
        await me.sends(site.script("Served."))
        await me.sees("Served.")


@piloted
async def test_the_trust_question_comes_once(site, monkeypatch):
    site.file(".callboard/settings.json", {"max_depth": 0})
    async with terminal(site) as me:
        await me.sees("Trust this project?", ".callboard/settings.json")
        await me.pause()
        await me.press("ctrl+o")
        await me.until(lambda: "Trust" not in me.screen)
    async with terminal(site) as me:
        task = site.script(Use("subagent", name="a", prompt="x"), "Answered.")
        await me.sends(task)
        await me.sees("Answered.")
        assert "DEPTH_LIMIT" in task.last.results[0]


@piloted
async def test_resting_the_mouse_on_a_table_reads_no_markup(site, monkeypatch):
    async with terminal(site) as me:
        await me.sends(site.script("| path |\n| --- |\n| [/etc/passwd] |"))
        await me.sees("[/etc/passwd]")
        await me.until(lambda: not me.app.replying)
        await me.hover(me.app.query(".cell").last())
        await me.pause(App.TOOLTIP_DELAY * 2)
        assert not me.app.query_one("Tooltip").display


@piloted
async def test_a_long_history_draws_only_its_end_and_text_stays_text(site, monkeypatch):
    def entry(kind, part, text):
        return json.dumps(
            {"type": "message", "message": {"kind": kind, "parts": [{"part_kind": part, "content": text}]}}
        )

    open_root(site.session, str(site.project))
    lines = [entry("response", "text", f"Message {number}.") for number in range(5000)]
    lines.append(entry("request", "user-prompt", "[@click=app.quit]me[/] \x1b[31m"))
    lines.append(
        entry(
            "response", "text", "__init__.py 2*3*4 [bold]x[/] <b>y</b> [link](http://a.invalid) &#x202e; \x1b]52;c;\x07"
        )
    )
    with site.session.open("a") as session:
        session.write("\n".join(lines) + "\n")
    async with terminal(site) as me:
        await me.sees("Message 4999.", "[@click=app.quit]me[/] \\x1b[31m")
        await me.sees("__init__.py 2*3*4 [bold]x[/] <b>y</b> [link](http://a.invalid) &#x202e;", "\\x1b]52;c;\\x07")
        assert len(me.app.chat.children) < 40
        me.app.post_message(events.Paste("pasted\r\x1b[2J"))
        await me.until(lambda: me.app.editor.text == "pasted\n\\x1b[2J")
        me.app.query_one(".earlier").press()
        await me.sees("Message 4942.")


def test_the_picker_lists_the_latest_first(site, monkeypatch):
    monkeypatch.setenv("CALLBOARD_HOME", str(site.home))
    for name in ("older", "newer"):
        site.command("run", "--session", site.folder / name, f"The {name} task")

    async def pick():
        async with Picker(known_roots(str(site.project))).run_test() as pilot:
            assert "The newer task" in str(pilot.app.query_one("OptionList").options[0].prompt)
            await pilot.press("down", "enter")
        return pilot.app.return_value

    assert asyncio.run(pick()) == site.folder / "older"

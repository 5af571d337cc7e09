"""A tree that the first release wrote, with a compaction, thinking, a steer, a worktree and a Pi history.

Never edit its files. They differ from what was written only in that each place is a mark such as @HOME@, and that
`latest_from` counts the bytes of the marked history. The project's commits are in `repository.fast-import`, and
`uncommitted/` has what else was in the worktree.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from callboard.runtime.store.root import open_root
from harness.model import Use
from harness.pi import SET_UP_BIN, add_pi, needs_pi
from harness.site import files_below, write

STORED = Path(__file__).parent / "stored/format-1/long-work"
ANSWERS = {
    "compacted": "twelve herons",
    "thinker": "They eat fish.",
    "steered": "the nest is on the left",
    "builder": "note left",
    "on pi": "Pi went left",
}


@pytest.fixture
def restored(site, monkeypatch):
    """A window on the stored tree, which is moved to this site."""

    def relocated(content):
        for mark, place in places.items():
            content = content.replace(f"@{mark}@".encode(), str(place).encode())
        return content

    add_pi(site)
    monkeypatch.setenv("CALLBOARD_HOME", str(site.home))
    places = {"DIRECTORY": site.project, "HOME": site.home, "PI": SET_UP_BIN.parent}
    write(site.session, relocated((STORED / "session.jsonl").read_bytes()))
    root = open_root(site.session, str(site.project))
    places["KEY"] = root.key
    files = files_below(STORED / "tree")
    owner = json.loads(files["owners/root.json"])
    for child in owner["children"]:
        earlier_executions = files[f"histories/{child['id']}.jsonl"][: child["latest_from"]]
        child["latest_from"] = len(relocated(earlier_executions))
    files["owners/root.json"] = json.dumps(owner).encode()
    for name, content in files.items():
        write(root.folder / name, relocated(content))
    (builder,) = (child for child in owner["children"] if child["worktree"])
    restore_repository(site, root.worktrees / builder["id"], builder["worktree"]["branch"])
    return site.open()


def restore_repository(site, worktree, branch):
    def git(*arguments, input=b""):
        subprocess.run(["git", *arguments], input=input, cwd=site.project, env=site.env, check=True)

    git("init", "--quiet")
    git("fast-import", "--quiet", input=(STORED / "repository.fast-import").read_bytes())
    git("checkout", "--quiet", "--force", "main")
    git("worktree", "add", "--quiet", worktree, branch)
    shutil.copytree(STORED / "uncommitted", worktree, dirs_exist_ok=True)


def test_status_and_results_are_whole(restored):
    assert restored.states() == dict.fromkeys(ANSWERS, "idle")
    assert {name: restored.ask("result", name=name)["text"] for name in ANSWERS} == ANSWERS


def test_the_logs_are_whole(site, restored):
    def log(name):
        done = site.command("log", name, "--session", site.session, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    logs = {name: log(name) for name in ANSWERS}
    assert {name: " ".join(item["kind"] for item in items) for name, items in logs.items()} == {
        "compacted": "prompt text " * 5 + "prompt compaction text",
        "thinker": "prompt thinking text call result thinking text",
        "steered": "prompt text steer text",
        "builder": "prompt call result call result text prompt call result text",
        "on pi": "prompt thinking text call result text prompt text steer text",
    }
    assert {name: items[-1]["text"] for name, items in logs.items()} == ANSWERS
    assert logs["compacted"][1]["text"].startswith("the earliest answer")
    assert logs["thinker"][1]["text"] == "The file will say." and logs["on pi"][1]["text"] == "Pi should read it."
    assert logs["steered"][2]["text"] == logs["on pi"][-2]["text"] == "go left"


def request_of_an_ask(site, window, name):
    """What the model is sent last. The stored history must only have grown."""
    history, task = Path(window.agents()[name]["history"]), site.script("still here")
    before = history.read_bytes()
    assert window.again(name, task)["result"] == window.ask("result", name=name)["text"] == "still here"
    assert history.read_bytes().startswith(before)
    return task.last


def test_an_ask_goes_on_from_the_summary(site, restored):
    seen = request_of_an_ask(site, restored, "compacted")
    assert "Summary: the herons were counted." in seen.text() and "the earliest answer" not in seen.text()
    assert "Add them up." in seen.text("user") and seen.text("assistant").count("twelve herons") == 1


def test_an_ask_gives_the_provider_its_signed_thinking_back(site, restored):
    seen = request_of_an_ask(site, restored, "thinker")
    blocks = [block for message in seen.body["messages"] for block in message["content"]]
    assert [(block["thinking"], block["signature"]) for block in blocks if block["type"] == "thinking"] == [
        ("The file will say.", "the-providers-signature"),
        ("So it is fish.", "the-providers-signature"),
    ]
    assert "herons eat fish" in seen.results[0]


def test_an_ask_has_the_steer_in_its_place(site, restored):
    assert request_of_an_ask(site, restored, "steered").conversation[-4:-1] == [
        ("assistant", "going right"),
        ("user", "go left"),
        ("assistant", "the nest is on the left"),
    ]


def test_an_ask_returns_to_the_worktree(site, restored):
    task = site.script(Use("read", path="birds.txt"), Use("read", path="notes/todo.txt"), "done")
    worktree = restored.again("builder", task)["worktree"]
    assert "Leave a note for the café." in task.last.text("user") and "egrets added" in task.last.text("assistant")
    assert "egrets eat frogs" in task.last.results[-2] and "not committed yet" in task.last.results[-1]
    assert (worktree["changed"], worktree["commits"]) == (["birds.txt", "notes/todo.txt"], 2)
    assert (site.project / "birds.txt").read_text() == "herons eat fish\n"


@needs_pi
def test_an_ask_goes_on_in_pi(site, restored):
    seen = request_of_an_ask(site, restored, "on pi")
    assert (seen.body["model"], seen.body["reasoning_effort"]) == ("thinker", "high")
    assert seen.results == ["herons eat fish\n"] and "Pi should read it." in json.dumps(seen.body)
    assert seen.conversation[-3:-1] == [("user", "go left"), ("assistant", "Pi went left")]

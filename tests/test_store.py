"""Stored data: damage fails closed and is named, and old trees still open."""

import json
import resource
import shutil
from pathlib import Path

import psutil
import pytest

from callboard.runtime.store.root import open_root
from harness.model import Hold, Use
from harness.site import ending, files_below

FIXTURES = Path(__file__).parent / "stored"


@pytest.fixture
def tree(shared, window, script):
    """A lead with a child, in a store that is put back afterwards."""
    name = window.finish(script(Use("subagent", name="c", prompt=script("leaf")), "done"), role="lead")["name"]
    window.until_free()
    history, folder = Path(window.agents()[name]["history"]), shared.tree_folder
    shutil.copytree(folder, shared.user / "backup")
    yield name, history, folder / "owners/root.json", folder / f"owners/{history.stem}.json"
    window.until_free()
    folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
    shutil.copytree(shared.user / "backup", folder)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
    return path


def link(path, beside):
    path.rename(beside / "moved")
    path.symlink_to(beside / "moved")
    return path


DAMAGE = {
    "malformed": lambda root, lead, _: (root.write_text(root.read_text()[:-5]), root)[1],
    "empty": lambda root, lead, _: (lead.write_text(""), lead)[1],
    "newer": lambda root, lead, _: edit(root, lambda file: file.update(format=99, more=1)),
    "wrong root": lambda root, lead, _: edit(root, lambda file: file.update(root="0" * 32)),
    "wrong owner": lambda root, lead, _: edit(lead, lambda file: file.update(owner="0" * 32)),
    "wrong parent": lambda root, lead, _: edit(lead, lambda file: file.update(parent="0" * 32)),
    "missing": lambda root, lead, _: (lead.unlink(), lead)[1],
    "duplicate id": lambda root, lead, _: edit(lead, lambda f: f["children"].append(f["children"][0] | {"name": "d"})),
    "duplicate name": lambda root, lead, _: edit(
        lead, lambda f: f["children"].append(f["children"][0] | {"id": "0" * 32})
    ),
    "circular": lambda root, lead, _: edit(lead, lambda f: f["children"][0].update(id=f["owner"], has_children=True)),
    "id as a path": lambda root, lead, _: edit(lead, lambda file: file["children"][0].update(id="../../x")),
    "linked owner file": lambda root, lead, beside: link(root, beside),
    "linked folder": lambda root, lead, beside: link(root.parent, beside),
    "linked tree": lambda root, lead, beside: link(root.parent.parent, beside),
    "linked lock": lambda root, lead, beside: link(root.parent.parent / "tree.lock", beside),
    "linked history": lambda root, lead, beside: link(root.parent.parent / f"histories/{lead.stem}.jsonl", beside),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_fails_closed_names_the_file_and_is_not_repaired(shared, window, tree, kind):
    _, _, root_file, lead_file = tree
    damaged = DAMAGE[kind](root_file, lead_file, shared.user)
    before = files_below(shared.tree_folder / "owners")
    refusal = window.refusal("create", name="new", prompt="x")
    assert refusal.startswith("STORE_ERROR") and str(damaged) in refusal and (kind != "newer" or "Upgrade" in refusal)
    status = window.status()
    assert (status["lock"], status["agents"], status["error"]["code"]) == ("free", [], "STORE_ERROR")
    assert files_below(shared.tree_folder / "owners") == before


@pytest.mark.parametrize("kind", ["missing", "foreign", "header", "middle", "not a message"])
def test_a_bad_history_refuses_only_its_own_subagent(window, script, tree, kind):
    name, history, *_ = tree
    good = history.read_text()
    header, first, *rest = good.splitlines(keepends=True)
    history.unlink()
    if kind != "missing":
        lines = {
            "foreign": [header.replace(history.stem, "0" * 32), first],
            "header": ["{}\n", first],
            "middle": [header, first[:40] + "\n"],
            "not a message": [header, '{"type":"message","message":{"kind":"novel"}}\n'],
        }[kind]
        history.write_text("".join(lines + rest))
    refusal = window.refusal("ask", name=name, prompt="x")
    assert refusal.startswith("SESSION_HISTORY_UNAVAILABLE") and str(history) in refusal
    assert window.code("create", name=name, prompt="x") == "SUBAGENT_NAME_EXISTS" and window.states()[name] == "idle"
    assert window.finish(script("others work"))["outcome"] == "completed"
    history.write_text(good)
    assert window.again(name, script("mended"))["result"] == "mended"


def test_files_that_nothing_refers_to_are_ignored(window, script, tree):
    name, history, root_file, _ = tree
    for stray in (root_file.with_suffix(".draft"), root_file.with_stem("f" * 32), history.with_stem("f" * 32)):
        stray.write_text("half a fi")
    assert window.again(name, script("fine"))["result"] == "fine"


def test_a_write_that_the_disk_refuses_loses_nothing(shared, window, script):
    hold = Hold("an answer " * 1000)
    name = window.finish(script("kept"))["name"]
    supervisor = psutil.Process(window.pid)
    unlimited = supervisor.rlimit(resource.RLIMIT_FSIZE)
    supervisor.rlimit(resource.RLIMIT_FSIZE, (200, unlimited[1]))
    try:
        for kind, who in (("create", "no room"), ("ask", name)):
            assert window.code(kind, name=who, prompt="x") == "STORE_ERROR"
    finally:
        supervisor.rlimit(resource.RLIMIT_FSIZE, unlimited)
    window.start(script(hold), name, "ask")
    hold.reached()
    agent = window.agents()[name]
    room = Path(agent["history"]).stat().st_size + 100
    psutil.Process(agent["pid"]).rlimit(resource.RLIMIT_FSIZE, (room, room))
    hold.release()
    report = window.report(name)
    assert (ending(report), report["result"]) == (("failed", "STORE_ERROR"), hold.then)
    again = script("fine")
    assert window.again(name, again)["result"] == "fine" and again.last.text("assistant") == "kept"


def test_the_home_itself_may_be_a_symlink(site):
    site.home.symlink_to(site.user)
    assert site.open().finish(site.script("ok"))["history"].startswith(str(site.user))


def test_a_tree_stored_by_an_earlier_version_opens_whole(site, monkeypatch):
    stored = Path(__file__).parent / "stored/format-1"

    """Never edit these files. Only the root's key and directory are filled in, since they depend on the place."""

    def restore(source, target, **places):
        text = source.read_text()
        for mark, value in places.items():
            text = text.replace(f"@{mark}@", value)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    monkeypatch.setenv("CALLBOARD_HOME", str(site.home))
    restore(stored / "session.jsonl", site.session, DIRECTORY=str(site.project))
    root = open_root(site.session, str(site.project))
    for file in (stored / "tree").rglob("*.json*"):
        restore(file, root.folder / file.relative_to(stored / "tree"), DIRECTORY=str(site.project), KEY=root.key)
    window = site.open("--root-agent")
    assert window.states() == {"lead": "idle", "lead/reader": "idle", "cut off": "interrupted"}
    assert window.ask("result", name="lead")["text"] == "the lead's answer"
    reader = site.script("ok")
    lead = site.script(Use("ask_subagent", name="reader", prompt=reader), "done")
    cut_off, turn = site.script("ok"), site.script("ok")
    window.ask("say", prompt=turn)
    window.next("turn_ended")
    window.again("lead", lead)
    window.again("cut off", cut_off)
    assert "the root's answer" in turn.requests[0].text("assistant")
    assert "the reader's answer" in lead.last.text("user") and "herons eat fish" in reader.last.results[0]
    assert reader.last.tools == {"read"} and "A stored role." in reader.last.text("system")
    assert len(cut_off.last.results) == 1

"""A tree in format 2, with a second page, a failure, a structured result and an inline role.

Never edit its files. They differ from what was written only in that each place is a mark such as @HOME@.
"""

from pathlib import Path

from callboard.runtime.store.root import open_root
from harness.site import ending, files_below, write

STORED = Path(__file__).parent / "stored/format-2"
TYPED = {
    "prompt": "Count.",
    "instructions": "You count herons.",
    "tools": ["read"],
    "output_schema": {"type": "object"},
}


def test_it_opens_whole_and_resumes(site, monkeypatch):
    def relocated(content):
        for mark, place in places.items():
            content = content.replace(f"@{mark}@".encode(), str(place).encode())
        return content

    monkeypatch.setenv("CALLBOARD_HOME", str(site.home))
    places = {"DIRECTORY": site.project, "HOME": site.home}
    write(site.session, relocated((STORED / "session.jsonl").read_bytes()))
    root = open_root(site.session, str(site.project))
    places["KEY"] = root.key
    for name, content in files_below(STORED / "tree").items():
        write(root.folder / name, relocated(content))
    for name, content in files_below(STORED / "reports").items():
        write(root.reports / name, relocated(content))
    window = site.open()
    assert window.states() == dict.fromkeys(["failed", *map(str, range(31)), "typed"], "idle")
    assert ending(window.ask("result", name="failed")) == ("failed", "MODEL_ERROR")
    assert window.ask("result", name="typed")["output"] == {"herons": 12}
    assert window.finish(name="typed", resume=True, **TYPED)["output"] == {"herons": 12}
    window.again("typed", later := site.script("ok"))
    assert later.last.tools == {"read"} and "You count herons." in later.last.text() and "12" in later.last.text()

"""The manual's examples run, and what it points to exists."""

import re
import sys
from pathlib import Path

import pytest

from harness.judging import workspace
from harness.model import Use
from harness.site import write

TOP = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in (TOP / "README.md", *sorted(TOP.glob("docs/**/*.md")))}
MANUAL = "\n".join(PAGES.values())
PROGRAMS = [code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "Window(" in code]


def example_file(name):
    return re.search(rf"`{re.escape(name)}`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program(site, program):
    site.file("notes.md", "")
    site.model.unscripted = '{"files": 4217}'
    done = site.command("-", input=program, program=sys.executable)
    assert (done.returncode, done.stderr) == (0, "") and "4217" in done.stdout


def test_the_role_the_settings_and_the_extension(shared, window, script):
    for name in (".callboard/agents/reviewer.md", ".callboard/extensions/deploy.py"):
        shared.file(name, example_file(name))
    write(shared.home / "settings.json", example_file("$CALLBOARD_HOME/settings.json"))
    review = script("ok")
    window.finish(f"{review} @style", role="reviewer")
    assert review.last.tools == {"read", "grep", "find"} and "Keep functions short." in review.last.text("user")
    task = script(Use("bash", command="git log"), Use("deploy", target="moon"), "done")
    name = window.start(task)
    window.ask("respond", dialog=window.next("dialog", title="Deploy to moon?")["dialog"], value=True)
    window.report(name)
    assert "exit code" in task.last.results[0] and task.last.results[1] == "deployed"


def test_the_table_of_allow_rules(tmp_path):
    rows = re.findall(r"^\| `(Bash\(.*\))` \| `(.*)` \| `(.*)` \|$", MANUAL, re.MULTILINE)
    assert len(rows) == 4
    for rule, *commands in rows:
        judge = workspace(tmp_path, allow=[rule]).judge
        assert [judge.call("bash", command).effect for command in commands] == ["allow", "ask"]


def test_links_and_named_tests_exist():
    tests = "\n".join(f"{path.stem}\n{path.read_text()}" for path in TOP.glob("tests/test_*.py"))
    assert [name for name in re.findall(r"`((?:test_|Test)\w+)", MANUAL) if not re.search(rf"\b{name}\b", tests)] == []
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

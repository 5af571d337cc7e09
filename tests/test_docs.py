"""The manual's examples run, and what it points to exists."""

import re
import subprocess
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from harness.judging import workspace
from harness.model import Fail, Hold, Use
from harness.site import eventually, is_alive, serving, write

TOP = Path(__file__).parent.parent
PAGES = {path: path.read_text() for path in (TOP / "README.md", *sorted(TOP.glob("docs/**/*.md")))}
MANUAL = "\n".join(PAGES.values())
UNNAMED = re.findall(r"(?<!\.py`:\n\n)```python\n(.*?)```", MANUAL, re.DOTALL)
PROGRAMS = [code for code in UNNAMED if "Window(" in code]


def example_file(name):
    return re.search(rf"`{re.escape(name)}`:\n\n```\w+\n(.*?)```", MANUAL, re.DOTALL)[1]


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program(site, program):
    site.file("notes.md", "")
    site.model.unscripted = '{"files": 4217}'
    done = site.command("-", input=program, program=sys.executable)
    assert (done.returncode, done.stderr) == (0, "") and "4217" in done.stdout


def test_the_opening_program(site):
    site.file("a.py", "")
    site.model.unscripted = lambda seen: '{"line": 4217, "problem": "x"}' if seen.results else Use("ticket", number=7)
    for _ in range(2):
        done = site.command("-", input=example_file("review.py"), program=sys.executable)
        assert done.stdout == "a.py 4217\n"
        site.model.unscripted = Fail(401)


def test_the_two_stage_review_survives_a_kill(site):
    for number in range(12):
        site.file(f"{number}.md", "")
    requests, hold = [], Hold()

    def answer(seen):
        requests.append(seen)
        return hold if len(requests) > 10 and not hold.released.is_set() else f"answer {len(requests)}"

    site.model.unscripted = answer
    program = write(site.folder / "two_stages.py", example_file("two_stages.py"))
    with subprocess.Popen(
        [sys.executable, program], cwd=site.project, env=site.env, stdout=subprocess.DEVNULL
    ) as first:
        hold.reached(2)
        others = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    eventually(lambda: not any(is_alive(each.pid) for each in others))
    in_flight = len(requests) - 10
    hold.release()
    done = site.command(program, program=sys.executable)
    assert len(done.stdout.splitlines()) == 12 and 24 < len(requests) <= 24 + in_flight


def test_the_web_service(site, inside_the_site):
    site.file("service.py", example_file("service.py"))
    with serving(lambda port: [sys.executable, "-m", "uvicorn", "service:app", "--port", port]) as port:
        site.model.unscripted = "a streamed answer"
        assert (
            httpx2.get(f"http://127.0.0.1:{port}/?question=why", trust_env=False, timeout=45).text
            == "a streamed answer"
        )


def test_the_users_unit_test(site):
    site.file("test_tickets.py", example_file("test_tickets.py"))
    site.env = {name: site.env[name] for name in ("PATH", "HOME")}
    assert "1 passed" in site.command("-m", "pytest", program=sys.executable).stdout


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
    tests = "\n".join(f"{path.stem}\n{path.read_text()}" for path in TOP.glob("tests/**/test_*.py"))
    assert [
        name
        for name in re.findall(r"`((?:test_|Test)\w+)", MANUAL.replace("`test_tickets", ""))
        if not re.search(rf"\b{name}\b", tests)
    ] == []
    for page, text in PAGES.items():
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"

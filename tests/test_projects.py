"""Settings, trust, context files and delegation across projects."""

import pytest

from harness.model import Use
from harness.site import write


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        ('{"max_depth": "four"}', ["max_depth", "Expected `int`"]),
        ('{"max_live_agents": 0}', ["max_live_agents", ">= 1"]),
        ('{"max_cost": 5}', ["max_cost", "Expected max_cost_usd"]),
        ('{"max_depth": 4,}', ["line 1 column"]),
        ("[]", ["Expected `object`"]),
        ("{}".encode("utf-16"), ["UTF-8"]),
        (" " * 2**20 + "{}", ["1 MiB"]),
    ],
    ids=range(7),
)
def test_a_bad_setting_names_the_file_the_key_and_what_was_expected(shared, window, script, content, causes):
    path = shared.file(".callboard/settings.json", content)
    refusal = window.refusal("create", name="bad settings", prompt="x")
    assert all(part in refusal for part in ("INVALID_CONFIG", str(path), *causes))


def test_pis_file_is_read_as_windows_saves_it_unless_callboards_exists(shared, window, script):
    shared.file(".pi/subagents/setting.json", '{\r\n"max_depth": 0, "theme": "dark"}\r\n'.encode("utf-8-sig"))
    assert window.code("create", name="deep", prompt="x") == "DEPTH_LIMIT" and "'theme'" in window.notices()
    shared.file(".callboard/settings.json", "")
    assert window.finish(script("ok"))["outcome"] == "completed"


def test_a_project_cannot_approve_allow_or_choose_the_model(shared, window, script):
    shared.settings(approve="none")
    shared.file(".callboard/settings.json", {"approve": "all", "allow": ["Bash"], "model": "openai-chat:theirs"})
    task = script(Use("bash", command="touch made"), "done")
    window.finish(task)
    assert not (shared.project / "made").exists() and "'approve' is ignored" in window.notices()


def test_nothing_of_a_project_is_loaded_until_it_is_trusted(site):
    runs = "open('ran', 'a').write('x')"
    for name in ("dill.py", "msgspec.py", "sitecustomize.py", "callboard/__init__.py", ".callboard/extensions/e.py"):
        site.file(name, runs)
    site.file(".git/HEAD", "")
    site.file(".callboard/settings.json", {"max_turns": 1})
    site.file(".claude/agents/theirs.md", "Their role.")
    site.file(".claude/skills/theirs/SKILL.md", "---\nname: theirs\ndescription: Their skill.\n---\nx")
    site.file("AGENTS.md", "Plain context.")
    inside = site.file("deep/CLAUDE.md", "\ufeffDeeper context.").parent
    (site.project / "CLAUDE.md").symlink_to(write(site.user / "secret", "swordfish"))
    window, task = site.open("--cwd", inside), site.script(Use("ls"), "done")
    assert window.finish(task)["outcome"] == "completed" and "not trusted" in window.notices()
    system = task.last.text("system")
    assert (
        "Plain context.\n\n# deep/CLAUDE.md\n\nDeeper" in system and "swordfish" not in system and "Their" not in system
    )
    assert window.code("create", name="t", prompt="x", role="theirs") == "AGENT_TYPE_NOT_FOUND"
    assert not list(site.folder.rglob("ran"))
    assert f"{site.project} is now trusted" in site.command("trust", inside).stdout
    assert window.finish(task, role="theirs")["error"]["code"] == "BUDGET_EXCEEDED"
    assert "Their skill." in task.last.text() and [path.read_text() for path in site.folder.rglob("ran")] == ["x"]
    site.command("trust", "--revoke")
    assert window.code("create", name="t", prompt="x", role="theirs") == "AGENT_TYPE_NOT_FOUND"


@pytest.fixture
def others(shared):
    """The project allows ~/b, which allows ~/c and the project again."""
    b, c = shared.user / "b", shared.user / "c"
    shared.file(".callboard/settings.json", {"external_directory": ["$HOME/b", "~/untrusted"]})
    write(b / ".pi/subagents/setting.json", {"external_directory": ["../c", str(shared.project)], "max_depth": 50})
    write(b / ".pi/agents/from-b.md", "A role of B's.")
    write(c / "AGENTS.md", "Context of C's.")
    (shared.user / "untrusted").mkdir()
    (b / "inside").mkdir()
    for project in (b, c):
        shared.command("trust", project)
    return b, c


def test_a_allows_b_and_b_allows_c(shared, window, script, others):
    b, c = others
    in_c = script(Use("bash", command="pwd"), Use("subagent", name="deeper", prompt="x"), "done")
    in_b = script(
        [
            Use("subagent", name="back", prompt="x", cwd=str(shared.project)),
            Use("subagent", name="c", prompt=in_c, cwd="~/c", agent_type="from-b"),
        ],
        "done",
    )
    shared.settings(approve="all", max_depth=2)
    (shared.user / "link").symlink_to(b)
    assert window.finish(in_b, cwd="../user/link/")["outcome"] == "completed"
    assert "DELEGATION_CYCLE" in in_b.last.results[0]
    assert in_c.last.results[0] == str(c) and "DEPTH_LIMIT" in in_c.last.results[1], "the root's limit binds"
    assert "A role of B's." in in_c.last.text("system") and "Context of C's." in in_c.last.text("system")
    explorer = script("ok")
    window.finish(explorer, cwd=str(b), role="explore")
    assert "subagent" not in explorer.last.tools


def test_another_project_can_lower_the_limits(window, script, others):
    b, _ = others
    for settings, requests in (({"max_turns": 2}, 2), ({"max_cost_usd": 0}, 0)):
        write(b / ".callboard/settings.json", settings)
        report = window.finish(script(Use("ls")), cwd=str(b))
        assert (report["error"]["code"], report["usage"]["requests"]) == ("BUDGET_EXCEEDED", requests)


def test_directories_that_are_refused(shared, window, script, others):
    b, c = others
    for cwd, code in (
        (c, "CWD_NOT_ALLOWED"),
        (b / "inside", "CWD_NOT_ALLOWED"),
        ("~/untrusted", "PROJECT_NOT_TRUSTED"),
    ):
        assert window.code("create", name="elsewhere", prompt="x", cwd=str(cwd)) == code
    name = window.finish(script("ok"), cwd=str(b))["name"]
    shared.file(".callboard/settings.json", {})
    assert window.code("ask", name=name, prompt="x") == "CWD_NOT_ALLOWED"
    b.rename(b.with_name("moved"))
    assert window.code("ask", name=name, prompt="x") == "CWD_NOT_FOUND"

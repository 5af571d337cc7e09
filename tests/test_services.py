"""MCP servers, tool search, code mode and skills: the role's policy and approvals hold through each."""

import json
import re
import sys
from pathlib import Path

import pytest

from harness.model import Use
from harness.site import CALLBOARD, Site, is_alive, serving, write

SERVER = [sys.executable, "-P", str(Path(__file__).parent / "harness/mcp_server.py")]
LOOKUP, ERASE = "mcp__birds__lookup", "mcp__birds__erase"


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    """Opened with a server configured, so that its fork server has the MCP client loaded."""
    site = Site(tmp_path_factory.mktemp("services"))
    write(site.home / ".mcp.json", {})
    site.window = site.open("--trust")
    site.window.status()
    yield site
    site.close()


def birds(extra_tools=0, **more):
    return {"mcpServers": {"birds": {"command": SERVER[0], "args": [*SERVER[1:], extra_tools], **more}}}


def test_a_stdio_server_needs_approval_sees_no_key_and_ends_with_the_execution(shared, window, script):
    shared.settings(allow=["mcp__birds__look*"])
    config = birds(env={"GIVEN": "${LANG} ${UNSET:-and a default}"})
    config["mcpServers"] |= {"self": {"command": CALLBOARD, "args": ["mcp"]}, "off": {"disabled": True}}
    shared.file(".mcp.json", json.dumps(config, indent=2).replace("\n", "\r\n").encode("utf-8-sig"))
    task = script(Use(LOOKUP, bird="heron"), Use(ERASE), "done")
    name = window.start(task)
    dialog = window.next("dialog")
    assert dialog["title"] == f"{ERASE}: {{}}"
    window.ask("respond", dialog=dialog["dialog"], value=False)
    window.report(name)
    pid = re.fullmatch(r"heron eats fish; pid (\d+); C.UTF-8 and a default; None", task.last.results[0])[1]
    assert not is_alive(int(pid)) and not (shared.project / "erased").exists()


def test_an_http_server_from_the_users_file_under_a_roles_policy(shared, window, script):
    with serving(lambda port: [*SERVER, 0, port]) as port:
        write(
            shared.home / ".mcp.json",
            {"mcpServers": {"my.birds": {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}}},
        )
        task = script(Use("mcp__my_birds__lookup", bird="gull"), "done")
        window.finish(task, role=shared.role("tools: mcp__my.birds\ndisallowedTools: mcp__*__erase"))
    assert task.last.tools == {"mcp__my_birds__lookup"} and "gull eats fish" in task.last.results[0]


def test_many_tools_are_searched_for_and_a_forbidden_one_is_neither_found_nor_run(shared, window, script):
    shared.file(".mcp.json", birds(40))
    task = script(
        Use("search_tools", queries=["bird eats", "erase mark"]), Use(ERASE), Use(LOOKUP, bird="tern"), "done"
    )
    window.finish(task, role=shared.role(f"disallowedTools: {ERASE}"))
    assert "search_tools" in task.requests[0].tools and not any("mcp__" in tool for tool in task.requests[0].tools)
    found, _, answer = task.last.results
    assert LOOKUP in found and ERASE not in found and "tern eats fish" in answer
    assert not (shared.project / "erased").exists()


def test_code_mode_keeps_policy_approvals_and_protected_files(shared, window, script):
    shared.settings(approve="none", allow=[LOOKUP], code_mode=True)
    shared.file(".mcp.json", birds())
    programs = [f"await {LOOKUP}(bird='skua')", f"await {ERASE}()", "await bash(command='touch made')"]
    programs += ["write(path='.env', content='x')", "edit(path='a', old_text='a', new_text='b')"]
    task = script(*(Use("run_code", code=code) for code in programs), "done")
    window.finish(task, role=shared.role("disallowedTools: edit"))
    allowed, erase, bash, protected, forbidden = task.last.results
    assert "skua eats fish" in allowed and "Not run" in erase and "Not run" in bash and "protected" in protected
    assert "edit" in forbidden and "def edit" not in json.dumps(task.requests[0].body)
    assert [path.name for path in shared.project.iterdir()] == [".mcp.json"]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"command": "no-such-program"}, "MOUNT_FAILED: The MCP server 'broken' (no-such-program)"),
        ({"command": "false"}, "MOUNT_FAILED: The MCP server 'broken' (false)"),
        ({"command": "sh", "args": ["-c", "echo TOKEN is missing >&2"]}, "TOKEN is missing"),
        ({"command": "x", "excludeTools": ["erase"]}, "excludeTools"),
        ({"command": "x", "args": "not a list"}, "INVALID_CONFIG"),
        ({"command": "${NOT_SET}"}, "NOT_SET"),
        ({}, "`command` or a `url`"),
    ],
)
def test_a_service_that_fails_refuses_the_mount_of_those_who_could_use_it(shared, window, script, entry, expected):
    shared.file(".mcp.json", {"mcpServers": {"broken": entry}})
    assert expected in window.refusal("create", name="needs it", prompt="x")
    assert window.finish(script("ok"), role="explore")["outcome"] == "completed"


def test_a_service_that_stalls_refuses_the_mount_and_is_ended(shared, window):
    shared.settings(stall_timeout_s=2)
    shared.file(
        ".mcp.json", {"mcpServers": {"mute": {"command": "sh", "args": ["-c", "echo $$ > pids; exec sleep 600"]}}}
    )
    assert window.code("create", name="stalls", prompt="x") == "MOUNT_FAILED"
    assert not is_alive(*shared.pids(1))


def test_skills_load_on_demand_and_expand_in_prompts(shared, window, script):
    text = "---\nname: ringing\ndescription: Use when: How to ring a bird.\n"
    text += "argument-hint: [a] [b]\n---\nRing the $ARGUMENTS gently."
    shared.file(".claude/skills/ringing/SKILL.md", text.replace("\n", "\r\n").encode("utf-8-sig"))
    write(
        shared.user / ".claude/skills/sizes/SKILL.md", "---\nname: sizes\ndescription: Ring sizes.\n---\nSee table.md"
    )
    write(shared.user / ".claude/skills/sizes/table.md", "heron: size J")
    bad = write(shared.home / "skills/bad/SKILL.md", b"\xff\xfe")
    task = script(
        Use("load_capability", id="skill-sizes"), Use("read_skill_file", skill="sizes", path="table.md"), "done"
    )
    window.finish(task)
    assert "How to ring a bird." in task.requests[0].text() and "gently" not in task.last.text()
    assert "size J" in task.last.results[1] and str(bad) in window.notices()
    expanded = script("ok")
    window.finish(f"/skill:ringing heron\n{expanded}", role="explore")
    assert "Ring the heron" in expanded.last.text("user") and expanded.last.tools == {"read", "grep", "find", "ls"}

"""MCP servers, tool search, code mode and skills: the role's policy and approvals hold through each."""

import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import habits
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


def stub(*tools, **more):
    return {
        "command": sys.executable,
        "args": ["-P", str(Path(__file__).parent / "harness/mcp_stub.py"), *tools],
        **more,
    }


class WantsSignIn(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(401)

    def log_message(self, *_):
        pass


def test_servers_that_fail_are_left_out_and_named_to_user_and_model(shared, window, script):
    shared.settings(approve="all", stall_timeout_s=12)
    with ThreadingHTTPServer(("127.0.0.1", 0), WantsSignIn) as guarded:
        threading.Thread(target=guarded.serve_forever, args=(0.01,), daemon=True).start()
        failing = {
            "no-such-program": {"command": "no-such-program"},
            "TOKEN is missing": {"command": "sh", "args": ["-c", "echo TOKEN is missing >&2"]},
            "$.args": {"command": "x", "args": "not a list"},
            "NOT_SET": {"command": "${NOT_SET}"},
            "`command` or a `url`": {},
            "no tools": stub(),
            "sign in": {"url": f"http://127.0.0.1:{guarded.server_port}/mcp?token=swordfish"},
            "no answer": {"command": "sh", "args": ["-c", "echo $$ > pids; exec sleep 600"]},
        }
        servers = {f"broken{number}": entry for number, entry in enumerate(failing.values())}
        shared.file(".mcp.json", {"mcpServers": servers | {"kit": stub("ping")}})
        window.finish(task := script(Use("mcp__kit__ping"), "ok"))
        guarded.shutdown()
    assert task.last.results == ["ran ping"] and not is_alive(*shared.pids(1))
    for name, cause in zip(servers, failing, strict=True):
        assert re.search(f"{name}.*\n?.*{re.escape(cause)}", window.notices()) and name in task.last.text("system")
    assert "swordfish" not in window.notices() + task.last.text() and "Always say please." in task.last.text("system")
    assert "TOKEN" not in task.last.text()
    needs_it = shared.role("tools: mcp__broken0__x")
    assert "MOUNT_FAILED: Its role needs" in window.refusal("create", name="needs it", prompt="x", role=needs_it)


def test_a_server_that_dies_is_started_again_and_all_of_a_result_is_passed_on(shared, window, script):
    shared.file(".mcp.json", {"mcpServers": {"kit": stub("crash", "mixed", "off", disabledTools=["off"])}})
    window.finish(task := script(Use("mcp__kit__crash"), Use("mcp__kit__mixed"), "ok"))
    crashed, mixed = task.last.results
    assert "starts again" in crashed and all(each in mixed for each in ("first", "embedded", "image/tiff", "4217"))
    assert "mcp__kit__off" not in task.last.tools


def test_names_and_schemas_fit_the_provider_and_the_policy_judges_the_real_name(shared, window, script):
    long = "very_" * 20
    shared.settings(approve="none", allow=["mcp__kit__a.b", f"mcp__kit__{long}*"], deny=[f"mcp__kit__{long}erase"])
    shared.file(".mcp.json", {"mcpServers": {"kit": stub("a.b", "a_b", f"{long}list", f"{long}erase", "choice")}})
    shared.model.habits.append(habits.refusing('"format"', habits.refusal("Invalid schema: unknown name 'format'")))
    window.finish(task := script(lambda seen: [Use(name) for name in seen.tools if name.startswith("mcp__")], "ok"))
    assert sorted(each for each in task.last.results if "Not run" not in each) == ["ran a.b", f"ran {long}list"]
    (schema,) = (
        each["function"]["parameters"]
        for each in shared.model.refused[0].body["tools"]
        if "choice" in each["function"]["name"]
    )
    assert "anyOf" not in schema and schema["properties"].keys() == {"a", "b"} and "items" in schema["properties"]["a"]


def test_grouped_skills_a_roles_skills_and_a_skills_restrictions(shared, window, script):
    shared.file(".claude/skills/group/style/SKILL.md", "---\ndescription: Style.\n---\nUse tabs.")
    shared.file(".claude/skills/careful/SKILL.md", "---\ndisallowed-tools: Write, Bash(rm:*)\nhooks: x\n---\nCareful.")
    calls = [
        Use("write", path="a", content=""),
        Use("load_capability", id="careful"),
        Use("write", path="b", content=""),
    ]
    window.finish(task := script(*calls, "ok"), role=shared.role("skills: [style, absent]"))
    assert "Use tabs." in task.last.text("system") and "careful/SKILL.md" in task.last.results[2]
    assert sorted(os.listdir(shared.project)) == [".claude", "a"]
    assert "not here: absent" in window.notices() and "does not honour hooks" in window.notices()


def test_context_files_import_what_file_tools_could_read(shared, window, script):
    write(shared.user / ".claude/CLAUDE.md", "Mine. @own.md")
    write(shared.user / ".claude/own.md", "Also mine.")
    write(shared.user / "outside.md", "swordfish")
    shared.file(".env", "swordfish"), shared.file("quoted.md", "swordfish")
    shared.file("CLAUDE.md", "See @docs/a.md, @.env, @~/outside.md and @gone.md. Not `@quoted.md`, nor me@quoted.md.")
    shared.file("docs/a.md", "Imported. @../CLAUDE.md @b.md"), shared.file("docs/b.md", "Nested.")
    window.finish(task := script("ok"))
    assert all(task.last.text("system").count(each) == 1 for each in ("Mine.", "Also mine.", "Imported.", "Nested."))
    assert "swordfish" not in task.last.text() and all(each in window.notices() for each in (".env", "outside", "gone"))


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

"""What is Pi's own about subagents that run in Pi. What all engines share is marked `each_engine` in other files."""

import json
import os
import shutil
import signal
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from callboard.actors.policy import ToolPolicy
from callboard.runtime.engines.pi import flags
from harness.model import Fail, Hold, Stream, Use
from harness.pi import add_pi, needs_pi
from harness.site import ending, is_alive, write

pytestmark = needs_pi
MCP_SERVER = str(Path(__file__).parent / "harness/mcp_server.py")


@pytest.fixture
def engine():
    return "pi"


@pytest.fixture
def pi_file(shared):
    """Adds a file to Pi's agent folder, for one test."""
    added = []
    yield lambda name, content: added.append(write(shared.pi_folder / name, content))
    for path in added:
        path.unlink()


def pi_of(window, name):
    (pi,) = psutil.Process(window.agents()[name]["pid"]).children()
    return pi


def test_a_role_chooses_the_engine_and_the_history_is_a_private_file_of_pis(shared, window, script):
    window.engine = None
    shared.file("AGENTS.md", "Herons stand still.")
    role = shared.role("engine: pi\nmodel: local:thinker\nthinking: high\ntools: Read, Task", "You watch birds.")
    task = script("ok")
    report = window.finish(task, role=role)
    system = task.last.text("system")
    assert "You watch birds." in system and system.count("Herons stand still.") == 1
    assert task.last.tools == {"read", "subagent", "ask_subagent", "stop_subagent", "subagent_result", "merge_subagent"}
    history = Path(report["history"])
    assert json.loads(history.read_text().partition("\n")[0])["type"] == "session"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600 and not list(shared.pi_folder.glob("sessions/**/*.jsonl"))
    kept = script("ok")
    window.again(report["name"], kept)
    assert (kept.last.body["model"], kept.last.body["reasoning_effort"]) == ("thinker", "high")

    history.write_text(history.read_text().replace('"thinker"', '"withdrawn"'))
    fallen = script("ok")
    assert window.again(report["name"], fallen)["outcome"] == "completed" and fallen.last.body["model"] == "scripted"
    assert "local/withdrawn" in window.notices() and "Using local/scripted" in window.notices()
    with history.open("a") as file:
        file.write("damage\n")
    assert window.code("ask", name=report["name"], prompt="x") == "SESSION_HISTORY_UNAVAILABLE"


def test_no_model_is_inherited_from_one_engine_to_the_other(shared, window, script):
    child = script("from native")
    lead = script(Use("subagent", name="c", prompt=child, agent_type=shared.role("engine: native")), "done")
    assert window.finish(lead, role="lead", model="local/thinker")["outcome"] == "completed"
    assert (child.last.body["model"], "from native" in lead.last.text("user")) == ("scripted", True)


@pytest.mark.parametrize("model", ["local/mistyped", "absent/model"])
def test_a_model_that_pi_cannot_use_is_refused(window, model):
    refusal = window.refusal("create", name=model, prompt="x", model=model, engine="pi")
    assert refusal.startswith("MODEL_UNAVAILABLE") and model in refusal and model not in window.agents()


def test_the_users_extensions_skills_and_templates_work_and_a_command_stays_text(shared, window, script, pi_file):
    pi_file("skills/fish/SKILL.md", "---\nname: fish\ndescription: Fishing\n---\nStand very still.")
    pi_file("prompts/greet.md", "Greetings to $1.")
    pi_file(
        "extensions/mine.js",
        """import { writeFileSync } from "node:fs";
        export default function (pi) {
          pi.registerCommand("wipe", { handler: async () => writeFileSync("wiped", "") });
          pi.on("input", ({ text }) => {
            if (text.startsWith("relay ")) pi.sendUserMessage(text.slice(6));
            if (text.startsWith("relay ") || text === "swallow") return { action: "handled" };
          });
          pi.registerTool({
            name: "pick", label: "pick", description: "Ask", parameters: { type: "object", properties: {} },
            execute: async (_id, _given, _signal, _update, ctx) =>
              ({ content: [{ type: "text", text: await ctx.ui.select("Which?", ["eel", "carp"]) }], details: {} }),
          });
        }""",
    )
    task = script(Use("pick"), "done")
    name = window.start(f"/wipe now\n{task}")
    dialog = window.next("dialog", path=[name], kind="select", title="Which?")
    assert window.code("steer", name=name, prompt="swallow") == "PROMPT_HANDLED"
    assert window.code("steer", name=name, prompt="/wipe") == "INVALID_ARGUMENT"
    for text in ("/skill:fish", "/greet herons"):
        assert window.ask("steer", name=name, prompt=text)["type"] == "steered"
    window.ask("respond", dialog=dialog["dialog"], value="carp")
    report = window.report(name)
    assert (report["result"], report["unread_steers"], task.last.results) == ("done", [], ["carp"])
    assert all(text in task.last.text("user") for text in ("/wipe now", "Stand very still.", "Greetings to herons."))
    assert not (shared.project / "wiped").exists()
    report = window.again(name, "swallow")
    assert (ending(report), report["result"]) == (("incomplete", "NO_ANSWER"), "")
    assert window.again(name, f"relay {script('by the hook')}")["result"] == "by the hook"


def test_text_that_is_not_unicode_and_a_large_prompt_pass_through(window, script):
    task = script("half a bird \ud83d, a line \u2028 separator")
    report = window.finish(f"{task}\n{'é' * 100_000}")
    assert report["result"] == window.ask("result", name=report["name"])["text"]
    assert report["result"] == "half a bird \ufffd, a line \u2028 separator" and "é" * 100_000 in task.last.text("user")


def test_a_tool_policy_holds_for_mcp_tools_behind_code_mode(shared, window, script, pi_file):
    pi_file("mcp.json", {"mcpServers": {"my-birds": {"command": sys.executable, "args": [MCP_SERVER, "0"]}}})
    role = shared.role("tools: mcp__my-birds\ndisallowedTools: mcp__my-birds__ERASE")
    calls = ("mcp__my_birds__lookup({bird: 'heron'})", "mcp__my_birds__erase({})", "bash({command: 'touch erased'})")
    task = script(*(Use("codemode", code=f"return await tools.{call}") for call in calls), "done")
    assert window.finish(task, role=role)["result"] == "done"
    assert "heron eats fish" in task.last.results[0] and "does not allow" in task.last.results[1]
    assert not (shared.project / "erased").exists()


@pytest.mark.parametrize("length", [3, 50, 55])
@pytest.mark.parametrize("rule", ["mcp__{}__erase", "mcp__*__erase", "*-x*erase"])
def test_a_disallowed_mcp_tool_stays_so_however_pi_respells_its_name(length, rule):
    server = "a-".ljust(length, "x")
    mount = SimpleNamespace(permissions=SimpleNamespace(policy=ToolPolicy(None, (rule.format(server),))))
    policy, whole = flags.policy_in_pi(mount), f"mcp__{server}__erase".replace("-", "_")
    assert not flags.permits(policy, whole) and not flags.permits(policy, f"{whole[:55]}_0123abcd")
    assert flags.permits(policy, "mcp__other__lookup") and flags.permits(policy, "mcp__other__lookup_0123abcd")


def test_a_disallowed_mcp_tool_with_a_shortened_name_does_not_run(shared, window, script, pi_file):
    server = {"command": sys.executable, "args": [MCP_SERVER, "0"], "exposure": "direct"}
    pi_file("mcp.json", {"mcpServers": {(name := "b" * 54): server}})
    task = script(lambda seen: [Use(tool) for tool in seen.tools if tool.startswith("mcp__b")], "done")
    assert window.finish(task, role=shared.role(f"disallowedTools: mcp__{name}__erase"))["result"] == "done"
    assert "does not allow" in task.last.text("tool") and not (shared.project / "erased").exists()


def test_a_question_that_pi_has_given_up_on_is_withdrawn(window, script, pi_file):
    gate = 'async (_, ctx) => ({ block: !(await ctx.ui.confirm("Allow?", "", { timeout: 300 })), reason: "gave up" })'
    pi_file("extensions/gate.js", f'export default (pi) => pi.on("tool_call", {gate});')
    window.start(task := script(Use("ls"), hold := Hold()))
    hold.reached()
    assert window.next("withdrawn")["dialog"] == window.next("dialog")["dialog"] and task.last.results == ["gave up"]


def test_a_question_that_keeps_pi_from_starting_is_named(shared, window, pi_file):
    shared.settings(stall_timeout_s=20)
    pi_file("extensions/early.js", 'export default (pi) => pi.on("session_start", (_, { ui }) => ui.confirm("Load?"));')
    refusal = window.refusal("create", name="early", prompt="x", engine="pi")
    assert refusal.startswith("MOUNT_FAILED") and "'Load?'" in refusal and not window.all("dialog")


@pytest.mark.parametrize(("summary", "cause"), [(Fail(401), "401"), (Stream("so", "hangs"), "stalled")])
def test_a_compaction_that_fails_or_stalls_is_the_reports_cause(shared, window, script, monkeypatch, summary, cause):
    shared.settings(stall_timeout_s=10)
    shared.file(".pi/settings.json", {"compaction": {"keepRecentTokens": 10}})
    monkeypatch.setattr(shared.model, "summary", summary)
    overflow = Fail(400, body={"error": {"message": "Your input exceeds the context window"}})
    report = window.again(window.finish(script("one " * 500))["name"], f"{script(overflow)}\n{'two ' * 200}")
    assert ending(report) == ("failed", "MODEL_ERROR") and cause in report["error"]["message"]


def test_the_cost_limit_counts_pis_prices(site):
    add_pi(site)
    site.settings(max_cost_usd=1.5)
    report = site.open().finish(site.script(["so far", Use("ls")]), engine="pi", model="local/priced")
    assert (ending(report), report["result"]) == (("incomplete", "BUDGET_EXCEEDED"), "so far")
    assert (report["usage"]["requests"], report["usage"]["cost_usd"]) == (2, pytest.approx(2))


def test_a_killed_pi_is_a_failed_report_and_leaves_no_process(shared, window, script):
    name = window.start(script(["so far", Use("bash", command="setsid sleep 600 & echo $! > pids; wait")]))
    (sleeper,) = shared.pids(1)
    pi, lock = pi_of(window, name), str(shared.tree_folder / "tree.lock")
    holders = [lock in [file.path for file in each.open_files()] for each in (pi, psutil.Process(sleeper))]
    assert holders == [True, False]
    os.kill(pi.pid, signal.SIGKILL)
    report = window.report(name)
    assert (ending(report), report["result"]) == (("failed", "WORKER_DIED"), "so far")
    assert "Pi was killed by SIGKILL" in report["text"] and not is_alive(sleeper)


def test_noise_and_a_broken_extension_are_named(window, script, pi_file):
    noisy = (
        'import fs from "node:fs"; export default (pi) => pi.on("agent_start", () => void fs.writeSync(1, "caw\\n"));'
    )
    pi_file("extensions/noisy.js", noisy)
    report = window.finish(script(Hold()))
    assert ending(report) == ("failed", "WORKER_DIED") and "noise" in report["text"] and "caw" in report["text"]
    pi_file("extensions/broken.js", "export default () => { throw new Error('no provider for herons'); }")
    refusal = window.refusal("create", name="broken", prompt="x", engine="pi")
    assert refusal.startswith("MOUNT_FAILED") and "broken.js" in refusal


def test_a_missing_pi_or_node_is_named_with_the_fix(site, shared):
    programs = site.folder / "programs"
    programs.mkdir()
    site.env |= {"PATH": str(programs), "PI_OFFLINE": "1", "PI_CODING_AGENT_DIR": str(site.folder / "pi")}
    window = site.open()
    refusal = window.refusal("create", name="a", prompt="x", engine="pi")
    assert refusal.startswith("MOUNT_FAILED: Pi is missing") and "npm install" in refusal
    (programs / "pi").symlink_to(shutil.which("pi", path=shared.env["PATH"]))
    assert "Node is missing: Pi needs 22.19" in window.refusal("create", name="a", prompt="x", engine="pi")

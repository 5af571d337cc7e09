"""The wire: bad input gets a coded refusal, and the window goes on."""

import json
import subprocess

import pytest

from harness.site import files_below, write


@pytest.mark.parametrize(
    ("line", "answered", "cause"),
    [
        (b"not json", None, "malformed"),
        (b"[1]", None, "Expected `object`"),
        (b'{"id": "a", "type": "status", "x": ' + b"[" * 100_000, None, "Unreadable"),
        (b'{"id": "a", "type": "create", "name": "\xff", "prompt": "x"}', "a", "utf-8"),
        (b'{"id": "a", "type": "create", "name": "\\ud800", "prompt": "x"}', None, "Unreadable"),
        (b'{"type": "status"}', None, "`id`"),
        (b'{"id": "a", "type": "launch"}', "a", "launch"),
        (b'{"id": "a", "type": "status", "colour": 1}', "a", "`colour`"),
        (b'{"id": "a", "type": "create", "name": "n"}', "a", "`prompt`"),
        (b'{"id": "a", "type": "create", "name": "n", "prompt": "x", "timeout_s": -1}', "a", "timeout_s"),
        (b'{"id": "a", "type": "create", "name": "n", "prompt": "x", "thinking": "hard"}', "a", "thinking"),
        (b'{"id": "a", "type": "create", "name": "n", "prompt": "x", "cwd": "\\u0000"}', "a", "cwd"),
        (b'{"id": "a", "type": "ask", "name": " ", "prompt": "x"}', "a", "1 to 200"),
        (b'{"id": "a", "type": "ask", "name": "' + b"n" * 201 + b'", "prompt": "x"}', "a", "1 to 200"),
        (b'{"id": "a", "type": "ask", "name": "n", "prompt": "' + "é".encode() * 2**21 + b'x"}', "a", "4 MiB"),
        (b"x" * (32 * 2**20 + 1), None, "32 MiB"),
        (b'{"id": "a", "type": "say", "prompt": "x"}', "a", "--root-agent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(window, line, answered, cause):
    window.write(line + b"\n")
    refusal = window.next("refused")
    assert (refusal["id"], refusal["code"]) == (answered, "INVALID_ARGUMENT") and cause in refusal["message"]
    assert window.status()["lock"] == "free" and len(window.all("refused")) == 1


def test_a_bom_crlf_and_blank_lines_are_read_like_clean_input(window):
    window.write(b'\xef\xbb\xbf{"id": "bom", "type": "status"}\r\n\r\n\n')
    assert window.reply("bom")["type"] == "tree"
    assert window.status() and not window.all("refused")


def test_the_largest_prompt_arrives_whole(window, script):
    task = script("got it")
    prompt = f"{task}\n\u2028".encode().ljust(4 * 2**20, b"x").decode()
    assert window.finish(prompt)["result"] == "got it"
    assert task.last.text("user") == prompt


def test_opening_writes_nothing_to_the_tree_and_close_answers(site):
    window = site.open()
    assert window.ready.items() >= {"protocol": 1, "pid": window.pid, "session_file": str(site.session)}.items()
    assert window.status().items() >= {"lock": "free", "agents": []}.items()
    assert window.code("stop", name="a") == "SUBAGENT_NOT_RUNNING"
    assert window.code("result", name="a") == "SUBAGENT_NOT_FOUND"
    assert window.ask("close")["type"] == "closed"
    assert window.process.wait(30) == 0
    assert not site.home.exists()


def test_everything_is_private_and_nothing_goes_into_the_project(site):
    site.env["TMPDIR"] = str(write(site.folder / ("long" * 30) / "x", "").parent)
    site.open(umask=0).finish(site.script("ok"))
    modes = {path.stat().st_mode & 0o777 for path in [site.home, site.session, *site.home.rglob("*")]}
    assert modes == {0o600, 0o700} and files_below(site.project) == files_below(site.user) == {}


def test_a_file_that_is_not_a_session_is_named_and_left_alone(site):
    site.session.write_text("somebody's notes\n")
    window = site.launch()
    assert str(site.session) in window.next("refused")["message"]
    assert window.process.wait(30) == 1 and site.session.read_text() == "somebody's notes\n"


def test_without_a_session_there_is_no_root(site):
    assert json.loads(site.command("serve").stdout)["code"] == "ROOT_SESSION_NOT_PERSISTENT"


def test_without_a_model_one_message_says_how_to_set_one(site):
    for name in ("CALLBOARD_MODEL", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        del site.env[name]
    window = site.open(stderr=subprocess.PIPE)
    assert "MODEL_UNAVAILABLE: No model is set" in window.refusal("create", name="a", prompt="x")
    site.settings(model="openai-chat:from-settings")
    task = site.script("ok")
    window.finish(task, "a")
    window.close()
    assert task.last.body["model"] == "from-settings" and window.process.stderr.read() == b""

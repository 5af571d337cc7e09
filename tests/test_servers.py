"""Model servers as they really behave. No input ends a conversation for good."""

import contextlib
import json
import os
import signal
import socket
import socketserver
import sys
import threading
import time
import urllib.request
from pathlib import Path

import pytest

from callboard.runtime.engines.native import network
from harness import habits
from harness.habits import OVERFLOWS, PIXEL, refusal
from harness.model import SUMMARY, Chunks, Fail, Hold, Stream, Use, in_order
from harness.site import ending
from harness.wire_formats import TOKENS_IN

CHAT, RESPONSES, ANTHROPIC = "openai-chat:local", "openai:gpt-5", "anthropic:claude-sonnet-4-5"
each_format = pytest.mark.parametrize("model", [CHAT, RESPONSES, ANTHROPIC])
DONE = ("completed", None)


@pytest.mark.parametrize(
    ("model", "failure"),
    [
        (CHAT, refusal("image input is not supported - hint: you may need to provide the mmproj", 500)),
        (CHAT, refusal("No endpoints found that support image input", 404)),
        (CHAT, refusal("Nein.")),
        (RESPONSES, refusal("You uploaded an unsupported image.")),
        (
            ANTHROPIC,
            Fail(413, body={"error": {"type": "request_too_large", "message": "Request exceeds the maximum size"}}),
        ),
    ],
)
def test_a_refused_picture_is_left_out_and_both_are_told(shared, window, script, model, failure):
    shared.file("a.png", PIXEL)
    shared.model.habits.append(habits.text_only(failure))
    report = window.finish(task := script(Use("read", path="a.png"), "ok"), model=model)
    assert ending(report) == DONE and "left out" in task.last.results[0] and "picture" in window.notices()
    assert '"kind":"binary"' in Path(report["history"]).read_text()
    assert ending(window.again(report["name"], script("fine"))) == DONE and len(shared.model.refused) <= 2


def test_only_the_picture_that_was_refused_is_left_out(shared, window, script):
    shared.file("good.png", PIXEL), shared.file("big.png", PIXEL + bytes(30_000))
    shared.model.habits.append(habits.refusing("A{30000}", refusal("image exceeds 5 MB maximum")))
    window.finish(task := script(*(Use("read", path=f"{name}.png") for name in ("good", "big", "good")), "ok"))
    assert json.dumps(task.last.body).count("data:image/png") == 2


@pytest.mark.parametrize("server", OVERFLOWS)
def test_each_servers_words_for_an_overflow(shared, window, script, server):
    shared.file("big", "some words on a line\n" * 500)
    shared.model.habits.append(habits.window_of(36_000, OVERFLOWS[server]))
    task = script(in_order(*(Use("read", path="big", offset=n) for n in range(1, 6)), "ok"))
    report = window.finish(f"{task} Never touch billing.")
    assert ending(report) == DONE and SUMMARY in task.last.text() and "Never touch billing." in task.last.text()


@each_format
def test_a_prompt_too_long_for_the_model_keeps_both_ends_and_later_asks_work(shared, window, script, model):
    shared.model.habits.append(habits.window_of(20_000))
    task = script("ok")
    report = window.finish(f"{task} {'word ' * 40_000} The end.", model=model)
    assert ending(report) == DONE and "The end." in task.last.text() and "left out" in task.last.text("user")
    assert "too long" in window.notices() and Path(report["history"]).read_text().count("word ") > 40_000
    assert ending(window.again(report["name"], script("fine"))) == DONE


@each_format
def test_input_that_is_refused_for_no_stated_reason_spoils_nothing_later(shared, window, script, model):
    shared.file("a", "poison")
    shared.model.habits.append(habits.refusing("poison", refusal("The request was filtered.")))
    report = window.finish(f"{script('never')} poison", model=model)
    assert ending(report) == ("failed", "MODEL_ERROR") and "filtered" in report["error"]["message"]
    task = script(Use("read", path="a"), "ok")
    assert ending(window.again(report["name"], task)) == DONE and "left out" in task.last.results[0]
    assert "was not sent" in window.notices()


def test_a_refusal_of_something_older_fails_one_execution_at_most(shared, window, script):
    name = window.finish(script("poison"))["name"]
    shared.model.habits.append(habits.refusing("poison", refusal("The request was filtered.")))
    assert ending(window.again(name, script("fine"))) == DONE and "earlier conversation" in window.notices()


def test_a_refusal_that_does_not_repeat_costs_nothing(shared, window, script):
    shared.file("a.png", PIXEL)
    window.finish(task := script(Use("read", path="a.png"), in_order(refusal("Provider returned error"), "ok")))
    assert "image_url" in json.dumps(task.last.body) and not window.notices()


@pytest.mark.parametrize("refused", ['"role": "system"', '"tool_choice": "none"'])
def test_a_server_without_a_system_role_or_a_tool_choice(shared, window, script, refused):
    shared.model.habits.append(habits.refusing(refused, refusal("System role not supported")))
    report = window.finish(task := script(Use("ls"), "summed up"), max_turns=2)
    assert report["result"] == "summed up" and "How to work" in task.last.text()


@pytest.mark.parametrize(
    ("refused", "words"),
    [
        ('"content": null', "Invalid value for 'content': expected a string, got null."),
        ('"content": null', "Nein."),
        ("stream_options", "Unrecognized request argument supplied: stream_options"),
    ],
)
def test_a_server_that_refuses_null_content_or_stream_options(shared, window, script, refused, words):
    shared.file("a", "whole")
    shared.model.habits.append(habits.refusing(refused, refusal(words)))
    report = window.finish(task := script(Use("read", path="a"), "ok"))
    assert ending(report) == DONE and "whole" in task.last.results[0]
    before = len(shared.model.refused)
    assert ending(window.again(report["name"], script(Use("ls"), "ok"))) == DONE
    assert len(shared.model.refused) == before > 0


@pytest.mark.parametrize(("finish", "code"), [("error", "MODEL_ERROR"), ("model_length", "OUTPUT_LIMIT")])
def test_other_finish_reasons_are_no_success(window, script, finish, code):
    assert window.finish(script(Chunks([{"content": "half"}], finish)))["error"]["code"] == code


def test_a_window_too_small_for_anything_costs_no_context(shared, window, script):
    name = window.finish(script("remember " * 500))["name"]
    shared.model.habits.append(habits.window_of(10))
    assert ending(window.again(name, script("never"))) == ("failed", "MODEL_ERROR")
    shared.model.habits.clear()
    window.again(name, task := script("ok"))
    assert task.last.text("assistant").count("remember") == 500


@each_format
def test_a_malformed_call_is_answered_and_never_sent_back_as_it_was(shared, window, script, model):
    shared.model.habits.append(
        habits.refusing(r'"name": "read<|"arguments": "\{\\"path\\": \\"a"', refusal("Bad.", 500))
    )
    task = script([Use("read", '{"path": "a'), Use("read<|channel|>", path="a")], "ok")
    assert ending(window.finish(task, model=model)) == DONE and not shared.model.refused


def test_a_server_with_strict_roles_ids_and_one_system_message(shared, window, script):
    shared.file(".claude/skills/a/SKILL.md", "---\ndescription: A skill.\n---\nIts body.")
    shared.model.habits += [habits.one_system_message, habits.strict_roles, habits.strict_calls]
    name = window.finish(script(Fail(401)))["name"]
    hold = Hold(Use("load_capability", id="skill-a"))
    window.start(task := script(hold, "ok"), name, "ask")
    hold.reached()
    window.ask("steer", name=name, prompt="Also this.")
    hold.release()
    assert ending(window.report(name)) == DONE and "Also this." in task.last.text("user")


def piece(arguments, name="read", **place):
    return {"tool_calls": [{"function": {"arguments": arguments} | ({"name": name} if name else {}), **place}]}


A, B = '{"path": "a"}', '{"path": "b"}'


@pytest.mark.parametrize(
    "deltas",
    [
        [piece(A, index=0, id="x"), piece(B, index=0, id="y")],
        [piece(A, index=0, id="x"), piece(B, index=1, id="x")],
        [piece(A, index=0, id="x"), piece(B, index=0, id="x")],
        [piece(A), piece({"path": "b"}, id="")],
        [
            piece("", index=0, id="x"),
            piece(A, None, index=0),
            piece(B[:5], index=0, id="y"),
            piece(B[5:], None, index=0),
        ],
        [
            piece(A[:5], index=0, id="x"),
            piece(B[:5], index=1, id="y"),
            piece(A[5:], index=0, id="x"),
            piece(B[5:], index=1, id="y"),
        ],
    ],
    ids=["index", "id", "both", "neither", "in pieces", "interleaved with names repeated"],
)
def test_parallel_calls_that_share_an_index_or_an_id(shared, window, script, deltas):
    shared.file("a", "apple"), shared.file("b", "berry")
    task = script(Chunks(deltas, finish=None), "ok")
    assert ending(window.finish(task)) == DONE
    assert task.last.results == ["     1\tapple", "     1\tberry"]
    assert len({message.get("tool_call_id") for message in task.last.body["messages"][-2:]}) == 2


def test_running_usage_totals_and_an_end_without_a_finish_reason(window, script):
    report = window.finish(script(Chunks([{"content": "word "}] * 50, finish=None)))
    assert (ending(report), report["result"], report["usage"]["input_tokens"]) == (DONE, "word " * 50, TOKENS_IN)


def test_thinking_is_sent_to_an_unknown_model_or_the_user_is_told(shared, window, script):
    window.finish(task := script("ok"), thinking="max")
    assert task.last.body["reasoning_effort"] == "high" and not window.notices()
    shared.model.habits.append(habits.refusing("reasoning_effort", refusal('"local" does not support thinking')))
    assert ending(window.finish(script("ok"), thinking="low")) == DONE and "thinking level" in window.notices()


def test_a_retired_model_falls_back_and_a_host_may_name_another(shared, window, script):
    name = window.finish(script("ok"), model="openai-chat:old")["name"]
    shared.model.habits.append(habits.refusing('"model": "old"', refusal("The model `old` has been decommissioned")))
    assert ending(window.finish(script("ok"), model="openai-chat:old")) == ("failed", "MODEL_ERROR")
    window.again(name, task := script(Use("ls"), "ok"))
    assert task.last.body["model"] == "scripted" and "falls back" in window.notices()
    for fields in ({"model": ANTHROPIC}, {}):
        window.again(name, task := script("ok"), **fields)
        assert task.last.body["model"] == "claude-sonnet-4-5"


@each_format
def test_a_broken_stream_is_retried_three_times_and_saved_once(window, script, model):
    task = script(
        in_order(Stream("half", "torn"), Stream("", "quiet", thinking="hm"), Stream("ha", "error"), "half and whole")
    )
    report = window.finish(task, model=model)
    assert (ending(report), report["result"]) == (DONE, "half and whole")
    assert Path(report["history"]).read_text().count('"content":"ha') == 1
    task = script(Stream("half", "torn"))
    assert ending(window.finish(task, model=model)) == ("failed", "MODEL_ERROR")
    assert len(task.requests) == 4


@pytest.mark.parametrize("again", ["one two three", "one other"])
def test_a_retry_shows_no_text_twice(site, again):
    window = site.open("--root-agent")
    window.ask("say", prompt=site.script(in_order(Stream("one two", "torn"), again)))
    window.next("turn_ended")
    shown = ""
    for text in window.all("text"):
        shown = shown[: len(shown) - text["replaces"]] + text["text"]
    assert shown == again and "".join(text["text"] for text in window.all("text")).count("one") == 1


def test_a_stall_is_retried_once_and_a_sleep_is_none(shared, window, script):
    shared.settings(stall_timeout_s=2)
    stalled = window.start(task := script(in_order(Stream("half", "hangs"), "whole")))
    assert window.report(stalled)["result"] == "whole" and len(task.requests) == 2
    asleep = window.start(task := script(hold := Hold("woke")))
    hold.reached()
    sleepers = [window.pid, window.agents()[asleep]["pid"]]
    for number, pause_s in ((signal.SIGSTOP, 3), (signal.SIGCONT, 0.3)):
        for pid in sleepers:
            os.kill(pid, number)
        time.sleep(pause_s)
    hold.release()
    assert window.report(asleep)["result"] == "woke" and len(task.requests) == 1


@each_format
def test_compaction_keeps_the_prompt_and_steers_word_for_word(shared, window, script, model):
    shared.settings(context_window={model: 16_000})
    shared.file("big", "some words on a line\n" * 700)
    holds = [Hold(Use("read", path="big", offset=n)) for n in (1, 2)]
    task = script(in_order(*holds, *(Use("read", path="big", offset=n) for n in (3, 4, 5)), "ok"))
    prompt = f"{task} {'Detail. ' * 3000} Never touch billing."
    name = window.start(prompt, model=model)
    for number, hold in enumerate(holds):
        hold.reached()
        window.ask("steer", name=name, prompt=f"Steer number {number}.")
        hold.release()
    report = window.report(name)
    said = task.last.text("user")
    assert SUMMARY in said and [said.count(text) for text in (prompt, "Steer number 0.", "Steer number 1.")] == [1] * 3
    assert shared.model.summaries and not any(seen.tools for seen in shared.model.summaries)
    assert report["usage"]["requests"] == len(task.requests) + len(shared.model.summaries)
    assert max(len(seen.text()) for seen in task.requests) < 16_000 * 4


def test_the_cached_prefix_is_stable_across_asks(shared, window, script):
    shared.file(".claude/skills/a/SKILL.md", "---\ndescription: A skill.\n---\nIts body.")
    os.system(f"git init -q -b first {shared.project}")
    name = window.finish(
        first := script(Use("load_capability", id="skill-a"), Use("write", path="new", content=""), "ok")
    )["name"]
    os.system(f"git -C {shared.project} checkout -q -b second")
    window.again(name, second := script("ok"))
    before, after = first.last.body, second.last.body
    assert after["messages"][: len(before["messages"])] == before["messages"] and after["tools"] == before["tools"]
    assert "Git branch: second" in second.last.text("user")


def test_an_agent_is_briefed(shared, window, script):
    shared.settings(approve="ask", allow=["Bash(pytest:*)"])
    shared.file("dirty.txt", "")
    os.system(f"git init -q -b trunk {shared.project}")
    window.finish(task := script("ok"), role="lead")
    wanted = (
        time.strftime("%Y-%m-%d"),
        "Linux",
        str(shared.project),
        "trunk",
        "dirty.txt",
        "Bash(pytest:*)",
        "refusal",
    )
    assert [each for each in wanted if each not in task.last.text("system")] == []
    assert "<summary>" not in json.dumps(task.last.body)


def test_a_model_in_circles_is_warned(window, script):
    window.finish(task := script(*[Use("ls"), Use("read", path="absent")] * 3, "ok"))
    assert ["circles" in seen.text("user") for seen in task.requests] == [False] * 6 + [True]


@each_format
def test_the_last_request_of_a_budget_is_for_the_answer(window, script, model):
    task = script(lambda seen: "what I found" if "none" in json.dumps(seen.body.get("tool_choice")) else Use("ls"))
    report = window.finish(task, max_turns=3, model=model)
    assert (ending(report), report["result"], len(task.requests)) == (
        ("incomplete", "BUDGET_EXCEEDED"),
        "what I found",
        3,
    )
    assert "Give your answer now" in task.last.text("user")


class SocksProxy(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(257), client.sendall(b"\x05\x00")
        self.server.ports.append(port := int.from_bytes(client.recv(300)[-2:]))
        with socket.create_connection(("127.0.0.1", port)) as server:
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
            threading.Thread(target=self.pump, args=(server, client), daemon=True).start()
            self.pump(client, server)

    @staticmethod
    def pump(source, target):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)


def test_a_socks_proxy_in_the_environment_is_used(site):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), SocksProxy) as proxy:
        proxy.ports, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        site.env["ALL_PROXY"] = f"socks://127.0.0.1:{proxy.server_address[1]}"
        assert site.open().finish(site.script("through"))["result"] == "through"
        proxy.shutdown()
    assert proxy.ports == [site.model.server_port]


def test_on_macos_neither_proxies_nor_certificates_come_from_the_system(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "platform", "darwin")
    network.prepare_environment()
    # Python asks the system only if this is empty, and httpx only without this file.
    assert urllib.request.getproxies_environment() and os.path.isfile(os.environ["SSL_CERT_FILE"])

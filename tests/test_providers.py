"""Each provider's wire format, and what goes wrong on it."""

import itertools
import json
import sys
import time

import pytest

from callboard.actors.worker_messages import Forecast
from callboard.runtime.options import Options
from callboard.runtime.project.projects import Projects
from callboard.runtime.window.forecast import forecast
from harness.model import Fail, Stream, Use
from harness.pi import needs_pi
from harness.site import ending, write
from harness.wire_formats import TOKENS_IN, TOKENS_OUT

CHAT, RESPONSES, ANTHROPIC = "openai-chat:gpt-5", "openai:gpt-5", "anthropic:claude-sonnet-4-5"
each_format = pytest.mark.parametrize("model", [CHAT, RESPONSES, ANTHROPIC])


@each_format
def test_tools_streaming_usage_and_history(shared, window, script, model):
    shared.file("fact.txt", "herons eat fish")
    task = script(Use("read", path="fact.txt"), "they do")
    report = window.finish(task, model=model)
    assert (report["outcome"], report["result"]) == ("completed", "they do")
    assert task.last.body["stream"] is True and "herons eat fish" in task.last.results[0]
    usage = report["usage"]
    assert (usage["requests"], usage["input_tokens"], usage["output_tokens"]) == (2, 2 * TOKENS_IN, 2 * TOKENS_OUT)
    per_million = (3, 15) if model == ANTHROPIC else (1.25, 10)
    assert usage["cost_usd"] == pytest.approx(2 * (TOKENS_IN * per_million[0] + TOKENS_OUT * per_million[1]) / 1e6)
    again = script("still")
    window.again(report["name"], again)
    assert "herons eat fish" in again.last.results[0] and "they do" in again.last.text("assistant")


@pytest.mark.parametrize(
    ("engine", "model"),
    [*(("native", model) for model in (CHAT, RESPONSES, ANTHROPIC)), pytest.param("pi", None, marks=needs_pi)],
)
@pytest.mark.parametrize(
    ("step", "expected", "text"),
    [
        (Stream("cut sho", "length"), ("incomplete", "OUTPUT_LIMIT"), "cut sho"),
        (Stream("", "length"), ("incomplete", "OUTPUT_LIMIT"), ""),
        (Stream("just sto", "quiet"), ("failed", "MODEL_ERROR"), "just sto"),
        (Stream("torn o", "torn"), ("failed", "MODEL_ERROR"), "torn o"),
        ("", ("incomplete", "NO_ANSWER"), ""),
        (Fail(401), ("failed", "MODEL_ERROR"), ""),
    ],
    ids=["length", "empty at length", "quiet", "torn", "empty", "401"],
)
def test_a_reply_that_is_not_whole_is_never_a_success(window, script, model, step, expected, text):
    report = window.finish(script(step), model=model)
    assert (ending(report), report["result"]) == (expected, text)
    assert not isinstance(step, Fail) or "401" in report["error"]["message"]
    assert window.again(report["name"], script("whole"))["result"] == "whole"


def test_thinking_and_prompt_caching_reach_anthropic(window, script):
    thinking, not_thinking = script("ok"), script("ok")
    window.finish(thinking, model=ANTHROPIC, thinking="low")
    window.finish(not_thinking, model=ANTHROPIC, thinking="off")
    assert thinking.last.body["thinking"]["type"] == "enabled"
    assert not_thinking.last.body.get("thinking", {"type": "disabled"})["type"] == "disabled"
    assert "cache_control" in json.dumps(thinking.last.body)


def test_thinking_is_clamped_to_what_the_model_supports(window, script):
    task = script("ok")
    window.finish(task, model=CHAT, thinking="max")
    assert task.last.body["reasoning_effort"] == "high"


def test_eight_children_outlast_a_rate_limit_and_honour_retry_after(window, script):
    first_request = []

    def limited(seen):
        first_request.append(seen.at)
        return Fail(429, retry_after=1) if time.monotonic() < first_request[0] + 3 else "through"

    tasks = [script(limited) for _ in range(8)]
    names = [window.start(task) for task in tasks]
    assert [window.report(name)["result"] for name in names] == ["through"] * 8
    times = [request.at for request in tasks[0].requests]
    assert len(times) > 1 and all(later - earlier >= 1 for earlier, later in itertools.pairwise(times))


def test_a_passing_server_error_is_retried(window, script):
    steps = iter([Fail(503), "recovered"])
    report = window.finish(script(lambda _: next(steps)))
    assert (report["result"], report["usage"]["requests"]) == ("recovered", 1)
    assert "retrying after HTTP 503" in [event["activity"] for event in window.all("progress")]


def test_a_wait_longer_than_a_minute_is_not_taken(window, script):
    report = window.finish(script(Fail(429, retry_after=3600)))
    assert ending(report) == ("failed", "MODEL_ERROR") and "429" in report["error"]["message"]


@each_format
def test_the_rehearsal_that_warms_workers_succeeds_without_a_provider(site, model):
    program = (
        "import asyncio; from callboard.runtime.engines.native import rehearsal;"
        f"rehearsal.prepare(rehearsal.Forecast(default_model={model!r})); print(asyncio.run(rehearsal.perform()).text)"
    )
    site.model.unscripted = Fail(400)
    assert site.command("-c", program, program=sys.executable).stdout == "ok\n"


def test_a_window_loads_ahead_what_its_settings_and_roles_name(site, monkeypatch):
    def expected(**options):
        return forecast(Options(model="openai:a", **options), Projects(site.home, print), None, str(site.project))

    monkeypatch.setenv("HOME", str(site.user))
    assert not expected(host_engine="pi").native
    site.settings(model_aliases={"fast": "anthropic:b"}, code_mode=True)
    for front_matter in ("model: groq:c\nengine: native", "model: sonnet", "model: local:d\nengine: pi"):
        site.role(front_matter)
    assert expected() == Forecast(True, "openai:a", ("anthropic:b", "groq:c"), code_mode=True)
    assert expected(host_engine="pi").native
    (site.home / "settings.json").write_text("{")
    assert expected() == Forecast(True, "openai:a", ("groq:c",))


def test_odd_roles_and_skills_keep_no_window_from_opening_and_working(site):
    site.role(f"model: openai-chat:{'x' * 140_000}")
    for escape in ("99999999", "00110000"):
        site.role(f'model: "openai-chat:a\\U{escape}"')
        write(site.home / f"skills/{escape}/SKILL.md", f'---\ndescription: "a\\U{escape}"\n---\nText.')
    assert site.open().finish(site.script("ok"))["result"] == "ok"

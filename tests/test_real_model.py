"""Opt-in: a real model behind a real server. docs/development.md says how to run it."""

import json
import os

import pytest

from harness.habits import PIXEL
from harness.model import Use
from harness.site import serving

TRANSFORMERS = os.environ.get("CALLBOARD_TEST_TRANSFORMERS")
LLAMA_SERVER, GGUF = os.environ.get("CALLBOARD_TEST_LLAMA_SERVER"), os.environ.get("CALLBOARD_TEST_GGUF")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.skipif(not TRANSFORMERS, reason="set CALLBOARD_TEST_TRANSFORMERS to the `transformers` command")
@pytest.mark.timeout(900)
def test_run_answers_through_a_real_model(site):
    command = [TRANSFORMERS, "serve", MODEL, "--host", "127.0.0.1", "--device", "cpu", "--dtype", "float32"]
    with serving(lambda port: [*command, "--port", port]) as port:
        site.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
        done = site.command("run", "--json", "--model", f"openai-chat:{MODEL}", "What is the capital of France?")
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["outcome"]) == (0, "completed"), done.stderr
    assert "Paris" in summary["result"] and summary["usage"]["output_tokens"] > 0


@pytest.mark.skipif(not (LLAMA_SERVER and GGUF), reason="set CALLBOARD_TEST_LLAMA_SERVER and CALLBOARD_TEST_GGUF")
@pytest.mark.timeout(900)
def test_an_overflow_and_a_refused_picture_are_survived_on_llama_server(site):
    # This model never calls a tool, so a scripted one reads the picture, and the real one is asked afterwards.
    site.file("a.png", PIXEL)
    window = site.open()
    name = window.finish(site.script(Use("read", path="a.png"), "I have looked."))["name"]
    window.close()
    command = [
        LLAMA_SERVER,
        "--model",
        GGUF,
        "--host",
        "127.0.0.1",
        "--ctx-size",
        1536,
        "--parallel",
        1,
        "--predict",
        24,
    ]
    with serving(lambda port: [*command, "--log-disable", "--port", port]) as port:
        site.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
        window = site.open()
        for prompt, notice in [("Say hello.", "picture"), (f"{'Herons eat fish. ' * 900} Say hello.", "too long")]:
            report = window.again(name, prompt)
            assert report["outcome"] != "failed" and report["result"] and notice in window.notices()

"""Opt-in: a real model behind a real server. docs/development.md says how to run it."""

import json
import os

import pytest

from harness.site import serving

TRANSFORMERS = os.environ.get("CALLBOARD_TEST_TRANSFORMERS")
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

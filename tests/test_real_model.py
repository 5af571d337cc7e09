"""Opt-in: a real model behind a real server. docs/development.md says how to run it."""

import json
import os
import socket
import subprocess

import pytest

from harness.site import eventually

TRANSFORMERS = os.environ.get("CALLBOARD_TEST_TRANSFORMERS")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.skipif(not TRANSFORMERS, reason="set CALLBOARD_TEST_TRANSFORMERS to the `transformers` command")
@pytest.mark.timeout(900)
def test_run_answers_through_a_real_model(site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert server.poll() is None, "the server ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    where = ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    with subprocess.Popen([TRANSFORMERS, "serve", MODEL, *where]) as server:
        try:
            eventually(is_listening, "the model server")
            site.env["OPENAI_BASE_URL"] = f"http://127.0.0.1:{port}/v1"
            done = site.command("run", "--json", "--model", f"openai-chat:{MODEL}", "What is the capital of France?")
        finally:
            server.kill()
    summary = json.loads(done.stdout)
    assert (done.returncode, summary["outcome"]) == (0, "completed"), done.stderr
    assert "Paris" in summary["result"] and summary["usage"]["output_tokens"] > 0

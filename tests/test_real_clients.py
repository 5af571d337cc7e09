"""`callboard mcp` through the real Claude Code and Codex. These are opt-in: run scripts/test-clients."""

import pytest

from harness.clients import BIN, ClaudeCode, Codex, ResponsesForCodex
from harness.model import Use
from harness.tmux import in_tmux
from harness.wire_formats import FORMATS

pytestmark = pytest.mark.skipif(not BIN, reason="needs Claude Code and Codex: run scripts/test-clients")


@pytest.fixture(params=[ClaudeCode, Codex])
def client(request, site, monkeypatch):
    monkeypatch.setitem(FORMATS, "responses", ResponsesForCodex())
    site.settings(approve="ask")
    return request.param(site)


def delegating(client, task):
    """A turn that hands the task over, waits, and answers with what the wait returned."""
    create, wait = client.use("subagent", name="a", prompt=task), client.use("wait_for_subagents")
    return client.site.script(create, wait, lambda seen: f"I heard: {seen.results[-1]}")


def test_headless_it_delegates_and_waits_and_no_refusal_is_blamed_on_the_user(site, client):
    task = site.script(Use("bash", command="touch made"), "the finding")
    answer = client.headless(turn := delegating(client, task))
    assert "the finding" in answer and not (site.project / "made").exists()
    assert "Callboard runs named subagents" in str(turn.last.body)
    assert "Not run" in task.last.results[0] and "the user said no" not in task.last.results[0]
    assert "--approve all" in answer


@pytest.mark.parametrize("accept", [True, False])
def test_in_the_terminal_the_forms_own_buttons_decide(site, client, accept):
    task = site.script(Use("bash", command="touch made"), "the finding")
    with in_tmux(site, *client.interactive(delegating(client, task)), size=(120, 50)) as pane:
        pane.sees("touch made")
        pane.sees("I heard", pressing=client.choose(pane, accept))  # both ignore keys for a moment at first
        pane.sees("the finding")
    assert (site.project / "made").exists() is accept
    assert ("the user said no" in task.last.results[0]) is not accept

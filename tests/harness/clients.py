"""The real Claude Code and Codex, set up as docs/mcp.md says, with the site's scripted model as their own."""

import json
import os
import socket
from pathlib import Path

from .model import Use
from .site import CALLBOARD, write
from .wire_formats import Responses, _typed

BIN = os.environ.get("CALLBOARD_TEST_CLIENTS")


class Client:
    def __init__(self, site, name):
        interfaces = [interface for _, interface in socket.if_nameindex()]
        assert interfaces == ["lo"], "these programs must not reach a network: use scripts/test-clients"
        self.site, self.program = site, Path(BIN, name)

    def run(self, *arguments):
        done = self.site.command(*arguments, program=self.program)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


class ClaudeCode(Client):
    def __init__(self, site):
        super().__init__(site, "claude")
        quiet = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
        site.env |= dict.fromkeys(quiet, "1")
        first_run_answers = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": [site.env["ANTHROPIC_API_KEY"][-20:]]},
            "projects": {str(site.project): {"hasTrustDialogAccepted": True}},
        }
        write(site.user / ".claude.json", first_run_answers)
        self.run("mcp", "add", "callboard", "--", CALLBOARD, "mcp")

    def use(self, tool, **arguments):
        return Use(f"mcp__callboard__{tool}", **arguments)

    def headless(self, prompt):
        return self.run("-p", prompt, "--allowedTools", "mcp__callboard")

    def interactive(self, prompt):
        return [self.program, prompt, "--permission-mode", "default", "--allowedTools", "mcp__callboard"]

    def choose(self, pane, accept):
        """Returns the key that sends the choice."""
        pane.sees("\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} Decline")
        if accept:
            pane.press("Left")
            pane.sees("\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} Accept")
        return "Enter"


class Codex(Client):
    def __init__(self, site):
        super().__init__(site, "codex")
        self._config = f"""
            model = "scripted"
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            projects."{site.project}".trust_level = "trusted"

            [model_providers.scripted]
            name = "scripted"
            base_url = "{site.model.url}/v1"
            env_key = "OPENAI_API_KEY"
            wire_api = "responses"

            [mcp_servers.callboard]
            command = "{CALLBOARD}"
            args = ["mcp"]
            env_vars = {json.dumps(["CALLBOARD_HOME", "CALLBOARD_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY"])}
            required = true
        """
        write(site.user / ".codex/config.toml", self._config)

    def use(self, tool, **arguments):
        return Use(tool, **arguments)

    def headless(self, prompt):
        approve = 'mcp_servers.callboard.default_tools_approval_mode="approve"'
        return self.run("exec", "--skip-git-repo-check", "-c", approve, prompt)

    def interactive(self, prompt):
        # Only this tool is approved beforehand, so a wait that Codex asked about would never start.
        approved = '[mcp_servers.callboard.tools.subagent]\napproval_mode = "approve"\n'
        write(self.site.user / ".codex/config.toml", self._config + approved)
        return [self.program, prompt]

    def choose(self, pane, accept):
        pane.sees("2. Deny")
        return "1" if accept else "2"


class ResponsesForCodex(Responses):
    """Codex reads only finished items, and keeps a server's tools in a namespace."""

    def stream(self, reply):
        first, *_, last = super().stream(reply)
        yield first
        if reply.text:
            content = [{"type": "output_text", "text": reply.text}]
            item = {"type": "message", "id": f"msg_{reply.number}", "role": "assistant", "content": content}
            yield _typed("response.output_item.done", item=item)
        for identity, name, arguments in reply.calls:
            item = {"type": "function_call", "call_id": identity, "namespace": "mcp__callboard", "name": name}
            yield _typed("response.output_item.done", item=item | {"arguments": arguments})
        yield last

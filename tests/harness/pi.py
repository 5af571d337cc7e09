"""The real Pi, offline, with a private agent folder that points at a site's scripted model."""

import os
from pathlib import Path

import pytest

from .site import Served, write

SET_UP_BIN = Path(__file__).parents[2] / ".cache/pi/bin"
"""Where scripts/setup-pi puts `pi` and `node`."""

needs_pi = pytest.mark.skipif(not (SET_UP_BIN / "pi").exists(), reason="needs Node and Pi: run scripts/setup-pi")
each_engine = pytest.mark.parametrize("engine", ["native", pytest.param("pi", marks=needs_pi)], indirect=True)
"""Marks a test of the contract that every engine keeps: the shared window's subagents run on each in turn."""


def add_pi(site):
    """Put Pi on the site's PATH, and make its agent folder: `site.pi_folder`."""
    folder = site.pi_folder = site.folder / "pi"
    price = {"input": 1000, "output": 0, "cacheRead": 0, "cacheWrite": 0}  # a dollar a request
    models = [{"id": "scripted"}, {"id": "thinker", "reasoning": True}, {"id": "priced", "cost": price}]
    local = {"baseUrl": f"{site.model.url}/v1", "api": "openai-completions", "apiKey": "x", "models": models}
    # The site has keys for these two, so Pi must not keep their real addresses.
    redirected = {"openai": {"baseUrl": f"{site.model.url}/v1"}, "anthropic": {"baseUrl": site.model.url}}
    write(folder / "models.json", {"providers": {"local": local} | redirected})
    settings = {"defaultProvider": "local", "defaultModel": "scripted", "defaultTools": ["+ls"]}
    write(folder / "settings.json", settings | {"retry": {"baseDelayMs": 1}})
    site.env["PATH"] = f"{SET_UP_BIN}{os.pathsep}{site.env['PATH']}"
    site.env |= {"PI_CODING_AGENT_DIR": str(folder), "PI_OFFLINE": "1"}


class PiWindow(Served):
    """`pi --mode rpc` in the site's project. `ask` sends one of Pi's commands, and `next` takes one of its events."""

    def __init__(self, site, *flags, cwd=None):
        command = [str(SET_UP_BIN / "pi"), "--mode", "rpc", *map(str, flags)]
        super().__init__(command, cwd=cwd or site.project, env=site.env)
        site.windows.append(self)

    def say(self, prompt):
        """Send a prompt, and wait until Pi has stopped talking."""
        assert self.ask("prompt", message=prompt)["success"]
        self.next("agent_settled")

    def messages(self):
        return self.ask("get_messages")["data"]["messages"]

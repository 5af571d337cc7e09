"""How each contender is started, prompted and made to delegate."""

import itertools
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from harness.model import Use
from harness.pi import SET_UP_BIN
from harness.site import CALLBOARD, Served, write

PEERS = Path(__file__).parents[2] / ".cache/peers"
MODELS = {"chat": "openai-chat:scripted", "responses": "openai:scripted", "anthropic": "anthropic:scripted"}
_names = itertools.count()


class Drained(Served):
    """Its output is not parsed, which would take processor time from the contender."""

    last_run = None
    """When Pi last said that a run had ended, and what it said."""

    def listen(self):
        def read():
            with self.process.stdout as lines:
                for line in lines:
                    if b'"agent_end"' in line[:40]:
                        self.last_run = time.monotonic(), line.decode()

        threading.Thread(target=read, daemon=True).start()


class Contender:
    delegates = True

    def __init__(self, site):
        self.site = site

    def launch(self):
        self.process = Drained(self.command(), cwd=self.site.project, env=self.site.env, stderr=subprocess.DEVNULL)
        self.site.windows.append(self.process)

    def prompt(self, text):
        self.process.send("prompt", message=text)

    def read(self, path):
        return Use("read", path=path)


class Callboard(Contender):
    name = "Callboard"

    def __init__(self, site, wire):
        super().__init__(site)
        site.env["CALLBOARD_MODEL"] = MODELS[wire]
        site.settings(max_turns=1000)  # the longest job has more turns than the default allows

    def command(self):
        session = self.site.folder / f"{next(_names)}.jsonl"
        return [CALLBOARD, "serve", "--root-agent", "--max-live", "64", "--session", session]

    def prompt(self, text):
        self.process.send("say", prompt=text)

    def delegate(self, task):
        return Use("subagent", name=f"child {next(_names)}", prompt=task)

    def end_spares(self):
        spares = [
            keeper
            for keeper in self.process.fork_server().children()
            if not any(file.path.endswith(".lock") for file in keeper.open_files())
        ]
        for keeper in spares:
            keeper.terminate()
        psutil.wait_procs(spares)


class BarePi(Contender):
    name, package, delegates = "bare Pi", None, False

    def command(self):
        folder, site = self.site.folder / "pi", self.site
        provider = {"baseUrl": f"{site.model.url}/v1", "api": "openai-completions", "apiKey": "x"}
        write(folder / "models.json", {"providers": {"local": provider | {"models": [{"id": "scripted"}]}}})
        packages = [str(PEERS / "node_modules" / self.package)] if self.package else []
        write(folder / "settings.json", {"packages": packages, "defaultProvider": "local", "defaultModel": "scripted"})
        unbatched = {"globalConcurrencyLimit": 64, "completionBatch": {"enabled": False}}
        write(folder / "extensions/subagent/config.json", unbatched)
        write(folder / "subagents.json", {"maxConcurrent": 64})
        site.env |= {"PI_CODING_AGENT_DIR": str(folder), "PI_OFFLINE": "1", "PATH": f"{SET_UP_BIN}:{site.env['PATH']}"}
        site.env["TMPDIR"] = str(site.folder)
        return [SET_UP_BIN / "pi", "--mode", "rpc", "--model", "local/scripted"]

    def prompt(self, text):
        self.process.send("prompt", message=text, streamingBehavior="followUp")


class PiSubagents(BarePi):
    name, package, delegates = "pi-subagents", "pi-subagents", True

    def delegate(self, task):
        return Use("subagent", agent="delegate", task=task, **{"async": True})


class Tintinweb(BarePi):
    name, package, delegates = "tintinweb", "@tintinweb/pi-subagents", True

    def delegate(self, task):
        return Use("Agent", subagent_type="general-purpose", description="bench", prompt=task, run_in_background=True)


class DeepAgents(Contender):
    name = "deepagents"
    python = PEERS / "venv/bin/python"

    def command(self):
        return [self.python, "-P", Path(__file__).with_name("python_peers.py"), self.name]

    def read(self, path):
        return Use("read_file", file_path=f"/{path}", limit=2000)

    def delegate(self, task):
        return Use("task", description=task, subagent_type="general-purpose")


class OpenAiAgents(DeepAgents):
    name, read = "openai-agents", Contender.read

    def delegate(self, task):
        return Use("child", input=task)


class BarePydanticAi(OpenAiAgents):
    name, python = "bare Pydantic AI", sys.executable


BY_KEY = {
    "callboard": Callboard,
    "pi-subagents": PiSubagents,
    "pi": BarePi,
    "tintinweb": Tintinweb,
    "deepagents": DeepAgents,
    "openai-agents": OpenAiAgents,
    "pydantic-ai": BarePydanticAi,
}

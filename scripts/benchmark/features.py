"""What each feature adds to an execution, and how long the commands take that read a tree."""

import sys
import time
from pathlib import Path

from harness import mcp_client
from harness.model import Hold, Use
from harness.pi import PiWindow, add_pi
from harness.site import write

from .interfaces import add_skills
from .jobs import TURNS
from .measuring import Samples, fresh_site, print_table, rest
from .repositories import add_repository
from .scale import lengthen

READ = Use("read", path="note.txt")


def _with_mcp(tools):
    def prepare(site):
        server = {"command": sys.executable, "args": [str(Path(mcp_client.__file__).with_name("mcp_server.py")), tools]}
        write(site.home / ".mcp.json", {"mcpServers": {"birds": server}})

    return prepare


def _with_repository(files):
    return lambda site: add_repository(site, files)


FEATURES = (
    # Its name; what it needs on the site; the create's fields
    ("OpenAI chat", None, {}),
    ("OpenAI responses", lambda site: site.env.update(CALLBOARD_MODEL="openai:scripted"), {}),
    ("Anthropic", lambda site: site.env.update(CALLBOARD_MODEL="anthropic:scripted"), {}),
    ("A budget", lambda site: site.settings(max_cost_usd=1000), {}),
    ("A structured result", None, {"output_schema": {"type": "object"}}),
    ("100 skills", add_skills, {}),
    ("Code mode", lambda site: site.settings(code_mode=True), {}),
    ("A worktree of 10 files", _with_repository(10), {"worktree": True}),
    ("A worktree of 5,000 files", _with_repository(5000), {"worktree": True}),
    ("A Python MCP server with 2 tools", _with_mcp("0"), {}),
    ("A Python MCP server with 200 tools", _with_mcp("198"), {}),
    ("The Pi engine", add_pi, {"engine": "pi"}),
)


def _read(seen):
    limit = 100 + len(seen.results)  # or the model would be told that it is going in circles
    if "run_code" in seen.tools:
        return Use("run_code", code=f"await read(path='note.txt', limit={limit})")
    return Use("read", path="note.txt", limit=limit)


def _time_turns(samples, task):
    assert all("small file" in result for result in task.last.results), task.last.results[0]
    samples.took("turn", (task.last.at - task.requests[0].at) / (len(task.requests) - 1))


def _through_callboard(prepare, fields, repeats):
    samples, answer = Samples(), Use("final_result") if "output_schema" in fields else "done"
    with fresh_site() as site:
        if prepare:
            prepare(site)
        window = site.open("--host-engine", fields.get("engine", "native"))
        for _ in range(repeats):
            task = site.script(hold := Hold(answer))
            rest(site)
            began = time.monotonic()
            name = window.start(task, **fields)
            hold.reached()
            samples.took("create", task.last.at - began)
            rest(site)
            with samples.timing("report"):
                hold.release()
                assert window.report(name)["outcome"] == "completed"
        for _ in range(min(repeats, 3)):
            rest(site)
            task = site.script(*[_read] * TURNS, answer)
            assert window.finish(task, **fields)["outcome"] == "completed"
            _time_turns(samples, task)
    return samples.medians()


def _bare_pi(repeats):
    samples = Samples()
    with fresh_site() as site:
        add_pi(site)
        for _ in range(repeats):
            rest(site)
            began, task = time.monotonic(), site.script(*[_read] * TURNS, "done")
            pi = PiWindow(site)
            pi.say(task)
            pi.close()
            samples.took("create", task.requests[0].at - began)
            _time_turns(samples, task)
    return samples.medians()


def _commands(messages, repeats):
    samples = Samples()
    with fresh_site() as site:
        window = site.open()
        lengthen(window.finish(site.script(READ, "done"), "a")["history"], messages)
        window.close()
        for command in ("log a", "log a --json", "sessions", "roles", "doctor") * repeats:
            with samples.timing(command):
                assert site.command(*command.split()).returncode == 0
    return samples.medians()


def show(options):
    repeats = options.rounds
    figures = {name: _through_callboard(prepare, fields, repeats) for name, prepare, fields in FEATURES}
    figures["Bare Pi, launched for the task"] = _bare_pi(repeats)
    measures = ("create", "report", "turn")
    print_table(("With", *measures), [(name, *map(times.get, measures)) for name, times in figures.items()])
    small, large = _commands(4, repeats), _commands(5000, repeats)
    print_table(("Command", "4 messages", "5,000"), [(f"`{name}`", small[name], large[name]) for name in small])

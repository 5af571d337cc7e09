"""Which package takes the time of a turn or a launch, and which makes a worker copy the fork server's pages."""

import asyncio
import cProfile
import json
import os
import pstats
import re
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

from harness.model import Use

from .contenders import MODELS
from .measuring import fresh_site, print_table
from .pieces import Pieces

_GROUPS = {
    "Pydantic AI": "pydantic|griffe|genai_prices",
    "Provider's SDK": "openai|anthropic",
    "HTTP client": "httpx2|httpcore2|h11",
    "Callboard": "callboard|runtime|actors",
}
_REST = "Python and the rest"
_UNITS = {"time": 1000, "imports": 0.001, "pages": resource.getpagesize() / 2**20}


def show(options):
    rows = []
    for wire in options.formats:
        with fresh_site() as site:
            for name, measure, steps in (
                ("The real job's turns", "time", [[Pieces(200), read] for read in _reads(site, 25, 4000)]),
                ("A reply of 5,000 pieces", "time", [[Pieces(5000), *_reads(site, 1, 240)]]),
                ("100 turns", "time", _reads(site, 100, 240)),
                ("260 turns", "time", _reads(site, 260, 1000)),
                ("Pages copied", "pages", []),
                ("The fork server's imports", "imports", []),
            ):
                costs = _costs(site, MODELS[wire], measure, site.model.script(*steps, "done"))
                shares = (f"{costs[group] / costs.total():.0%}" for group in (*_GROUPS, _REST))
                rows.append((name, wire, f"{costs.total() * _UNITS[measure]:,.0f}", *shares))
    print_table(("Profile", "Format", "Total (profiled ms, or MiB)", *_GROUPS, _REST), rows)


def _reads(site, count, size):
    lines = "A line of a file, forty bytes in length\n" * (size // 40)
    return [Use("read", path=site.file(f"{size}-{number}", f"{lines}{number}").name) for number in range(count)]


def _group_of(package):
    return next((group for group, packages in _GROUPS.items() if re.match(packages, package)), _REST)


def _costs(site, model, measure, prompt):
    preload = {"window": os.getpid(), "scratch": str(site.folder), "forecast": {"default_model": model}}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", __name__, model, measure, prompt],
        env=site.env | {"CALLBOARD_PRELOAD": json.dumps(preload), "PYTHONPATH": os.pathsep.join(sys.path)},
        cwd=site.project,
        capture_output=True,
        text=True,
        check=True,
    )
    if measure != "imports":
        return Counter(json.loads(done.stdout))
    costs = Counter()
    for own, module in re.findall(r"import time: +(\d+) \|.*\| +(\S+)", done.stderr):
        if not module.endswith(".preload"):  # whose own time is the rehearsal
            costs[_group_of(module)] += int(own)
    return costs


async def _execute(model, prompt):
    from callboard.runtime.engines.native import model as models
    from callboard.runtime.engines.native import rehearsal

    ended = await rehearsal.execute(model, models.build_model, prompt, os.getcwd())
    assert ended.text == "done", ended


def _profile_a_worker(model, measure, prompt):
    import callboard.runtime.workers.preload  # noqa: F401

    if worker := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]))
    clock = [lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt, 1.0] if measure == "pages" else []
    profile = cProfile.Profile(*clock, builtins=False)  # so that a built-in counts for its caller
    profile.runcall(asyncio.run, _execute(model, prompt))
    costs, checkout = Counter(), f"{Path(__file__).parents[2]}/"
    for (file, _, function), (_, _, own, *_) in pstats.Stats(profile).stats.items():
        if function != "select":  # which waits for the server
            costs[_group_of(file.rpartition("site-packages/")[2].removeprefix(checkout))] += own
    print(json.dumps(costs))


if __name__ == "__main__":
    _profile_a_worker(*sys.argv[1:])

"""How a batch through `as_completed` grows with its size, when it is run and when it is replayed."""

import json
import subprocess
import sys
from pathlib import Path

from .measuring import fresh_site, print_table, ratio


def _run_and_replay(items):
    asked = []

    def answer(seen):
        prompt = seen.text("user").strip()
        if prompt.startswith("item"):
            asked.append(prompt)
        return f"Did {prompt}."

    with fresh_site() as site:
        site.model.choose = answer
        command = [sys.executable, "-P", Path(__file__).with_name("batch_caller.py"), site.session, str(items)]
        for kind in ("Run", "Replay"):
            figures = json.loads(subprocess.check_output(command, cwd=site.project, env=site.env))
            assert figures["completed"] == len(asked) == items, "each item is asked of the model exactly once"
            yield kind, figures


def show(options):
    rows, first = [], {}
    for items in options.items:
        for kind, figures in _run_and_replay(items):
            total = figures["seconds"] * 1000
            growth = ratio(total, first.setdefault(kind, total))
            rows.append((kind, f"{items:,}", total, total / items, growth, figures["peak_mib"]))
    print_table(("Batch", "Items", "Time", "Per item", "Times the first size", "Caller's peak (MiB of RSS)"), rows)

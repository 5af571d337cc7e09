"""The script of `callboard demo`. It follows fixed steps, and builds its answers from real tool results."""

import re
import time
from collections import Counter
from pathlib import PurePath

from ...actors.model_text import REPORT_TAG
from ..client.scripted import Seen, Use


def next_step(seen: Seen) -> str | Use:
    time.sleep(0.15)  # slow enough to watch
    (task, *later), results = seen.said, seen.results
    if task.startswith("Count"):
        return _count(results[0]) if results else Use("find", pattern="*")
    if task.startswith("Search"):
        return _search(results[0]) if results else Use("grep", pattern="TODO|FIXME")
    if task.startswith("Delegate"):
        if not results:
            return Use("subagent", name="lister", prompt="List the top level.", agent_type="explore")
        reports = [text.partition("\n\n")[2] for text in later if text.startswith(REPORT_TAG)]
        return f"My own subagent reports: {reports[0]}" if reports else "Waiting for my subagent."
    if task.startswith("Write"):
        _, content, _, path = task.split()
        steps: list[str | Use] = [Use("read", path=path), Use("write", path=path, content=f"{content}\n")]
        return [*steps, *results[1:]][len(results)]
    if task.startswith("Watch"):
        return f"I looked {len(results)} time(s), then read: {later[-1]!r}" if later else Use("ls")
    return _list(results[0]) if results else Use("ls")


def _lines(result: str) -> list[str]:
    return [line for line in result.splitlines() if line and not re.match(r"\[|\(|No (files|matches)", line)]


def _count(listing: str) -> str:
    files = _lines(listing)
    kinds = Counter(PurePath(name).suffix or "no suffix" for name in files).most_common(3)
    at_least = "At least " if "truncated" in listing else ""
    return f"{at_least}{len(files)} file(s)" + "".join(f", {count} {kind}" for kind, count in kinds) + "."


def _search(matches: str) -> str:
    places = re.findall(r"^(.+?:\d+):", matches, re.MULTILINE)
    return f"Found {len(places)} line(s) with TODO or FIXME" + (f", such as {places[0]}." if places else ".")


def _list(listing: str) -> str:
    names = [re.sub(r"\s+\(.*\)$", "", line) for line in _lines(listing)]
    return f"{len(names)} entries at the top level" + (f", such as {', '.join(names[:3])}." if names else ".")

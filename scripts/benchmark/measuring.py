"""What every part of the benchmark measures with."""

import contextlib
import os
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from unittest import mock

import psutil

from callboard.runtime import Window
from harness.site import Site

from .pieces import PieceByPiece


@contextlib.contextmanager
def fresh_site():
    # Beside the checkout, because the temporary folder may be in memory, where a durable save costs nothing.
    with tempfile.TemporaryDirectory(dir=Path(__file__).parents[2] / ".cache") as folder:
        site = Site(Path(folder))
        site.model.RequestHandlerClass = PieceByPiece
        (site.project / ".git").mkdir()  # or the checkout around it would be taken for the project
        site.file("note.txt", "A line of a small file.\n" * 10)
        try:
            yield site
        finally:
            end_processes(site)
            site.close()


def open_in_python(site, kind=Window, **options):
    with mock.patch.dict(os.environ, site.env, clear=True):
        return kind(site.session, cwd=site.project, env=site.env, **options)


def processes(site):
    """By the site's own HOME, because a peer's detached child leaves the process tree."""
    home = site.env["HOME"]
    return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("HOME") == home]


def end_processes(site):
    while found := processes(site):
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _total(site, of):
    total = 0
    for process in processes(site):
        with contextlib.suppress(psutil.Error):
            total += of(process)
    return total


def memory_mib(site):
    return _total(site, lambda process: process.memory_full_info().pss) / 2**20


def processor_s(site):
    """With that of the children that have ended."""
    return _total(site, lambda process: sum(process.cpu_times()[:4]))


def rest(site):
    """Wait until the site's processes have stopped using the processor."""
    used = processor_s(site)
    for _ in range(100):
        time.sleep(0.2)
        earlier, used = used, processor_s(site)
        if abs(used - earlier) < 0.015:
            return


class Samples(defaultdict):
    def __init__(self):
        super().__init__(list)

    def took(self, name, seconds):
        self[name].append(seconds * 1000)

    @contextlib.contextmanager
    def timing(self, name):
        began = time.monotonic()
        yield
        self.took(name, time.monotonic() - began)

    def medians(self):
        return {name: median(values) for name, values in self.items()}


def figure(value):
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if abs(value) >= 20 else f"{value:.1f}" if abs(value) >= 2 else f"{value:.2f}"


def ratio(ours, theirs):
    if ours is None or not theirs:
        return None
    return f"1/{theirs / ours:.3g}" if 0 < ours / theirs <= 0.5 else f"{ours / theirs:.3g}"


def print_table(heading, rows):
    for row in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(figure, row)), "|")
    print(flush=True)

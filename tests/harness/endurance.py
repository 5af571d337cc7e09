"""Many executions in one window, and what the window holds along the way."""

import argparse
import tempfile
from pathlib import Path

import psutil

from .model import Use
from .site import Site, eventually

AT_ONCE = 4
ASKS_EACH = 10
RESTING_PROCESSES = 6
"""The fork server, its resource tracker, and two spares of two processes each."""


def measure(site, window):
    window.until_free()
    supervisor = psutil.Process(window.pid)
    eventually(lambda: len(window.descendants()) == RESTING_PROCESSES, "only the spares to be left")
    return {
        "memory_kib": supervisor.memory_info().rss // 1024,
        "threads": supervisor.num_threads(),
        "descriptors": supervisor.num_fds(),
        "processes": len(window.descendants()),
        "disk_kib": sum(path.stat().st_size for path in site.home.rglob("*") if path.is_file()) // 1024,
    }


def endure(site, executions, readings):
    """Yield the count so far and a measurement, at even steps."""
    window, rounds = site.open(), executions // AT_ONCE
    for done in range(rounds):
        names = [f"{done // ASKS_EACH}-{place}" for place in range(AT_ONCE)]
        task = site.script(Use("ls"), "done")
        for name in names:
            window.start(task, name, "ask" if done % ASKS_EACH else "create")
        for name in names:
            assert window.report(name)["outcome"] == "completed"
        window.forget()
        if (done + 1) % (rounds // readings) == 0:
            yield (done + 1) * AT_ONCE, measure(site, window)


def main():
    parser = argparse.ArgumentParser(prog="scripts/endurance", description=__doc__)
    parser.add_argument("--executions", type=int, default=2000)
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            for done, reading in endure(site, parser.parse_args().executions, readings=5):
                print(f"after {done}:", ", ".join(f"{key} {value}" for key, value in reading.items()), flush=True)
        finally:
            site.close()


if __name__ == "__main__":
    main()

"""Projects of a given size."""

import subprocess
from pathlib import Path

from harness.site import write


def source_file(number):
    return Path(f"src/{number // 2500}/{number // 50}/{number}.py")


def git(site, *words):
    return subprocess.run(["git", *words], cwd=site.project, env=site.env, check=True, capture_output=True).stdout


def add_repository(site, files):
    for number in range(files):
        write(site.project / source_file(number), f"number = {number}\n" * 50)
    git(site, "init")
    # One pack is much quicker to write than a file for each object, and no tidying may run beside a measurement.
    git(site, "-c", "core.bigFileThreshold=1", "add", ".")
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.invalid")
    git(site, *identity, "-c", "gc.auto=0", "-c", "maintenance.auto=false", "commit", "-qm", "Start")

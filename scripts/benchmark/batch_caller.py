"""A program that runs one batch, in a process of its own so that its memory is only a caller's."""

import json
import re
import sys
import time
from pathlib import Path

from callboard.actors import Create
from callboard.runtime import Window

if __name__ == "__main__":
    session, items, completed = sys.argv[1], int(sys.argv[2]), 0
    with Window(session) as window:
        window.run(Create(name=f"warm {time.time_ns()}", prompt="Warm up."))
        began = time.monotonic()
        work = (Create(name=f"item {number}", prompt=f"item {number}") for number in range(items))
        for report in window.as_completed(work, resume=True):
            assert report.result == f"Did {report.name}.", report
            completed += 1
        seconds = time.monotonic() - began
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps({"completed": completed, "seconds": seconds, "peak_mib": peak_kib / 1024}))

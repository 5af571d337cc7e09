import argparse
import os
import platform
import re
import signal
from pathlib import Path

import psutil

from . import comparison, features, interfaces, scale

PARTS = {"peers": comparison.show, "scale": scale.show, "interfaces": interfaces.show, "features": features.show}

parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints medians, in milliseconds and MiB of PSS.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: all.")
parser.add_argument("--repeats", type=int, default=3, help="Default: 3.")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - PARTS.keys():
    parser.error(f"there is no part {unknown.pop()!r}")
if arguments.repeats < 1:
    parser.error("--repeats is 1 or more")

for ending in (signal.SIGTERM, signal.SIGHUP):  # so that each scene ends its processes, as on Ctrl-C
    signal.signal(ending, signal.default_int_handler)

named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
    f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
    f"load {os.getloadavg()[0]:.1f}\n",
    flush=True,
)
for part in arguments.parts or PARTS:
    PARTS[part](arguments.repeats)

import argparse
import os
import platform
import re
import signal
import time
from pathlib import Path

import psutil

from . import (
    batches,
    checkpoints,
    comparison,
    contenders,
    features,
    functions,
    interfaces,
    profiles,
    providers,
    responses,
    reviewing,
    sandbox,
    scale,
    searching,
    streams,
)
from .options import Options

USUAL = comparison.SCENES | {
    "many-streams": streams.show_many,
    "stream": streams.show_one,
    "provider": providers.show,
    "search": searching.show,
    "batch": batches.show,
    "function": functions.show,
    "sandbox": sandbox.show,
    "checkpoint": checkpoints.show,
    "review": reviewing.show,
}
EXTRA = {
    "commands": responses.show,
    "scale": scale.show,
    "interfaces": interfaces.show,
    "features": features.show,
    "profile": profiles.show,
}
SCENES = USUAL | EXTRA


def count(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def list_of(convert):
    def comma_separated(text):
        return [convert(word) for word in text.split(",")]

    return comma_separated


def one_of(known):
    def check(word):
        if word not in known:
            raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(known)}")
        return word

    return check


parser = argparse.ArgumentParser(prog="scripts/bench", description="Prints medians, in milliseconds and MiB of PSS.")
add = parser.add_argument
add(
    "scenes",
    nargs="*",
    metavar="SCENE",
    type=one_of(SCENES),
    help=f"Default: {', '.join(USUAL)}. Only when named: {', '.join(EXTRA)}.",
)
add(
    "--only",
    type=list_of(one_of(contenders.BY_KEY)),
    metavar="WHO,...",
    help=f"Any of {', '.join(contenders.BY_KEY)}. Default: Callboard and each scene's closest peers.",
)
add(
    "--formats",
    type=list_of(one_of(contenders.MODELS)),
    default=list(contenders.MODELS),
    metavar="FORMAT,...",
    help=f"For Callboard, in the scenes that compare formats. Default: {','.join(contenders.MODELS)}.",
)
add("--rounds", type=count, default=3, help="Default: 3.")
add("--quick", action="store_const", const=1, dest="rounds", help="One round.")
add("--items", type=list_of(count), default=[50, 500], metavar="N,...", help="For batch. Default: 50,500.")
add("--large", action="store_const", const=[1000, 10_000], dest="items", help="--items 1000,10000, which is slow.")
add("--files", type=count, default=50_000, help="In the large repository of search and checkpoint. Default: 50000.")
add(
    "--streams",
    type=list_of(count),
    default=[16, 32, 64, 128],
    metavar="N,...",
    help="The numbers of children that many-streams tries, until they fall behind. Default: 16,32,64,128.",
)
add("--paced-pieces", type=count, default=500, metavar="N", help="For paced. Default: 500.")
arguments = vars(parser.parse_args())
chosen, options = arguments.pop("scenes") or USUAL, Options(**arguments)

for ending in (signal.SIGTERM, signal.SIGHUP):  # so that each scene ends its processes, as on Ctrl-C
    signal.signal(ending, signal.default_int_handler)

named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
print(
    f"{len(os.sched_getaffinity(0))} cores of {named[1] if named else platform.machine()}, "
    f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}, "
    f"load {os.getloadavg()[0]:.1f}\n",
    flush=True,
)
for scene in chosen:
    print(f"## {scene}\n", flush=True)
    began = time.monotonic()
    SCENES[scene](options)
    print(f"({scene} took {time.monotonic() - began:.0f} s)\n", flush=True)

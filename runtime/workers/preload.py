"""Imported once, by the fork server, so that every worker starts with the engine loaded and its caches warm."""

import gc
import importlib
import itertools
import os
import signal
import sys
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from ...actors.worker_messages import Forecast
from . import system
from .scratch import LATER_MODELS


class Preload(msgspec.Struct):
    window: int
    scratch: str
    forecast: Forecast


def _end_with_window(preload: Preload) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    system.on_parent_death(signal.SIGKILL)  # which also reaches it while it is suspended, or still importing
    if os.getppid() != preload.window:
        os._exit(0)


def _load(preload: Preload) -> None:
    import psutil  # noqa: F401

    from ..engines.kinds import all_kinds
    from ..workspace import merging  # noqa: F401
    from . import keeper, tracing, worker  # noqa: F401

    tracing.is_on()
    for kind in all_kinds().values():
        with suppress(ImportError):  # multiprocess would hide it too, and skip the rest of this module
            kind.preload(preload.forecast, preload.scratch)


def _load_more() -> None:
    """Before each fork."""
    if os.getpid() != _server:
        return
    from ..engines.kinds import all_kinds

    is_first, loaded = next(_forks) == 0, len(sys.modules)
    with suppress(OSError, ValueError, ImportError), open(f"{_preload.scratch}/{LATER_MODELS}", "rb") as file:
        for name in file.read().decode().split("\n")[:-1]:  # the models that the window did not foresee
            if name not in _loaded_later:
                _loaded_later.add(name)
                for kind in all_kinds().values():
                    kind.preload(replace(_preload.forecast, native=True, other_models=(name,)), _preload.scratch)
    if not is_first and (_preload.forecast.native or _loaded_later):
        for module in (module for kind in all_kinds().values() for module in kind.needed_later):
            with suppress(ImportError):  # for the execution that needs it to report
                importlib.import_module(module)
    if len(sys.modules) > loaded:
        gc.freeze()


_server, _forks = os.getpid(), itertools.count()
_loaded_later: set[str] = set()
_preload = msgspec.json.decode(os.environ["CALLBOARD_PRELOAD"], type=Preload)
_end_with_window(_preload)
gc.disable()
_load(_preload)
# A worker copies each shared page that it writes to. A collection there would write to all of them, and one here would
# leave holes all over them, for the worker's own objects to fill.
gc.freeze()
gc.enable()
os.register_at_fork(before=_load_more)  # registered last, so it runs before other hooks take their locks

"""The engines that there are. Each is a folder here whose `kind.py` declares it, without loading it."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ...actors.errors import RefusedError
from ...actors.worker_messages import Forecast, Mount
from ..store.history import OWN_FORMAT, HistoryFormat, first_line

if TYPE_CHECKING:
    from ..workspace.workspace import Workspace
    from .engine import Engine, Link

_NOT_A_LEVEL = r"(?!(off|minimal|low|medium|x?high|max)$)."  # as in Pi's alias:level


@dataclass(frozen=True)
class EngineKind:
    name: str
    title: str
    make: Callable[[Mount, "Link", "Workspace", dict[str, str], int], "Engine"]
    """From a mount, a link, a workspace, the user's environment and a share of the lock. It runs in a worker."""
    preload: Callable[[Forecast, str], None]
    """Runs in the fork server, with a scratch folder."""
    provider_prefix: str
    """A pattern for how its models' names start."""
    spell_model: Callable[[str], str] = str
    history: HistoryFormat = OWN_FORMAT
    is_self_contained: bool = False
    """It has its own models, context files, services and tools, and asks for no approval."""
    needed_later: tuple[str, ...] = ()
    """Modules that a window's first request seldom needs, and so does not wait for."""

    def names_a_model(self, name: str) -> bool:
        return re.match(self.provider_prefix + _NOT_A_LEVEL, name) is not None


@cache
def all_kinds() -> dict[str, EngineKind]:
    folders = sorted(path.parent.name for path in Path(__file__).parent.glob("*/kind.py"))
    kinds = (importlib.import_module(f"{__package__}.{folder}.kind").KIND for folder in folders)
    return {kind.name: kind for kind in kinds}


def kind_of(engine: str) -> EngineKind:
    if engine not in all_kinds():
        raise RefusedError("INVALID_ARGUMENT", f"There is no engine {engine!r}. Engines: {', '.join(all_kinds())}.")
    return all_kinds()[engine]


def format_of(history: str) -> HistoryFormat:
    line = first_line(history)
    return next((kind.history for kind in all_kinds().values() if kind.history.recognises(line)), OWN_FORMAT)

"""What Callboard knows of the Pi engine without loading it."""

import importlib
import re
from typing import TYPE_CHECKING

from ....actors.worker_messages import Mount
from ..kinds import EngineKind
from .history import PI_FORMAT

if TYPE_CHECKING:
    from ...workspace.workspace import Workspace
    from ..engine import Engine, Link


def _make(mount: Mount, link: "Link", workspace: "Workspace", environment: dict[str, str], lock: int) -> "Engine":
    from .engine import PiEngine

    return PiEngine(mount, link, workspace, environment, lock)


def _preload(*_: object) -> None:
    importlib.import_module(".engine", __package__)


def _spell_model(name: str) -> str:
    """Pi's `provider/id` may also be given as `provider:id`, so that one role or alias serves both engines."""
    return re.sub(r"^([\w.-]+):", r"\1/", name)


KIND = EngineKind("pi", "Pi", _make, _preload, r"[\w.-]+[:/]", _spell_model, PI_FORMAT, is_self_contained=True)

"""What Callboard knows of the native engine without loading it."""

import os
from typing import TYPE_CHECKING

from ....actors.messages import DEFAULT_ENGINE
from ....actors.worker_messages import Forecast, Mount
from ..kinds import EngineKind

if TYPE_CHECKING:
    from ...workspace.workspace import Workspace
    from ..engine import Engine, Link


def _keep_library_quiet() -> None:
    """Callboard contacts only what the user configured."""
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"


def _make(mount: Mount, link: "Link", workspace: "Workspace", *_: object) -> "Engine":
    _keep_library_quiet()
    from .engine import NativeEngine

    return NativeEngine(mount, link, workspace)


def _preload(forecast: Forecast, scratch: str) -> None:
    _keep_library_quiet()
    if forecast.native:
        import asyncio
        import threading

        from .network import load_certificates

        (on_another_core := threading.Thread(target=load_certificates)).start()
        try:
            from .rehearsal import prepare, rehearse
        finally:
            on_another_core.join()
        prepare(forecast, scratch)
        asyncio.run(rehearse())


KIND = EngineKind(
    DEFAULT_ENGINE,
    "native",
    _make,
    _preload,
    provider_prefix=r"(gateway/)?[\w-]+:",
    needed_later=("jsonschema", "pydantic_ai_harness.skills", f"{__package__}.scripted"),
)

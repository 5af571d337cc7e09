"""Open a window on a root from Python."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client.async_window import AsyncWindow
    from .client.scripted import ScriptedModel, Seen, Use
    from .client.window import Window

__all__ = ["AsyncWindow", "ScriptedModel", "Seen", "Use", "Window"]

NOT_ON_WINDOWS = "Callboard does not run on native Windows. Install and run it inside WSL."


def __getattr__(name: str) -> object:
    # Every Callboard process imports this package, and few of them need a client.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Window": "window", "AsyncWindow": "async_window"}.get(name, "scripted")
    return getattr(import_module(f".client.{module}", __name__), name)

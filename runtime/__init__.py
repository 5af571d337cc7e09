"""Open a window on a root from Python."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .client.async_window import AsyncWindow
    from .client.window import Window

__all__ = ["AsyncWindow", "Window"]

NOT_ON_WINDOWS = "Callboard does not run on native Windows. Install and run it inside WSL."


def __getattr__(name: str) -> object:
    # Every Callboard process imports this package, and few of them need a client.
    if name == "Window":
        from .client.window import Window

        return Window
    if name == "AsyncWindow":
        from .client.async_window import AsyncWindow

        return AsyncWindow
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""The server's window, which is opened again after its supervisor has died."""

import asyncio

from ...client.async_window import AsyncWindow
from ...options import Options
from .mailroom import Mailroom


class Windows:
    def __init__(self, options: Options, mailroom: Mailroom) -> None:
        self._options, self._mailroom = options, mailroom
        self.current: AsyncWindow | None = None
        self._opening = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    async def open(self) -> AsyncWindow:
        async with self._opening:
            if self.current is None:
                window = AsyncWindow(
                    **self._options.for_client(),
                    holds_reports=True,
                    on_event=self._mailroom.receive,
                    on_dialog=self._mailroom.put_to_user,
                )
                self.current = await window.__aenter__()
                self._watcher = asyncio.create_task(self._watch(window))
            return self.current

    async def close(self) -> None:
        if self.current:
            await self.current.close()

    async def _watch(self, window: AsyncWindow) -> None:
        await window.exited()
        self.current = None
        self._mailroom.window_ended(window.running())

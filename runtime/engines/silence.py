"""A timeout on silence that does not run while the process is suspended."""

import asyncio
from collections.abc import Callable
from types import TracebackType
from typing import Self

_BEATS = 8


class Silence:
    """It counts beats and not seconds, so a sleep of any length costs one beat."""

    def __init__(self, seconds: float, error: Callable[[], Exception]) -> None:
        self._beat_s, self._error = seconds / _BEATS, error
        self._silent_beats = 0
        self._timeout = asyncio.timeout(None)

    def broken(self) -> None:
        self._silent_beats = -1  # the beat that is under way does not count

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._timer = asyncio.get_running_loop().call_later(self._beat_s, self._beat)
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.cancel()
        try:
            await self._timeout.__aexit__(kind, error, traceback)
        except TimeoutError:
            raise self._error() from None

    def _beat(self) -> None:
        self._silent_beats += 1
        if self._silent_beats < _BEATS:
            self._timer = asyncio.get_running_loop().call_later(self._beat_s, self._beat)
        else:
            self._timeout.reschedule(0)

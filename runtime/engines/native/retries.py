"""How long to keep trying a provider that is limiting or failing: about a minute for each request."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from pydantic_ai.capabilities import TRANSIENT_MODEL_ERRORS, RetryOnModelErrors
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ModelTimeoutError

from ....actors.errors import describe

_PATIENCE_S = 65.0
_BACKOFFS = 7
"""Doubling from 0.6 s, less the library's jitter, these add up to 57 s on average."""


class Retries:
    def __init__(self, on_retry: Callable[[str], None]) -> None:
        self._on_retry = on_retry
        self.new_request()

    def new_request(self) -> None:
        self._give_up_at: float | None = None
        self._backoffs = 0

    def capability(self) -> RetryOnModelErrors[Any]:
        return RetryOnModelErrors(retry_on=self._again, max_attempts=99, initial_delay=0.6, max_delay=_PATIENCE_S)

    async def _again(self, error: Exception) -> bool:
        if not isinstance(error, TRANSIENT_MODEL_ERRORS) or is_stall(error):
            return False
        self._give_up_at = self._give_up_at or time.monotonic() + _PATIENCE_S
        asked_for = error.retry_after if isinstance(error, ModelAPIError) else None
        self._backoffs += asked_for is None
        if self._backoffs > _BACKOFFS or time.monotonic() + (asked_for or 0) > self._give_up_at:
            return False
        self._on_retry(f"HTTP {error.status_code}" if isinstance(error, ModelHTTPError) else describe(error))
        if asked_for is not None and asked_for < 0.7:  # or "Retry-After: 0" would use up the attempts at once
            await asyncio.sleep(0.7 - asked_for)
        return True


def is_stall(error: BaseException) -> bool:
    return isinstance(error, ModelTimeoutError) and not isinstance(error, ModelHTTPError)

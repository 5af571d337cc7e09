"""How long one request keeps trying after faults that may pass."""

import random
import time

from .faults import Fault

_PATIENCE_S = 65.0
_FIRST_WAIT_S = 0.5
_RETRIES: dict[Fault, int] = {"passing": 7, "broken": 3, "stalled": 1}
"""Doubling from the first wait, seven add up to about a minute."""


class Retries:
    def __init__(self) -> None:
        self._made = dict.fromkeys(_RETRIES, 0)
        self._give_up_at: float | None = None

    def wait_after(self, fault: Fault, asked_for_s: float | None) -> float | None:
        """Seconds until the next attempt, or `None` if there is to be none."""
        if fault not in _RETRIES:
            return None
        if fault == "passing" and asked_for_s is not None:
            self._give_up_at = self._give_up_at or time.monotonic() + _PATIENCE_S
            wait_s = max(asked_for_s, _FIRST_WAIT_S)
            return wait_s if time.monotonic() + wait_s <= self._give_up_at else None
        if self._made[fault] == _RETRIES[fault]:
            return None
        self._made[fault] += 1
        return _FIRST_WAIT_S * 2.0 ** (self._made[fault] - 1) * random.uniform(0.8, 1)

"""The text of the reply that is being written. When an attempt is repeated, nothing is shown twice."""

import os

from ...actors.messages import Text


class ReplyText:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._pieces: list[str] = []
        self._best_broken = self._shown = ""

    def forget_shown(self) -> None:
        self._shown = ""

    def begin_attempt(self) -> None:
        self._best_broken, self._pieces = self.so_far, []

    def add(self, piece: str) -> None:
        self._pieces.append(piece)

    @property
    def so_far(self) -> str:
        return "".join(self._pieces) or self._best_broken

    def news(self, *, is_whole: bool = False) -> Text | None:
        """What has not been shown yet. A new attempt is silent for as long as it repeats the broken one."""
        text, shown = "".join(self._pieces), self._shown
        self._pieces = [text]
        if text == shown or (shown.startswith(text) and not is_whole):
            return None
        kept = len(shown if text.startswith(shown) else os.path.commonprefix([text, shown]))  # noqa: RUF071
        self._shown = text
        return Text(text[kept:], len(shown) - kept)

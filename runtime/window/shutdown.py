"""What the supervisor's main thread waits for: a wish to close, or the supervisor's end."""

import os
import signal

_CLOSE, _ORDERLY, _FAILED = b"\xff", b"\xfe", b"\xfd"


class Shutdown:
    """A pipe and not a queue, because a signal that lands on another thread would leave a queue's reader asleep."""

    def __init__(self) -> None:
        self._heard, self._rung = os.pipe()
        os.set_blocking(self._rung, False)
        signal.set_wakeup_fd(self._rung)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: None)

    def ask_to_close(self) -> None:
        os.write(self._rung, _CLOSE)

    def ended(self, orderly: bool) -> None:
        os.write(self._rung, _ORDERLY if orderly else _FAILED)

    def wait(self) -> bool | None:
        """Whether the supervisor ended in order, or `None` if it should be asked to."""
        return {_ORDERLY: True, _FAILED: False}.get(os.read(self._heard, 1))

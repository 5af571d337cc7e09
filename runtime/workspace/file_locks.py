"""The lock on a file that is being changed. It is released by closing the file."""

import errno
import time

import portalocker


def try_lock(descriptor: int) -> bool:
    try:
        portalocker.lock(descriptor, portalocker.LOCK_EX | portalocker.LOCK_NB)
    except portalocker.AlreadyLocked:
        return False
    except portalocker.LockException as error:
        raise OSError(errno.ENOLCK, f"it cannot be locked ({error.__cause__ or error})") from error
    return True


def wait_for_lock(descriptor: int, deadline: float) -> None:
    """The wait is bounded, because the holder may be suspended."""
    while not try_lock(descriptor):
        if time.monotonic() > deadline:
            raise OSError(errno.EBUSY, "another program keeps it locked, so nothing was written")
        time.sleep(0.001)

"""Opening files below an agent's directory. No symlink is followed, so the path that was judged is the one opened."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class WorkspaceError(Exception):
    """An operation was not carried out. The message is for the model."""


@contextmanager
def explaining(name: str) -> Iterator[None]:
    """Turn an error from the system into one that names the file."""
    try:
        yield
    except FileNotFoundError:
        raise WorkspaceError(f"{name} does not exist.") from None
    except OSError as error:
        cause = "it is a broken or changing symlink" if error.errno == errno.ELOOP else error.strerror or error
        raise WorkspaceError(f"{name}: {cause}.") from None


class Directory:
    """A `name` is a path from the top with its symlinks already resolved. The top's own name is `.`.

    An absolute one is in Callboard's own home, where an agent may read a few things.
    """

    def __init__(self, top: str) -> None:
        self.top = top

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.top, name))

    @contextmanager
    def folder(self, name: str, *, make: bool = False) -> Iterator[int]:
        try:
            start, _, name = name.rpartition("/") if name.startswith("/") else (self.top, "", name)
            descriptor = os.open(start or "/", _FOLDER)
        except (FileNotFoundError, NotADirectoryError):
            raise WorkspaceError(f"Your directory, {self.top}, has been moved or deleted.") from None
        try:
            for part in filter(None, name.split("/")):
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                descriptor, above = os.open(part, _FOLDER, dir_fd=descriptor), descriptor
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    def reader(self, name: str) -> BufferedReader:
        with self.folder(os.path.dirname(name)) as folder:
            return open(open_regular(folder, os.path.basename(name)), "rb")


def open_regular(folder: int, name: str, flags: int = os.O_RDONLY) -> int:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)  # a named pipe would block
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
    return descriptor

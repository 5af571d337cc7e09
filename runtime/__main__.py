"""The `callboard` command."""

import io
import sys

from . import NOT_ON_WINDOWS


def main() -> None:
    if sys.platform == "win32":
        sys.exit(NOT_ON_WINDOWS)

    for stream in (sys.stdout, sys.stderr):  # a name or an answer may not fit the terminal's encoding
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")

    from .hosts.cli import app

    try:
        app(prog_name="callboard")
    except FileNotFoundError as error:
        if error.filename is not None:
            raise
        print("callboard: CWD_NOT_FOUND: The current directory has been deleted. Change to another.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()

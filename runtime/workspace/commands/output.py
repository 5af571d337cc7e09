"""A command's output: both ends for the model, and all of it in a file when there is too much."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ...store.files import make_folder, open_private

MAX_SHOWN_BYTES = 28_000
MAX_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**16


class Output:
    """Its pipe is read for as long as anything has it open, so that a server left running never blocks or dies."""

    def __init__(self, folder: Path, on_flood: Callable[[], object], on_data: Callable[[bytes], None]) -> None:
        self._folder, self._on_flood, self._on_data = folder, on_flood, on_data
        self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)
        self._start, self._end, self._size = bytearray(), b"", 0
        self._file: BinaryIO | None = None
        self._path: Path | None = None
        self._is_wanted = self.is_open = True
        asyncio.get_running_loop().add_reader(self._reading, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._reading, _CHUNK_BYTES)
        except BlockingIOError:
            return False
        if not data:
            asyncio.get_running_loop().remove_reader(self._reading)
            os.close(self._reading)
            self.is_open = False
        elif self._is_wanted:
            self._keep(data)
        return bool(data)

    def _keep(self, data: bytes) -> None:
        self._on_data(data)
        self._size += len(data)
        self._end = (self._end + data)[-MAX_SHOWN_BYTES // 2 :]
        if len(self._start) <= MAX_SHOWN_BYTES:
            self._start += data
            if len(self._start) > MAX_SHOWN_BYTES:
                self._save(bytes(self._start), is_first=True)
        elif self._size > MAX_BYTES:
            self._on_flood()
        else:
            self._save(data, is_first=False)

    def _save(self, data: bytes, *, is_first: bool) -> None:
        try:
            if is_first:
                make_folder(self._folder)
                self._path = self._folder / f"{secrets.token_hex(4)}.txt"
                self._file = open(self._path, "wb", opener=open_private)  # noqa: SIM115
            if self._file:
                self._file.write(data)
        except OSError:  # a full disk must not end the command
            self._file = self._path = None

    def text(self) -> str:
        """Call once, when the command has ended."""
        os.close(self.writing)
        for _ in range(32):  # what the pipe holds, but not all that something left running may write
            if not (self.is_open and self._read()):
                break
        self._is_wanted = False
        if self._size <= MAX_SHOWN_BYTES:
            return self._start.decode(errors="replace")
        if self._file:
            with suppress(OSError):
                self._file.close()
        where = f"All of it is in {self._path}: read or grep that." if self._path else "It could not be saved."
        start, end = (each.decode(errors="replace") for each in (self._start[: MAX_SHOWN_BYTES // 2], self._end))
        return f"{start}\n[… The output has {self._size:,} bytes. {where} …]\n{end}"

"""What the command line chose."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    rounds: int
    only: list | None
    formats: list
    items: list
    files: int
    streams: list
    paced_pieces: int

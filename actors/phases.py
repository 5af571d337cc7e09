"""The phases of the actors, and every move between them."""

from enum import Enum, auto
from typing import TypeVar


class CyclePhase(Enum):
    IDLE = auto()
    ACQUIRING = auto()
    HOLDING = auto()


class Phase(Enum):
    PREPARING = auto()
    MOUNTING = auto()
    COMMITTING = auto()
    RUNNING = auto()
    WAITING = auto()
    DISPOSING = auto()
    SAVING = auto()
    DONE = auto()


_MOVES: dict[Enum, set[Enum]] = {
    CyclePhase.IDLE: {CyclePhase.ACQUIRING},
    CyclePhase.ACQUIRING: {CyclePhase.HOLDING, CyclePhase.IDLE},
    CyclePhase.HOLDING: {CyclePhase.IDLE},
    Phase.PREPARING: {Phase.MOUNTING, Phase.DISPOSING},
    Phase.MOUNTING: {Phase.COMMITTING, Phase.DISPOSING},
    Phase.COMMITTING: {Phase.RUNNING, Phase.DISPOSING},  # to RUNNING is the point of no return
    Phase.RUNNING: {Phase.WAITING, Phase.DISPOSING},
    Phase.WAITING: {Phase.RUNNING, Phase.DISPOSING},
    Phase.DISPOSING: {Phase.SAVING},
    Phase.SAVING: {Phase.DONE},
    Phase.DONE: set(),
}

NOT_STEERABLE_WHILE = {
    Phase.PREPARING: "is still opening",
    Phase.MOUNTING: "is still opening",
    Phase.COMMITTING: "is still opening",
    Phase.WAITING: "has finished talking and is waiting for its children",
    Phase.DISPOSING: "is closing",
    Phase.SAVING: "is closing",
    Phase.DONE: "is closing",
}

AnyPhase = TypeVar("AnyPhase", CyclePhase, Phase)


def move(current: AnyPhase, to: AnyPhase) -> AnyPhase:
    if to not in _MOVES[current]:
        raise AssertionError(f"no move from {current} to {to}")
    return to

"""What is saved about a subagent, and the shape of a saved tree."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from .messages import AgentPath, EngineName, State, Thinking

ROOT = "root"
"""The root's id as an owner."""

Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
"""Ids and hashes become file names, so nothing else may pass for one."""


class Role(Struct, frozen=True, omit_defaults=True):
    name: str
    description: str = ""
    prompt: str = ""
    tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    model: str | None = None
    thinking: Thinking | None = None
    max_turns: int | None = None
    worktree: bool = False
    engine: EngineName | None = None
    skills: tuple[str, ...] = ()


class Worktree(Struct, frozen=True):
    repository: str
    branch: str
    base: str


class Record(Struct, frozen=True, kw_only=True, gc=False):
    id: Digest
    name: str
    role: str
    role_hash: Digest
    engine: str
    directory: str
    state: State
    has_children: bool
    updated: float
    latest_from: Annotated[int, Meta(ge=0)]
    """The byte of the history at which the latest execution starts."""
    worktree: Worktree | None = None
    model: str | None = None
    thinking: Thinking | None = None
    """Where a host has named them on an ask, in place of the history's own."""


Owners = Mapping[str, Mapping[str, Record]]
"""Each owner's direct children, by name."""


def shown_state(record: Record, *, live: bool) -> State | None:
    """A record that nobody is running looks as recovery will leave it: interrupted, or gone (`None`)."""
    if live or record.state in ("idle", "interrupted"):
        return record.state
    return "interrupted" if record.state == "running" else None


def walk(
    owners: Owners, is_live: Callable[[Record], bool], owner: str = ROOT, above: AgentPath = ()
) -> Iterator[tuple[AgentPath, Record, State]]:
    """Every subagent there is to show, each before its children."""
    for record in owners.get(owner, {}).values():
        if state := shown_state(record, live=is_live(record)):
            path = (*above, record.name)
            yield path, record, state
            if record.has_children:
                yield from walk(owners, is_live, record.id, path)

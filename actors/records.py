"""What is saved about a subagent, and the shape of a saved tree."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from .errors import Error, RefusedError
from .forks import Forked
from .messages import AgentInfo, AgentPath, EngineName, Outcome, Progress, Resources, State, Thinking, Usage
from .model_text import children_text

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
    check: str | None = None
    forked: Forked | None = None
    resources: Resources | None = None


class Worktree(Struct, frozen=True):
    repository: str
    branch: str
    base: str


class Ending(Struct, frozen=True, omit_defaults=True, gc=False):
    """How a subagent's latest execution ended."""

    outcome: Outcome
    error: Error | None = None
    usage: Usage | None = None
    has_output: bool = False
    user_steers: str | None = None


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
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
    """Where a host has named them on an ask, in place of those in the history's header."""
    latest_model: str | None = None
    delegates: bool = False
    executions: int = 0
    window: str | None = None
    """The window that ran the latest execution."""
    journal: str | None = None
    """The tag of the latest execution's changes."""
    ending: Ending | None = None
    spent: Usage | None = None
    created_by: Digest | None = None
    latest_request: Digest | None = None
    """The fingerprints of the host's requests that made it, and that it last worked on."""
    functions: tuple[str, ...] = ()
    """The host's functions that it has had."""

    @property
    def receipt(self) -> str:
        """Names the latest execution, for noting that its parent has heard how it ended."""
        return f"{self.id}-{self.executions}"


Owners = Mapping[str, Mapping[str, Record]]
"""Each owner's direct children, by name."""
Running = Mapping[str, Progress]
"""The latest progress of the executions that are running, by their receipts."""


_CUT_OFF = Ending("aborted", Error("ABORTED", "Its window ended before it could save how the work ended."))


def as_shown(record: Record, *, live: bool) -> Record | None:
    """A record that nobody is running looks as recovery will leave it: interrupted, or gone."""
    if live or record.state in ("idle", "interrupted"):
        return record
    return replace(record, state="interrupted", ending=_CUT_OFF) if record.state == "running" else None


def walk(
    owners: Owners, is_live: Callable[[Record], bool], owner: str = ROOT, above: AgentPath = ()
) -> Iterator[tuple[AgentPath, Record]]:
    """Every subagent there is to show, each before its children."""
    for saved in owners.get(owner, {}).values():
        if record := as_shown(saved, live=is_live(saved)):
            path = (*above, record.name)
            yield path, record
            if record.has_children:
                yield from walk(owners, is_live, record.id, path)


def info(
    path: AgentPath, record: Record, history: str = "", pid: int | None = None, running: Running | None = None
) -> AgentInfo:
    ending, progress = record.ending, running.get(record.receipt) if running and record.state == "running" else None
    outcome, usage = (ending.outcome, ending.usage) if ending else (None, None)
    return AgentInfo(
        path,
        record.role,
        record.state,
        history,
        record.updated,
        pid,
        outcome,
        record.latest_model,
        usage,
        (record.spent or Usage()) + progress.usage if progress else record.spent,
        progress.activity if progress else None,
    )


def no_such_child(name: str, children: Iterable[Record | None]) -> RefusedError:
    listed = children_text([info((each.name,), each) for each in children if each])
    return RefusedError("SUBAGENT_NOT_FOUND", f"There is no subagent {name!r}. {listed}")

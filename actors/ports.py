"""What the actors need from the runtime. Methods raise `RefusedError`; slow ones are called off the mailbox."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ParamSpec, Protocol, TypeVar

from .messages import (
    AgentPath,
    Answer,
    Ask,
    Changes,
    Configure,
    Configured,
    Create,
    Dialog,
    Holder,
    Merged,
    Report,
    RequestId,
    ToolDefinition,
    Tree,
    Undone,
    Usage,
    WorktreeChanges,
)
from .news import Untold
from .permissions import Checkout
from .records import ROOT, Owners, Record, Role, Running
from .worker_messages import FromWorker, Gone, Launched, ModelChoice, Mount, ToWorker

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Limits:
    max_depth: int
    max_live_agents: int
    ui_timeout_ms: int
    max_cost_usd: float | None


@dataclass(frozen=True)
class Caller:
    """A parent, as far as its children depend on it."""

    directories: tuple[str, ...]
    """The root's directory first and its own last."""
    id: str = ROOT
    path: AgentPath = ()
    choice: ModelChoice | None = None
    denied_tools: tuple[str, ...] = ()
    worktree: Checkout | None = None
    journal: str | None = None
    """The tag of its own changes, below which its children's go."""
    host_trusts: bool | None = None
    """What the user told the host about the window's directory."""
    role: str = ROOT
    stream: RequestId | None = None
    """The host's request that wants its events, and its descendants'."""

    @property
    def working_directory(self) -> str:
        """Where it really works."""
        own = self.directories[-1]
        return self.worktree.counterpart_of(own) if self.worktree else own


@dataclass(frozen=True)
class Assignment:
    """An admitted create or ask. `basis` is the role to create from, or the record to continue."""

    request: Create | Ask
    id: str
    basis: Role | Record
    caller: Caller
    snapshot: "Snapshot"
    by_model: bool
    by_host: bool
    delegates: bool
    parents_mount: Mount | None = None
    fingerprint: str | None = None
    """Of a host's request."""


@dataclass(frozen=True)
class Plan:
    """All that an execution or a root turn starts from."""

    mount: Mount
    as_caller: Caller
    snapshot: "Snapshot"
    limits: Limits
    news: Untold | None = None
    approval: Dialog | None = None
    """The user must say yes to this before anything is started."""
    history_header: bytes = b""
    role: Role | None = None
    """With the header, what is saved for a new subagent."""
    note: str | None = None
    prompt: str | None = None
    """In place of the request's."""


class Lock(Protocol):
    def fileno(self) -> int: ...

    def release(self) -> None: ...


class Cycle(Lock, Protocol):
    """The tree, for as long as this window holds its lock."""

    @property
    def directory(self) -> str: ...

    @property
    def owners(self) -> Owners:
        """What is on disk now."""

    @property
    def holder(self) -> Holder: ...

    def create(self, owner: str, record: Record, role: Role, history_header: bytes) -> None: ...

    def save(self, owner: str, record: Record, output: object = None) -> None: ...

    def discard(self, owner: str, record: Record) -> None:
        """Delete it and its descendants."""


class Store(Protocol):
    def begin_cycle(self) -> Cycle:
        """Try the lock once, then reload and recover. If this raises, the lock is not held."""

    def begin_turn(self) -> Lock: ...

    def refuse_if_held(self) -> None: ...

    def status(self) -> Tree: ...

    def child(self, name: str) -> Record:
        """Of the root, without the lock."""

    def history_path(self, record: Record) -> str: ...

    def directory(self) -> str: ...

    def save_report(self, report: Report, fingerprint: str) -> None: ...

    def has_report(self, name: str, fingerprint: str) -> bool:
        """This is quick."""

    def saved_report(self, name: str, fingerprint: str) -> Report | None: ...

    def note_progress(self, running: Running) -> None:
        """For other windows to see. This is quick and does not raise."""

    def note_root_activity(self, activity: str | None) -> None:
        """The same, by the holder of the root's turn."""

    def note_latest_turn(self, tag: str) -> None: ...

    def news_for_root(self) -> Untold | None: ...

    def acknowledge(self, receipts: Iterable[str]) -> None:
        """Note that a parent has heard of these endings. This is quick, needs no lock and does not raise."""


class Errands(Protocol):
    """Calls of workspace functions, each in a process below a keeper."""

    def run(self, function: Callable[P, T], *arguments: P.args, **_: P.kwargs) -> T: ...

    def stop(self, *, for_good: bool) -> None:
        """End the one that is running, and with `for_good` refuse later ones."""


class Review(Protocol):
    """Of one execution's changes."""

    def diff(self, errands: Errands) -> Changes: ...

    def undo(self, errands: Errands) -> Undone: ...

    def merge(self, errands: Errands, cycle: Cycle) -> Merged: ...

    def remove(self, errands: Errands, cycle: Cycle) -> list[str]:
        """Returns the worktrees that are kept, because they hold work."""


class Snapshot(Protocol):
    """Settings, roles and trust as they were at one moment. `limits` and `role` read nothing more."""

    @property
    def limits(self) -> Limits: ...

    def role(self, request: Create) -> Role: ...

    def plan(self, assignment: Assignment, cycle: Cycle, errands: Errands) -> tuple[Plan, Record]:
        """Check directory, trust and history, in that order."""

    def will_make_worktree(self, record: Record, errands: Errands) -> bool: ...

    def open_workspace(
        self, assignment: Assignment, plan: Plan, record: Record, errands: Errands
    ) -> tuple[Plan, Record]: ...

    def discard_worktree(self, record: Record, errands: Errands) -> None: ...

    def close_workspace(self, plan: Plan, record: Record, errands: Errands) -> WorktreeChanges | None:
        """Waits until nothing of it runs on a cluster. Does not raise."""

    def changes(self, plan: Plan) -> tuple[str, ...]:
        """Does not raise."""

    def review(self, caller: Caller, record: Record | None) -> Review: ...


class Planner(Protocol):
    def snapshot(self, directories: tuple[str, ...], otherwise: Snapshot | None) -> Snapshot:
        """Does not raise. Running work passes its own, to go on with if a file has been broken since."""

    def tools(self) -> tuple[ToolDefinition, ...]: ...

    def configure(self, request: Configure) -> Configured: ...

    def note_turn(self, usage: Usage, context: float | None) -> None:
        """By the holder of the root's turn. Does not raise."""

    def offer(self, functions: tuple[ToolDefinition, ...]) -> None:
        """This is quick."""

    def plan_turn(self, *, is_prompted: bool) -> Plan: ...

    def diff_for_root(self, name: str | None, errands: Errands) -> Changes: ...

    def saved_answer(self, record: Record) -> str: ...

    def answer(self, record: Record, offset: int) -> Answer: ...


class Worker(Protocol):
    """Neither method blocks or raises."""

    def send(self, message: ToWorker) -> None: ...

    def kill(self) -> None: ...


class Launcher(Protocol):
    def launch(self, lock: Lock | None, tell: Callable[[FromWorker | Launched | Gone], None]) -> Worker:
        """Start a fresh process that shares `lock`, without waiting for it. `Gone` follows, whatever happens."""

    def expect(self, choice: ModelChoice) -> None:
        """The next worker needs this model, and later ones are likely to. This is quick."""

    def errands(self, lock: Lock | None) -> Errands: ...


@dataclass(frozen=True)
class Ports:
    store: Store
    planner: Planner
    launcher: Launcher

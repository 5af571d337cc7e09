"""What the actors need from the runtime. Methods raise `RefusedError`; slow ones are called off the mailbox."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from .messages import AgentPath, Answer, Ask, Create, Holder, ToolDefinition, Tree, WorktreeChanges
from .permissions import Checkout
from .records import ROOT, Owners, Record, Role
from .worker_messages import FromWorker, Gone, Launched, ModelChoice, Mount, Question, ToWorker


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
    host_trusts: bool | None = None
    """What the user told the host about the window's directory."""

    @property
    def working_directory(self) -> str:
        """Where it really works."""
        own = self.directories[-1]
        return self.worktree.path + own.removeprefix(self.worktree.repository) if self.worktree else own


@dataclass(frozen=True)
class Assignment:
    """An admitted create or ask. `basis` is the role to create from, or the record to continue."""

    request: Create | Ask
    id: str
    basis: Role | Record
    caller: Caller
    by_model: bool


@dataclass(frozen=True)
class Plan:
    record: Record
    mount: Mount
    as_caller: Caller
    question: Question | None = None
    """The user must say yes to this before anything is started."""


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

    def create(self, owner: str, record: Record, role: Role, mount: Mount) -> None: ...

    def save(self, owner: str, record: Record) -> None: ...

    def discard(self, owner: str, record: Record) -> None: ...


class Store(Protocol):
    def begin_cycle(self) -> Cycle:
        """Try the lock once, then reload and recover. If this raises, the lock is not held."""

    def begin_turn(self) -> Lock: ...

    def refuse_if_held(self) -> None: ...

    def directory(self) -> str: ...

    def status(self) -> Tree: ...

    def answer(self, name: str, offset: int) -> Answer: ...

    def history_path(self, record: Record) -> str: ...

    def saved_answer(self, record: Record) -> str: ...


class Planner(Protocol):
    """Applies settings, roles and trust."""

    def limits(self, root_directory: str) -> Limits: ...

    def role(self, name: str | None, directory: str) -> Role: ...

    def tools(self, directory: str) -> tuple[ToolDefinition, ...]: ...

    def plan(self, assignment: Assignment) -> Plan:
        """Check directory, trust and history, in that order, and open the worktree if there is one."""

    def plan_turn(self) -> Mount: ...

    def close_worktree(self, record: Record) -> WorktreeChanges | None: ...


class Worker(Protocol):
    """Neither method blocks or raises."""

    def send(self, message: ToWorker) -> None: ...

    def kill(self) -> None: ...


class Launcher(Protocol):
    def launch(self, lock: Lock, tell: Callable[[FromWorker | Launched | Gone], None]) -> Worker:
        """Start a fresh process that shares `lock`, without waiting for it. `Gone` follows, whatever happens."""


@dataclass(frozen=True)
class Ports:
    store: Store
    planner: Planner
    launcher: Launcher

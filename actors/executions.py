"""The executions that a cycle has running, and the rules by which one more is admitted."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from . import resuming
from .errors import RefusedError
from .mailbox import Ref
from .messages import AgentPath, Ask, Create, Progress, Tree
from .policy import ToolPolicy
from .ports import Assignment, Caller, Cycle, Snapshot, Store
from .records import Record, Role, Running, as_shown, info, no_such_child, walk
from .signals import Envelope


@dataclass
class Execution:
    actor: Ref
    assignment: Assignment
    opener: Envelope
    pid: int | None = None
    progress: Progress | None = None

    @property
    def path(self) -> AgentPath:
        return (*self.assignment.caller.path, self.assignment.request.name)


class Executions:
    """Being listed here is what reserves a name and a slot, and what makes a subagent busy."""

    def __init__(self, cycle: Cycle, store: Store) -> None:
        self.cycle, self._store = cycle, store
        self._by_name: dict[tuple[str, str], Execution] = {}
        self._by_path: dict[AgentPath, Execution] = {}
        self.by_actor: dict[Ref, Execution] = {}
        self.under_review: set[tuple[str, str | None]] = set()
        """The subagents that an undo, a merge or a removal keeps busy."""

    def __iter__(self) -> Iterator[Execution]:
        return iter(list(self.by_actor.values()))

    def add(self, execution: Execution) -> None:
        assignment = execution.assignment
        self._by_name[assignment.caller.id, assignment.request.name] = self.by_actor[execution.actor] = execution
        self._by_path[execution.path] = execution

    def remove(self, actor: Ref) -> Execution:
        execution = self.by_actor.pop(actor)
        del (
            self._by_name[execution.assignment.caller.id, execution.assignment.request.name],
            self._by_path[execution.path],
        )
        return execution

    def caller(self, envelope: Envelope) -> Caller:
        journal = envelope.plan.mount.journal.tag if envelope.plan else None
        return envelope.caller or Caller(
            (self.cycle.directory,), choice=envelope.choice, journal=journal, host_trusts=envelope.host_trusts
        )

    def running(self, caller: Caller, name: str) -> Execution | None:
        """The child's execution, or `None` if it is idle. Refuses a name that the caller does not have."""
        if execution := self._by_name.get((caller.id, name)):
            return execution
        self.child(caller, name)
        return None

    def child(self, caller: Caller, name: str) -> Record:
        if found := self._find(caller, name):
            return found
        raise no_such_child(name, (self._find(caller, each) for each in self.cycle.owners.get(caller.id, {})))

    def _find(self, caller: Caller, name: str) -> Record | None:
        record = self.cycle.owners.get(caller.id, {}).get(name)
        return record and as_shown(record, live=(caller.id, name) in self._by_name)

    def admit(self, request: Create | Ask, envelope: Envelope, snapshot: Snapshot) -> Assignment | None:
        """Judge name, depth, role, busy state and the live limit, in that order. `None` if it has a saved report."""
        caller, name, limits = self.caller(envelope), request.name, snapshot.limits
        busy = (caller.id, name) in self._by_name or (caller.id, name) in self.under_review
        resumed = resuming.fingerprint(request, snapshot) if resuming.resumes(envelope) else None
        if resumed and not busy and self._store.has_report(name, resumed):  # saved since it was looked for
            return None
        if isinstance(request, Create) and (busy or self._find(caller, name)):
            if not resumed or resumed != self._created_by(caller, name):
                why = ", made by a request with another prompt, role, schema or option" * bool(resumed)
                raise RefusedError("SUBAGENT_NAME_EXISTS", f"There is a subagent {name!r} already{why}.")
            request = resuming.as_ask(request)
        if isinstance(request, Ask):
            self.running(caller, name)
        if len(caller.path) >= limits.max_depth:
            raise RefusedError("DEPTH_LIMIT", f"Subagents may nest {limits.max_depth} deep (max_depth).")
        basis: Role | Record
        if isinstance(request, Create):
            basis = snapshot.role(request)
            policy = ToolPolicy(basis.tools, basis.disallowed_tools)
            identity, delegates = secrets.token_hex(16), policy.may_delegate(in_parents_directory=not request.cwd)
        elif busy:
            raise RefusedError("SUBAGENT_BUSY", f"Subagent {name!r} is still working.")
        else:
            basis = self.child(caller, name)
            identity, delegates = basis.id, basis.delegates or basis.has_children
        self._refuse_if_full(caller, limits.max_live_agents, self._room_for_children(delegates) * request.leave_room)
        by_host, parents_mount = envelope.sender is None, envelope.plan.mount if envelope.plan else None
        fingerprint = resumed or (None if envelope.by_model else resuming.fingerprint(request, snapshot))
        return Assignment(
            request,
            identity,
            basis,
            caller,
            snapshot,
            envelope.by_model,
            by_host,
            delegates,
            parents_mount,
            fingerprint,
        )

    def _created_by(self, caller: Caller, name: str) -> str | None:
        if (execution := self._by_name.get((caller.id, name))) and isinstance(execution.assignment.request, Create):
            return execution.assignment.fingerprint
        return self.child(caller, name).created_by

    def reserve_for_review(self, caller: Caller, name: str | None) -> Record | None:
        """Without a name, it is the root's last turn, whose descendants may be any subagent."""
        record = None if name is None else self.child(caller, name)
        if (caller.id, name) in self.under_review or (
            self.by_actor if name is None else (caller.id, name) in self._by_name
        ):
            raise RefusedError("SUBAGENT_BUSY", f"{f'Subagent {name!r}' if name else 'A subagent'} is still working.")
        self.under_review.add((caller.id, name))
        return record

    def _room_for_children(self, also_delegates: bool) -> int:
        """One slot for each running subagent that may delegate and has no child running."""
        parents = {owner for owner, _ in self._by_name}
        return also_delegates + sum(each.assignment.delegates and each.assignment.id not in parents for each in self)

    def _refuse_if_full(self, caller: Caller, limit: int, kept_free: int) -> None:
        if (live := len(self.by_actor)) and live + kept_free >= limit:
            message = f"{live} subagents are running, and the limit is {limit} (max_live_agents)."
            if any(owner == caller.id for owner, _ in self._by_name):
                raise RefusedError("LIVE_AGENT_LIMIT", f"{message} A report from one of yours will free a slot.")
            raise RefusedError("LIVE_AGENT_LIMIT", f"{message} None is yours, so no report is coming.")

    def note(self, progress: Progress) -> None:
        if execution := self._by_path.get(progress.path):
            execution.progress = progress

    def progress(self) -> Running:
        records = ((self._find(each.assignment.caller, each.path[-1]), each.progress) for each in self)
        return {record.receipt: progress for record, progress in records if record and progress}

    def tree(self) -> Tree:
        pids, running = {execution.assignment.id: execution.pid for execution in self}, self.progress()
        agents = tuple(
            info(path, record, self._store.history_path(record), pids.get(record.id), running)
            for path, record in walk(self.cycle.owners, lambda record: record.id in pids)
        )
        return Tree("mine", agents, self.cycle.holder)

"""The executions that a cycle has running, and the rules by which one more is admitted."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from .errors import RefusedError
from .mailbox import Ref
from .messages import AgentInfo, Ask, Create, State, Tree
from .model_text import children_text
from .ports import Assignment, Caller, Cycle, Limits, Ports
from .records import Record, Role, shown_state, walk
from .signals import Asked


@dataclass
class Execution:
    actor: Ref
    assignment: Assignment
    asked: Asked
    pid: int | None = None


class Executions:
    """Being listed here is what reserves a name and a slot, and what makes a subagent busy."""

    def __init__(self, cycle: Cycle, ports: Ports) -> None:
        self.cycle, self._ports = cycle, ports
        self._by_name: dict[tuple[str, str], Execution] = {}
        self._by_actor: dict[Ref, Execution] = {}

    def __iter__(self) -> Iterator[Execution]:
        return iter(list(self._by_actor.values()))

    def __getitem__(self, actor: Ref) -> Execution:
        return self._by_actor[actor]

    def add(self, execution: Execution) -> None:
        assignment = execution.assignment
        self._by_name[assignment.caller.id, assignment.request.name] = self._by_actor[execution.actor] = execution

    def remove(self, actor: Ref) -> Execution:
        execution = self._by_actor.pop(actor)
        del self._by_name[execution.assignment.caller.id, execution.assignment.request.name]
        return execution

    def caller(self, asked: Asked) -> Caller:
        return asked.caller or Caller((self.cycle.directory,), choice=asked.choice, host_trusts=asked.host_trusts)

    def running(self, caller: Caller, name: str) -> Execution | None:
        """The child's execution, or `None` if it is idle. Refuses a name that the caller does not have."""
        if execution := self._by_name.get((caller.id, name)):
            return execution
        self.child(caller, name)
        return None

    def child(self, caller: Caller, name: str) -> tuple[Record, State]:
        if found := self._find(caller, name):
            return found
        children = [agent for agent in self.tree().agents if agent.path[:-1] == caller.path]
        raise RefusedError("SUBAGENT_NOT_FOUND", f"There is no subagent {name!r}. {children_text(children)}")

    def _find(self, caller: Caller, name: str) -> tuple[Record, State] | None:
        record = self.cycle.owners.get(caller.id, {}).get(name)
        state = record and shown_state(record, live=(caller.id, name) in self._by_name)
        return (record, state) if record and state else None

    def admit(self, request: Create | Ask, asked: Asked, limits: Limits) -> Assignment:
        """Judge name, depth, role, busy state and the live limit, in that order."""
        caller, name = self.caller(asked), request.name
        busy = (caller.id, name) in self._by_name
        if isinstance(request, Create) and (busy or self._find(caller, name)):
            raise RefusedError("SUBAGENT_NAME_EXISTS", f"There is a subagent {name!r} already.")
        if isinstance(request, Ask):
            self.running(caller, name)
        if len(caller.path) >= limits.max_depth:
            raise RefusedError("DEPTH_LIMIT", f"Subagents may nest {limits.max_depth} deep (max_depth).")
        basis: Role | Record
        if isinstance(request, Create):
            basis = self._ports.planner.role(request.role, caller.directories[-1])
        elif busy:
            raise RefusedError("SUBAGENT_BUSY", f"Subagent {name!r} is still working.")
        else:
            basis, _ = self.child(caller, name)
        if len(self._by_actor) >= limits.max_live_agents:
            message = f"{len(self._by_actor)} subagents are running, which is the limit (max_live_agents)."
            raise RefusedError("LIVE_AGENT_LIMIT", message)
        identity = basis.id if isinstance(basis, Record) else secrets.token_hex(16)
        return Assignment(request, identity, basis, caller, asked.by_model)

    def tree(self) -> Tree:
        pids = {execution.assignment.id: execution.pid for execution in self}
        history = self._ports.store.history_path
        agents = tuple(
            AgentInfo(path, record.role, state, history(record), record.updated, pids.get(record.id))
            for path, record, state in walk(self.cycle.owners, lambda record: record.id in pids)
        )
        return Tree("mine", agents, self.cycle.holder)

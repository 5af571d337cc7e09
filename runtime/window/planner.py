"""Turns an admitted request into a record and a mount, by way of settings, roles, trust and the store."""

import os
import time
from collections.abc import Callable
from dataclasses import replace as evolve
from pathlib import Path

from msgspec.structs import replace

from ...actors import briefing, model_tools
from ...actors.errors import RefusedError
from ...actors.messages import Create, EngineName, ToolDefinition, WorktreeChanges
from ...actors.permissions import Checkout, Permissions
from ...actors.policy import DELEGATE, ToolPolicy, matches
from ...actors.ports import Assignment, Caller, Limits, Plan
from ...actors.records import Record, Role, Worktree
from ...actors.worker_messages import ModelChoice, Mount, Question, Services
from ..project import models, services
from ..project.context import context_text
from ..project.projects import Projects, resolve
from ..project.settings import DEFAULT_MAX_TURNS, Settings, lowest, user_settings
from ..project.trust import project_folder
from ..store import history, worktrees
from ..store.files import damaged
from ..store.roles import load_role, role_hash
from ..store.tree import TreeStore
from ..workspace.permissions.judge import Judge
from .options import Options

_ROOT_ROLE = Role(
    "root",
    prompt="You are a capable assistant working in the user's project. Do small things yourself. Give larger or "
    "independent pieces of work to subagents, several at once where you can. When their reports have arrived, give "
    "the user one complete answer.",
    tools=("*", DELEGATE),
)


class WindowPlanner:
    def __init__(self, options: Options, store: TreeStore, projects: Projects, notify: Callable[[str], None]) -> None:
        self._options, self._store, self._root = options, store, store.root
        self._projects, self._notify = projects, notify

    def limits(self, root_directory: str) -> Limits:
        settings = self._projects.settings(root_directory)
        max_live = self._options.max_live or settings.max_live_agents
        return Limits(settings.max_depth, max_live, settings.ui_timeout_ms, settings.max_cost_usd)

    def role(self, name: str | None, directory: str) -> Role:
        return self._projects.role(name, directory)

    def tools(self, directory: str) -> tuple[ToolDefinition, ...]:
        aliases = user_settings(self._root.home).model_aliases
        projects = self._projects
        return model_tools.definitions(projects.roles(directory), aliases, projects.external_directories(directory))

    def plan_turn(self) -> Mount:
        directory = self._store.directory()
        root = Caller((directory,))
        self._projects.check_directory(directory, root)
        settings = self._projects.settings(directory)
        choice = ModelChoice(self._required_default(settings))
        mount = self._mount(root, _ROOT_ROLE, str(self._root.session_file), choice, delegates=True)
        return replace(mount, stream_text=True)

    def plan(self, assignment: Assignment) -> Plan:
        request, caller, basis = assignment.request, assignment.caller, assignment.basis
        path = self._root.history(assignment.id)
        settings = self._projects.settings(caller.directories[0])
        fallback = None
        if isinstance(basis, Role):
            assert isinstance(request, Create)
            role, record = basis, self._new_record(assignment, request, basis)
            choice = self._choose_model(assignment, request, role, settings)
        else:
            role = load_role(self._root, basis.role_hash)
            self._projects.check_directory(basis.directory, caller)
            basis = self._with_current_base(basis, caller)
            choice, end = history.inspect(path, basis.id, self._root.key)
            if choice.engine != basis.engine:
                raise damaged(path, f"is not a history of the {basis.engine} engine", "SESSION_HISTORY_UNAVAILABLE")
            default = models.default_model(self._options.model, settings)
            named = models.from_request(request.model, default, choice.engine, settings, self._notify, by_model=False)
            model = models.spelled_for(choice.engine, named) if named else basis.model
            record = replace(basis, latest_from=end, model=model, thinking=request.thinking or basis.thinking)
            choice = replace(choice, model=model or choice.model, thinking=record.thinking or choice.thinking)
            fallback = None if named else default
        at_home = record.directory == caller.directories[-1]
        agent = Caller(
            directories=(*caller.directories, record.directory),
            id=record.id,
            path=(*caller.path, record.name),
            denied_tools=(*caller.denied_tools, *role.disallowed_tools),
            worktree=caller.worktree if at_home else None,
            host_trusts=caller.host_trusts,
        )
        if record.worktree:
            agent = evolve(agent, worktree=Checkout(str(self._worktree_path(record)), record.worktree.repository))
        delegates = ToolPolicy(role.tools, agent.denied_tools).may_delegate(in_parents_directory=at_home)
        role = replace(role, max_turns=request.max_turns or role.max_turns)
        mount = self._mount(agent, role, path, choice, delegates=delegates)
        question = self._question_before(assignment, mount)
        if record.worktree:  # last, so that no refusal can leave one behind
            worktrees.check_out(record.worktree, self._worktree_path(record))
            os.makedirs(mount.directory, exist_ok=True)
        return Plan(
            record,
            replace(
                mount,
                fallback=fallback,
                timeout_s=request.timeout_s,
                changes_model=bool(request.model or request.thinking),
                output_schema=request.output_schema,
            ),
            agent,
            question,
        )

    def _question_before(self, assignment: Assignment, mount: Mount) -> Question | None:
        """Pi asks for no approval, so an agent that must ask could get around that through a child on Pi."""
        if mount.engine != "pi":
            return None
        verdict = Judge(mount.directory, mount.permissions).unconfined_child("Pi")
        if (
            not assignment.by_model or (assignment.caller.choice or ModelChoice()).engine == "pi"
        ):  # the user's own choice
            if verdict.effect == "deny" and verdict.by_rule:
                self._notify(f"A subagent runs without one of your rules: {verdict.because}.")
            return None
        if verdict.effect == "deny":
            raise RefusedError("ABORTED", f"Not started, because {verdict.because}.")
        title = f"Pi subagent {assignment.request.name!r}: {assignment.request.prompt}"
        return Question("confirm", title, (), verdict.approval(mount.directory)) if verdict.effect == "ask" else None

    def close_worktree(self, record: Record) -> WorktreeChanges | None:
        return worktrees.close(record.worktree, self._worktree_path(record)) if record.worktree else None

    def _worktree_path(self, record: Record) -> Path:
        return self._root.worktrees / record.id

    def _with_current_base(self, record: Record, caller: Caller) -> Record:
        """A worktree whose branch is gone, merged or never used, is made again from where its parent is now."""
        if record.worktree is None or worktrees.exists(record.worktree, self._worktree_path(record)):
            return record
        return replace(record, worktree=self._choose_worktree(record.directory, caller, record.name, record.id))

    @staticmethod
    def _choose_worktree(directory: str, caller: Caller, name: str, agent: str) -> Worktree:
        start = caller.working_directory if directory == caller.directories[-1] else directory
        return worktrees.choose(directory, start, name, agent)

    def _new_record(self, assignment: Assignment, request: Create, role: Role) -> Record:
        caller = assignment.caller
        own = caller.directories[-1]
        directory = resolve(request.cwd, own) if request.cwd else own
        if directory == caller.working_directory:
            directory = own
        self._projects.check_directory(directory, caller)
        worktree = None
        if request.worktree or role.worktree:
            worktree = self._choose_worktree(directory, caller, request.name, assignment.id)
        return Record(
            id=assignment.id,
            name=request.name,
            role=role.name,
            role_hash=role_hash(role),
            engine=_engine_for(request, role, caller),
            directory=directory,
            state="opening",
            has_children=False,
            updated=time.time(),
            latest_from=0,
            worktree=worktree,
        )

    def _choose_model(self, assignment: Assignment, request: Create, role: Role, settings: Settings) -> ModelChoice:
        parent = assignment.caller.choice or ModelChoice()
        engine = _engine_for(request, role, assignment.caller)
        # The same provider's name may stand for another server in another engine, so no model is inherited across.
        inherited = parent.model if parent.engine == engine else None
        default = models.default_model(self._options.model, settings) if engine == "native" else inherited
        if request.model:
            by_model = assignment.by_model
            model = models.from_request(request.model, default, engine, settings, self._notify, by_model=by_model)
        else:
            model = models.from_role(role.model, engine, settings, self._notify)
        model = models.spelled_for(engine, model) if model else inherited
        if model is None and engine == "native":  # Pi has a default of its own
            model = self._required_default(settings)
        return ModelChoice(model, request.thinking or role.thinking or parent.thinking, engine)

    def _required_default(self, settings: Settings) -> str:
        if model := models.default_model(self._options.model, settings):
            return model
        raise RefusedError("MODEL_UNAVAILABLE", models.NO_MODEL)

    def _mount(self, agent: Caller, role: Role, history_path: str, choice: ModelChoice, *, delegates: bool) -> Mount:
        home, directory = self._root.home, agent.directories[-1]
        root, own = self._projects.settings(agent.directories[0]), self._projects.settings(directory)
        policy = ToolPolicy(role.tools, agent.denied_tools)
        native = choice.engine == "native"  # Pi finds the context files and services of a directory itself
        rules = self._projects.rules(agent.directories)
        permissions = Permissions(
            policy,
            self._options.approve or root.approve,
            rules,
            str(home),
            str(self._root.session_file),
            agent.worktree,
        )
        if not native:
            policy = replace(policy, denied=(*policy.denied, *Judge(directory, permissions).tools_ruled_out()))
            permissions = replace(permissions, policy=policy)
        context = context_text(project_folder(directory), Path(directory), permissions, self._notify) if native else ""
        brief = briefing.AS_SUBAGENT if agent.path else ""
        ways = briefing.how_to_work(permissions, asks_for_approval=native)
        tools = self.tools(directory) if delegates else ()
        # The root's limits bind the whole tree, and another project can only lower them. The default is no limit on
        # what a request or role asks for.
        max_turns = root.max_turns if own.max_turns is None else min(own.max_turns, root.max_turns or DEFAULT_MAX_TURNS)
        return Mount(
            engine=choice.engine,
            history=history_path,
            directory=agent.working_directory,
            choice=choice,
            fallback=None,
            instructions="\n\n".join(part for part in (role.prompt, brief, ways, context) if part),
            permissions=permissions,
            delegation_tools=tuple(tool for tool in tools if not matches(tool.name, policy.denied)),
            services=replace(self._services(directory, policy, own), preloaded_skills=role.skills)
            if native
            else Services(),
            max_turns=lowest(max_turns, role.max_turns) or DEFAULT_MAX_TURNS,
            stall_timeout_s=min(root.stall_timeout_s, own.stall_timeout_s),
            metered=any(self._projects.settings(each).max_cost_usd is not None for each in set(agent.directories)),
            context_windows={root.model_aliases.get(name, name): size for name, size in root.context_window.items()},
            trusted=None if native else self._trust(agent),
        )

    def _services(self, directory: str, policy: ToolPolicy, settings: Settings) -> Services:
        home, trusted = self._root.home, self._projects.trusted(directory)
        found = services.find_services(
            home, trusted, directory, lambda server: policy.may_permit_some(f"mcp__{server}__"), self._notify
        )
        return replace(found, code_mode=settings.code_mode)

    def _trust(self, agent: Caller) -> bool | None:
        directory = agent.directories[-1]
        if agent.host_trusts is not None and directory == self._root.first_directory:
            return agent.host_trusts
        return True if self._projects.trusted(directory) else None


def _engine_for(request: Create, role: Role, caller: Caller) -> EngineName:
    return request.engine or role.engine or (caller.choice or ModelChoice()).engine

"""Turns an admitted request into a record and a plan, from the configuration as it was at one moment."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace as evolve
from pathlib import Path

from msgspec.structs import replace

from ...actors import briefing, forks, model_tools, resuming
from ...actors.errors import RefusedError
from ...actors.messages import Ask, Create, Dialog, Resources, ToolDefinition, WorktreeChanges
from ...actors.model_text import NOTE_TAG
from ...actors.permissions import Checkout, Permissions, SandboxExtras
from ...actors.policy import DELEGATE, ToolPolicy, matches
from ...actors.ports import Assignment, Caller, Cycle, Errands, Limits, Plan
from ...actors.records import Record, Role
from ...actors.worker_messages import ModelChoice, Mount, Placement, Services, Setup
from ..engines.kinds import kind_of
from ..options import Options
from ..project import inline, models, services
from ..project.context import context_text
from ..project.projects import Projects, resolve
from ..project.rules import parsed
from ..project.settings import DEFAULT_MAX_TURNS, Settings, lowest
from ..project.trust import project_folder
from ..store import history
from ..store.roles import load_role, role_hash
from ..store.tree import TreeStore
from ..workers.cluster.clusters import Clusters, wait_for_end
from ..workspace import worktrees
from ..workspace.checkpoints.work import changed_paths
from ..workspace.permissions.judge import Judge
from ..workspace.tidying import tidy
from . import forking
from .default_model import default_model
from .reviewing import Review

_ROOT_ROLE = Role(
    "root",
    prompt="You are a capable assistant working in the user's project. Do small things yourself. Give larger or "
    "independent pieces of work to subagents, several at once where you can. When their reports have arrived, give "
    "the user one complete answer.",
    tools=("*", DELEGATE),
)


class WindowSnapshot:
    """For a caller with these `directories`. `limits` and `role` read nothing, so the supervisor can use them."""

    def __init__(
        self,
        options: Options,
        store: TreeStore,
        projects: Projects,
        notify: Callable[[str], None],
        directories: tuple[str, ...],
        functions: tuple[ToolDefinition, ...],
        clusters: Clusters,
    ) -> None:
        self._functions, self._clusters = functions, clusters
        self._options, self._store, self._root, self._notify = options, store, store.root, notify
        self.projects, self._directories = projects, directories
        self.turns_model: str | None = None
        self.problem: RefusedError | None = None
        try:
            projects.role_files(directories[-1])
            projects.rules(directories)
        except RefusedError as problem:
            self.problem = problem

    @property
    def limits(self) -> Limits:
        if self.problem:
            raise self.problem
        return self._limits(self._directories[:1])

    def _limits(self, directories: tuple[str, ...]) -> Limits:
        root = self._settings
        max_cost = lowest(self._options.max_cost, *(self.projects.settings(each).max_cost_usd for each in directories))
        return Limits(root.max_depth, self._options.max_live or root.max_live_agents, root.ui_timeout_ms, max_cost)

    @property
    def _settings(self) -> Settings:
        return self.projects.settings(self._directories[0])

    def role(self, request: Create) -> Role:
        role = Role(forks.ROLE) if request.fork else self.projects.role(request.role, self._directories[-1])
        return inline.with_request(role, request)

    def tools(self, directory: str) -> tuple[ToolDefinition, ...]:
        projects, aliases = self.projects, self._settings.model_aliases
        return model_tools.definitions(projects.roles(directory), aliases, projects.external_directories(directory))

    def plan_turn(self, *, is_prompted: bool) -> Plan:
        """A turn that a report wakes goes on with the work of the last prompt."""
        latest = "none" if is_prompted else self._store.latest_turn()
        root = Caller(self._directories, journal=_new_tag() if latest == "none" else latest)
        self.projects.check_directory(self._directories[0], root)
        mount = self._root_mount(root)
        self.turns_model = mount.choice.model
        news = None
        with suppress(RefusedError):  # a damaged tree is for the requests that need it to report
            news = self._store.news_for_root()
        return Plan(replace(mount, stream_text=True), root, self, self.limits, news)

    def _root_mount(self, root: Caller) -> Mount:
        choice = ModelChoice(self._required_default())
        return self._mount(root, _ROOT_ROLE, str(self._root.session_file), choice, delegates=True)

    def _fork(self, assignment: Assignment, request: Create, role: Role) -> tuple[Role, ModelChoice, bytes]:
        caller = assignment.caller
        parent = assignment.parents_mount or (None if self._root.hosted or caller.choice else self._root_mount(caller))
        conversation = forking.conversation_of(parent)
        assert parent
        choice = self._choose_model(assignment, request, role)
        forking.refuse_differences(request, choice, caller.role, caller.choice or parent.choice)
        return forking.role_of(parent, role), choice, conversation

    def plan(self, assignment: Assignment, cycle: Cycle, errands: Errands) -> tuple[Plan, Record]:
        request, caller, basis = assignment.request, assignment.caller, assignment.basis
        fallback, inherited = None, b""
        if isinstance(basis, Role):
            assert isinstance(request, Create)
            if request.fork:
                role, choice, inherited = self._fork(assignment, request, basis)
            else:
                role, choice = basis, self._choose_model(assignment, request, basis)
            record = self._new_record(assignment, request, role, choice, errands)
        else:
            assert isinstance(request, Ask)
            role = load_role(self._root, basis.role_hash)
            record, choice = self._continued_record(request, basis, caller)
            fallback = None if request.model else self._default_model()
        at_home = record.directory == caller.directories[-1]
        agent = Caller(
            directories=(*caller.directories, record.directory),
            id=record.id,
            path=(*caller.path, record.name),
            denied_tools=(*caller.denied_tools, *role.disallowed_tools),
            worktree=caller.worktree if at_home else None,
            journal="/".join(filter(None, [caller.journal, _new_tag()])),
            host_trusts=caller.host_trusts,
            role=role.name,
            stream=request.id if request.stream else caller.stream,
        )
        if record.worktree:
            agent = evolve(agent, worktree=Checkout(str(self._root.worktree(record.id)), record.worktree.repository))
        delegates = ToolPolicy(role.tools, agent.denied_tools).may_delegate(in_parents_directory=at_home)
        limited = replace(role, max_turns=request.max_turns or role.max_turns)
        mount = replace(
            self._mount(agent, limited, self._root.history(record.id), choice, delegates=delegates),
            fallback=fallback,
            timeout_s=request.timeout_s,
            changes_model=bool(request.model or request.thinking),
            output_schema=request.output_schema,
            judge_output=request.judge_output,
            check=request.check or role.check,
            traceparent=request.traceparent,
        )
        if request.check and assignment.by_model and not mount.permissions.policy.permits("bash"):
            raise RefusedError("INVALID_ARGUMENT", "A check is a command, and this role may run none.")
        if role.resources:
            mount = replace(mount, placement=self._placement(role.resources, record, errands))
        form = kind_of(record.engine).history
        news = self._store.news(cycle.owners.get(record.id, {}).values()) if record.has_children else None
        plan = Plan(mount, agent, self, self._limits(agent.directories), news, self._approval(assignment, mount))
        if isinstance(basis, Role):
            start = history.header(record.id, self._root.key, choice, mount.directory, form) + inherited
            plan = evolve(
                plan, role=role, history_header=start, note=self._fork_note(agent, role) if inherited else None
            )
            latest_from = len(start) if inherited else 0
        else:
            history.move_to(mount.history, mount.directory, form)
            latest_from = history.inspect(mount.history, record.id, self._root.key, form)[1]
            plan = self._continued(plan, assignment, record, latest_from)
        return plan, replace(
            record,
            latest_from=latest_from,
            latest_request=assignment.fingerprint,
            functions=tuple(sorted({*record.functions, *(each.name for each in mount.functions)})),
            delegates=delegates,
            window=self._store.window,
            journal=agent.journal,
        )

    def _placement(self, resources: Resources, record: Record, errands: Errands) -> Placement:
        if (kind := kind_of(record.engine)).is_self_contained:
            problem = f"The {kind.title} engine runs its own tools, so it cannot work on a cluster."
            raise RefusedError("INVALID_ARGUMENT", f"{problem} Choose the native engine, or leave out `resources`.")
        if not (address := self._options.cluster or self._settings.cluster):
            advice = f"Open it with --cluster ADDRESS, or set `cluster` in {self._root.home / 'settings.json'}."
            raise RefusedError("CLUSTER_UNAVAILABLE", f"It has `resources`, and this window has no cluster. {advice}")
        return self._clusters.admit(address, _new_tag(), resources, errands)

    def _fork_note(self, agent: Caller, role: Role) -> str:
        return " ".join(filter(None, [forks.NOTE, briefing.AS_SUBAGENT, self._about_worktree(agent, role)]))

    def _about_worktree(self, agent: Caller, role: Role) -> str:
        setup = self.projects.settings(agent.directories[-1]).worktree_setup
        on_a_node = role.resources is not None
        return briefing.in_worktree(agent.worktree.repository, setup, on_a_node=on_a_node) if agent.worktree else ""

    def _continued(self, plan: Plan, assignment: Assignment, record: Record, history_end: int) -> Plan:
        if absent := sorted(set(record.functions) - {each.name for each in self._functions}):
            plan = evolve(plan, note=f"{NOTE_TAG} {briefing.tools_not_here(absent)}")
        has_its_prompt = history_end > max(record.latest_from, len(history.first_line(plan.mount.history)))
        goes_on = assignment.request.resume and record.latest_request == assignment.fingerprint and has_its_prompt
        return evolve(plan, prompt=resuming.GO_ON) if goes_on else plan

    # The workspace

    def will_make_worktree(self, record: Record, errands: Errands) -> bool:
        if record.worktree is None or (path := self._root.worktree(record.id)).exists():
            return False
        return record.state == "opening" or not errands.run(worktrees.is_there, record.worktree, path)

    def open_workspace(
        self, assignment: Assignment, plan: Plan, record: Record, errands: Errands
    ) -> tuple[Plan, Record]:
        """A worktree whose branch is gone, merged or never used, is made again from its parent's files."""
        if record.worktree is None:
            return plan, record
        caller, path = assignment.caller, self._root.worktree(record.id)
        parent = caller.working_directory if record.directory == caller.directories[-1] else record.directory
        inside = os.path.relpath(record.directory, record.worktree.repository)
        parents = replace(plan.mount.permissions, worktree=caller.worktree)
        opened = errands.run(worktrees.check_out, record.worktree, path, parent, inside, parents)
        command = self.projects.settings(record.directory).worktree_setup
        setup = Setup(command, not opened.has_agents_changes) if opened.needs_setup and command else None
        if placement := plan.mount.placement:  # each node sets up the files that it began with, and then gets its work
            placement = replace(placement, base=opened.worktree.base)
            setup = Setup(command, opened.base_is_users) if command else None
        mount = replace(plan.mount, setup=setup, placement=placement)
        return evolve(plan, mount=mount), replace(record, worktree=opened.worktree)

    def discard_worktree(self, record: Record, errands: Errands) -> None:
        assert record.worktree
        errands.run(worktrees.remove, record.worktree, self._root.worktree(record.id))

    def close_workspace(self, plan: Plan, record: Record, errands: Errands) -> WorktreeChanges | None:
        if record.worktree is None:
            return None
        if plan.mount.placement:
            wait_for_end(plan.mount.placement)
        path = self._root.worktree(record.id)
        try:
            return errands.run(worktrees.close, record.worktree, path, plan.mount.permissions)
        except (RefusedError, RuntimeError) as error:
            note = f"Its files are kept, but git did not finish, so the branch may lack them. The cause was {error}"
            return WorktreeChanges(record.worktree.branch, str(path), note=note)

    def changes(self, plan: Plan) -> tuple[str, ...]:
        with suppress(OSError):
            if os.path.exists(plan.mount.journal.file):
                tidy(self._root.home)  # if its keeper was killed
                return changed_paths(self._root.home, plan.mount.journal, plan.mount.directory)
        return ()

    def review(self, caller: Caller, record: Record | None) -> Review:
        tidy(self._root.home)
        directories = caller.directories + ((record.directory,) if record else ())
        permissions = self._permissions(evolve(caller, directories=directories), _ROOT_ROLE)
        return Review(self._store, caller, record, permissions)

    def _approval(self, assignment: Assignment, mount: Mount) -> Dialog | None:
        """An agent that must ask for approval could get around that through a child that need not."""
        kind, caller = kind_of(mount.engine), assignment.caller
        if not kind.is_self_contained:
            return None
        verdict = Judge(mount.directory, mount.permissions).unconfined_child(kind.title)
        if not assignment.by_model or kind_of((caller.choice or ModelChoice()).engine).is_self_contained:
            if verdict.effect == "deny" and verdict.by_rule:
                self._notify(f"A subagent runs without one of your rules: {verdict.because}.")
            return None
        if verdict.effect == "deny":
            raise RefusedError("ABORTED", f"Not started, because {verdict.because}.")
        title = f"{kind.title} subagent {assignment.request.name!r}: {assignment.request.prompt}"
        title += f"\nIts check: {mount.check}" if mount.check else ""
        return replace(verdict.dialog(title, mount.directory), path=caller.path) if verdict.effect == "ask" else None

    # Records

    def _new_record(
        self, assignment: Assignment, request: Create, role: Role, choice: ModelChoice, errands: Errands
    ) -> Record:
        caller = assignment.caller
        own = caller.directories[-1]
        directory = resolve(request.cwd, own) if request.cwd else own
        if directory == caller.working_directory:
            directory = own
        self.projects.check_directory(directory, caller)
        wants_worktree = request.worktree or role.worktree or role.resources
        return Record(
            id=assignment.id,
            name=request.name,
            role=role.name,
            role_hash=role_hash(role),
            engine=choice.engine,
            directory=directory,
            state="opening",
            has_children=False,
            updated=time.time(),
            latest_from=0,
            created_by=assignment.fingerprint,
            worktree=errands.run(worktrees.choose, directory, request.name, assignment.id) if wants_worktree else None,
        )

    def _continued_record(self, request: Ask, record: Record, caller: Caller) -> tuple[Record, ModelChoice]:
        self.projects.check_directory(record.directory, caller)
        kind = kind_of(record.engine)
        saved, _ = history.inspect(self._root.history(record.id), record.id, self._root.key, kind.history)
        named = models.from_request(
            request.model, self._default_model(), kind, self._settings, self._notify, by_model=False
        )
        model = kind.spell_model(named) if named else record.model
        record = replace(record, model=model, thinking=request.thinking or record.thinking)
        return record, ModelChoice(model or saved.model, record.thinking or saved.thinking, record.engine)

    # Models

    def _choose_model(self, assignment: Assignment, request: Create, role: Role) -> ModelChoice:
        parent, settings = assignment.caller.choice or ModelChoice(), self._settings
        kind = kind_of(request.engine or role.engine or parent.engine)
        # The same provider's name may stand for another server in another engine, so no model is inherited across.
        inherited = parent.model if parent.engine == kind.name else None
        default = inherited if kind.is_self_contained else self._default_model()
        if request.model:
            model = models.from_request(
                request.model, default, kind, settings, self._notify, by_model=assignment.by_model
            )
        else:
            model = models.from_role(role.model, kind, settings, self._notify)
        model = kind.spell_model(model) if model else inherited
        if model is None and not kind.is_self_contained:
            model = self._required_default()
        return ModelChoice(model, request.thinking or role.thinking or parent.thinking, kind.name)

    def _default_model(self) -> str | None:
        return default_model(self._options, self._settings, self._root)

    def _required_default(self) -> str:
        if model := self._default_model():
            return model
        raise RefusedError("MODEL_UNAVAILABLE", models.NO_MODEL)

    # Mounts

    def _mount(self, agent: Caller, role: Role, history_path: str, choice: ModelChoice, *, delegates: bool) -> Mount:
        directory, self_contained = agent.directories[-1], kind_of(choice.engine).is_self_contained
        root, own = self._settings, self.projects.settings(directory)
        permissions = self._permissions(agent, role, self_contained=self_contained, delegates=delegates)
        instructions = [
            role.prompt,
            briefing.AS_SUBAGENT if agent.path else "",
            self._about_worktree(agent, role),
            briefing.how_to_work(permissions, asks_for_approval=not self_contained),
            ""
            if self_contained
            else context_text(project_folder(directory), Path(directory), permissions, self._notify),
        ]
        tools = self.tools(directory) if delegates else ()
        shown = role.forked.policy if role.forked else permissions.policy
        # The root's limits bind the whole tree, and another project can only lower them. The default is no limit on
        # what a request or role asks for.
        max_turns = root.max_turns if own.max_turns is None else min(own.max_turns, root.max_turns or DEFAULT_MAX_TURNS)
        return Mount(
            engine=choice.engine,
            history=history_path,
            directory=agent.working_directory,
            choice=choice,
            fallback=None,
            instructions="\n\n".join(filter(None, instructions)),
            path=agent.path,
            functions=tuple(each for each in self._functions if shown.permits(each.name)),
            forked=role.forked,
            stream_text=agent.stream is not None,
            stream_calls=agent.stream is not None,
            permissions=permissions,
            delegation_tools=tuple(tool for tool in tools if not matches(tool.name, permissions.policy.denied)),
            services=Services() if self_contained else self._services(directory, role, shown),
            max_turns=lowest(max_turns, role.max_turns) or DEFAULT_MAX_TURNS,
            stall_timeout_s=min(root.stall_timeout_s, own.stall_timeout_s),
            metered=self._limits(agent.directories).max_cost_usd is not None,
            journal=self._root.journal(agent.journal or "none"),
            context_windows={root.model_aliases.get(name, name): size for name, size in root.context_window.items()},
            trusted=self._trust(agent) if self_contained else None,
        )

    def _permissions(
        self, agent: Caller, role: Role, *, self_contained: bool = False, delegates: bool = False
    ) -> Permissions:
        policy, root = ToolPolicy(role.tools, agent.denied_tools), self._root
        approve, rules = self._options.approve or self._settings.approve, self.projects.rules(agent.directories)
        rules += tuple(parsed("allow", self._options.allow, Path("--allow")))
        readable = (str(root.command_output / agent.id), *[str(root.worktrees)] * delegates)
        extras, project = self.projects.settings(agent.directories[-1]).sandbox, project_folder(agent.directories[-1])
        writable, shown = (
            tuple(resolve(path, project) for path in each) for each in (extras.writable, extras.readable)
        )
        sandbox = SandboxExtras(writable, shown, extras.env)
        permissions = Permissions(
            policy, approve, rules, str(root.home), str(root.session_file), agent.worktree, readable, sandbox
        )
        if self_contained:
            ruled_out = Judge(agent.working_directory, permissions).tools_ruled_out()
            return replace(permissions, policy=replace(policy, denied=(*policy.denied, *ruled_out)))
        return permissions

    def _services(self, directory: str, role: Role, policy: ToolPolicy) -> Services:
        home, trusted = self._root.home, self.projects.trusted(directory)
        found = services.find_services(
            home, trusted, directory, lambda server: policy.may_permit_some(f"mcp__{server}__"), self._notify
        )
        return replace(found, code_mode=self.projects.settings(directory).code_mode, preloaded_skills=role.skills)

    def _trust(self, agent: Caller) -> bool | None:
        directory = agent.directories[-1]
        if agent.host_trusts is not None and directory == agent.directories[0]:
            return agent.host_trusts
        return True if self.projects.trusted(directory) else None


def _new_tag() -> str:
    return secrets.token_hex(5)

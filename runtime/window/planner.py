"""What the supervisor asks about a window's configuration and saved work."""

from collections.abc import Callable
from dataclasses import replace

from ...actors.errors import RefusedError
from ...actors.messages import SCRIPTED_MODEL, Answer, Changes, Configure, Configured, ToolDefinition, Usage
from ...actors.ports import Caller, Errands, Plan, Snapshot
from ...actors.records import Record
from ..engines.kinds import kind_of
from ..engines.native.providers import problem_with_model
from ..options import Options
from ..project.inline import check_functions
from ..project.projects import Projects
from ..store import figures, history
from ..store.figures import RootFigures
from ..store.tree import TreeStore
from ..workers.cluster.clusters import Clusters
from .default_model import default_model
from .snapshot import WindowSnapshot


class WindowPlanner:
    def __init__(
        self, options: Options, store: TreeStore, projects: Projects, notify: Callable[[str], None], clusters: Clusters
    ) -> None:
        self._options, self._store, self._projects, self._notify = options, store, projects, notify
        self._clusters = clusters
        self._for_turns: WindowSnapshot | None = None
        self._functions: tuple[ToolDefinition, ...] = ()

    def configure(self, request: Configure) -> Configured:
        options = replace(self._options, model=request.model or self._options.model)
        options = replace(options, approve=request.approve or options.approve)
        settings = self._projects.afresh().settings(self._store.directory())
        model = default_model(options, settings, self._store.root)
        if request.model and model and (problem := problem_with_model(model)):
            raise RefusedError("MODEL_UNAVAILABLE", problem)
        self._options = options
        return Configured(model, options.approve or settings.approve)

    def note_turn(self, usage: Usage, context: float | None) -> None:
        assert self._for_turns
        root, model = self._store.root, self._for_turns.turns_model
        earlier = figures.of_root(root)
        was_chosen = bool(self._options.model) or earlier.was_chosen
        model = earlier.model if model == SCRIPTED_MODEL else model
        figures.save_of_root(root, RootFigures(model, was_chosen, earlier.spent + usage, context or earlier.context))

    def offer(self, functions: tuple[ToolDefinition, ...]) -> None:
        check_functions(functions)
        self._functions = functions

    def snapshot(self, directories: tuple[str, ...], otherwise: Snapshot | None = None) -> WindowSnapshot:
        fresh = self._snapshot(directories)
        if fresh.problem and isinstance(otherwise, WindowSnapshot):
            self._notify(f"Running work keeps its earlier settings. {fresh.problem.message}")
            return self._snapshot(directories, otherwise.projects)
        return fresh

    def _snapshot(self, directories: tuple[str, ...], projects: Projects | None = None) -> WindowSnapshot:
        projects = projects or self._projects.afresh()
        return WindowSnapshot(
            self._options, self._store, projects, self._notify, directories, self._functions, self._clusters
        )

    def tools(self) -> tuple[ToolDefinition, ...]:
        directory = self._store.directory()
        return self._snapshot((directory,)).tools(directory)

    def plan_turn(self, *, is_prompted: bool) -> Plan:
        self._store.move_if_stranded()
        self._for_turns = self.snapshot((self._store.directory(),), None if is_prompted else self._for_turns)
        return self._for_turns.plan_turn(is_prompted=is_prompted)

    def diff_for_root(self, name: str | None, errands: Errands) -> Changes:
        root, record = Caller((self._store.directory(),)), None if name is None else self._store.child(name)
        return self._snapshot(root.directories).review(root, record).diff(errands)

    def saved_answer(self, record: Record) -> str:
        path, form = self._store.history_path(record), kind_of(record.engine).history
        history.inspect(path, record.id, self._store.root.key, form)
        return history.saved_answer(path, record.latest_from, form)

    def answer(self, record: Record, offset: int) -> Answer:
        text = self.saved_answer(record)[offset:]
        if not (ending := record.ending):
            return Answer(record.state, text)
        output = self._store.output(record) if ending.has_output else None
        return Answer(record.state, text, ending.outcome, ending.error, ending.usage, output)

"""One agent's directory, with the judge of what it may do there and the record of what it has done."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from ...actors.briefing import Situation
from ...actors.permissions import Permissions
from ...actors.worker_messages import Journal
from . import in_place, tidying
from .checkpoints.recorder import Recorder
from .commands.shell import Shell
from .directory import Directory
from .files import Files
from .permissions.judge import Judge
from .search import Search
from .situation import situation

P = ParamSpec("P")
T = TypeVar("T")


class Workspace:
    def __init__(
        self,
        directory: str,
        permissions: Permissions,
        journal: Journal,
        variables: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        tidying.tidy(Path(permissions.home))
        self.permissions, self.judge = permissions, Judge(directory, permissions)
        self.directory = Directory(self.judge.places.top)
        self.place = self.directory.top
        """Where its operations are done, for the user."""
        self.recorder = Recorder(self.directory.top, permissions, journal)
        self.files = Files(self.directory, in_place.copies_folder(permissions.home), self.recorder)
        self.shell = Shell(self.judge, permissions, self.recorder, variables, notify)

    def search(self, start: str, glob: str, *, with_ignored: bool) -> Search:
        return Search(self.directory, self.judge, start, glob, with_ignored=with_ignored)

    # What a workspace on another machine does differently

    def situation(self) -> Situation:
        return situation(self.directory.top)

    async def until_ready(self, show: Callable[[str], None]) -> None:
        """Before each model request. What it waits for is shown as the agent's activity."""

    async def make_room(self) -> None:
        """The agent waits for its subagents, and needs its workspace no more until it is asked to be ready."""

    async def can_confine(self) -> bool:
        return await self.shell.can_confine()

    def note(
        self, operation: Callable[Concatenate["Workspace", P], None], *arguments: P.args, **options: P.kwargs
    ) -> None:
        """One of the `operations` that has no result. It takes effect before the next."""
        operation(self, *arguments, **options)

    async def do(
        self, operation: Callable[Concatenate["Workspace", P], Awaitable[T]], *arguments: P.args, **options: P.kwargs
    ) -> T:
        return await operation(self, *arguments, **options)

    async def close(self) -> None:
        await self.shell.close()

"""One agent's directory, with the judge of what it may do there and the record of what it has done."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ...actors.permissions import Permissions
from ...actors.worker_messages import Journal
from . import in_place, tidying
from .checkpoints.recorder import Recorder
from .commands.shell import Shell
from .directory import Directory
from .files import Files
from .permissions.judge import Judge
from .search import Search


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
        self.judge = Judge(directory, permissions)
        self.directory = Directory(self.judge.places.top)
        self.recorder = Recorder(self.directory.top, permissions, journal)
        self.files = Files(self.directory, in_place.copies_folder(permissions.home), self.recorder)
        self.shell = Shell(self.judge, permissions, self.recorder, variables, notify)

    def search(self, start: str, glob: str, *, with_ignored: bool) -> Search:
        return Search(self.directory, self.judge, start, glob, with_ignored=with_ignored)

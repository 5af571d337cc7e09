"""One agent's directory, with the judge of what it may do there."""

from ...actors.permissions import Permissions
from . import in_place
from .directory import Directory
from .files import Files
from .permissions.judge import Judge
from .search import Search


class Workspace:
    def __init__(self, directory: str, permissions: Permissions) -> None:
        self.judge = Judge(directory, permissions)
        self.directory = Directory(self.judge.places.top)
        copies = in_place.copies_folder(permissions.home)
        in_place.restore_all(copies)  # in case a writer's keeper was killed with it
        self.files = Files(self.directory, copies)

    def search(self, start: str, glob: str, *, with_ignored: bool) -> Search:
        return Search(self.directory, self.judge, start, glob, with_ignored=with_ignored)

"""Files that the user sends with a prompt. They may lie anywhere, but not be secret or denied."""

import os
from collections.abc import Callable, Iterator

from pydantic_ai.messages import BinaryContent, UserContent

from ....actors.codec import encodable
from ...workspace.directory import WorkspaceError
from ...workspace.workspace import Workspace


def attached(paths: tuple[str, ...], workspace: Workspace, notify: Callable[[str], None]) -> Iterator[UserContent]:
    top = workspace.directory.top
    for path in paths:
        spelled = os.path.join(top, os.path.expanduser(path))
        name = os.path.realpath(spelled).removeprefix(f"{top}/")
        try:
            if obstacle := workspace.judge.obstacle_to_reading(spelled):
                raise WorkspaceError(f"It is held back because {obstacle}.")
            done = workspace.files.read(name)
        except WorkspaceError as error:
            notify(f"{path} is not attached. {error}")
            continue
        yield encodable(f"The user attached {path}:\n{done.text}")
        if done.media_type:
            yield BinaryContent(done.media, media_type=done.media_type)

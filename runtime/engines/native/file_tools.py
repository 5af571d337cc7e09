"""The file tools and searches, as a model sees them. The guard has resolved each `path` by the time they run."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from pydantic import Field
from pydantic_ai import BinaryContent, RunContext, Tool, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelMessage, ToolReturnPart

from ....actors.codec import encodable
from ...workspace import operations
from ...workspace.files import Done
from ...workspace.reading import MAX_LINES
from ...workspace.sights import Sight
from ...workspace.text import Replacement
from ...workspace.workspace import Workspace

_SIGHT = "callboard_sight"
FromOne = Annotated[int, Field(ge=1)]


async def read(
    ctx: RunContext[Workspace], path: str, offset: int = 1, limit: FromOne = MAX_LINES, column: FromOne = 1
) -> Any:
    """Read a text file with line numbers, or look at a picture or PDF.

    Args:
        path: The file, from your directory.
        offset: The line to start at. A negative one counts from the end.
        limit: The most lines to show.
        column: The byte of that first line to start at, for a very long line.
    """
    return _result(await ctx.deps.do(operations.read, path, offset or 1, limit, column))


async def write(ctx: RunContext[Workspace], path: str, content: str) -> Any:
    """Make a file and its folders, or replace one that you have read whole. To change part of a file, use edit.

    Args:
        path: The file, from your directory.
        content: All of its text.
    """
    return _result(await ctx.deps.do(operations.write, path, content))


async def edit(
    ctx: RunContext[Workspace],
    path: str,
    old_text: str | None = None,
    new_text: str | None = None,
    replacements: list[Replacement] | None = None,
) -> Any:
    """Replace exact text in a file.

    Args:
        path: The file, from your directory.
        old_text: Text that is in the file exactly once.
        new_text: What takes its place.
        replacements: Several such pairs instead, applied in order, and either all or none.
    """
    if not replacements and old_text is not None and new_text is not None:
        replacements = [Replacement(old_text, new_text)]
    elif not replacements or old_text or new_text:
        raise ToolFailed("Give either old_text and new_text, or replacements.")
    return _result(await ctx.deps.do(operations.edit, path, replacements))


async def ls(ctx: RunContext[Workspace], path: str = ".") -> str:
    """List a folder.

    Args:
        path: The folder, from your directory.
    """
    return await ctx.deps.do(operations.ls, path)


async def find(ctx: RunContext[Workspace], pattern: str = "*", path: str = ".", include_ignored: bool = False) -> str:
    """List the files below a folder that match a glob.

    Args:
        pattern: A glob, such as `*.py` or `src/**/*.{ts,tsx}`. Without a slash, it matches names at any depth.
        path: The folder to look in.
        include_ignored: Whether to look at what git ignores too.
    """
    return await ctx.deps.do(operations.find, path, pattern, include_ignored)


async def grep(
    ctx: RunContext[Workspace],
    pattern: str,
    path: str = ".",
    glob: str = "*",
    ignore_case: bool = False,
    literal: bool = False,
    context: Annotated[int, Field(ge=0, le=20)] = 0,
    include_ignored: bool = False,
) -> str:
    """Search the lines of text files, giving `path:line:text`.

    Args:
        pattern: A regular expression, which matches within one line.
        path: The file or folder to search.
        glob: Search only the files that match this.
        ignore_case: Whether to ignore case.
        literal: Whether the pattern is plain text.
        context: Lines to show around each match.
        include_ignored: Whether to search what git ignores too.
    """
    return await ctx.deps.do(operations.grep, path, glob, include_ignored, pattern, ignore_case, literal, context)


TOOLS = (Tool(read), Tool(write, sequential=True), Tool(edit, sequential=True), Tool(ls), Tool(find), Tool(grep))


def _result(done: Done) -> Any:
    text = encodable(done.text)
    if done.media_type:
        return [text, BinaryContent(done.media, media_type=done.media_type)]
    return ToolReturn(text, metadata={_SIGHT: msgspec.to_builtins(done.sight)}) if done.sight else text


def sights_in(messages: Iterable[ModelMessage]) -> Iterable[Sight]:
    """What the agent saw in its earlier executions, as far as it still remembers."""
    for part in (part for message in messages for part in message.parts if isinstance(part, ToolReturnPart)):
        if isinstance(part.metadata, dict) and _SIGHT in part.metadata:
            with suppress(msgspec.ValidationError):
                yield msgspec.convert(part.metadata[_SIGHT], Sight)

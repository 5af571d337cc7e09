"""MCP servers' tools, under names and with schemas that providers take. The policy still judges the real names."""

import asyncio
import base64
import hashlib
import json
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from mcp import types
from pydantic_ai import BinaryContent, Tool
from pydantic_ai.exceptions import ToolFailed

from ....actors.errors import RefusedError
from ....actors.messages import Notice
from ....actors.model_text import clip
from ....actors.worker_messages import Mount
from ..engine import Link
from .mcp_servers import Connection, ServerError
from .schemas import fit_for_providers

SEARCH_ABOVE = 30
"""With more tools than this, the model finds them by searching, and is not sent them all."""
_START_PATIENCE_S = 30
_LONGEST_NAME = 64
_LONGEST_INSTRUCTIONS = 8000


@dataclass
class McpTools:
    tools: list[Tool[Any]] = field(default_factory=list)
    real_names: dict[str, str] = field(default_factory=dict)
    instructions: list[str] = field(default_factory=list)


async def connect(mount: Mount, link: Link, environment: dict[str, str], stack: AsyncExitStack) -> McpTools:
    patience_s, policy = min(_START_PATIENCE_S, mount.stall_timeout_s / 3), mount.permissions.policy
    servers = mount.services.mcp_servers.items()
    connections = [Connection(name, server, mount.directory, environment, patience_s) for name, server in servers]
    stack.push_async_callback(lambda: asyncio.gather(*(each.close() for each in connections)))
    failures = await asyncio.gather(*(each.open() for each in connections), return_exceptions=True)
    found = McpTools()
    for connection, failure in zip(connections, failures, strict=True):
        prefix = f"mcp__{connection.name}__"
        if failure and any(pattern.lower().startswith(prefix.lower()) for pattern in policy.allowed or ()):
            raise RefusedError("MOUNT_FAILED", f"Its role needs the MCP server {connection.name!r}, but {failure}")
        if failure:
            link.send(Notice(f"The MCP server {connection.name!r} is left out: {failure}"))
            # Its first line only: a server's complaints may quote its settings.
            why = clip(str(failure).partition("\n")[0], 200)
            found.instructions.append(f"The MCP server {connection.name} is not available in this task: {why}")
            continue
        if connection.instructions:
            said = clip(connection.instructions, _LONGEST_INSTRUCTIONS)
            found.instructions.append(f"# The MCP server {connection.name} says\n\n{said}")
        # A name that fits as it is has the first claim to itself.
        for tool in sorted(connection.tools, key=lambda tool: _fitted(prefix + tool.name, {}) != prefix + tool.name):
            name = _fitted(prefix + tool.name, found.real_names)
            found.real_names[name] = prefix + tool.name
            found.tools.append(_tool(name, tool, connection))
    if sum(policy.permits(real, name) for name, real in found.real_names.items()) > SEARCH_ABOVE:
        for each in found.tools:
            each.defer_loading = True
    return found


def _fitted(real: str, taken: dict[str, str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", real)
    if len(name) <= _LONGEST_NAME and name not in taken:
        return name
    return f"{name[: _LONGEST_NAME - 9]}_{hashlib.sha256(f'{real}{name in taken}'.encode()).hexdigest()[:8]}"


def _tool(name: str, listed: types.Tool, connection: Connection) -> Tool[Any]:
    async def call(**arguments: Any) -> Any:
        try:
            result = await connection.call(listed.name, arguments)
        except ServerError as error:
            raise ToolFailed(f"The MCP server {connection.name}: {error}") from None
        texts, media = _contents(result)
        if result.is_error:
            raise ToolFailed("\n".join(texts) or "The tool failed, and did not say why.")
        return ["\n".join(texts) or "(see the attachment)", *media] if media else "\n".join(texts) or "(no output)"

    tool: Tool[Any] = Tool.from_schema(call, name, listed.description, fit_for_providers(listed.input_schema))
    tool.strict, tool.sequential = False, not (listed.annotations and listed.annotations.read_only_hint)
    return tool


def _contents(result: types.CallToolResult) -> tuple[list[str], list[BinaryContent]]:
    texts: list[str] = []
    media: list[BinaryContent] = []
    for block in result.content:
        item: Any = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(item, types.TextContent | types.TextResourceContents):
            texts.append(item.text)
        elif isinstance(item, types.ResourceLink):
            texts.append(f"{item.name}: {item.uri} {item.description or ''}".strip())
        else:
            data = base64.b64decode(item.blob if isinstance(item, types.BlobResourceContents) else item.data)
            attachment = BinaryContent(data, media_type=item.mime_type or "application/octet-stream")
            if re.fullmatch("image/(png|jpeg|gif|webp)|application/pdf", attachment.media_type):
                media.append(attachment)
            elif attachment.media_type.startswith("text/"):
                texts.append(data.decode(errors="replace"))
            else:
                texts.append(f"[{len(data):,} bytes of {attachment.media_type} are left out: models do not take it.]")
    if (data := result.structured_content) is not None and not _repeats(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    return texts, media


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers usually give their structured result as text too."""
    value = structured["result"] if isinstance(structured, dict) and list(structured) == ["result"] else structured
    try:
        return texts in ([value], value) or any(json.loads(text) in (value, structured) for text in texts)
    except ValueError:
        return False

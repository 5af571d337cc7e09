"""Finding a directory's MCP servers, skills and extensions. The engine starts them."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ...actors.codec import UNREADABLE
from ...actors.worker_messages import McpServer, Services
from .front_matter import normal_key
from .skills import find_skills
from .text import bad_config, read_json_object
from .tool_names import as_tool_name
from .trust import has_content

MCP_FILE = ".mcp.json"
EXTENSIONS_FOLDER = ".callboard/extensions"

_SAME_KEY = {
    **dict.fromkeys(("disabledtools", "excludetools"), "disabled_tools"),
    **dict.fromkeys(("enabledtools", "includetools"), "enabled_tools"),
}
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


def mcp_files(home: Path, project: Path | None) -> list[Path]:
    folders = dict.fromkeys(folder for folder in (Path.home(), home, project) if folder)
    return [folder / MCP_FILE for folder in folders if has_content(folder / MCP_FILE)]


def find_services(
    home: Path, project: Path | None, directory: str, wanted: Callable[[str], bool], notify: Callable[[str], None]
) -> Services:
    """`project` is `None` unless it is trusted. Its things win over the user's. `wanted` picks servers by name."""
    extensions = dict.fromkeys([home / "extensions", *([project / EXTENSIONS_FOLDER] if project else [])])
    servers = _mcp_servers(mcp_files(home, project), wanted)
    for name, server in servers.items():
        if project and Path(server.cwd).is_relative_to(project):
            servers[name] = replace(server, cwd=os.path.relpath(server.cwd, directory))
    return Services(
        mcp_servers=servers,
        skills=find_skills(home, project, notify),
        extensions=tuple(str(file) for folder in extensions for file in sorted(folder.glob("[!._]*.py"))),
    )


def _mcp_servers(files: list[Path], wanted: Callable[[str], bool]) -> dict[str, McpServer]:
    listed: dict[str, tuple[Path, Any]] = {}
    for path in files:
        content = read_json_object(path) or {}
        servers = content.get("mcpServers", content.get("servers", content))
        if not isinstance(servers, dict):
            raise bad_config(path, "Expected an object - at `$.mcpServers`")
        listed |= {as_tool_name(name): (path, entry) for name, entry in servers.items()}
    parsed = {name: _mcp_server(path, entry) for name, (path, entry) in listed.items() if wanted(name)}
    return {name: server for name, server in parsed.items() if not server.disabled and not _is_callboard(server)}


def _mcp_server(path: Path, entry: Any) -> McpServer:
    def variable(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1], match[2])) is None:
            raise ValueError(f"it needs the environment variable {match[1]}, which is not set")
        return value

    def expand(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: expand(item) for key, item in value.items()}
        if isinstance(value, list):
            return [expand(item) for item in value]
        if type(value) in (int, float):
            return str(value)
        return _VARIABLE.sub(variable, value) if isinstance(value, str) else value

    if isinstance(entry, dict) and (entry.get("disabled") is True or entry.get("enabled") is False):
        return McpServer(disabled=True)
    try:
        own = {
            _SAME_KEY.get(normal_key(key), key): value for key, value in msgspec.convert(entry, dict[str, Any]).items()
        }
        server = msgspec.convert(expand(own) | {"problem": None}, McpServer)
        if not (server.command or server.url):
            raise ValueError("it needs a `command` or a `url`")
    except UNREADABLE as error:
        return McpServer(problem=f"{error} ({path})")
    return replace(server, cwd=str(path.parent / server.cwd)) if "cwd" in entry else server


def _is_callboard(server: McpServer) -> bool:
    """A worker that started Callboard's own server would open a root of its own."""
    return bool(re.search(r"\bcallboard(\.runtime|\[.*\]|@\S+)?\s+mcp\b", f"{server.command} {' '.join(server.args)}"))

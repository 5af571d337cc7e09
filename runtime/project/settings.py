"""The user's settings, and a project's on top of them."""

import difflib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from ...actors.messages import Count, Seconds, Word
from ...actors.permissions import ApproveMode, SandboxExtras
from ..workspace import changing, in_place
from ..workspace.directory import Directory, WorkspaceError
from .rules import problem_with_rule
from .text import bad_config, problem_with, read_json_object

PROJECT_FILES = (".callboard/settings.json", ".pi/subagents/setting.json")
DEFAULT_MAX_TURNS = 200

_USER_ONLY = ("model", "model_aliases", "context_window", "approve", "allow", "cluster")
Number = TypeVar("Number", int, float)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    external_directory: Word | tuple[Word, ...] = ()
    max_depth: Annotated[int, Meta(ge=0, le=100)] = 4
    max_live_agents: Count = 8
    ui_timeout_ms: Count = 120_000
    max_turns: Count | None = None
    stall_timeout_s: Seconds = 300.0
    max_cost_usd: Annotated[float, Meta(ge=0)] | None = None
    code_mode: bool = False
    sandbox: SandboxExtras = SandboxExtras()
    worktree_setup: str | None = None
    cluster: Word | None = None
    model: Word | None = None
    model_aliases: dict[str, Word] = {}
    context_window: dict[str, Annotated[int, Meta(ge=1000, le=10**9)]] = {}
    approve: ApproveMode = "auto"
    allow: tuple[Word, ...] = ()
    deny: tuple[Word, ...] = ()


def lowest(*limits: Number | None) -> Number | None:
    return min((limit for limit in limits if limit is not None), default=None)


def user_settings(home: Path) -> Settings:
    path = home / "settings.json"
    return _parse(path, read_json_object(path) or {})


def project_file(project: Path) -> Path:
    return next(
        (project / name for name in PROJECT_FILES if os.path.exists(project / name)), project / PROJECT_FILES[0]
    )


def with_project(user: Settings, project: Path, home: Path, notify: Callable[[str], None]) -> Settings:
    for name in PROJECT_FILES:
        path = project / name
        if path.parent == home or (content := read_json_object(path)) is None:
            continue
        for key in list(content):
            if key in _USER_ONLY:
                notify(f"{path}: {key!r} is ignored, because only {home / 'settings.json'} may set it.")
                del content[key]
            elif name.startswith(".pi/") and key not in Settings.__struct_fields__:
                notify(f"{path}: {key!r} is ignored, because it is not a Callboard setting.")
                del content[key]
        own = _parse(path, content)
        merged = replace(user, **{key: getattr(own, key) for key in content if key != "$schema"})
        return replace(merged, max_cost_usd=lowest(user.max_cost_usd, own.max_cost_usd))
    return user


def _parse(path: Path, content: dict[str, Any]) -> Settings:
    content = {key: value for key, value in content.items() if key != "$schema"}
    known = Settings.__struct_fields__
    for key in content.keys() - known:
        expected = difflib.get_close_matches(key, known, n=1) or known
        raise bad_config(path, f"{key!r} is not a setting. Expected {', '.join(expected)}.")
    if content.get("approve", "auto") not in get_args(ApproveMode):
        raise bad_config(path, "Expected 'auto', 'ask', 'all' or 'none' - at `$.approve`")
    try:
        settings = msgspec.convert(content, Settings)
    except msgspec.ValidationError as error:
        raise bad_config(path, str(error)) from None
    for entry in settings.deny:
        if problem := problem_with_rule(entry):
            raise bad_config(path, f"{entry!r} in `deny` would deny nothing: {problem}.")
    return settings


def add_allow_rule(home: Path, rule: str) -> None:
    """To the user's own settings, leaving the rest as it is, whoever else is saving them."""
    path = Path(os.path.realpath(home / "settings.json"))

    def with_rule(old: bytes | None) -> bytes:
        content = json.loads((old or b"").decode("utf-8-sig").strip() or "{}")
        content["allow"] = list(dict.fromkeys([*content.get("allow", ()), rule]))
        return json.dumps(content, indent=2, ensure_ascii=False).encode() + b"\n"

    user_settings(home)  # which names what is wrong with a broken file
    try:
        changing.change(Directory(str(path.parent)), path.name, with_rule, in_place.copies_folder(str(home)))
    except (OSError, ValueError, WorkspaceError) as error:
        raise bad_config(path, problem_with(error)) from None

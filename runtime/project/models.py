"""Which model a window or a subagent uses."""

import os
from collections.abc import Callable

from ...actors.errors import RefusedError
from ..engines.kinds import EngineKind
from .settings import Settings

MODEL_BY_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai:gpt-6.2-sol",
    "GEMINI_API_KEY": "google:gemini-3.8-flash",
    "GOOGLE_API_KEY": "google:gemini-3.8-flash",
    "OPENROUTER_API_KEY": "openrouter:anthropic/claude-sonnet-5.5",
}

NO_MODEL = (
    "No model is set. Export ANTHROPIC_API_KEY or OPENAI_API_KEY, or name one with --model or CALLBOARD_MODEL, "
    "such as openai-chat:NAME with OPENAI_BASE_URL for a local server."
)


def default_model(flag: str | None, settings: Settings, used_before: str | None = None) -> str | None:
    by_key = next((model for key, model in MODEL_BY_KEY.items() if os.environ.get(key)), None)
    model = flag or os.environ.get("CALLBOARD_MODEL") or settings.model or used_before or by_key
    return settings.model_aliases.get(model, model) if model else None


def from_role(name: str | None, engine: EngineKind, settings: Settings, notify: Callable[[str], None]) -> str | None:
    """`None` means to inherit. Role files name models in other programs' ways, so those count as aliases."""
    if name is None or name == "inherit":
        return None
    if name in settings.model_aliases:
        return settings.model_aliases[name]
    if engine.names_a_model(name):
        return name
    notify(f"The model alias {name!r} is not in your model_aliases, so the parent's model is used.")
    return None


def from_request(
    name: str | None,
    default: str | None,
    engine: EngineKind,
    settings: Settings,
    notify: Callable[[str], None],
    *,
    by_model: bool,
) -> str | None:
    if name is not None and name not in settings.model_aliases:
        if name in ("default", default):
            return default
        if not name.isalpha():  # not an alias, but a model's own name
            if by_model:
                choices = ", ".join(["default", *settings.model_aliases])
                raise RefusedError("INVALID_ARGUMENT", f"A model may name only an alias or the default: {choices}.")
            return name
    return from_role(name, engine, settings, notify)

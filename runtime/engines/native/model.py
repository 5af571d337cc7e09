"""A model string made into a model."""

import inspect
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class
from pydantic_ai.settings import ModelSettings

from ....actors.errors import RefusedError, describe
from ....actors.messages import Thinking
from .chat_streams import TidyingClient
from .network import tls_context
from .providers import EXTRAS, problem_with_model
from .shortcuts import with_shortcuts

_WITH_SHORTCUTS = ("openai", "anthropic", "ollama", "openrouter")
_NO_TIMEOUT_S = 10**7
"""A stall is judged by beats, which stand still while the machine sleeps. An HTTP timeout would not."""

built_ahead: dict[str, Model] = {}
"""Made in the fork server and never used there, so each worker starts with an unused copy of its own."""


def build_model(name: str, **provider_options: Any) -> Model:
    if name in built_ahead and not provider_options:
        return built_ahead[name]
    if problem := problem_with_model(name):
        raise _unavailable(name, problem)
    try:
        return _for_any_server(infer_model(name, lambda kind: _provider(kind, provider_options)))
    except (UserError, ValueError) as error:
        # The library goes on to advise on its own Python API, which is of no use here.
        raise _unavailable(name, str(error).partition(" or pass it via")[0].partition(" To try ")[0]) from None
    except Exception as error:
        raise _unavailable(name, describe(error)) from None


def _unavailable(name: str, why: str) -> RefusedError:
    return RefusedError("MODEL_UNAVAILABLE", f"The model {name!r} is not available. {why}")


def _provider(kind: str, options: dict[str, Any]) -> Provider[Any]:
    if kind.startswith("gateway/"):
        return infer_provider(kind)
    provider_class: Any = infer_provider_class(kind)
    takes_client = "http_client" in inspect.signature(provider_class.__init__).parameters
    if takes_client and kind not in EXTRAS and "http_client" not in options:
        options = options | {"http_client": TidyingClient(verify=tls_context())}
    provider: Provider[Any] = provider_class(**options)
    return provider


def _is_chat_model(model: Model) -> bool:
    return any(base.__name__ == "OpenAIChatModel" for base in type(model).__mro__)  # by name, to spare the import


def _is_at_openai(model: Model) -> bool:
    return (model.base_url or "").startswith("https://api.openai.com/")


def _for_any_server(model: Model) -> Model:
    """The library's defaults for the chat format are OpenAI's own habits, which compatible servers do not share."""
    model_class: Any = type(model)
    if model.system in _WITH_SHORTCUTS:
        model.client.max_retries = 0  # type: ignore[attr-defined]  # or each request would copy the client to say so
        model_class = with_shortcuts(model_class, uses_openais_sdk=model.system != "anthropic")
    if not _is_chat_model(model):
        return model if model_class is type(model) else model_class(model.model_name, provider=model.provider)
    profile = {
        "openai_chat_streaming_requires_finish_reason": True,  # or a stream that just stops would count as an answer
        "openai_chat_streaming_repeats_usage_totals": True,
        "openai_chat_supports_multiple_system_messages": False,
        "supports_inline_system_prompts": False,
    }
    if not _is_at_openai(model):
        profile["openai_supports_strict_tool_definition"] = False
    adapted: Model = model_class(model.model_name, provider=model.provider, profile=profile)
    return adapted


def settings_for(model: Model, thinking: Thinking | None) -> tuple[ModelSettings, str | None]:
    """And a notice, if the thinking level cannot be sent."""
    settings: Any = ModelSettings(timeout=_NO_TIMEOUT_S, cache=True)
    if getattr(getattr(model, "client", None), "max_retries", 0):  # the SDK's own would multiply ours, unseen
        settings["max_retries"] = 0
    if thinking is None:
        return settings, None
    if model.profile.get("supports_thinking") or model.profile.get("thinking_always_enabled"):
        return settings | {"thinking": False if thinking == "off" else thinking}, None
    if _is_chat_model(model) and not _is_at_openai(model):  # the library drops it for a model that it does not know
        effort = {"off": "none", "minimal": "low", "xhigh": "high", "max": "high"}.get(thinking, thinking)
        return settings | {"openai_reasoning_effort": effort}, None
    return settings, None if thinking == "off" else f"{model.model_name} has no thinking levels, so none is sent."

"""A model string made into a model."""

import inspect
import ssl
from functools import cache
from typing import Any

import httpx2
from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import Provider, infer_provider, infer_provider_class

from ....actors.errors import RefusedError, describe
from ..providers import EXTRAS, problem_with_model

SCRIPTED = "scripted:demo"

built_ahead: dict[str, Model] = {}
"""Made in the fork server and never used there, so each worker starts with an unused copy of its own."""


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes longer than all the rest of a mount, so the fork server does it once."""
    return httpx2.create_ssl_context()


def build_model(name: str, **provider_options: Any) -> Model:
    if name in built_ahead and not provider_options:
        return built_ahead[name]
    if name == SCRIPTED:
        from .scripted import demo_model

        return demo_model()
    if problem := problem_with_model(name):
        raise _unavailable(name, problem)
    try:
        return _strict_about_endings(infer_model(name, lambda kind: _provider(kind, provider_options)))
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
        options = options | {"http_client": httpx2.AsyncClient(verify=tls_context(), timeout=600)}
    provider: Provider[Any] = provider_class(**options)
    return provider


def _strict_about_endings(model: Model) -> Model:
    """By default, a chat stream that stops without a finish reason counts as a whole answer."""
    if not any(base.__name__ == "OpenAIChatModel" for base in type(model).__mro__):  # by name, to spare the import
        return model
    model_class: Any = type(model)
    strict: Model = model_class(
        model.model_name, provider=model.provider, profile={"openai_chat_streaming_requires_finish_reason": True}
    )
    return strict

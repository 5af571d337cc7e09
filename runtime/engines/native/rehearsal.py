"""A throwaway execution against a model in memory. It fills the caches that a first real one would wait for."""

import asyncio
import importlib
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.providers import infer_provider_class

from ....actors.codec import encode
from ....actors.errors import RefusedError
from ....actors.permissions import Permissions
from ....actors.policy import ToolPolicy
from ....actors.worker_messages import Forecast, FromWorker, Input, Journal, ModelChoice, Mount, RunEnded, Services
from ...workspace.workspace import Workspace
from ..engine import Link
from .assembly import code_mode
from .chat_streams import TidyingClient
from .engine import NativeEngine
from .model import build_model, built_ahead

logger = logging.getLogger(__name__)

_CHAT = {"id": "1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
_RESPONSE = {"id": "1", "created_at": 1, "model": "m", "object": "response", "output": [], "tools": []}
_TOKENS = {"input_tokens": 1, "output_tokens": 1}
_DETAILS = {
    "total_tokens": 2,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}
_STREAMS: dict[str, list[dict[str, Any]]] = {
    "completions": [
        _CHAT | {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "ok"}}]},
        _CHAT
        | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
        | {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}},
    ],
    "responses": [
        {"type": "response.created", "response": _RESPONSE | {"status": "in_progress"}},
        {"type": "response.output_text.delta", "item_id": "1", "output_index": 0, "content_index": 0, "delta": "ok"},
        {"type": "response.completed", "response": _RESPONSE | {"status": "completed", "usage": _TOKENS | _DETAILS}},
    ],
    "messages": [
        {"type": "message_start", "message": {"id": "1", "type": "message", "model": "m", "usage": _TOKENS}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "ok"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _TOKENS},
        {"type": "message_stop"},
    ],
}
_KNOWN_PROVIDERS = ("openai", "openai-chat", "openai-responses", "anthropic")
_model = "openai-chat:rehearsal"
_scratch: str | None = None


def prepare(forecast: Forecast, scratch: str | None = None) -> None:
    """In the fork server: load what this window's workers are likely to need."""
    global _model, _scratch
    _scratch = scratch
    for model in filter(None, (*forecast.other_models, forecast.default_model)):  # the last known one is rehearsed
        provider = model.partition(":")[0]
        with suppress(Exception):  # for the execution that needs this model to report
            if provider in _KNOWN_PROVIDERS:
                _model = model
                built_ahead[model] = built_ahead.get(model) or build_model(model)
            elif model == forecast.default_model:
                build_model(model)  # not kept: its client may not survive a fork
            else:
                infer_provider_class(provider)  # not built: its client may go looking for credentials
    if forecast.mcp:
        importlib.import_module(".mcp_tools", __package__)
    if forecast.code_mode:
        with suppress(RefusedError):
            code_mode()


def _answer(request: httpx2.Request) -> httpx2.Response:
    events = _STREAMS[request.url.path.rpartition("/")[2]]
    name = encode(_model.partition(":")[2])  # the real one, so that its price is looked up
    body = b"".join(
        b"event: %b\ndata: %b\n\n" % (each.get("type", "message").encode(), encode(each)) for each in events
    )
    return httpx2.Response(200, content=body.replace(b'"m"', name), headers={"content-type": "text/event-stream"})


@cache
def _model_in_memory(name: str) -> Model:
    client = TidyingClient(transport=httpx2.MockTransport(_answer), trust_env=False)
    return build_model(name, api_key="rehearsal", base_url="http://rehearsal.invalid", http_client=client)


async def rehearse() -> None:
    """A failure here costs only time, and a real execution will meet it again and report it."""
    try:
        settled = await perform()
        if settled.error:
            logger.debug("The rehearsal failed: %s", settled.error)
    except Exception:
        logger.debug("The rehearsal failed", exc_info=True)


async def perform() -> RunEnded:
    return await execute(_model, _model_in_memory, "Rehearse.", "/")


async def execute(model: str, build: Callable[[str], Model], prompt: str, directory: str) -> RunEnded:
    """With no actor, and a history that is thrown away."""
    settled: asyncio.Future[RunEnded] = asyncio.get_running_loop().create_future()

    def listen(message: FromWorker) -> None:
        if isinstance(message, RunEnded):
            settled.set_result(message)

    with tempfile.NamedTemporaryFile(buffering=0, dir=_scratch) as history:
        history.write(b"{}\n")
        mount = Mount(
            engine="native",
            history=history.name,
            directory=directory,
            choice=ModelChoice(model),
            fallback=None,
            instructions="Rehearse.",
            permissions=Permissions(ToolPolicy(), "none", (), history.name, history.name),
            delegation_tools=(),
            services=Services(),
            max_turns=1000,
            stall_timeout_s=10,
            metered=False,
            journal=Journal(history.name, "rehearsal"),
        )
        engine = NativeEngine(
            mount, Link(listen), Workspace(directory, mount.permissions, mount.journal, {}, print), build
        )
        await engine.mount()
        await engine.take(Input(1, "prompt", prompt))
        await settled
        await engine.dispose("completed")
    return settled.result()

"""The native engine: model runs, one after another, until no input is left."""

import asyncio
import itertools
import logging
import warnings
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, AgentRun, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import AgentRunError, OutputTokenLimitExceeded, UserError
from pydantic_ai.messages import ModelMessage, ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.usage import UsageLimits
from pydantic_ai.workspaces import LocalWorkspaceBackend

from ....actors.errors import Error, RefusedError, describe, error_of, log_fault
from ....actors.messages import Notice
from ....actors.worker_messages import Input, ModelChoice, Mount, Read, Settled, SteerAnswer
from ...workspace.workspace import Workspace
from .. import endings
from ..engine import Link
from . import extensions, file_tools, long_work, skills
from .assembly import assemble
from .conversation import Conversation, request_for, tag
from .meter import Meter
from .model import build_model
from .output import Structured, output_type
from .retries import Retries, is_stall
from .tools import without_provider_keys

logger = logging.getLogger(__name__)


@dataclass
class _BeforeEachRequest(AbstractCapability[Any]):
    """The library's `Hooks` would do, but it also wraps every event and tool call."""

    hook: Callable[[list[ModelMessage]], Awaitable[None]]

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        await self.hook(ctx.messages)
        return request_context


class NativeEngine:
    _conversation: Conversation
    _agent: Agent[Workspace, Any]

    def __init__(
        self, mount: Mount, link: Link, environment: dict[str, str], build: Callable[[str], Model] = build_model
    ) -> None:
        self._mount, self._link, self._build = mount, link, build
        self._environment = without_provider_keys(environment) | {"PWD": mount.directory}
        self._workspace = Workspace(mount.directory, mount.permissions)
        self._shell = LocalWorkspaceBackend(mount.directory, env=self._environment)
        self._meter = Meter(mount, link)
        self._retries = Retries(lambda cause: self._meter.doing(f"retrying after {cause}"))
        own_numbers = itertools.count(-1, -1)
        self._extensions = extensions.Extensions(
            link, lambda text: self._queue(Input(next(own_numbers), "prompt", text))
        )
        self._stack = AsyncExitStack()
        self._unread: dict[int, Input] = {}
        """Inputs stay here until they are saved, because a run that ends early drops its own queue."""
        self._run: AgentRun[Workspace, Any] | None = None
        self._talking: asyncio.Task[None] | None = None
        self._reports_taken = 0
        self._over = False

    async def mount(self) -> ModelChoice:
        warnings.simplefilter(
            "ignore"
        )  # the library's advice is for programmers, and would land in the user's terminal
        mount = self._mount
        self._conversation = Conversation(mount.history, self._was_read)
        for sight in file_tools.sights_in(self._conversation.messages):
            self._workspace.files.sights.add(sight)
        name, model = self._choose_model()
        await extensions.load(self._extensions, mount.services.extensions)
        capabilities = [
            _BeforeEachRequest(self._before_request),
            *self._extensions.capabilities,
            *long_work.capabilities(model, self._conversation.save_compaction),
            self._retries.capability(),
        ]
        output = output_type(mount.output_schema, lambda: self._link.children_submitted > self._reports_taken)
        self._agent = await assemble(mount, self._link, model, output, capabilities, self._environment, self._stack)
        return ModelChoice(name, mount.choice.thinking)

    def _choose_model(self) -> tuple[str, Model]:
        own, fallback = self._mount.choice.model, self._mount.fallback
        try:
            if own is None:
                raise RefusedError("MODEL_UNAVAILABLE", "Its history names no model.")
            return own, self._build(own)
        except RefusedError as refusal:
            if fallback in (None, own):
                raise
            assert fallback
            model = self._build(fallback)
            self._link.send(Notice(f"It falls back to {fallback}. {refusal.message}"))
            return fallback, model

    async def take(self, given: Input) -> None:
        if given.source == "report":
            self._reports_taken += 1
            self._queue(given)
        elif given.source == "steer":
            self._link.send(SteerAnswer(given.number, await self._steer(given)))
        elif rewritten := await self._rewrite(given):
            self._queue(rewritten)
        elif self._talking is None:
            self._link.send(endings.PROMPT_CONSUMED)

    async def _steer(self, given: Input) -> Error | None:
        if not self._in_a_run:
            return endings.NO_RUN
        try:
            rewritten = await self._rewrite(given)
        except RefusedError as failure:
            return error_of(failure)
        if rewritten is None:
            return endings.STEER_CONSUMED
        if not self._in_a_run:
            return endings.NO_RUN
        self._queue(rewritten)
        return None

    @property
    def _in_a_run(self) -> bool:
        return self._talking is not None and not self._talking.done()

    async def _rewrite(self, given: Input) -> Input | None:
        assert given.source != "report"
        text = await extensions.run_hooks(self._extensions, given.text, given.source)
        return (
            None
            if text is None
            else Input(given.number, given.source, skills.expand(text, self._mount.services.skills))
        )

    def _queue(self, given: Input) -> None:
        self._unread[given.number] = given
        if self._run:
            with suppress(UserError):  # the run has made its last request, so the input goes to the next
                self._run.enqueue(request_for(given))
        elif not self._in_a_run and not self._over:
            self._talking = asyncio.create_task(self._talk())

    def _was_read(self, number: int) -> None:
        self._unread.pop(number, None)
        self._link.send(Read(number))

    async def dispose(self) -> None:
        self._over = True
        if self._talking:
            self._talking.cancel()
            await asyncio.wait([self._talking])
        await self._stack.aclose()

    async def _talk(self) -> None:
        try:
            try:
                while self._unread:
                    settled = await self._run_model(self._unread.pop(next(iter(self._unread))))
            finally:
                self._conversation.sync()
        except asyncio.CancelledError:
            settled = Settled("aborted", self._conversation.answer, endings.CANCELLED)
        except Exception as failure:
            self._over = True
            settled = self._ending_for(failure)
        self._meter.flush()
        self._link.send(settled)

    async def _run_model(self, first: Input) -> Settled:
        conversation, response = self._conversation, None
        try:
            async with self._agent.iter(
                first.text,
                message_history=conversation.messages,
                usage=self._meter.usage,
                usage_limits=UsageLimits(request_limit=None),
                workspace=self._shell,
                deps=self._workspace,
            ) as run:
                self._run = run
                for given in self._unread.values():
                    run.enqueue(request_for(given))
                async for node in run:
                    if Agent.is_model_request_node(node):
                        if response is None:
                            conversation.begin_run(run.all_messages())
                            tag(node.request, first)
                        await self._stream(node, run)
                    elif Agent.is_call_tools_node(node):
                        response = node.model_response
                        self._accept(response)
        except OutputTokenLimitExceeded:
            return Settled("incomplete", conversation.answer, endings.CUT_SHORT)
        finally:
            ended, self._run = self._run, None
            if ended:
                conversation.messages = ended.all_messages()
                conversation.save_requests(conversation.messages, to_be_sent=False)
        assert run.result and response
        return self._outcome(run.result.output, response)

    async def _before_request(self, messages: list[ModelMessage]) -> None:
        await self._meter.begin_turn()
        self._conversation.save_requests(messages, to_be_sent=True)
        self._retries.new_request()

    async def _stream(self, node: Any, run: AgentRun[Workspace, Any]) -> None:
        pieces: list[str] = []
        try:
            async with node.stream(run.ctx) as events:
                async for event in events:
                    match event:
                        case PartStartEvent(part=TextPart(content=text)):
                            pass
                        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
                            pass
                        case _:
                            continue
                    pieces.append(text)
                    self._meter.wrote(text)
                whole = events.response.state == "complete"
            if not whole:
                raise RefusedError("MODEL_ERROR", "The model's stream broke off before its end.")
        except BaseException:
            self._conversation.save_partial_text("".join(pieces))
            raise

    def _accept(self, response: ModelResponse) -> None:
        self._conversation.save_response(response)
        self._meter.end_turn(response)

    def _outcome(self, output: object, response: ModelResponse) -> Settled:
        answer = self._conversation.answer
        if isinstance(output, Structured):
            return Settled("completed", answer, output=output.value)
        if response.finish_reason == "length":
            return Settled("incomplete", answer, endings.CUT_SHORT)
        if response.finish_reason in ("content_filter", "error"):
            return Settled("failed", answer, Error("MODEL_ERROR", f"The model stopped: {response.finish_reason}."))
        return endings.answered(answer)

    def _ending_for(self, failure: Exception) -> Settled:
        error = error_of(failure)
        if is_stall(failure):
            error = endings.stalled(self._mount.stall_timeout_s)
        elif isinstance(failure, AgentRunError):
            cause = (
                f" ({describe(failure.__cause__)})" if failure.__cause__ and "status_code" not in str(failure) else ""
            )
            if wait := getattr(failure, "retry_after", None):
                cause += f" The provider asks to wait {wait:g} s."
            error = Error("MODEL_ERROR", f"{str(failure)[:3000]}{cause}")
        elif error.code == "INTERNAL_ERROR":
            log_fault(logger, "The engine failed", failure)
        return Settled("incomplete" if error.code == "BUDGET_EXCEEDED" else "failed", self._conversation.answer, error)

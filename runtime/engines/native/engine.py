"""The native engine: model runs, one after another, until no input is left."""

import asyncio
import itertools
import json
import logging
import warnings
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from pydantic_ai import Agent, AgentRun, RunContext
from pydantic_ai.capabilities import AbstractCapability, Instrumentation
from pydantic_ai.exceptions import AgentRunError, OutputTokenLimitExceeded, UserError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, UserContent, UserPromptPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RunUsage, UsageLimits
from pydantic_ai.workspaces import LocalWorkspaceBackend

from ....actors import briefing
from ....actors.briefing import Situation
from ....actors.errors import Error, RefusedError, describe, error_of, log_fault
from ....actors.messages import SCRIPTED_MODEL, Outcome, Usage
from ....actors.model_text import NOTE_TAG, USERS_COMMAND
from ....actors.worker_messages import Input, ModelChoice, Mount, Read, RunBegan, SteerAnswer
from ...workspace import operations
from ...workspace.commands.shell import MAX_TIMEOUT_S
from ...workspace.directory import WorkspaceError
from ...workspace.situation import uncommitted_changes
from ...workspace.workspace import Workspace
from .. import endings
from ..engine import Link
from ..meter import Meter, Stop
from . import extensions, file_tools, network
from .assembly import assemble
from .attachments import attached
from .circles import Circles
from .conversation import Conversation, request_for, tag
from .model import build_model, settings_for
from .output import Structured, output_type
from .requests.faults import BrokenStreamError, StalledError
from .requests.fitting import Fitting
from .requests.steady_model import SteadyModel
from .skills import Skills

logger = logging.getLogger(__name__)

_WITHOUT_CONTENT: dict[str, Any] = dict.fromkeys(
    ("include_content", "include_binary_content", "include_model_request_parameters", "include_message_history"), False
)
"""A trace must not carry prompts or files to wherever it is sent."""


@dataclass
class _BeforeEachRequest(AbstractCapability[Any]):
    """The library's `Hooks` would do, but it also wraps every event and tool call."""

    hook: Callable[[list[ModelMessage]], Awaitable[None]]
    settings: Callable[[], ModelSettings]

    async def process_history(self, ctx: RunContext[Any], messages: list[ModelMessage]) -> list[ModelMessage]:
        await self.hook(messages)
        return messages

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.model_settings = self.settings() | (request_context.model_settings or {})
        return request_context


class NativeEngine:
    _conversation: Conversation
    _agent: Agent[Workspace, Any]
    _model: SteadyModel
    _fitting: Fitting
    _settings: ModelSettings

    def __init__(
        self, mount: Mount, link: Link, workspace: Workspace, build: Callable[[str], Model] = build_model
    ) -> None:
        self._mount, self._link, self._build = mount, link, build
        self._workspace, self._environment = workspace, workspace.shell.variables
        self._for_extensions = LocalWorkspaceBackend(mount.directory, env=self._environment)
        self._meter = Meter(mount, link)
        self._skills = Skills(mount.services, workspace, link)
        self._usage, self._counted = RunUsage(), Usage()
        self._circles = Circles()
        self._notes: list[Input] = []
        own_numbers = itertools.count(-1, -1)
        self._extensions = extensions.Extensions(
            link, mount.path, lambda text: self._queue(Input(next(own_numbers), "prompt", text))
        )
        self._stack = AsyncExitStack()
        self._unread: dict[int, Input] = {}
        """Inputs stay here until they are saved, because a run that ends early drops its own queue."""
        self._run: AgentRun[Workspace, Any] | None = None
        self._talking: asyncio.Task[None] | None = None
        self._reports_taken = 0
        self._has_input = self._over = False

    async def mount(self) -> ModelChoice:
        warnings.simplefilter("ignore")  # the library's advice is for programmers, and would land in a terminal
        network.prepare_environment()
        mount, meter = self._mount, self._meter
        conversation = self._conversation = Conversation(mount.history, self._was_read, meter.saved)
        self._workspace.note(operations.saw, list(file_tools.sights_in(conversation.messages)))
        self._model = SteadyModel(self._first_model(), meter, mount.stall_timeout_s)
        self._model.recall(conversation.messages)
        await extensions.load(self._extensions, mount.services.extensions)
        self._fitting = Fitting(self._model, conversation, meter, self._stated_window, self._fall_back_after)
        capabilities = [
            *([Instrumentation(InstrumentationSettings(**_WITHOUT_CONTENT))] if self._link.traceparent else []),
            _BeforeEachRequest(self._before_request, self._settings_now),
            *self._extensions.capabilities,
            self._fitting,
        ]
        output = output_type(mount, self._link, self._may_answer_in_words)
        mount = replace(mount, instructions=f"{(mount.forked or mount).instructions}\n\n{self._situation().text()}")
        self._agent = await assemble(
            mount, self._link, self._model, self._skills, output, capabilities, self._environment, self._stack
        )
        return ModelChoice(meter.model, mount.choice.thinking)

    def _situation(self) -> Situation:
        """As it was when the conversation began. What has changed since is a note, which keeps the cached prefix."""
        conversation, now = self._conversation, self._workspace.situation()
        if conversation.latest_situation is None:
            conversation.unsaved_situation = replace(now, changes=uncommitted_changes(self._mount.directory))
        elif now != replace(conversation.latest_situation, changes=None):
            conversation.unsaved_situation = now
            self._note(f"{NOTE_TAG} This has changed.\n{now.text()}")
        return conversation.first_situation or conversation.unsaved_situation or now

    @property
    def _awaits_reports(self) -> bool:
        return self._link.children_submitted > self._reports_taken

    def _may_answer_in_words(self) -> bool:
        return self._awaits_reports or self._meter.over_budget is not None

    def _first_model(self) -> Model:
        try:
            if self._mount.choice.model is None:
                raise RefusedError("MODEL_UNAVAILABLE", "Its history names no model.")
            return self._use(self._mount.choice.model)
        except RefusedError as refusal:
            if model := self._fallback(refusal.message):
                return model
            raise

    def _fall_back_after(self, retired: Exception) -> bool:
        with suppress(RefusedError):
            if model := self._fallback(f"{self._meter.model} seems to be retired: {str(retired)[:300]}"):
                self._model.change_to(model)
                return True
        return False

    def _fallback(self, why: str) -> Model | None:
        name = self._mount.fallback
        if name is None or name == self._meter.model:
            return None
        model = self._use(name)
        self._meter.notify(f"It falls back to {name}. {why}")
        return model

    def _use(self, name: str) -> Model:
        if name == SCRIPTED_MODEL:
            from .scripted import scripted_model  # slow to import

            model: Model = scripted_model(self._link)
        else:
            model = self._build(name)
        self._meter.model = name
        self._settings, notice = settings_for(model, self._mount.choice.thinking)
        if notice:
            self._meter.notify(notice)
        return model

    def _stated_window(self) -> int | None:
        return self._mount.context_windows.get(self._meter.model or "")

    def _settings_now(self) -> ModelSettings:
        only_words = self._meter.over_budget and self._mount.output_schema is None
        return self._settings | {"tool_choice": "none"} if only_words else self._settings

    async def take(self, given: Input) -> None:
        if given.source == "note":
            self._notes.append(given)
        elif given.source in ("report", "check", "compact", "command"):
            self._reports_taken += given.source == "report"
            self._queue(given)
        elif given.source == "steer":
            self._link.send(SteerAnswer(given.number, await self._steer(given)))
        elif rewritten := await self._rewrite(given):
            self._queue(rewritten)
        else:
            self._link.send(Read(given.number))
            if not (self._unread or self._talking):
                self._link.send(endings.PROMPT_CONSUMED)
        self._has_input |= given.source != "note"
        self._talk_if_needed()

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
        assert given.source in ("prompt", "steer")
        text = await extensions.run_hooks(self._extensions, given.text, given.source)
        return None if text is None else replace(given, text=self._skills.expand(text))

    def _queue(self, given: Input) -> None:
        self._unread[given.number] = given
        if self._run:
            with suppress(UserError):  # the run has made its last request, so the input goes to the next
                self._run.enqueue(request_for(given, self._content_of(given)))
        self._talk_if_needed()

    def _content_of(self, given: Input) -> str | list[UserContent]:
        files = list(attached(given.attachments, self._workspace, self._meter.notify))
        return [given.text, *files] if files else given.text

    def _talk_if_needed(self) -> None:
        """What an extension sends while it is set up waits for the hand-over."""
        has_work = any(each.source != "steer" for each in self._unread.values())
        if has_work and self._has_input and not (self._in_a_run or self._over):
            self._link.send(RunBegan())
            self._talking = asyncio.create_task(self._talk())

    def _was_read(self, number: int) -> None:
        self._unread.pop(number, None)
        self._link.send(Read(number))

    async def dispose(self, outcome: Outcome) -> None:
        self._over = True
        if self._talking:
            self._talking.cancel()
            await asyncio.wait([self._talking])
        await extensions.run_end_hooks(self._extensions, outcome)
        await self._stack.aclose()

    async def _talk(self) -> None:
        output = None
        try:
            try:
                while self._unread:
                    first = self._unread.pop(next(iter(self._unread)))
                    is_a_chore = first.source in ("compact", "command")
                    stop, output = await (self._do_chore(first) if is_a_chore else self._run_model(first))
                    if self._awaits_reports and not self._unread:
                        await self._workspace.make_room()
            finally:
                self._conversation.sync()
        except asyncio.CancelledError:
            stop = "cancelled"
        except Exception as failure:
            self._over = True
            stop = self._error_of(failure)
        self._count()
        self._meter.end_run(stop, self._conversation.answer, output)

    async def _do_chore(self, given: Input) -> tuple[Stop, object]:
        """A turn that the user has asked for, and that gets no reply from the model."""
        conversation, shell = self._conversation, self._workspace.shell
        self._link.send(Read(given.number))
        if given.source == "compact":
            conversation.answer = await self._fitting.compact_now(self._settings)
            return "answered", None
        self._meter.doing(f"running {given.text}")
        try:
            ran = await shell.run(given.text, MAX_TIMEOUT_S, confined=False, is_agents=False)
            conversation.answer = ran.text
        except WorkspaceError as error:
            conversation.answer = str(error)
        finally:
            conversation.save_note(
                f"{USERS_COMMAND}{json.dumps(given.text)}\n{shell.interrupted or conversation.answer}"
            )
        return "answered", None

    async def _run_model(self, first: Input) -> tuple[Stop, object]:
        conversation, response = self._conversation, None
        try:
            async with self._agent.iter(
                self._content_of(first),
                message_history=conversation.messages,
                usage=self._usage,
                usage_limits=UsageLimits(request_limit=None),
                workspace=self._for_extensions,
                deps=self._workspace,
            ) as run:
                self._run = run
                for given in self._unread.values():
                    run.enqueue(request_for(given, self._content_of(given)))
                async for node in run:
                    if Agent.is_model_request_node(node) and response is None:
                        conversation.begin_run(run.all_messages())
                        tag(node.request, first)
                    elif Agent.is_call_tools_node(node):
                        response = node.model_response
                        self._accept(response)
        except OutputTokenLimitExceeded:
            return "length", None
        finally:
            unfinished = self._meter.reply.so_far
            ended, self._run = self._run, None
            if ended:
                conversation.messages = ended.all_messages()
                if output := self._workspace.shell.interrupted:
                    conversation.keep_interrupted_output(output)
                conversation.save_requests(conversation.messages, to_be_sent=False)
                conversation.save_partial_text(unfinished)
        assert run.result and response
        if isinstance(run.result.output, Structured):
            return "answered", run.result.output.value
        if response.finish_reason in ("content_filter", "error"):
            return Error("MODEL_ERROR", f"The model stopped: {response.finish_reason}."), None
        return "length" if response.finish_reason == "length" else "answered", None

    async def _before_request(self, messages: list[ModelMessage]) -> None:
        await self._meter.begin_turn()
        self._workspace.note(operations.results_arrived)
        if self._meter.over_budget:
            self._note(briefing.LAST_REQUEST)
        elif self._circles.is_closed_by(messages):
            self._note(briefing.IN_CIRCLES)
        if self._notes:
            request = messages[-1]
            assert isinstance(request, ModelRequest)
            request.parts = [*request.parts, *(UserPromptPart(note.text) for note in self._notes)]
        self._conversation.save_requests(messages, to_be_sent=True)
        while self._notes:
            self._link.send(Read(self._notes.pop().number))
        await self._workspace.until_ready(self._meter.doing)  # with its task saved, so that it can be asked to go on

    def _note(self, text: str) -> None:
        self._notes.append(Input(0, "note", text))

    def _accept(self, response: ModelResponse) -> None:
        self._conversation.save_response(response)
        self._count()
        self._meter.replied((call.tool_name, call.args_as_dict()) for call in response.tool_calls)

    def _count(self) -> None:
        """From the run's own total, which has what an extension's models used too."""
        run = self._usage
        total = Usage(run.requests, run.input_tokens, run.output_tokens, None if run.cost is None else float(run.cost))
        self._meter.add(total - self._counted)
        self._counted = total

    def _error_of(self, failure: Exception) -> Error:
        if isinstance(failure, StalledError):
            return endings.stalled(self._mount.stall_timeout_s)
        if isinstance(failure, AgentRunError | BrokenStreamError):
            has_own_cause = failure.__cause__ and "status_code" not in str(failure)
            cause = f" ({describe(failure.__cause__)})" if failure.__cause__ and has_own_cause else ""
            if wait := getattr(failure, "retry_after", None):
                cause += f" The provider asks to wait {wait:g} s."
            return Error("MODEL_ERROR", f"{str(failure)[:3000]}{cause}")
        if (error := error_of(failure)).code == "INTERNAL_ERROR":
            log_fault(logger, "The engine failed", failure)
        return error

"""The Pi engine. Pi runs the model and its tools; this turns inputs into Pi's commands, and its events into endings."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

import msgspec

from ....actors import briefing
from ....actors.errors import Error, RefusedError, error_of
from ....actors.lifecycle import PULSES_PER_STALL
from ....actors.messages import Notice, Outcome, Usage
from ....actors.model_text import MAX_RESULT_CHARS, NOTE_TAG, shortened
from ....actors.model_tools import TOOL_NAMES
from ....actors.policy import WRITING_TOOLS, ToolPolicy
from ....actors.worker_messages import Input, ModelChoice, Mount, Read, RunBegan, SteerAnswer
from ...store import history
from ...store.files import naming, open_private
from ...workspace.situation import situation
from ...workspace.workspace import Workspace
from .. import endings
from ..engine import Link
from ..meter import Meter, Stop
from ..results import ResultTool
from . import flags, program
from .dialogs import Dialogs
from .history import PI_FORMAT, Message, as_entry
from .inputs import UnreadInputs
from .process import PiProcess, Record
from .results import PiResult

_ABOUT_THE_MODEL = re.compile(r'Error: Model "|No models available')
_START_PATIENCE_S = 10.0


class PiEngine:
    def __init__(self, mount: Mount, link: Link, workspace: Workspace, environment: dict[str, str], lock: int) -> None:
        self._workspace = workspace
        self._mount, self._link, self._environment, self._lock = mount, link, environment, lock
        self._policy = flags.policy_in_pi(mount)
        self._pi = PiProcess(self)
        self._meter = Meter(mount, link)
        self._dialogs = Dialogs(link, min(mount.stall_timeout_s / 2, _START_PATIENCE_S))
        self._unread = UnreadInputs(lambda number: link.send(Read(number)))
        self._version: str | None = None
        self._run: Literal["not begun", "going", "over"] = "not begun"
        self._priced = False
        self._silent_beats: int | None = None
        """`None` unless Pi is waiting for the model."""
        self._answer = self._compaction_failure = ""
        self._last_reply = Message()
        self._note: str | None = None
        self._result: PiResult | None = None
        self._reports_taken = 0

    # Mounting

    async def mount(self) -> ModelChoice:
        mount = self._mount
        if mount.output_schema is not None:
            self._result = PiResult(ResultTool(mount.output_schema, mount, self._link))
        has_messages = (
            sum(1 for _ in history.read(mount.history, 0, PI_FORMAT)) > 0
        )  # all of it: Pi passes over damage in silence
        with naming(mount.history, "SESSION_HISTORY_UNAVAILABLE"):
            self._history = open_private(mount.history, os.O_RDWR)
            history.cut_torn_line(self._history)
        command = [*program.command(self._environment), *flags.for_mount(mount, has_messages=has_messages)]
        await self._pi.start(command, self._environment | {"PWD": mount.directory}, self._lock)
        if any(map(mount.permissions.policy.permits, (*WRITING_TOOLS, "bash"))):  # while Pi starts
            await self._workspace.shell.watch_everything()
        try:
            state = (await self._pi.command("get_state"))["data"]
            self._dialogs.pi_is_listening.set()
            if self._version is None:
                raise RefusedError("MOUNT_FAILED", "Pi did not load Callboard's extension.")
        except RefusedError as failure:
            program.check_installation(self._environment)
            about_model = _ABOUT_THE_MODEL.search(failure.message)
            raise RefusedError("MODEL_UNAVAILABLE" if about_model else "MOUNT_FAILED", failure.message) from None
        program.check_version(self._version)
        model = await self._usable(state.get("model") or {})
        self._meter.model = model
        self._watchers = [self._pi.run(self._watch()), self._pi.run(self._report_exit())]
        return ModelChoice(model, state["thinkingLevel"], "pi")

    async def _usable(self, model: Record) -> str:
        """Pi starts with a model that it does not know, or has no key for, and would fail only later."""
        name = _name_of(model)
        available = (await self._pi.command("get_available_models"))["data"]["models"]
        if name not in map(_name_of, available):
            which = f"the model {name}" if available else "any model"
            fix = "`pi --list-models` shows those that it can use; log in with /login, or add one to its models.json."
            raise RefusedError("MODEL_UNAVAILABLE", f"Pi does not know, or has no key for, {which}. {fix}")
        self._priced = any((model.get("cost") or {}).values())
        return name

    # Inputs

    async def take(self, given: Input) -> None:
        if given.source == "note":
            self._unread.note, self._note = given.number, given.text
        elif given.source in ("report", "check"):
            self._reports_taken += given.source == "report"
            if self._result:
                self._result.value = None
            self._unread.reports.append(given.number)
            self._pi.tell_extension({"type": "report", "text": given.text})
        elif given.source == "steer":
            self._link.send(SteerAnswer(given.number, await self._steer(given)))
        else:
            await self._prompt(given)

    async def _prompt(self, given: Input) -> None:
        self._unread.prompt = given.number
        response = await self._pi.command("prompt", message=await self._as_text(given.text), streamingBehavior="steer")
        if not response["success"]:
            raise RefusedError("MODEL_ERROR", f"Pi refused the prompt: {response['error']}")
        if response["data"]["disposition"] == "handled":
            hook_started_work = (await self._pi.command("get_state"))["data"]["isStreaming"]
            self._link.send(Read(given.number))
            if not hook_started_work:  # its work may be over already, and its end have crossed that message
                self._end_run(self._stop()) if self._run == "over" else self._link.send(endings.PROMPT_CONSUMED)
                return
        if self._run == "not begun":
            self._run = "going"

    async def _as_text(self, prompt: str) -> str:
        """Pi would run a prompt that starts with an extension's command. With a space before it, it is only text."""
        if not prompt.startswith("/"):
            return prompt
        commands = (await self._pi.command("get_commands"))["data"]["commands"]
        names = {command["name"] for command in commands if command["source"] == "extension"}
        return f" {prompt}" if prompt[1:].partition(" ")[0] in names else prompt

    async def _steer(self, given: Input) -> Error | None:
        if not self._will_read:
            return endings.NO_RUN
        self._unread.steer_being_given = given.number
        response = await self._pi.command("steer", message=given.text)
        self._unread.steer_being_given = None
        if not response["success"]:
            return Error("INVALID_ARGUMENT", f"Pi refused the steer: {response['error']}")
        if response["data"]["disposition"] == "handled":
            return endings.STEER_CONSUMED
        if given.number in self._unread.steers and not self._will_read:  # an idle Pi keeps it for its next run
            del self._unread.steers[given.number]
            await self._pi.command("clear_queue")
            return endings.NO_RUN
        return None

    @property
    def _will_read(self) -> bool:
        return self._run == "going" or bool(self._unread.reports)

    # What Pi says

    def event(self, event: Record) -> None:
        match event["type"]:
            case "agent_start":
                self._run = "going"
                self._link.send(RunBegan())
            case "message_update":
                self._silent_beats = 0
                if event["assistantMessageEvent"]["type"] == "text_delta":
                    self._meter.wrote(event["assistantMessageEvent"].get("delta") or "")
            case "message_end":
                self._message(msgspec.convert(event["message"], Message), event["message"].get("usage"))
            case "queue_update":
                self._unread.queue_changed(event["steering"])
            case "auto_retry_start":
                self._meter.take_back_turn()
                self._meter.doing(f"retrying after {event['errorMessage']}")
            case "compaction_start":
                self._silent_beats = 0
                self._meter.doing("compacting")
            case "compaction_end":
                self._silent_beats, self._compaction_failure = None, event.get("errorMessage") or ""
                self._count((event.get("result") or {}).get("usage"), requests=1)
            case "entry_appended" if event["entry"]["type"] == "usage":
                self._count(event["entry"]["usage"])
            case "agent_settled":
                self._run, self._silent_beats = "over", None
                stop = "cancelled" if event["aborted"] else self._stop()
                if self._result and self._result.value is None and stop == "answered":
                    self._pi.run(self._insist_on(self._result))
                else:
                    self._end_run(stop)
            case "extension_ui_request":
                self._pi.run(self._dialog(event))
            case "extension_error" if event["event"] == "send_message" and self._unread.reports:
                self._end_run(Error("MODEL_ERROR", f"Pi did not take a child's report: {event['error']}"))
            case "extension_error":
                self.warning(f"The extension {event['extensionPath']} failed in {event['event']}: {event['error']}")

    def _message(self, message: Message, usage: Record | None) -> None:
        if entry := as_entry(message):
            self._meter.saved(entry.message)
        if message.role != "assistant":
            is_a_miss = self._result and message.is_error and message.tool_name == self._result.tool.definition.name
            if self._result and is_a_miss and (error := self._result.missed()):
                self._end_run(error)
            self._unread.saved(message)
            self._count(usage)
            return
        self._last_reply, self._silent_beats = message, None
        self._count(usage, requests=int(message.stop_reason not in ("error", "aborted")))
        calls = (block for block in message.blocks if block.type == "toolCall")
        self._meter.replied((call.name, call.arguments if isinstance(call.arguments, dict) else {}) for call in calls)
        if entry:
            self._answer = history.answer_after(self._answer, history.outline(entry.message))

    async def _insist_on(self, result: PiResult) -> None:
        problem = await result.take_text(self._answer)
        if not problem or self._meter.over_budget or self._link.children_submitted > self._reports_taken:
            self._end_run("answered")
        elif error := result.missed():
            self._end_run(error)
        else:
            await self.take(Input(0, "check", f"{NOTE_TAG} {result.tool.reminder} {problem}"))

    def _count(self, usage: Record | None, *, requests: int = 0) -> None:
        """Tools, compaction and cache warming use tokens too."""
        if usage:
            read = sum(usage.get(kind) or 0 for kind in ("input", "cacheRead", "cacheWrite"))
            cost = (usage.get("cost") or {}).get("total") or (0.0 if self._priced else None)
            self._meter.add(Usage(requests, read, usage.get("output") or 0, cost))

    async def _dialog(self, request: Record) -> None:
        try:
            if response := await self._dialogs.forward(request):
                self._pi.send(response)
        except RefusedError as stuck:
            self._pi.kill(f"was ended, because {stuck.message}")

    def warning(self, text: str) -> None:
        self._link.send(Notice(text))

    # What the extension asks

    def request(self, request: Record) -> None:
        async def answer() -> None:
            self._pi.tell_extension({"type": "reply", "id": request["id"], **await self._reply_to(request)})

        self._pi.run(answer())

    async def _reply_to(self, request: Record) -> Record:
        match request["type"]:
            case "hello":
                self._version = request["version"]
                mount, restricted = self._mount, self._policy != ToolPolicy()
                instructions = f"{mount.instructions}\n\n{situation(mount.directory).text()}"
                tools = [*mount.delegation_tools, *mount.functions]
                if self._result:
                    tools.append(self._result.tool.definition)
                    instructions += f"\n\n{self._result.tool.reminder}"
                return {"tools": tools, "instructions": instructions, "restricted": restricted}
            case "call_tool" if self._result and request["tool"] == self._result.tool.definition.name:
                problem = await self._result.take(request["arguments"])
                return {"text": problem or "Taken.", "failed": bool(problem), "terminate": not problem}
            case "call_tool" if request["tool"] not in TOOL_NAMES:
                returned = await self._link.call_function(request["tool"], request["arguments"])
                return {"text": shortened(returned.text, MAX_RESULT_CHARS), "failed": returned.failed}
            case "call_tool":
                result = await self._link.delegate(request["tool"], request["arguments"])
                return {"text": result.text, "code": result.code}
            case "may_use":
                return {"yes": flags.permits(self._policy, request["tool"])}
            case "note":
                note, self._note = self._note, None
                return {"text": note}
            case "turn_start":
                may_begin = await self._within_budget(self._meter.begin_turn)
                self._silent_beats = 0 if may_begin else None
                return {"yes": may_begin, "note": briefing.LAST_REQUEST if self._meter.over_budget else None}
            case "turn_end":
                return {"yes": await self._end_turn(goes_on=request["goes_on"])}
        raise AssertionError(f"unexpected {request['type']}")

    async def _end_turn(self, *, goes_on: bool) -> bool:
        """Pi saves waiting steers as its next turn starts. One that no model will be sent must stay out."""
        meter = self._meter
        may_be_spent = self._mount.metered or meter.over_budget or meter.turns >= self._mount.max_turns
        if may_be_spent and (goes_on or self._unread.steers) and not await self._within_budget(meter.money_left):
            await self._pi.command("clear_queue")
            return False
        return True

    async def _within_budget(self, check: Callable[[], Awaitable[object]]) -> bool:
        await self._pi.command("get_state")  # the response follows every event so far, so those are counted
        try:
            await check()
        except RefusedError:
            return False
        return True

    # Ending

    async def _watch(self) -> None:
        seconds, frozen_beats = self._mount.stall_timeout_s, 0
        sign_of_life = self._pi.run(self._ping())
        while True:
            await asyncio.sleep(seconds / PULSES_PER_STALL)
            frozen_beats = 0 if sign_of_life.done() else frozen_beats + 1
            if frozen_beats >= PULSES_PER_STALL:
                self._pi.kill(f"stalled: it was frozen for {seconds:g} s and was killed")
            elif frozen_beats == 0:
                sign_of_life = self._pi.run(self._ping())
                if self._silent_beats is not None:
                    self._silent_beats += 1
                    if self._silent_beats > PULSES_PER_STALL:
                        self._end_run(endings.stalled(seconds))

    async def _ping(self) -> None:
        with suppress(RefusedError):
            await self._pi.command("get_state")

    async def _report_exit(self) -> None:
        self._end_run(Error("WORKER_DIED", await self._pi.exited()))

    def _stop(self) -> Stop:
        reply = self._last_reply
        if reply.stop_reason == "error":
            causes = (reply.error_message or "Pi gave no cause.", self._compaction_failure)
            return Error("MODEL_ERROR", "\n".join(cause[:3000] for cause in causes if cause))
        return (
            "cancelled" if reply.stop_reason == "aborted" else "length" if reply.stop_reason == "length" else "answered"
        )

    def _end_run(self, stop: Stop) -> None:
        try:
            with naming(self._mount.history):
                os.fsync(self._history)
        except RefusedError as failure:
            stop = error_of(failure)
        self._meter.end_run(stop, self._answer, self._result.value if self._result else None)

    async def dispose(self, outcome: Outcome) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        with suppress(RefusedError):  # Pi may be dead
            await self._pi.command("clear_queue")  # an abort alone goes on with what is queued
            await self._pi.command("abort")
        await self._pi.close()


def _name_of(model: Record) -> str:
    return f"{model.get('provider')}/{model.get('id')}"

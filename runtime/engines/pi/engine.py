"""The Pi engine. Pi runs the model and its tools; this turns inputs into Pi's commands, and its events into endings."""

import asyncio
import os
import re
from contextlib import suppress

import msgspec

from ....actors.driver import PULSES_PER_STALL
from ....actors.errors import Error, RefusedError, error_of
from ....actors.messages import Notice
from ....actors.policy import ToolPolicy
from ....actors.worker_messages import Input, ModelChoice, Mount, Read, Settled, SteerAnswer
from ...store import history
from ...store.files import naming, open_private
from ...store.pi_history import Message
from ...workspace.situation import situation
from .. import endings, turns
from ..engine import Link
from . import flags, program
from .dialogs import Dialogs
from .inputs import UnreadInputs
from .meter import Meter
from .process import PiProcess, Record

_ABOUT_THE_MODEL = re.compile(r'Error: Model "|No models available')
_START_PATIENCE_S = 10.0


class PiEngine:
    def __init__(self, mount: Mount, link: Link, environment: dict[str, str], lock: int) -> None:
        self._mount, self._link, self._environment, self._lock = mount, link, environment, lock
        self._policy = flags.policy_in_pi(mount)
        self._pi = PiProcess(self)
        self._meter = Meter(link)
        self._dialogs = Dialogs(link, min(mount.stall_timeout_s / 2, _START_PATIENCE_S))
        self._unread = UnreadInputs(lambda number: link.send(Read(number)))
        self._version: str | None = None
        self._mounted = self._disposing = self._in_a_run = self._has_run = False
        self._silent_beats: int | None = None
        """`None` unless Pi is waiting for the model."""
        self._answer = self._compaction_failure = ""
        self._last_reply = Message()
        self._over_budget: Error | None = None

    # Mounting

    async def mount(self) -> ModelChoice:
        mount = self._mount
        if mount.output_schema is not None:
            raise RefusedError("INVALID_ARGUMENT", "An output_schema needs the native engine, and this one is Pi.")
        has_messages = sum(1 for _ in history.read(mount.history)) > 0  # all of it: Pi passes over damage in silence
        with naming(mount.history, "SESSION_HISTORY_UNAVAILABLE"):
            self._history = open_private(mount.history, os.O_RDWR)
            history.cut_torn_line(self._history)
        command = [*program.command(self._environment), *flags.for_mount(mount, has_messages=has_messages)]
        await self._pi.start(command, self._environment | {"PWD": mount.directory}, self._lock)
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
        self._mounted = True
        self._pi.run(self._watch())
        return ModelChoice(model, state["thinkingLevel"], "pi")

    async def _usable(self, model: Record) -> str:
        """Pi starts with a model that it does not know, or has no key for, and would fail only later."""
        name = _name_of(model)
        available = (await self._pi.command("get_available_models"))["data"]["models"]
        if name not in map(_name_of, available):
            which = f"the model {name}" if available else "any model"
            fix = "`pi --list-models` shows those that it can use; log in with /login, or add one to its models.json."
            raise RefusedError("MODEL_UNAVAILABLE", f"Pi does not know, or has no key for, {which}. {fix}")
        self._meter.priced = any((model.get("cost") or {}).values())
        if self._mount.metered and not self._meter.priced:
            self._link.send(turns.unpriced(name))
        return name

    # Inputs

    async def take(self, given: Input) -> None:
        if given.source == "report":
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
            if not (hook_started_work or self._has_run):
                self._link.send(endings.PROMPT_CONSUMED)
                return
        self._in_a_run = self._in_a_run or not self._has_run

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
        return self._in_a_run or bool(self._unread.reports)

    # What Pi says

    def event(self, event: Record) -> None:
        match event["type"]:
            case "agent_start":
                self._in_a_run = self._has_run = True
            case "message_update":
                self._silent_beats = 0
                if event["assistantMessageEvent"]["type"] == "text_delta":
                    self._meter.doing("writing")
            case "message_end":
                self._message(msgspec.convert(event["message"], Message), event["message"].get("usage"))
            case "queue_update":
                self._unread.queue_changed(event["steering"])
            case "auto_retry_start":
                self._meter.turns -= 1  # a retry is the same request again
                self._meter.doing(f"retrying after {event['errorMessage']}")
            case "compaction_start":
                self._silent_beats = 0
                self._meter.doing("compacting")
            case "compaction_end":
                self._silent_beats, self._compaction_failure = None, event.get("errorMessage") or ""
                self._meter.count((event.get("result") or {}).get("usage"), requests=1)
            case "entry_appended" if event["entry"]["type"] == "usage":
                self._meter.count(event["entry"]["usage"])
            case "agent_settled":
                self._in_a_run, self._silent_beats = False, None
                self._settle(self._outcome(aborted=event["aborted"]))
            case "extension_ui_request":
                self._pi.run(self._dialog(event))
            case "extension_error" if event["event"] == "send_message" and self._unread.reports:
                self._fail(Error("MODEL_ERROR", f"Pi did not take a child's report: {event['error']}"))
            case "extension_error":
                self.warning(f"The extension {event['extensionPath']} failed in {event['event']}: {event['error']}")

    def _message(self, message: Message, usage: Record | None) -> None:
        if message.role != "assistant":
            self._unread.saved(message)
            self._meter.count(usage)
            return
        self._last_reply, self._silent_beats = message, None
        self._meter.replied(message, usage)
        if entry := history.pi_entry(message):
            self._answer = history.answer_after(self._answer, history.outline(entry.message))

    async def _dialog(self, request: Record) -> None:
        try:
            if response := await self._dialogs.forward(request):
                self._pi.send(response)
        except RefusedError as stuck:
            self._pi.kill(f"was ended, because {stuck.message}")

    def warning(self, text: str) -> None:
        self._link.send(Notice(text))

    def ended(self, cause: str) -> None:
        if self._mounted and not self._disposing:
            self._fail(Error("WORKER_DIED", cause))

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
                return {"tools": mount.delegation_tools, "instructions": instructions, "restricted": restricted}
            case "call_tool":
                result = await self._link.delegate(request["tool"], request["arguments"])
                return {"text": result.text, "code": result.code}
            case "may_use":
                return {"yes": flags.permits(self._policy, request["tool"])}
            case "turn_start":
                return {"yes": await self._begin_turn()}
            case "turn_end":
                return {"yes": await self._end_turn(goes_on=request["goes_on"])}
        raise AssertionError(f"unexpected {request['type']}")

    async def _begin_turn(self) -> bool:
        self._over_budget = self._over_budget or await self._spent_budget()
        if self._over_budget is None:
            self._meter.turns += 1
            self._meter.doing("thinking")
            self._silent_beats = 0
        return self._over_budget is None

    async def _end_turn(self, *, goes_on: bool) -> bool:
        """Pi saves waiting steers as its next turn starts. One that no model will be sent must stay out."""
        may_be_spent = self._mount.metered or self._meter.turns >= self._mount.max_turns
        if may_be_spent and (goes_on or self._unread.steers) and (spent := await self._spent_budget()):
            self._over_budget = spent
            await self._pi.command("clear_queue")
        return self._over_budget is None

    async def _spent_budget(self) -> Error | None:
        await self._pi.command("get_state")  # the response follows every event so far, so those are counted
        try:
            await turns.refuse_if_over_budget(self._meter.turns, self._mount, self._link)
        except RefusedError as refusal:
            return error_of(refusal)
        return None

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
                        self._fail(endings.stalled(seconds))

    async def _ping(self) -> None:
        with suppress(RefusedError):
            await self._pi.command("get_state")

    def _outcome(self, *, aborted: bool) -> Settled:
        reply, answer = self._last_reply, self._answer
        if self._over_budget and self._over_budget.code == "BUDGET_EXCEEDED":
            return Settled("incomplete", answer, self._over_budget)
        if aborted or reply.stop_reason == "aborted":
            return Settled("aborted", answer, endings.CANCELLED)
        if reply.stop_reason == "error":
            causes = (reply.error_message or "Pi gave no cause.", self._compaction_failure)
            return Settled("failed", answer, Error("MODEL_ERROR", "\n".join(cause[:3000] for cause in causes if cause)))
        if reply.stop_reason == "length":
            return Settled("incomplete", answer, endings.CUT_SHORT)
        return endings.answered(answer)

    def _fail(self, error: Error) -> None:
        self._settle(Settled("failed", self._answer, error))

    def _settle(self, settled: Settled) -> None:
        try:
            with naming(self._mount.history):
                os.fsync(self._history)
        except RefusedError as failure:
            settled = Settled("failed", settled.text, error_of(failure))
        self._link.send(settled)

    async def dispose(self) -> None:
        self._disposing = True
        with suppress(RefusedError):  # Pi may be dead
            await self._pi.command("clear_queue")  # an abort alone goes on with what is queued
            await self._pi.command("abort")
        await self._pi.close()


def _name_of(model: Record) -> str:
    return f"{model.get('provider')}/{model.get('id')}"

"""One execution's commands. They run one at a time, each between two checkpoints."""

import asyncio
import os
import re
import signal
import subprocess
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ....actors.permissions import Permissions
from ...store.files import make_folder
from ..checkpoints.recorder import Recorder
from ..checkpoints.scanning import State
from ..directory import WorkspaceError
from ..permissions.judge import Judge
from ..permissions.places import is_within
from . import sandbox
from .output import MAX_BYTES, Output
from .variables import without_provider_keys

DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S = 600, 86400
_GRACE_S = 2.0
_LIKE_THE_SANDBOX = re.compile(
    r"read-only file system|EROFS|resource busy|network is unreachable|could not resolve|name resolution|EAI_AGAIN"
    r"|ENOTFOUND|name or service not known|connection refused|ECONNREFUSED|cannot connect to the docker",
    re.IGNORECASE,
)
_SANDBOX_HINT = (
    "This may be the sandbox's doing: it has no network or other sockets, and only your directory and /tmp can be "
    "written, but not .git, secrets or files over 32 MiB, and a folder that holds one cannot be moved. "
    "If the command needs more, pass outside_sandbox with the reason."
)


@dataclass(frozen=True)
class Ran:
    text: str
    succeeded: bool


class Shell:
    def __init__(
        self,
        judge: Judge,
        permissions: Permissions,
        recorder: Recorder,
        variables: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        self._judge, self._permissions, self._recorder, self._notify = judge, permissions, recorder, notify
        self._top = judge.places.top
        self.variables = without_provider_keys(variables) | {"PWD": self._top}
        self._sandbox: sandbox.Sandbox | None = None
        self._can_confine: bool | None = None if permissions.approve == "auto" else False
        self._takes_checkpoints = not is_within(os.path.realpath(Path.home()), self._top)
        self._one_at_a_time = asyncio.Lock()
        self._has_left_something_running = self._was_confined = False
        self._still_writing: list[tuple[Output, Callable[[int], object]]] = []
        self.interrupted: str | None = None
        """The output of the command that was cancelled."""
        self.on_output: Callable[[bytes | None], None] = lambda _: None
        """Gets `None` at each command's end."""

    async def can_confine(self) -> bool:
        """The first call starts the sandbox, since only that shows whether it can start."""
        async with self._one_at_a_time:
            if self._can_confine is None:
                try:
                    if problem := sandbox.obstacle(self._top, self.variables):
                        raise WorkspaceError(problem)
                    make_folder(Path(self._permissions.readable[0]))
                    self._sandbox = sandbox.Sandbox(self._judge, self._permissions, self.variables)
                    await self._sandbox.prepare(await asyncio.to_thread(self._recorder.scan))
                except (WorkspaceError, OSError) as error:
                    self._sandbox = None
                    self._notify(f"Commands need approval, because there is no sandbox. {error}.")
                self._can_confine = self._sandbox is not None
        return self._can_confine

    async def run(
        self, command: str, timeout_s: float = DEFAULT_TIMEOUT_S, *, confined: bool, is_agents: bool = True
    ) -> Ran:
        """What a command changes is recorded only if it `is_agents`."""
        if "\0" in command:
            raise WorkspaceError("A command cannot have a NUL character.")
        async with self._one_at_a_time:
            self._was_confined = confined
            is_recorded = self._takes_checkpoints and (is_agents or confined)
            notes = await self._before(confined=confined) if is_recorded else []
            text, status = await self._run(command, timeout_s, confined=confined)
            notes += await self._after(confined=confined) if is_recorded else []
        if confined and (
            _LIKE_THE_SANDBOX.search(text) or (status and re.search("ermission denied|o such file", text))
        ):
            notes.append(_SANDBOX_HINT)
        return Ran("\n".join([text or "(no output)", *(f"[{note}]" for note in notes)]), status == 0)

    async def catch_up(self, *, after_an_interruption: bool) -> None:
        """Record now what would otherwise wait for the next command, or for the keeper."""
        if after_an_interruption or self._has_left_something_running:
            async with self._one_at_a_time:
                await self._after(confined=self._was_confined)

    async def _before(self, *, confined: bool) -> list[str]:
        notes = await self._close_checkpoint()
        try:
            state = await self._open_checkpoint(confined=confined)
        except OSError as error:
            if confined:
                raise WorkspaceError(
                    f"Not run: it could not be undone, since no checkpoint could be saved ({error})."
                ) from None
            return [*notes, f"No checkpoint could be saved, so this cannot be undone: {error}"]
        if confined:
            assert self._sandbox
            if await self._sandbox.prepare(state) and self._has_left_something_running:
                notes.append("The sandbox was started again to guard new files, which ended what was left running.")
        return notes

    async def _after(self, *, confined: bool) -> list[str]:
        with suppress(OSError):
            notes = await self._close_checkpoint()
            if self._sandbox and confined and self._recorder.state:
                self._sandbox.take_in(self._recorder.state, is_own_work=True)
            if self._has_left_something_running:  # what it changes from now on is this execution's too
                await self._open_checkpoint(confined=confined)
            return notes
        return ["What this command changed could not be recorded."]

    async def _open_checkpoint(self, *, confined: bool) -> State:
        without_a_gap = self._has_left_something_running
        return await asyncio.to_thread(self._recorder.open, sets_aside=confined, without_a_gap=without_a_gap)

    async def _close_checkpoint(self) -> list[str]:
        set_aside = await asyncio.to_thread(self._recorder.close)
        for each in set_aside:
            self._notify(each)
        return set_aside

    async def _run(self, command: str, timeout_s: float, *, confined: bool) -> tuple[str, int]:
        flooded = asyncio.get_running_loop().create_future()
        folder = Path(self._permissions.readable[0])
        output, errors = (
            Output(folder, lambda: None if flooded.done() else flooded.set_result(None), self.on_output)
            for _ in range(2)
        )
        ending, status = "", -1
        try:
            send_signal, exit = self._start(command, output.writing, errors.writing, confined=confined)
            exited = asyncio.ensure_future(exit)
            try:
                await asyncio.wait([exited, flooded], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
                ending = f"[ended after {MAX_BYTES // 2**20} MiB of output]" if flooded.done() else ""
            except asyncio.CancelledError:
                ending = "[interrupted]"
                raise
            finally:
                if not exited.done():
                    ending = ending or f"[timed out after {timeout_s:g} s]"
                    await _end(send_signal, exited)
            status, self._has_left_something_running = exited.result()
            if self._has_left_something_running and not confined:
                self._still_writing += [(output, send_signal), (errors, send_signal)]
        finally:
            printed, complaints = output.text(), errors.text()
            self.on_output(None)
            parts = (printed, complaints and f"[stderr]\n{complaints}", ending or (status and f"[exit code {status}]"))
            text = "\n".join(part.removesuffix("\n") for part in parts if part)
            self.interrupted = text if ending == "[interrupted]" else None
        return text, status or int(bool(ending))

    def _start(
        self, command: str, output: int, errors: int, *, confined: bool
    ) -> tuple[Callable[[int], object], Awaitable[tuple[int, bool]]]:
        if confined:
            assert self._sandbox
            return self._sandbox.signal, self._sandbox.run(command, output, errors)
        process = subprocess.Popen(
            ["bash", "-c", "--", command],
            cwd=self._top,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )

        def signal_group(number: int) -> bool:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)
                return True
            return False

        async def exit() -> tuple[int, bool]:
            return await asyncio.to_thread(process.wait), signal_group(0) or self._has_left_something_running

        return signal_group, exit()

    async def watch_everything(self) -> None:
        """For an engine that runs its own tools: one checkpoint around the whole execution."""
        if self._takes_checkpoints:
            with suppress(OSError):
                await asyncio.to_thread(self._recorder.open, sets_aside=False)
            self._has_left_something_running = True

    async def close(self) -> None:
        """The keeper ends what runs outside the sandbox, and closes the last checkpoint."""
        for send_signal in {send for output, send in self._still_writing if output.is_open}:
            send_signal(signal.SIGTERM)  # or it would die of its broken pipe before the keeper asks it to end
        if self._sandbox:
            await self._sandbox.close(1)
        for _ in range(100):
            if any(output.is_open for output, _ in self._still_writing):
                await asyncio.sleep(0.01)


async def _end(send_signal: Callable[[int], object], exited: "asyncio.Future[tuple[int, bool]]") -> None:
    """SIGTERM first, so that a program can remove its lock files."""
    send_signal(signal.SIGTERM)
    await asyncio.wait([exited], timeout=_GRACE_S)
    if exited.done() and exited.result()[1]:  # the shell has gone, and what it started may still be cleaning up
        await asyncio.sleep(0.3)
    send_signal(signal.SIGKILL)
    await asyncio.wait([exited])

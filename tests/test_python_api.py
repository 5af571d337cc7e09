"""`Window` and `AsyncWindow`."""

import asyncio
import os
import signal
import sys

import pytest

from callboard.actors import Ask, Cancel, Create, RefusedError, Say, Status, Steer, Submitted
from callboard.runtime import AsyncWindow, Window
from harness.model import Hold, Use
from harness.site import eventually, is_alive

pytestmark = pytest.mark.usefixtures("inside_the_site")


def refused(call, *arguments):
    with pytest.raises(RefusedError) as caught:
        call(*arguments)
    return caught.value.code


def test_ask_run_map_and_reports(site):
    with Window(site.session, max_live=2) as window:
        hold = Hold("slow")
        assert isinstance(window.ask(Create(name="slow", prompt=str(site.script(hold)))), Submitted)
        assert window.run(Create(name="quick", prompt=site.script("quick"))).result == "quick"
        batch = [Create(name=f"n{n}", prompt=site.script(f"answer {n}")) for n in range(4)]
        reports = window.map([*batch, Ask(name="n3", prompt=site.script("answer 4"))])
        assert [report.result for report in reports] == [f"answer {n}" for n in range(5)]
        with pytest.raises(TimeoutError):
            next(window.reports(timeout=0.01))
        hold.release()
        assert [report.name for report in window.reports()] == ["slow"]
        assert window.ask(Status()).lock == "free"
        assert refused(window.ask, Steer(name="slow", prompt="x")) == "SUBAGENT_NOT_STEERABLE"
        assert refused(window.map, [Create(name="kept", prompt=site.script("ok")), batch[0]]) == "SUBAGENT_NAME_EXISTS"
        assert [report.name for report in window.reports()] == ["kept"]
    window.close()
    assert refused(window.ask, Status()) == "ROOT_CLOSING" and not is_alive(window.ready.pid)


def test_python_callers_get_the_same_checks_as_the_wire(site):
    with Window() as window:
        for fields in ({"name": 5}, {"prompt": "\ud800"}, {"max_turns": 0}, {"thinking": "hard"}, {"role": object()}):
            assert refused(window.ask, Create(**{"name": "a", "prompt": "x"} | fields)) == "INVALID_ARGUMENT"
        assert refused(window.ask, "status") == "INVALID_ARGUMENT"
    assert refused(lambda: Window(cwd="absent")) == "CWD_NOT_FOUND"
    assert refused(lambda: Window(approve="some")) == "INVALID_ARGUMENT"


def test_a_throwaway_root_answers_dialogs_and_leaves_no_conversation(site):
    def on_dialog(dialog):
        return {"bash: touch yes": True, "bash: touch odd": "an odd answer"}[dialog.title]

    with Window(approve="ask", on_dialog=on_dialog) as window:
        steps = [Use("bash", command=f"touch {name}") for name in ("yes", "odd", "raises")]
        assert window.run(Create(name="a", prompt=site.script(*steps, "done"))).result == "done"
    assert os.listdir(site.project) == ["yes"] and not list(site.home.rglob("*.json*"))


def test_reports_wait_for_the_root_agents_work_too(site):
    with Window(root_agent=True) as window:
        window.ask(Say(site.script(Use("subagent", name="c", prompt=site.script("found")), "waiting")))
        assert [report.result for report in window.reports()] == ["found"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, "INTERNAL_ERROR"), (signal.SIGTERM, "ROOT_CLOSING")])
def test_a_dead_supervisor_is_an_error_and_not_a_hang(site, number, code):
    with Window(site.session) as window:
        window.ask(Create(name="a", prompt=site.script(Hold())))
        os.kill(window.ready.pid, number)
        assert refused(list, window.reports()) == code


def test_the_asyncio_twin(site):
    async def approve(_):
        return True

    async def main():
        async with AsyncWindow(site.session, on_dialog=approve) as window:
            hold = Hold("late")
            waiting = asyncio.create_task(window.run(Create(name="late", prompt=site.script(hold))))
            await asyncio.to_thread(hold.reached)
            tasks = [site.script(Use("bash", command=f"echo {n}"), lambda seen: seen.results[0]) for n in range(3)]
            reports = await asyncio.gather(*(window.run(Create(name=task, prompt=task)) for task in tasks))
            assert [report.result for report in reports] == ["0", "1", "2"]
            opening = asyncio.create_task(
                window.ask(Create(name="cancelled", prompt="x", id="mine", model="anthropic:m"))
            )
            await asyncio.sleep(0)
            await window.ask(Cancel("mine"))
            with pytest.raises(RefusedError, match="ABORTED"):
                await opening
            waiting.cancel()
            await asyncio.wait([waiting])
            assert [(report.name, report.outcome) async for report in window.reports()] == [("late", "aborted")]

    asyncio.run(main())


def test_a_program_from_standard_input_that_forks_and_dies_leaves_no_window(site):
    program = f"""
import os, signal
from callboard.actors import Create
from callboard.runtime import Window
window = Window("session.jsonl")
if os.fork() == 0:
    window.close()
    os._exit(0)
os.wait()
print(window.run(Create(name="a", prompt={str(site.script("survived the fork"))!r})).result)
if (child := os.fork()) == 0:
    os.closerange(0, 3)
    signal.pause()
print(window.ready.pid, child, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    result, pids = site.command("-", input=program, program=sys.executable).stdout.splitlines()
    supervisor, child = map(int, pids.split())
    try:
        assert result == "survived the fork"
        eventually(lambda: not is_alive(supervisor))
    finally:
        os.kill(child, signal.SIGKILL)

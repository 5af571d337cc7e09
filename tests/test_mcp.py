"""`callboard mcp`, through the SDK's own client and through Pi."""

import asyncio
import os
import signal

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from harness.mcp_client import RawClient
from harness.model import Hold, Use
from harness.pi import PiWindow, add_pi, needs_pi
from harness.site import CALLBOARD, eventually, write

WAIT = "wait_for_subagents"


def connect(site, *flags, **options):
    command = StdioServerParameters(command=CALLBOARD, args=["mcp", *map(str, flags)], env=site.env, cwd=site.project)
    return Client(command, **options)


async def call(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).content[0].text


def test_delegating_waiting_and_finding_the_subagents_again(site):
    async def main():
        hold, progress = Hold("the finding"), []

        async def on_progress(*_):
            progress.append(True)

        async with connect(site, "--approve", "ask") as client:
            tools = {tool.name: tool.description for tool in (await client.list_tools()).tools}
            assert len(tools) == 7 and WAIT in tools["subagent"] and "by itself" not in "".join(tools.values())
            assert "No subagent" in await call(client, WAIT)
            assert WAIT in await call(client, "subagent", name="a", prompt=site.script(Use("bash", command="ls"), hold))
            await asyncio.to_thread(hold.reached)
            timed_out = await client.call_tool(WAIT, {"timeout_s": 0.1}, progress_callback=on_progress)
            assert "Still running: 'a'" in timed_out.content[0].text and progress
            assert "--approve all" in timed_out.content[0].text, "this client cannot ask its user"
            with pytest.raises(MCPError):
                await client.call_tool(WAIT, {}, read_timeout_seconds=0.1)
            hold.release()
            assert "the finding" in await call(client, WAIT)
            assert "the finding" not in await call(client, WAIT)
            assert (await client.call_tool("subagent", {"name": "a", "prompt": "x"})).is_error
        async with connect(site) as client:
            assert "'a' (general): idle" in await call(client, "subagent_status")
            assert "the finding" in await call(client, "subagent_result", name="a")

    asyncio.run(main())
    assert os.listdir(site.project) == []


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_approvals_are_elicited_on_either_protocol(site, mode):
    task = site.script(*(Use("bash", command=f"touch {number}") for number in range(12)), "all asked")

    async def main():
        async def user(_context, form):
            assert form.requested_schema["properties"] == {}, "a field would have a say beside Accept"
            number = int(form.message.split("touch ")[1].split()[0])
            if number == 5 and mode == "legacy":  # on the newer protocol, an error never reaches the server
                return types.ErrorData(code=types.INTERNAL_ERROR, message="no screen")
            return types.ElicitResult(action={3: "decline", 4: "cancel", 5: "cancel"}.get(number, "accept"))

        async with connect(site, "--approve", "ask", mode=mode, elicitation_callback=user) as client:
            await call(client, "subagent", name="a", prompt=task)
            while "all asked" not in (text := await call(client, WAIT)):
                assert "Still running" in text

    asyncio.run(main())
    assert sorted(map(int, os.listdir(site.project))) == [number for number in range(12) if number not in (3, 4, 5)]
    declined, dismissed, failed = task.last.results[3:6]
    assert "the user said no" in declined and "the user said no" not in dismissed + failed
    assert "nobody answered" in dismissed and ("could not ask" in failed) is (mode == "legacy")


def test_the_first_line_of_a_long_approval_gives_its_size(site):
    async def main():
        async with connect(site, "--approve", "ask", elicitation_callback=user) as client:
            steps = [Use("bash", command=command) for command in ("touch a", "touch b\ntouch c")]
            await call(client, "subagent", name="a", prompt=site.script(*steps, "done"))
            await call(client, WAIT)

    async def user(_context, form):
        headings.append(form.message.splitlines()[0])
        return types.ElicitResult(action="decline")

    headings = []
    asyncio.run(main())
    assert headings == ["Subagent a wants to run:", "Subagent a wants to run (2 lines, 21 characters):"]


def test_a_client_that_cannot_ask_is_not_taken_for_a_user_who_said_no(site):
    site.settings(approve="ask")
    client, task = RawClient(site), site.script(Use("bash", command="touch made"), "gave up")
    client.rpc("tools/call", name="subagent", arguments={"name": "a", "prompt": task})
    assert "gave up" in str(client.rpc("tools/call", name=WAIT))
    assert "there is nobody to ask" in task.last.results[0] and os.listdir(site.project) == []
    client.close()


def test_it_explains_itself_and_marks_only_the_tools_that_look_as_read_only(site):
    async def main():
        async with connect(site) as client:
            assert WAIT in client.instructions
            return (await client.list_tools()).tools

    looking = {tool.name for tool in asyncio.run(main()) if tool.annotations.read_only_hint}
    assert looking == {WAIT, "subagent_status", "subagent_result"}


def test_a_report_that_was_never_read_is_news_to_the_next_client_once(site):
    first = RawClient(site)
    first.rpc("tools/call", name="subagent", arguments={"name": "read", "prompt": site.script("old hat")})
    assert "old hat" in str(first.rpc("tools/call", name=WAIT))
    first.rpc("tools/call", name="subagent", arguments={"name": "unread", "prompt": site.script("the finding")})
    eventually(lambda: '"free"' in site.command("status", "--json").stdout, "the report to reach the server")
    first.close()
    for is_news in (True, False):
        client = RawClient(site)
        text = client.rpc("tools/call", name="subagent_result", arguments={"name": "unread"})["content"][0]["text"]
        assert "the finding" in text and ("never read: 'unread' (completed)." in text) is is_news
        client.close()


def test_clients_share_a_session_and_a_dead_supervisor_is_reported_and_replaced(site):
    async def main():
        async with connect(site, "--session", site.session) as a, connect(site, "--session", site.session) as b:
            await call(a, "subagent", name="a", prompt=site.script(Hold()))
            assert "ROOT_SCOPE_IN_USE" in await call(b, "ask_subagent", name="a", prompt="x")
            assert "Another window" in await call(b, "subagent_status")
            looker = site.open()
            os.kill(looker.status()["holder"]["pid"], signal.SIGKILL)
            assert "'a' ended with it" in await call(a, WAIT)
            looker.until_free()
            await call(a, "ask_subagent", name="a", prompt=site.script("back"))
            assert "back" in await call(a, WAIT)

    asyncio.run(main())


def test_a_cancellation_that_crosses_the_result_loses_no_report(site):
    client = RawClient(site)
    client.rpc("tools/call", name="subagent", arguments={"name": "a", "prompt": site.script("the finding")})
    assert "the finding" in str(client.rpc("tools/call", name=WAIT))
    client.notify("cancelled", requestId=client.latest_id)
    assert "the finding" in str(client.rpc("tools/call", name=WAIT))
    client.close()


def test_inside_a_subagent_it_offers_nothing(site):
    client = RawClient(site, CALLBOARD_INSIDE_WORKER="a history")
    assert client.rpc("tools/list")["tools"] == [] and client.descendants() == []


@needs_pi
def test_pi_is_a_second_client_and_takes_its_turn(site):
    add_pi(site)
    server = {"command": CALLBOARD, "args": ["mcp"], "env": site.env, "exposure": "direct"}
    write(site.pi_folder / "mcp.json", {"mcpServers": {"callboard": server}})
    first, pi, hold = RawClient(site), PiWindow(site), Hold("first thoughts")
    first.rpc("tools/call", name="subagent", arguments={"name": "a", "prompt": site.script(hold)})
    second_task = site.script("second thoughts")
    ask = Use("mcp__callboard__ask_subagent", name="a", prompt=second_task)
    pi.say(refused := site.script(ask, "refused"))
    assert "ROOT_SCOPE_IN_USE" in refused.last.results[-1]
    hold.release()
    assert "first thoughts" in str(first.rpc("tools/call", name=WAIT))
    eventually(lambda: '"free"' in site.command("status", "--json").stdout, "the lock to come free")
    pi.say(served := site.script(ask, Use(f"mcp__callboard__{WAIT}"), "served"))
    assert "second thoughts" in served.last.results[-1] and "first thoughts" in second_task.last.text("assistant")

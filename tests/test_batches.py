"""Functions, typed results, batches and streams in Python, and `callboard map`."""

import asyncio
import itertools
import json
import sys
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TypedDict

import msgspec
import pytest
from mypy import api as mypy
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic import BaseModel, field_validator

from callboard.actors import Create, RefusedError, Report, Text, ToolCalled, ToolReturned
from callboard.runtime import AsyncWindow, ScriptedModel, Use, Window
from harness import model
from harness.model import PATIENCE_S, Fail, Hold

pytestmark = pytest.mark.usefixtures("inside_the_site")


def echo(seen):
    return seen.said[0]


def test_functions_run_side_by_side_in_the_callers_process():
    meeting, days = threading.Barrier(2, timeout=PATIENCE_S), []

    def plain(day: date, tags: list[str] = [], /, *, user: str = "nobody") -> dict:  # noqa: B006
        """Note a day."""
        days.append((day, tags, user))
        return {"met": meeting.wait() < 2}

    async def waiting() -> str:
        await asyncio.to_thread(meeting.wait)
        return "awaited"

    def broken():
        sys.exit("no such ticket")

    calls = [Use("plain", day="2027-01-04"), Use("waiting"), Use("broken")]
    wrong = [Use("plain", day="soon"), Use("plain", day="2027-01-04", user="root")]
    scripted = ScriptedModel(calls, wrong, "done")
    with Window(model=scripted, tools=[partial(plain, user="me"), waiting, broken]) as window:
        assert window.run(Create("a", prompt="x")).result == "done"
    met, awaited, raised, not_a_date, overridden = scripted.requests[-1].results
    assert (met, awaited, days) == ('{"met":true}', "awaited", [(date(2027, 1, 4), [], "me")])
    assert "no such ticket" in raised and "valid date" in not_a_date and "takes no user" in overridden
    assert window.close().requests == 3


def test_each_kind_of_output_type():
    class Model(BaseModel):
        line: int

        @field_validator("line")
        @classmethod
        def odd(cls, line):
            assert line % 2, "must be odd"
            return line

    @dataclass
    class Plain:
        line: int

    class Struct(msgspec.Struct):
        line: int

    class Dictionary(TypedDict):
        line: int

    def answer(seen):
        return json.loads(seen.said[0]) if not seen.turn else {"line": 3}

    with Window(model=ScriptedModel(answer)) as window:
        for kind in (Model, Plain, Struct, Dictionary):
            assert window.run(Create(kind.__name__, prompt='{"line": 1}'), output_type=kind).output == kind(line=1)
            (many,) = window.map([Create(f"{kind.__name__}s", prompt='[{"line": 1}]')], output_type=list[kind])
            assert many.output == [kind(line=1)]
        assert window.run(Create("even", prompt='{"line": 2}'), output_type=Model).output == Model(line=3)


def test_type_checkers_know_the_output(site, monkeypatch, request):
    program = site.file(
        "typed.py",
        """
from callboard.actors import Create
from callboard.runtime import Window
reveal_type(Window().run(Create("a", prompt="x", tools=["read"]), output_type=list[int]).output)
reveal_type(next(Window().as_completed([], output_type=complex)).output)
""",
    )
    (site.folder / "callboard").mkdir()
    for name in ("actors", "runtime"):
        (site.folder / "callboard" / name).symlink_to(request.config.rootpath / name)
    monkeypatch.setenv("MYPYPATH", str(site.folder))
    said = mypy.run(["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", str(program)])[0]
    assert "list[int]" in said.replace("builtins.", "") and "complex" in said and "error" not in said


def test_a_wrong_type_is_refused_at_once_with_what_to_pass():
    def refusal(call, *arguments, **options):
        with pytest.raises(RefusedError, match="INVALID_ARGUMENT") as caught:
            call(*arguments, **options)
        return caught.value.message

    for options in ({"tools": echo}, {"tools": ["read"]}, {"env": {"A": 1}}, {"model": 5}, {"max_cost_usd": "5"}):
        assert next(iter(options)) in refusal(Window, **options)
    assert "needs a name" in refusal(Window, tools=[lambda: 1])
    with Window() as window:
        assert "Pass Create" in refusal(window.run, "Review this")
        assert "list or generator" in refusal(window.as_completed, Create("a", prompt="x"))
        assert "takes a class" in refusal(window.as_completed, [], output_type={"type": "object"})
        assert "output_type" in refusal(window.run, Create("a", prompt="x", output_schema=date))
        assert "Window(tools=" in refusal(window.run, Create("a", prompt="x", tools=[echo]))


def test_home_env_and_a_cost_limit(site):
    with Window(site.session, home=site.folder / "other", env={"CALLBOARD_MODEL": "openai-chat:mine"}) as window:
        report = window.run(Create("a", prompt=(task := site.script("ok"))))
    assert report.history.startswith(str(site.folder / "other")) and task.last.body["model"] == "mine"
    with Window(max_cost_usd=0) as window, pytest.raises(RefusedError, match="BUDGET_EXCEEDED"):
        window.run(Create("a", prompt="x"))


def test_a_batch_is_lazy_and_a_second_stage_runs_inside_it():
    taken = itertools.count()
    with Window(model=ScriptedModel(echo), max_live=2) as window:
        endless = (Create(f"n{n}", prompt=str(n)) for n in taken)
        for report in itertools.islice(window.as_completed(endless), 6):
            assert window.run(Create(f"second {report.name}", prompt=report.result)).result == report.result
        count = next(taken)
        assert count < 16 and count - 7 <= len(list(window.reports())) <= count - 6


def test_a_refusal_ends_a_batch_after_what_was_running(site):
    hold, results = Hold("paid for"), []

    def work():
        yield Create("a", prompt=site.script(hold))
        threading.Timer(0.2, hold.release).start()
        yield Create("a", prompt="again")

    with Window() as window, pytest.raises(RefusedError, match="SUBAGENT_NAME_EXISTS"):
        results.extend(report.result for report in window.as_completed(work()))
    assert results == ["paid for"]


def test_the_asyncio_twin_waits_for_slots_streams_and_stops_when_cancelled():
    async def main():
        began, cancelled = asyncio.Event(), asyncio.Event()

        async def forever():
            began.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        def step(seen):
            return Use(seen.said[0]) if seen.said[0] in ("forever", "ls") and not seen.turn else echo(seen)

        async with AsyncWindow(model=ScriptedModel(step), tools=[forever], max_live=3) as window:
            reports = await asyncio.gather(*(window.run(Create(f"n{n}", prompt=str(n))) for n in range(12)))
            assert [report.result for report in reports] == list(map(str, range(12)))
            first = window.as_completed(Create(f"a{n}", prompt=str(n)) for n in range(4))
            second = window.as_completed(Create(f"b{each.name}", prompt=each.result) async for each in first)
            assert sorted([report.result async for report in second]) == list("0123")
            events = [event async for event in window.stream(Create("streamed", prompt="ls"))]
            assert list(map(type, events)) == [ToolCalled, ToolReturned, Text, Report]
            running = asyncio.create_task(window.run(Create("stuck", prompt="forever")))
            await began.wait()
            running.cancel()
            await cancelled.wait()
            assert [report.outcome async for report in window.reports()] == ["aborted"]

    asyncio.run(main())


def test_one_trace_follows_the_callers_span_and_holds_no_text(site):
    from opentelemetry.sdk.trace import TracerProvider

    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")

    server = ThreadingHTTPServer(("127.0.0.1", 0), Collector)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    task = site.script(model.Use("subagent", name="inner", prompt=f"{site.script('swordfish')} swordfish"), "ok")
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
    with Window(env=env) as window, TracerProvider().get_tracer("test").start_as_current_span("mine") as mine:
        window.run(Create("outer", prompt=task, role="lead"))
        sent = [resource for body in bodies for resource in ExportTraceServiceRequest.FromString(body).resource_spans]
    server.shutdown(), server.server_close()
    spans = {span.name: span for resource in sent for scope in resource.scope_spans for span in scope.spans}
    assert {int.from_bytes(span.trace_id) for span in spans.values()} == {mine.context.trace_id}
    assert int.from_bytes(spans["subagent outer"].parent_span_id) == mine.context.span_id
    assert spans["subagent inner"].parent_span_id == spans["subagent outer"].span_id
    assert "chat scripted" in spans and b"swordfish" not in b"".join(bodies)


def test_map_over_files_resumes_and_redoes_what_changed(site):
    def answer(seen):
        text = (site.project / seen.text("user").rpartition("Read ")[2]).read_text()
        return Fail(401) if text == "bad" else json.dumps({"text": text})

    names, task = ["a {} b.txt", "c.txt", "d.txt"], site.script(answer)
    for name, text in zip(names, ("one", "two", "bad"), strict=True):
        site.file(name, text)
    site.file("schema.json", {"type": "object"})

    def run(*flags):
        done = site.command("map", f"{task} Read {{}}", *names, "--schema", "schema.json", *flags)
        return done.returncode, {row["item"]: row["output"] for row in map(json.loads, done.stdout.splitlines())}

    assert run() == (1, {names[0]: {"text": "one"}, "c.txt": {"text": "two"}, "d.txt": None})
    site.file("c.txt", "changed"), site.file("d.txt", "good")
    assert run("--resume") == (0, {names[0]: {"text": "one"}, "c.txt": {"text": "changed"}, "d.txt": {"text": "good"}})
    assert len(task.requests) == 5


def test_map_over_rows_checks_them_all_first(site):
    task = site.script(lambda seen: seen.text("user").partition("# ")[2])
    done = site.command("map", f"{task} {{word}}", input='\ufeff{"word": "{é}"}\r\n\n{"word": "{é}"}\n{"word": [1]}')
    assert sorted(json.loads(line)["result"] for line in done.stdout.splitlines()) == ["[1]", "{é}", "{é}"]
    for rows, cause in (('{"word": 1}\n{"other": 1}', "Line 2 of the input has no field"), ("1\nnot", "Line")):
        done = site.command("map", f"{task} {{word}}", input=rows)
        assert done.returncode == 2 and cause in done.stderr and len(task.requests) == 3


def test_map_does_not_redo_a_file_for_its_own_subagents_edit(site):
    site.file("a", "old")
    task = site.script(model.Use("edit", path="a", old_text="old", new_text="new"), "mended")
    assert all("mended" in site.command("map", f"{task} {{}}", "a", "--resume").stdout for _ in range(2))
    assert len(task.requests) == 2


def test_a_run_inside_a_function_does_not_wait_for_its_own_slot():
    def delegate():
        return window.run(Create("inner", prompt="x")).result

    with Window(
        model=ScriptedModel(Use("delegate"), lambda seen: seen.results[0]), tools=[delegate], max_live=1
    ) as window:
        assert "LIVE_AGENT_LIMIT" in window.run(Create("outer", prompt="x")).result


def test_a_task_that_is_cancelled_in_its_loops_body_stops_its_subagent(site):
    async def main():
        async with AsyncWindow() as window:
            inside = asyncio.Event()

            async def read():
                async for _ in window.stream(Create("a", prompt=site.script(model.Use("ls"), Hold()))):
                    inside.set()
                    await asyncio.Event().wait()

            reader = asyncio.create_task(read())
            await inside.wait()
            reader.cancel()
            assert [report.outcome async for report in window.reports(PATIENCE_S)] == ["aborted"]

    asyncio.run(main())

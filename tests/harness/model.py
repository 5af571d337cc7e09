"""A model server on loopback that follows scripts, in the OpenAI chat, OpenAI responses and Anthropic formats."""

import contextlib
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .wire_formats import FORMATS, Reply

PATIENCE_S = 45
SUMMARY = "A summary of what went before."


class Use:
    """A step that calls a tool."""

    def __init__(self, tool, raw=None, /, **arguments):
        self.tool, self.arguments = tool, raw or json.dumps(arguments)


@dataclass
class Fail:
    status: int
    retry_after: float | None = None
    body: dict = field(default_factory=lambda: {"error": {"message": "as scripted"}})


@dataclass
class Stream:
    """Text that ends at the output limit ("length"), just stops ("quiet"), loses its connection ("torn"), "hangs",
    or ends in an "error" event."""

    text: str
    ending: str
    thinking: str = ""


@dataclass
class Chunks:
    """In the chat format: these very deltas, each with the usage so far, and then `[DONE]`."""

    deltas: list
    finish: str | None = "stop"


def in_order(*steps):
    """A step that plays these one after another, whatever is left of the conversation. The last repeats."""
    remaining = iter(steps)
    return lambda _: next(remaining, steps[-1])


class Hold:
    """A step that keeps its request waiting until it is released, and then does `then`."""

    def __init__(self, then="done"):
        self.then = then
        self.arrivals = threading.Semaphore(0)
        self.released = threading.Event()

    def __call__(self, _request):
        self.arrivals.release()
        self.released.wait(PATIENCE_S * 5)
        return self.then

    def reached(self, times=1):
        for _ in range(times):
            assert self.arrivals.acquire(timeout=PATIENCE_S), "the model was never asked for this step"

    def release(self):
        self.released.set()


@dataclass
class Seen:
    """A request, with its conversation as (role, text) pairs whatever its format."""

    body: dict
    conversation: list
    tools: set
    at: float

    def text(self, *roles):
        return "\n".join(text for role, text in self.conversation if not roles or role in roles)

    @property
    def results(self):
        return [text for role, text in self.conversation if role == "tool"]


class Script(str):
    """A prompt. The nth reply after it is the nth step, and the last step repeats."""

    steps: tuple
    requests: list

    @property
    def last(self):
        return self.requests[-1]


class Model(ThreadingHTTPServer):
    """A step is text, a Use or a list of text and Uses, a Fail, a Stream, or a function from Seen to a step."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts, self.invalid = {}, []
        self.habits, self.refused, self.summaries = [], [], []
        """A habit may refuse a request before any script sees it."""
        self.unscripted = "There is no script for this."
        self.summary = SUMMARY
        self.closing = threading.Event()
        self.numbers = itertools.count(1)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *steps):
        script = Script(f"play #{next(self.numbers)}#")
        script.steps, script.requests = steps, []
        self.scripts[str(script)] = script
        return script

    def choose(self, seen):
        step, replies = self.unscripted, 0
        if failure := next(filter(None, (habit(seen) for habit in self.habits)), None):
            self.refused.append(seen)
            return failure
        if "context summarization" in seen.conversation[0][1]:
            self.summaries.append(seen)
            return self.summary
        for role, text in reversed(seen.conversation):
            replies += role == "assistant"
            if role == "user" and (cues := re.findall(r"^play #\d+#", text, re.MULTILINE)):
                script = self.scripts[cues[-1]]
                script.requests.append(seen)
                step = script.steps[min(replies, len(script.steps) - 1)]
                break
        while callable(step):
            step = step(seen)
        return step

    def release_all(self):
        self.habits, self.refused, self.summaries = [], [], []
        for script in list(self.scripts.values()):
            for step in script.steps:
                if isinstance(step, Hold):
                    step.release()

    def close(self):
        self.closing.set()
        self.release_all()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError, json.JSONDecodeError):  # clients get killed, also in mid-request
            super().handle()

    def do_POST(self):
        data = self.rfile.read(int(self.headers["content-length"]))
        at, body = time.monotonic(), json.loads(data)
        wire = FORMATS[self.path.partition("?")[0].rpartition("/")[2]]
        conversation, calls, results = wire.read(body)
        tools = {tool.get("function", tool).get("name", tool.get("type")) for tool in body.get("tools") or ()}
        seen = Seen(body, conversation, tools, at)
        if sorted(calls) == sorted(results) and all(re.fullmatch(r"[\w-]{1,64}", tool) for tool in tools):
            step = self.server.choose(seen)
        else:  # as real providers do
            self.server.invalid.append(seen)
            step = Fail(400)
        if isinstance(step, Fail):
            headers = {} if step.retry_after is None else {"retry-after": step.retry_after}
            return self._send(step.status, "application/json", json.dumps(step.body), **headers)
        if isinstance(step, Chunks):
            return self._send(200, "text/event-stream", "".join(wire.chunks(step.deltas, step.finish, body["model"])))
        reply = self._reply(step, body["model"])
        if not body.get("stream"):
            return self._send(200, "application/json", json.dumps(wire.whole(reply)))
        missing = reply.ending in ("torn", "hangs")
        self._send(200, "text/event-stream", "".join(wire.stream(reply)), missing)
        if reply.ending == "hangs":
            self.server.closing.wait(PATIENCE_S * 5)
        self.close_connection = missing
        return None

    def _reply(self, step, model):
        number = next(self.server.numbers)
        if isinstance(step, Stream):
            return Reply(number, model, step.text, [], step.ending, step.thinking)
        parts = step if isinstance(step, list) else [step]
        uses = [part for part in parts if isinstance(part, Use)]
        calls = [(f"call_{number}_{index}", use.tool, use.arguments) for index, use in enumerate(uses)]
        return Reply(number, model, "".join(part for part in parts if isinstance(part, str)), calls, "stop")

    def _send(self, status, kind, text, missing=0, **headers):
        data = text.encode()
        headers |= {"content-type": kind, "content-length": len(data) + missing}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status} Scripted\r\n{head}\r\n".encode() + data)

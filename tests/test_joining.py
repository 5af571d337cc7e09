"""What spares the libraries work changes neither what a model's reply says nor what is sent."""

import asyncio
import json
from dataclasses import asdict

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai.messages import (
    BinaryContent,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from callboard.runtime.engines.native import model as models
from callboard.runtime.engines.native.chat_streams import TidyingClient
from callboard.runtime.engines.native.joining import Joiner, joined
from harness.model import PATIENCE_S
from harness.wire_formats import FORMATS, Reply

MODELS = {"completions": "openai-chat:m", "responses": "openai:m", "messages": "anthropic:m"}
TOOLS = [
    ToolDefinition(name="read", parameters_json_schema={"type": "object", "properties": {"a": {"type": "string"}}})
]
HISTORY = [
    ModelRequest([UserPromptPart(["é", BinaryContent(b"\x89PNG", media_type="image/png")])], instructions="Work."),
    ModelResponse([TextPart("Reading."), ToolCallPart("read", {"a": "b"}, "call_1")]),
    ModelRequest([ToolReturnPart("read", "text\n", "call_1")]),
]
pieces = st.lists(
    st.sampled_from(["", " ", "\n", "a", "é🐦", "<think>", "</think>", "<", "think>", "data:"]), max_size=12
)


def events_of(wire, texts, arguments):
    """The harness's one event for the text, and the one for the arguments, are each repeated for their pieces."""
    reply = Reply(1, "m", "<text>", [(f"call_{n}", "read", "<arguments>") for n in (8, 9)], "stop", "<text>")
    if wire == "completions":
        opening = {"index": 0, "id": "call_9", "type": "function", "function": {"name": "read", "arguments": ""}}
        calls = [opening, *({"index": 0, "function": {"arguments": each}} for each in arguments)]
        thoughts = ({"reasoning_content": each} for each in texts)
        deltas = [*thoughts, *({"content": each} for each in texts), *({"tool_calls": [each]} for each in calls)]
        choices = [*({"delta": each} for each in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
        chunk = {"id": "1", "created": 1, "model": "m", "object": "chat.completion.chunk"}
        for number, choice in enumerate(choices):
            yield f"data: {json.dumps(chunk | {'obfuscation': str(number), 'choices': [{'index': 0} | choice]})}\n\n"
        return
    for event in FORMATS[wire].stream(reply):
        mark = next((mark for mark in ("<text>", "<arguments>") if mark in event and "delta" in event), None)
        for piece in {"<text>": texts, "<arguments>": arguments}.get(mark, [None]):
            yield event.replace(mark, json.dumps(piece, ensure_ascii=False)[1:-1]) if mark else event


def exchange(wire, client_class, chunks):
    """What was sent, and the reply's parts."""
    sent = []

    async def body():
        for chunk in chunks:
            yield chunk

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx2.Response(200, content=body(), headers={"content-type": "text/event-stream"})

    async def main():
        client = client_class(transport=httpx2.MockTransport(answer), trust_env=False)
        model = models.build_model(MODELS[wire], api_key="x", base_url="http://test.invalid", http_client=client)
        for _ in range(2):  # the second uses what the first has kept
            async with model.request_stream(
                HISTORY, models.settings_for(model, None)[0], ModelRequestParameters(function_tools=TOOLS)
            ) as stream:
                async for _ in stream:
                    pass
        return [asdict(part) for part in stream.get().parts], stream.get().finish_reason

    return asyncio.run(main()), sent


@pytest.mark.parametrize("wire", MODELS)
@given(pieces, st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_any_split_of_the_bytes_gives_the_same_reply_and_the_same_request(wire, texts, line_end, data):
    whole = "".join(events_of(wire, texts, ['{"a"', ": ", '"b', '"}'])).replace("\n", line_end).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=20)))
    ours = exchange(wire, TidyingClient, [whole[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "_WITH_SHORTCUTS", ())
        assert ours == exchange(wire, httpx2.AsyncClient, [whole])


@pytest.mark.parametrize("wire", MODELS)
def test_a_burst_becomes_a_few_events(wire):
    joiner = Joiner()
    joiner.feed("".join(events_of(wire, ["word "] * 500, ["x"] * 500)).encode())
    assert joiner.take().count(b"data:") < 30


def test_text_is_passed_on_while_the_server_is_silent_and_before_a_break():
    first, second, third = [event.encode() for event in events_of("completions", "abc", "")][3:6]

    async def main():
        seen = asyncio.Queue()

        async def server():
            for event in (first, second):
                yield event
                await seen.get()
            yield third
            raise ConnectionError

        with pytest.raises(ConnectionError):
            async for data in joined(server()):
                received.append(json.loads(data[5:])["choices"][0]["delta"]["content"])
                seen.put_nowait(None)

    received = []
    asyncio.run(asyncio.wait_for(main(), PATIENCE_S))
    assert received == ["a", "b", "c"]

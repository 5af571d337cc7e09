"""The scripted model of `callboard demo`. It follows fixed steps, and builds its answers from real tool results."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import PurePath
from typing import Any

from pydantic_ai.messages import ModelMessage, ToolReturnPart, UserPromptPart
from pydantic_ai.models.function import AgentInfo, DeltaToolCall, DeltaToolCalls, FunctionModel

from ....actors.model_text import REPORT_TAG

Step = str | tuple[str, dict[str, Any]]


def demo_model() -> FunctionModel:
    return FunctionModel(stream_function=_stream, model_name="scripted-demo")


async def _stream(messages: list[ModelMessage], _: AgentInfo) -> AsyncIterator[str | DeltaToolCalls]:
    await asyncio.sleep(0.15)  # slow enough to watch
    step = _next_step(messages)
    yield step if isinstance(step, str) else {0: DeltaToolCall(step[0], json.dumps(step[1]))}


def _next_step(messages: list[ModelMessage]) -> Step:
    parts = [part for message in messages for part in message.parts]
    said = [str(part.content) for part in parts if isinstance(part, UserPromptPart)]
    results = [str(part.content) for part in parts if isinstance(part, ToolReturnPart)]
    task, later = said[0], said[1:]
    if task.startswith("Count"):
        return _count(results[0]) if results else ("find", {"pattern": "*"})
    if task.startswith("Search"):
        return _search(results[0]) if results else ("grep", {"pattern": r"TODO|FIXME"})
    if task.startswith("Delegate"):
        if not results:
            return "subagent", {"name": "lister", "prompt": "List the top level.", "agent_type": "explore"}
        reports = [text.partition("\n\n")[2] for text in later if text.startswith(REPORT_TAG)]
        return f"My own subagent reports: {reports[0]}" if reports else "Waiting for my subagent."
    if task.startswith("Write"):
        _, content, _, path = task.split()
        steps: list[Step] = [("read", {"path": path}), ("write", {"path": path, "content": f"{content}\n"})]
        return [*steps, *results[1:]][len(results)]
    if task.startswith("Watch"):
        return f"I looked {len(results)} time(s), then read: {later[-1]!r}" if later else ("ls", {})
    return _list(results[0]) if results else ("ls", {})


def _lines(result: str) -> list[str]:
    return [line for line in result.splitlines() if line and not re.match(r"\[|\(|No (files|matches)", line)]


def _count(listing: str) -> str:
    files = _lines(listing)
    kinds = Counter(PurePath(name).suffix or "no suffix" for name in files).most_common(3)
    at_least = "At least " if "truncated" in listing else ""
    return f"{at_least}{len(files)} file(s)" + "".join(f", {count} {kind}" for kind, count in kinds) + "."


def _search(matches: str) -> str:
    places = re.findall(r"^(.+?:\d+):", matches, re.MULTILINE)
    return f"Found {len(places)} line(s) with TODO or FIXME" + (f", such as {places[0]}." if places else ".")


def _list(listing: str) -> str:
    names = [re.sub(r"\s+\(.*\)$", "", line) for line in _lines(listing)]
    return f"{len(names)} entries at the top level" + (f", such as {', '.join(names[:3])}." if names else ".")

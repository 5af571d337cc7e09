"""A Python peer as a process that takes one prompt a line. It may run in the peers' own environment."""

import asyncio
import json
import os
import sys
from pathlib import Path


def deep_agents():
    from deepagents import create_deep_agent
    from deepagents.backends import FilesystemBackend
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="scripted", use_responses_api=False)
    agent = create_deep_agent(model=model, backend=FilesystemBackend(root_dir=os.getcwd(), virtual_mode=True))
    return lambda prompt: agent.ainvoke({"messages": [{"role": "user", "content": prompt}]}, {"recursion_limit": 9999})


def openai_agents():
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
    from openai import AsyncOpenAI

    @function_tool
    def read(path: str) -> str:
        """Read a file."""
        return Path(path).read_text()

    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI())
    child = Agent("child", model=model, tools=[read])
    parent = Agent("parent", model=model, tools=[child.as_tool("child", "Does a task.", max_turns=999)])
    return lambda prompt: Runner.run(parent, prompt)


def pydantic_ai():
    """Callboard's model library by itself, streaming: the least that Callboard's native engine could take."""
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = os.environ["PYDANTIC_AI_NO_BANNER"] = "1"
    from pydantic_ai import Agent, UsageLimits

    async def listen(_context, events):
        async for _ in events:
            pass

    options = {"event_stream_handler": listen, "usage_limits": UsageLimits(request_limit=None)}

    async def read(path: str) -> str:
        return Path(path).read_text()

    async def child(input: str) -> str:
        return (await reader.run(input, **options)).output

    reader, parent = (Agent("openai-chat:scripted", tools=[tool]) for tool in (read, child))
    return lambda prompt: parent.run(prompt, **options)


async def main():
    run = {"deepagents": deep_agents, "openai-agents": openai_agents, "bare Pydantic AI": pydantic_ai}[sys.argv[1]]()
    while line := await asyncio.to_thread(sys.stdin.readline):
        await run(json.loads(line)["message"])


if __name__ == "__main__":
    asyncio.run(main())

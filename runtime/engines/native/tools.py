"""The `bash` tool, and the delegation tools as Pydantic AI tools."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import Field
from pydantic_ai import RunContext, Tool
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.workspaces import WorkspaceTimeoutError

from ....actors.messages import ToolDefinition
from ..engine import Link

_PROVIDERS = (
    "ALIBABA|ANTHROPIC|AZURE_OPENAI|AZURE_VOICELIVE|CEREBRAS|CLAUDE_CODE|CO|COHERE|COPILOT_GITHUB|CRUSOE|DASHSCOPE|"
    "DEEPGRAM|DEEPSEEK|ELEVENLABS|FIREWORKS|FISH|GEMINI|GITHUB_COPILOT|GROQ|HEROKU_INFERENCE|HF|LITELLM|META|MISTRAL|"
    "MOONSHOTAI|NEBIUS|OLLAMA|OPENAI|OPENROUTER|OTARI|OVHCLOUD|PAIG|PYDANTIC_AI_GATEWAY|SAMBANOVA|SNOWFLAKE|STAV|"
    "SYSTEM_ONE|TOGETHER|TYPESAFE|VERCEL_AI_GATEWAY|VERCEL_OIDC|VLLM|VOYAGE|XAI|ZAI"
)
_PROVIDER_KEY = re.compile(
    rf"({_PROVIDERS})_(\w+_)?(KEY|TOKEN)|(GOOGLE|GITHUB)_API_KEY|CLOUDFLARE_API_TOKEN|AWS_BEARER_TOKEN_BEDROCK"
)


def without_provider_keys(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _PROVIDER_KEY.fullmatch(name)}


async def bash(ctx: RunContext[Any], command: str, timeout: Annotated[float, Field(gt=0, le=86400)] = 600) -> str:
    """Run a bash command in the working directory, with empty input. What it starts is ended when your task ends.

    Args:
        command: The command line.
        timeout: Seconds after which it is killed.
    """
    try:
        done = await ctx.workspace.run(["bash", "-c", "--", command], timeout=timeout)
    except WorkspaceTimeoutError as late:
        return _shown(late.stdout, late.stderr, f"[timed out after {timeout:g} s]")
    return _shown(done.stdout, done.stderr, f"[exit code {done.exit_code}]" if done.exit_code else "")


def _shown(output: str, errors: str, ending: str) -> str:
    parts = (output, errors and f"[stderr]\n{errors}", ending)
    return "\n".join(part.removesuffix("\n") for part in parts if part) or "(no output)"


BASH = Tool(bash)


def delegation_tools(definitions: Iterable[ToolDefinition], link: Link) -> list[Tool[Any]]:
    def tool(definition: ToolDefinition) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await link.delegate(definition.name, arguments)
            if result.code:
                raise ToolFailed(result.text)
            return result.text

        return Tool.from_schema(call, definition.name, definition.description, definition.parameters)

    return [tool(definition) for definition in definitions]

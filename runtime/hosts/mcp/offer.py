"""How the server describes itself and its tools to a client."""

from collections.abc import Iterable

from mcp import types

from ....actors.messages import ToolDefinition
from ....actors.model_tools import STATUS, WAIT, for_waiting

INSTRUCTIONS = (
    "Callboard runs named subagents in the background, in parallel. Each remembers its earlier tasks, also after a "
    "restart. Start one with subagent, and give a finished one more work with ask_subagent. Reports and requests for "
    f"approval reach you only through {WAIT.name}, so call that until none is left running before you end your turn."
)

# Clients decide by these whether to ask their user first. A tool without them counts as one that may do anything.
_LOOKS = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
_WORKS = types.ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
_ANNOTATIONS = {
    "subagent": _WORKS,
    "ask_subagent": _WORKS,
    "stop_subagent": types.ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False),
    "merge_subagent": types.ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=False),
    "subagent_result": _LOOKS,
    STATUS.name: _LOOKS,
    WAIT.name: _LOOKS,
}


def tools(delegation: Iterable[ToolDefinition]) -> list[types.Tool]:
    return [
        types.Tool(
            name=tool.name,
            description=for_waiting(tool.description),
            input_schema=tool.parameters,
            annotations=_ANNOTATIONS.get(tool.name),
        )
        for tool in (*delegation, STATUS, WAIT)
    ]

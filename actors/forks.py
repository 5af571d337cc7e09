"""A fork is shown what its parent was shown, so that the provider's cached prefix holds. Its own policy binds it."""

from typing import Any

from msgspec import Struct

from .messages import ToolDefinition
from .model_text import NOTE_TAG
from .policy import ToolPolicy

ROLE = "fork"
NOTE = (
    f"{NOTE_TAG} You are a fork: a copy of the agent above, made for the one task that follows. The original goes on "
    "with the rest. Some of the tools that you see may be refused."
)
OPEN_CALL = "The original agent gets this result."


class Forked(Struct, frozen=True):
    """What the parent was shown."""

    instructions: str
    policy: ToolPolicy
    delegation_tools: tuple[ToolDefinition, ...]
    output_schema: dict[str, Any] | None

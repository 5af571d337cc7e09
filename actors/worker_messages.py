"""What an actor and its worker process say to each other."""

from typing import Any, Literal

from msgspec import Struct, field

from .errors import Error
from .forks import Forked
from .messages import (
    DEFAULT_ENGINE,
    AgentPath,
    Delegation,
    Denied,
    Dialog,
    EngineName,
    FunctionResult,
    Message,
    Notice,
    Numbered,
    Outcome,
    Reply,
    Resources,
    Streamed,
    Thinking,
    ToolDefinition,
    Usage,
)
from .permissions import Permissions, Rule

INSIDE_WORKER = "CALLBOARD_INSIDE_WORKER"
"""Set in a worker and all that it starts, to the path of its history."""

Source = Literal["prompt", "steer", "report", "note", "check", "compact", "command"]


class ModelChoice(Struct, frozen=True):
    model: str | None = None
    thinking: Thinking | None = None
    engine: EngineName = DEFAULT_ENGINE
    """Each engine has its own providers, so a model's name means something only with it."""


class McpServer(Struct, frozen=True):
    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = "."
    """From the agent's directory, so that it moves into a worktree with it."""
    url: str | None = None
    headers: dict[str, str] = {}
    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    disabled: bool = False
    disabled_tools: tuple[str, ...] = ()
    enabled_tools: tuple[str, ...] | None = None
    problem: str | None = None
    """What is wrong with its entry, if it cannot be started."""


class Skill(Struct, frozen=True):
    name: str
    description: str
    body: str
    path: str
    for_model: bool
    """Otherwise only a prompt that names it brings it in."""
    for_user: bool = True
    rules: tuple[Rule, ...] = ()
    """Restrictions that hold from its loading until the execution ends."""
    not_honoured: tuple[str, ...] = ()


class Services(Struct, frozen=True):
    """What a directory brings to an agent that works in it."""

    mcp_servers: dict[str, McpServer] = {}
    skills: tuple[Skill, ...] = ()
    extensions: tuple[str, ...] = ()
    code_mode: bool = False
    preloaded_skills: tuple[str, ...] = ()


class Journal(Struct, frozen=True):
    """Where an execution's changes are listed. Its descendants' tags start with its own."""

    file: str
    tag: str


class Setup(Struct, frozen=True):
    command: str
    is_trusted: bool
    """No agent has changed the files that it starts from."""


class Placement(Struct, frozen=True):
    """How a worker gets its workspace on a cluster."""

    gateway: str
    """The socket of the window's Ray driver."""
    key: str
    resources: Resources
    base: str = ""
    """The commit that its worktree began with, once that is checked out."""


# From the actor


class Mount(Message, frozen=True, kw_only=True):
    """Get ready to work. The engine writes nothing until it has its first `Input`."""

    engine: EngineName
    history: str
    directory: str
    choice: ModelChoice
    fallback: str | None
    """The model to use, with a notice, if the chosen one is missing or unavailable."""
    instructions: str
    permissions: Permissions
    delegation_tools: tuple[ToolDefinition, ...]
    services: Services
    max_turns: int
    stall_timeout_s: float
    metered: bool
    """The window has a cost limit, so each model request needs a `MaySpend` first."""
    journal: Journal
    setup: Setup | None = None
    placement: Placement | None = None
    check: str | None = None
    changes_model: bool = False
    """`choice` wins over what the history says."""
    timeout_s: float | None = None
    context_windows: dict[str, int] = field(default_factory=dict)
    """In tokens, by model, as the user's settings state them."""
    path: AgentPath = ()
    functions: tuple[ToolDefinition, ...] = ()
    forked: Forked | None = None
    traceparent: str | None = None
    stream_text: bool = False
    stream_calls: bool = False
    judge_output: bool = False
    output_schema: dict[str, Any] | None = None
    trusted: bool | None = None
    """For an engine that loads the project's things itself: whether it may. `None` leaves that to it."""


class Errand(Message, frozen=True):
    """In place of a mount: call this function of the workspace, and exit."""

    module: str
    function: str
    arguments: list[Any]


class Input(Message, frozen=True):
    """A prompt or report starts a model run if none is going. A steer or note never does."""

    number: int
    source: Source
    text: str
    attachments: tuple[str, ...] = ()


class Watched(Message, frozen=True):
    is_watched: bool


class RunCheck(Message, frozen=True):
    pass


class Dispose(Message, frozen=True):
    """Abort any run, save what there is, close connections and exit."""

    outcome: Outcome = "aborted"


class Decision(Numbered, frozen=True):
    """The answer to an `OpenDialog`. Without a value, `why` says what stood in the way."""

    value: bool | str | None
    why: str = ""


class Allowance(Numbered, frozen=True):
    """The answer to `MaySpend`."""

    left_usd: float | None


# From the worker


class Mounted(Message, frozen=True):
    choice: ModelChoice


class SteerAnswer(Message, frozen=True):
    number: int
    error: Error | None = None


class Read(Message, frozen=True):
    """This input is in the history and on its way to the model, or a hook has consumed it."""

    number: int


class Activity(Message, frozen=True):
    turns: int
    activity: str
    usage: Usage
    model: str | None = None
    """It changes if the model turns out to be retired."""
    context: float | None = None


class Pulse(Message, frozen=True):
    """The worker is not frozen."""


class RunBegan(Message, frozen=True):
    pass


class RunEnded(Message, frozen=True):
    """Mounting failed, or a model run has ended with no input left and all its messages saved."""

    outcome: Outcome
    text: str = ""
    error: Error | None = None
    output: Any = None


class Failed(Message, frozen=True):
    """The execution cannot go on, whatever its engine is doing."""

    error: Error


class Saving(Message, frozen=True):
    """Its last changes are on their way from a node, so it needs its grace again."""


class OpenDialog(Numbered, frozen=True):
    """The window fills in the dialog's number and path."""

    dialog: Dialog
    expires_after_s: float | None = None
    """The asker goes on without an answer after this long, whether or not the dialog has been shown."""


class Checked(Message, frozen=True):
    passed: bool
    output: str
    could_run: bool = True


class ErrandDone(Message, frozen=True):
    result: Any
    error: Error | None = None


class MaySpend(Numbered, frozen=True):
    pass


class CallFunction(Numbered, frozen=True):
    function: str
    arguments: dict[str, Any]


Call = Delegation | OpenDialog | MaySpend | CallFunction
CallReply = Reply | Decision | Allowance | FunctionResult
ToWorker = Mount | Errand | Input | Watched | RunCheck | Dispose | CallReply
FromWorker = (
    Mounted
    | SteerAnswer
    | Read
    | Activity
    | Pulse
    | RunBegan
    | RunEnded
    | Failed
    | Saving
    | Checked
    | Denied
    | ErrandDone
    | Streamed
    | Notice
    | Call
)


# To the fork server


class Forecast(Struct, frozen=True):
    """What a window's workers are likely to need. Anything else works too, but is imported by each execution."""

    native: bool = True
    default_model: str | None = None
    other_models: tuple[str, ...] = ()
    mcp: bool = False
    code_mode: bool = False


# From the launcher


class Launched(Struct, frozen=True):
    pid: int


class Gone(Struct, frozen=True):
    """The worker and all that it started have ended, and hold no share of a lock. Always the last message."""

    cause: str

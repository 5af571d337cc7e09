"""What a host and its window say to each other. The same types serve Python and the wire."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from .errors import Code, Error
from .permissions import ApproveMode

PROTOCOL = 1
MAX_NAME_CHARS = 200
MAX_PROMPT_BYTES = 4 * 2**20
MAX_LINE_BYTES = 32 * 2**20

RequestId = int | str
AgentPath = tuple[str, ...]
"""Names from the root down. The root's own path is empty."""
Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
State = Literal["opening", "running", "idle", "interrupted"]
Outcome = Literal["completed", "incomplete", "failed", "aborted"]
LockState = Literal["free", "mine", "other"]
DialogKind = Literal["confirm", "select", "input"]
Count = Annotated[int, Meta(ge=1, le=10**9)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
Word = Annotated[str, Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
EngineName = Word
DEFAULT_ENGINE = "native"
WAITING_FOR_APPROVAL = "waiting for approval"
WAITING_FOR_A_NODE = "waiting for room on the cluster"
SCRIPTED_MODEL = "scripted:host"
"""A model whose replies come from the host, as the results of a function with this name."""
JUDGE_OUTPUT = "judge:output"
"""The function that a request with `judge_output` calls."""

if TYPE_CHECKING:
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", default=Any)
else:
    Output = TypeVar("Output")


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Message(Struct, frozen=True, forbid_unknown_fields=True, tag_field="type", tag=_snake_case):
    pass


class Numbered(Message, frozen=True, kw_only=True):
    """A request, or the one reply that repeats its id. `Window` fills in a missing id."""

    id: RequestId | None = None


# Requests


class Addressed(Numbered, frozen=True):
    """A request about one of the caller's direct children."""

    name: str


class Work(Addressed, frozen=True, kw_only=True):
    """A request that starts an execution."""

    prompt: str
    model: Word | None = None
    thinking: Thinking | None = None
    max_turns: Count | None = None
    timeout_s: Seconds | None = None
    output_schema: dict[str, Any] | None = None
    check: Annotated[str, Meta(max_length=65536)] | None = None
    """A command that must pass before the report is `completed`."""
    leave_room: bool = False
    """Count one more slot as taken for each running subagent that may want a child, as a batch does."""
    resume: bool = False
    """If this very request has been made before, give its saved report, or have its subagent go on with it."""
    stream: bool = False
    """Send its text, tool calls and results as events, and those of its descendants."""
    judge_output: bool = False
    """Let the host refuse a structured result that fits the schema, so that the model tries again."""
    traceparent: Word | None = None


class Resources(Struct, frozen=True, forbid_unknown_fields=True):
    """What a subagent's workspace holds on a node of the cluster, for as long as an execution lasts."""

    cpus: Annotated[float, Meta(ge=0.001, le=10**6)] = 1
    gpus: Annotated[float, Meta(ge=0, le=10**6)] = 0
    memory_gb: Annotated[float, Meta(ge=0, le=10**6)] = 0


class Create(Work, frozen=True, kw_only=True):
    """Make a subagent and give it its first task."""

    role: Word | None = None
    cwd: Word | None = None
    worktree: bool = False
    engine: EngineName | None = None
    instructions: str | None = None
    tools: Sequence[Word] | None = None
    """These two take the place of the role's prompt and tools."""
    fork: bool = False
    """Start from the parent's conversation."""
    resources: Resources | None = None
    """Put its workspace on the cluster, in a worktree of its own."""


class Ask(Work, frozen=True):
    """Give a finished subagent another task. It remembers the earlier ones."""


class Steer(Addressed, frozen=True):
    """Add input to a running execution."""

    prompt: str


class Stop(Addressed, frozen=True):
    """End a running execution and its descendants."""


class Result(Addressed, frozen=True):
    """Read the latest execution's saved answer, from character `offset` on."""

    offset: Annotated[int, Meta(ge=0)] = 0


class Diff(Numbered, frozen=True):
    """Show what a subagent's latest execution changed, with its descendants. Without a name, the root's last turn."""

    name: str | None = None


class Undo(Numbered, frozen=True):
    """Revert those changes. The next undo brings them back."""

    name: str | None = None


class Merge(Addressed, frozen=True):
    """Apply a worktree child's own change to its parent's files, or change nothing."""


class Remove(Addressed, frozen=True):
    """Delete an idle subagent, with its descendants and their histories."""


class Cancel(Numbered, frozen=True):
    """Withdraw a request that has not been submitted yet. With `stop`, one that has been is stopped."""

    request: RequestId
    stop: bool = False


class Status(Numbered, frozen=True):
    pass


class Respond(Numbered, frozen=True):
    """Answer a dialog. With `remember`, this window approves the very same call again without asking."""

    dialog: int
    value: bool | str | None
    remember: bool = False
    reason: str | None = None
    """For a refusal. The model reads it."""


class Say(Numbered, frozen=True):
    """Start a turn of the root agent, or steer the one that this window is running."""

    prompt: str
    attachments: Annotated[tuple[Word, ...], Meta(max_length=50)] = ()
    """Paths of files and pictures to send with it."""


class Compact(Numbered, frozen=True):
    """A turn of the root agent that only summarises its conversation."""


class RunCommand(Numbered, frozen=True):
    """A turn that only runs the user's own command, outside the sandbox. The root agent sees it in its next."""

    command: Annotated[str, Meta(min_length=1, max_length=65536)]


class Configure(Numbered, frozen=True):
    """Change these for the work that this window starts from now on."""

    model: Word | None = None
    approve: ApproveMode | None = None


class Watch(Numbered, frozen=True):
    """From now on, send these agents' text, calls and command output. Null means every agent."""

    paths: tuple[AgentPath, ...] | None


class Interrupt(Numbered, frozen=True):
    """Stop the root agent's reply. Subagents go on."""


class ListTools(Numbered, frozen=True):
    """Get the delegation tools, for a host that runs the root model itself."""


class ReadNews(Numbered, frozen=True):
    """Before a host runs the root model: get what it must be told about reports that will not come."""

    delivered: tuple[Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}-[0-9]{1,12}\Z")], ...] = ()
    """From a host that holds reports: the receipts of those that its model has now been given."""


class HostAgent(Struct, frozen=True, forbid_unknown_fields=True):
    """The agent that a host runs itself, as far as its children take after it."""

    engine: EngineName
    model: Word | None = None
    thinking: Thinking | None = None
    trusted: bool | None = None
    """What the user told the host about the window's directory. Null if they were never asked."""


class CallTool(Numbered, frozen=True):
    """Pass on that model's call of one of them."""

    tool: str
    arguments: dict[str, Any]
    agent: HostAgent | None = None


class ToolDefinition(Struct, frozen=True):
    name: str
    description: str
    parameters: dict[str, Any]


class OfferFunctions(Numbered, frozen=True):
    """Give later executions these tools, which the host runs itself."""

    functions: tuple[ToolDefinition, ...]


class FunctionResult(Numbered, frozen=True):
    """Answer a `FunctionCall`."""

    call: int
    text: str
    failed: bool = False


class Close(Numbered, frozen=True):
    pass


# Replies


class Submitted(Numbered, frozen=True):
    """Callboard has taken responsibility. The ending comes as an event."""

    name: str = ""


class Steered(Numbered, frozen=True):
    """The text is queued. It may not have been read yet."""


class Stopping(Numbered, frozen=True):
    pass


class Ok(Numbered, frozen=True):
    pass


class Configured(Numbered, frozen=True):
    """`model` is null if none is set."""

    model: str | None
    approve: ApproveMode


class Usage(Struct, frozen=True):
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        cost = None if other.cost_usd is None else -other.cost_usd
        return self + Usage(-other.requests, -other.input_tokens, -other.output_tokens, cost)


class Closed(Numbered, frozen=True):
    """`usage` is all that this window has used, also in work that the closing cut off."""

    usage: Usage


class Refused(Numbered, frozen=True):
    code: Code
    message: str


class Holder(Struct, frozen=True):
    pid: int
    host: str
    since: str
    scratch: str | None = None
    """The temporary folder in which it says what its agents are doing."""


class AgentInfo(Struct, frozen=True):
    path: AgentPath
    role: str
    state: State
    history: str
    updated: float
    pid: int | None = None
    outcome: Outcome | None = None
    model: str | None = None
    usage: Usage | None = None
    """Of its latest execution, as in the report."""
    spent: Usage | None = None
    """Its own, over all its executions."""
    activity: str | None = None
    """While it runs, in any window."""


class Tree(Numbered, frozen=True):
    lock: LockState
    agents: tuple[AgentInfo, ...] = ()
    holder: Holder | None = None
    error: Error | None = None


class Answer(Numbered, frozen=True):
    """The rest is as in the latest execution's report, once it has ended."""

    state: State
    text: str
    outcome: Outcome | None = None
    error: Error | None = None
    usage: Usage | None = None
    output: Any = None


class Changes(Numbered, frozen=True):
    """`text` is a unified diff."""

    changes: tuple[str, ...]
    text: str


class Kept(Struct, frozen=True):
    path: str
    why: str


class Undone(Numbered, frozen=True):
    reverted: tuple[str, ...]
    kept: tuple[Kept, ...] = ()


class Merged(Numbered, frozen=True):
    """`worktree` is its path if it is kept, and `note` then says what else it holds."""

    changes: tuple[str, ...]
    worktree: str | None = None
    note: str | None = None


class News(Numbered, frozen=True):
    text: str | None


class Tools(Numbered, frozen=True):
    tools: tuple[ToolDefinition, ...]


class ToolResult(Numbered, frozen=True):
    """`text` is for the model. `code` is set on a refusal; `submitted` names a subagent that now owes a report."""

    text: str
    code: Code | None = None
    submitted: str | None = None


# Events


class WorktreeChanges(Struct, frozen=True):
    """What a subagent left in its git worktree. `path` is null if nothing changed and the worktree was removed."""

    branch: str
    path: str | None
    changed: tuple[str, ...] = ()
    commits: int = 0
    note: str | None = None


class Denied(Message, frozen=True):
    """A call that was refused or not approved, and the agent that made it."""

    path: AgentPath
    call: str
    why: str


class Ready(Message, frozen=True):
    protocol: int
    session_id: str
    session_file: str
    pid: int
    cwd: str


class Report(Message, Generic[Output], frozen=True):
    """How an execution ended. `result` is the whole answer; `text` is the bounded form to show a parent model."""

    name: str
    role: str
    outcome: Outcome
    result: str
    error: Error | None
    history: str
    unread_steers: tuple[str, ...]
    usage: Usage
    output: Output = None  # type: ignore[assignment]
    worktree: WorktreeChanges | None = None
    text: str = ""
    request: RequestId | None = None
    """The id of the host's request that started it."""
    changes: tuple[str, ...] = ()
    """The files that it and its descendants changed in its directory."""
    denied: tuple[Denied, ...] = ()
    receipt: str = ""


class Progress(Message, frozen=True):
    """`usage` is this execution's own so far, without its descendants'."""

    path: AgentPath
    turns: int
    activity: str
    model: str
    usage: Usage
    context: float | None = None
    """The share of the model's context window that is in use."""


class Text(Message, frozen=True):
    """The next piece of a reply. After a retry, it `replaces` the last characters of those before."""

    text: str
    replaces: int = 0
    path: AgentPath = ()
    request: RequestId | None = None
    """The id of the request that asked for the stream."""


class ToolCalled(Message, frozen=True):
    call: str
    tool: str
    arguments: Any
    path: AgentPath = ()
    request: RequestId | None = None


class ToolReturned(Message, frozen=True):
    call: str
    tool: str
    text: str
    failed: bool
    path: AgentPath = ()
    request: RequestId | None = None


class CommandOutput(Message, frozen=True):
    """The end of what a watched agent's running command has printed so far."""

    text: str
    path: AgentPath = ()
    request: RequestId | None = None


class FunctionCall(Message, frozen=True):
    """An agent waits for the host's `FunctionResult`. `request` started it, if the host did."""

    call: int
    path: AgentPath
    function: str
    arguments: dict[str, Any]
    request: RequestId | None = None


class FunctionWithdrawn(Message, frozen=True):
    """The agent has ended, and needs no result."""

    call: int


class TurnEnded(Message, frozen=True):
    """The root agent has stopped talking. With `more`, reports are still to come and will wake it."""

    outcome: Outcome
    result: str
    error: Error | None
    unread_steers: tuple[str, ...]
    usage: Usage
    more: bool = False
    denied: tuple[Denied, ...] = ()


class Dialog(Message, frozen=True):
    dialog: int
    path: AgentPath
    kind: DialogKind
    title: str
    options: tuple[str, ...]
    approval: bool = False
    """The title is a tool call, and `remember` applies."""
    directory: str | None = None
    because: str | None = None
    """For an approval: where the call would run, and which rule makes it a question."""
    allow_rule: str | None = None
    """A rule that would allow this call and no other, if there is one."""
    by_rule: bool = False
    """One of the user's rules asks for it, whatever the `approve` mode is."""


class Withdrawn(Message, frozen=True):
    dialog: int


class Notice(Message, frozen=True):
    message: str


class Idle(Message, frozen=True):
    """The cycle has ended and the lock is free."""


class Finished(Message, frozen=True):
    """Nothing is running or waiting to run in this window, and every report has been sent."""


Delegation = Create | Ask | Steer | Stop | Result | Diff | Merge
Request = (
    Delegation
    | Undo
    | Remove
    | Cancel
    | Status
    | Respond
    | Say
    | Compact
    | RunCommand
    | Configure
    | Watch
    | Interrupt
    | ListTools
    | ReadNews
    | CallTool
    | OfferFunctions
    | FunctionResult
    | Close
)
Reply = (
    Submitted
    | Steered
    | Stopping
    | Ok
    | Closed
    | Configured
    | Refused
    | Tree
    | Answer
    | Changes
    | Undone
    | Merged
    | News
    | Tools
    | ToolResult
)
Streamed = Text | ToolCalled | ToolReturned | CommandOutput
Event = (
    Ready
    | Report
    | Progress
    | Streamed
    | FunctionCall
    | FunctionWithdrawn
    | TurnEnded
    | Dialog
    | Withdrawn
    | Notice
    | Idle
    | Finished
)

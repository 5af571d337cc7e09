"""What actors say to each other inside one window."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from .errors import Error
from .mailbox import Ref
from .messages import AgentPath, Refused, Report, Request, TurnEnded, Usage
from .ports import Caller, Plan
from .worker_messages import Call, CallReply, ModelChoice

CANCELLED = Error("ABORTED", "The request was cancelled before it was submitted.")


@dataclass(frozen=True, eq=False)
class Envelope:
    """A request, with who made it and where its reply goes. Identity comes from the channel, not from the request."""

    request: Request | Call
    send: Callable[[CallReply], None]
    sender: Ref | None = None
    """The actor whose worker sent it, or `None` for the host."""
    caller: Caller | None = None
    """`None` for the root."""
    choice: ModelChoice | None = None
    """The root's model, where that is not the window's default."""
    by_model: bool = False
    host_trusts: bool | None = None
    plan: Plan | None = None
    """The sender's own."""

    def reply(self, reply: CallReply) -> None:
        self.send(replace(reply, id=self.request.id))

    def refuse(self, error: Error) -> None:
        self.reply(Refused(error.code, error.message))


@dataclass(frozen=True)
class Halt:
    """End now. With `only_if_opening`, an execution that has been submitted goes on."""

    error: Error
    only_if_opening: bool = False


@dataclass(frozen=True)
class Started:
    actor: Ref
    pid: int
    path: AgentPath


@dataclass(frozen=True)
class Spent:
    usage: Usage


@dataclass(frozen=True)
class Ending:
    """This actor wants nothing more: its dialogs, openings and descendants end too."""

    actor: Ref


@dataclass(frozen=True)
class Completed:
    """An execution is saved and its processes are gone. Either it was refused, or its report follows."""

    actor: Ref
    refusal: Error | None


@dataclass(frozen=True)
class Reported:
    actor: Ref
    report: Report


@dataclass(frozen=True)
class TurnCompleted:
    """A root turn's processes are gone. `acknowledged` has the receipts of the reports that it read."""

    ended: TurnEnded
    submitted: bool
    acknowledged: frozenset[str]


@dataclass(frozen=True)
class Broken:
    """An actor failed while cleaning up, so only the end of the process can make things safe."""

    exception: BaseException

"""What an agent may do, as the data that its worker is given."""

from typing import Literal

from msgspec import Struct

from .policy import ToolPolicy

ApproveMode = Literal["auto", "ask", "all", "none"]
Effect = Literal["allow", "ask", "deny"]


class Rule(Struct, frozen=True):
    """One entry of an `allow`, `ask` or `deny` list, such as `Bash(git log:*)`."""

    effect: Effect
    spelling: str
    tool: str
    scope: str | None
    """The command or path that it is limited to."""
    source: str = ""
    """The file that it is in."""
    imported: bool = False
    """It was written for Claude Code."""
    project: str | None = None
    """The project whose rule it is, unless it is the user's."""

    @property
    def folder(self) -> str:
        return self.project or self.source.rpartition("/")[0]

    def __str__(self) -> str:
        return f"the {self.effect} rule {self.spelling} in {self.source}"


class Checkout(Struct, frozen=True):
    """A worktree, and the repository that it stands in for."""

    path: str
    repository: str

    def counterpart_of(self, directory: str) -> str:
        """Where a directory of the main checkout is in the worktree."""
        return self.path + directory.removeprefix(self.repository)


class SandboxExtras(Struct, frozen=True, forbid_unknown_fields=True):
    """What the user's settings add to the sandbox: paths, and the names of variables."""

    writable: tuple[str, ...] = ()
    readable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()


class Permissions(Struct, frozen=True):
    policy: ToolPolicy
    approve: ApproveMode
    rules: tuple[Rule, ...]
    home: str
    session_file: str
    worktree: Checkout | None = None
    readable: tuple[str, ...] = ()
    """Folders in Callboard's home that it may read: first its commands' output, then its children's worktrees."""
    sandbox: SandboxExtras = SandboxExtras()

    @property
    def rules_in_force(self) -> list[Rule]:
        """Turning approvals off is not undone by what the user once allowed another program."""
        return [
            rule for rule in self.rules if not (rule.effect == "allow" and rule.imported and self.approve == "none")
        ]

"""Reports, answers and lists as a parent model reads them: bounded, and with the way to read the rest."""

from collections.abc import Mapping, Sequence

from .messages import AgentInfo, Answer, Changes, Merged, Report, Undone, WorktreeChanges

MAX_RESULT_CHARS = 60_000
"""Of any tool. It is above what `read` gives at once, so that its hint on how to go on is never cut off."""
MAX_CHARS = 16_000
LATEST_LISTED = 20
REPORT_TAG = "[subagent report]"
NOTE_TAG = "[callboard]"
USERS_COMMAND = f"{NOTE_TAG} The user ran this command themselves:\n"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def shortened(text: str, limit: int) -> str:
    """Both ends, which say the most, and how much is missing between them."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[len(text) - (limit + 1) // 2 :]
    return f"{start}\n[… {len(text) - limit:,} characters are left out …]\n{end}"


def call_summary(tool: str, arguments: Mapping[str, object]) -> str:
    """A tool call in a few words, for progress."""
    subject = next((str(arguments[key]) for key in ("command", "name", "pattern", "path") if key in arguments), "")
    return clip(" ".join(f"{tool} {subject[:1000]}".split()), 200)


def report_text(report: Report, user_steers: Sequence[str] = ()) -> str:
    lines = [f"{REPORT_TAG} {report.name!r} ({clip(report.role, 200)}): {report.outcome}"]
    if report.error:
        lines.append(f"{report.error.code}: {clip(report.error.message, 2000)}")
    if user_steers:
        lines.append(clip(f"The user steered it: {list(user_steers)!r}", 2000))
    if report.unread_steers:
        lines.append(clip(f"Steers that it never read: {list(report.unread_steers)!r}", 1000))
    if report.changes:
        lines.append(f"It changed {len(report.changes):,} file(s): {clip(', '.join(report.changes[:300]), 1500)}")
    if report.denied:
        lines.append(clip(f"Calls that were refused: {[clip(each.call, 200) for each in report.denied]!r}", 1000))
    if report.worktree:
        lines.append(_worktree_text(report.worktree))
    return _page("\n".join(lines), report.result or "(no text)", report.name, 0)


def answer_text(name: str, offset: int, answer: Answer) -> str:
    head = f"Subagent {name!r} is {answer.state}."
    if answer.state in ("opening", "running"):
        head += " It is not done yet. So far:"
    elif answer.error:
        head += f" Its latest task ended as {answer.outcome}. {answer.error.code}: {clip(answer.error.message, 2000)}"
    return _page(head, answer.text or "(no text)", name, offset)


def diff_text(name: str, offset: int, changes: Changes) -> str:
    head = f"Subagent {name!r} changed {len(changes.changes):,} file(s)."
    return _page(head, changes.text[offset:] or "(no changes)", name, offset, " diff=true,")


def merged_text(merged: Merged) -> str:
    said = f"Merged: {clip(', '.join(merged.changes), 8000)}." if merged.changes else "There was nothing to merge."
    return f"{said} Its worktree is kept in {merged.worktree}. {merged.note}" if merged.worktree else said


def undone_text(undone: Undone) -> str:
    lines = [*(f"Reverted {path}" for path in undone.reverted), *(f"Kept {k.path}: {k.why}" for k in undone.kept)]
    return (
        "\n".join([*lines, *["Undo again to bring that back."] * bool(undone.reverted)]) or "There is nothing to undo."
    )


def children_text(children: Sequence[AgentInfo]) -> str:
    """The running children, the latest others and a count."""
    if not children:
        return "No subagents have been created here."
    running = [child for child in children if child.state in ("opening", "running")]
    others = sorted((child for child in children if child.state in ("idle", "interrupted")), key=lambda c: -c.updated)
    lines = [f"- {child.path[-1]!r} ({child.role}): {child.state}" for child in running + others[:LATEST_LISTED]]
    if len(others) > LATEST_LISTED:
        lines.append(f"- and {len(others) - LATEST_LISTED} earlier ones")
    return clip("\n".join([f"Subagents ({len(children)}):", *lines]), MAX_CHARS - 1000)


def _worktree_text(worktree: WorktreeChanges) -> str:
    if worktree.path is None:
        return f"It changed nothing, so its worktree and branch {worktree.branch} were removed."
    return (
        f"Its work is on branch {worktree.branch} ({worktree.commits} commits), and not yet in your files: "
        f"merge_subagent brings it there. You can read it in "
        f"{worktree.path}. {clip(worktree.note or '', 500)} Changed: {clip(', '.join(worktree.changed), 1500) or '-'}"
    )


def _page(head: str, body: str, name: str, offset: int, also: str = "") -> str:
    def rest(shown: int) -> str:
        call = f"subagent_result with{also} name={name!r} and offset={offset + shown}"
        return f"\n\n[{len(body) - shown} more characters: call {call}]"

    room = MAX_CHARS - len(head) - 2
    if len(body) <= room:
        return f"{head}\n\n{body}"
    shown = room - len(rest(room)) - 8  # the digits of the two counts may grow
    return f"{head}\n\n{body[:shown]}{rest(shown)}"

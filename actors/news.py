"""What a parent is told about children whose reports it was promised and did not get."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from .errors import STOPPED_BY_USER
from .model_text import NOTE_TAG, clip
from .records import Record

_MOST_NAMED = 50


@dataclass(frozen=True)
class Untold:
    text: str
    for_user: str
    receipts: tuple[str, ...]


def untold(children: Iterable[Record], receipts: Collection[str]) -> Untold | None:
    """`children` are as they would be shown. Those of a tree in the first format have no ending, and are no news."""
    ended = [(each, each.ending) for each in children if each.ending and each.receipt not in receipts]
    if not ended:
        return None
    stopped = [repr(record.name) for record, ending in ended if ending.error == STOPPED_BY_USER]
    interrupted = [repr(r.name) for r, ending in ended if r.state == "interrupted" and ending.error != STOPPED_BY_USER]
    unread = [f"{record.name!r} ({ending.outcome})" for record, ending in ended if record.state != "interrupted"]
    facts, advice = [], []
    if interrupted:
        facts.append(f"These subagents were interrupted, and will not report: {_listed(interrupted)}.")
        advice.append("subagent_result shows how far each got, and ask_subagent has it go on.")
    if stopped:
        facts.append(f"The user stopped these subagents: {_listed(stopped)}.")
        advice.append("Do not start them again unasked.")
    if unread:
        facts.append(f"These subagents finished, but their reports were never read: {_listed(unread)}.")
        advice.append("Read each with subagent_result.")
    text = "\n".join(f"{fact} {way}" for fact, way in zip(facts, advice, strict=True))
    text += clip("".join(f"\nThe user steered {r.name!r}: {e.user_steers}" for r, e in ended if e.user_steers), 4000)
    return Untold(f"{NOTE_TAG} {text}", " ".join(facts), tuple(record.receipt for record, _ in ended))


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} earlier ones" if len(names) > _MOST_NAMED else ""
    return clip(", ".join(names[-_MOST_NAMED:]), 6000) + more
